//! Small cases with one right answer, which rounding or a shortcut would miss.

use std::sync::Arc;

use sortilege::arrow::array::{ArrayRef, RecordBatch, UInt8Array, UInt64Array};
use sortilege::arrow::datatypes::{DataType, Field, TimeUnit};
use sortilege::{Pipeline, RunOptions, Table};

use crate::support::*;

fn aggregated(formula: &str, x: ArrayRef) -> String {
    let step = format!("op = 'aggregate', columns = {{ y = '{formula}' }}");
    texts(&same_from_the_command_line(&pipeline_text("", &[&step]), &table([("x", x)]))["y"]).concat()
}

fn derived(formula: &str, x: &ArrayRef) -> Vec<String> {
    texts(
        &run(&[&format!("op = 'derive', columns = {{ y = \"{formula}\" }}")], &table([("x", x.clone())]))["y"],
    )
}

fn decimals<const N: usize>(values: [&str; N]) -> ArrayRef {
    typed(&strings(values), DataType::Decimal128(9, 2))
}

fn with_table(step: &str, entries: Table) -> Pipeline {
    pipeline(&[step]).table("t", entries)
}

#[test]
fn a_tail_mean_is_the_mean_of_the_worst_share() {
    let losses = || floats((0..20).map(|row| if row == 7 { 100.0 } else { 0.0 }));
    for (level, expected) in
        [("0.9", "50.0"), ("0.875", "40.0"), ("0.99", "100.0"), ("1", "100.0"), ("0", "5.0")]
    {
        assert_eq!(aggregated(&format!("tail_mean(x, {level})"), losses()), expected);
    }
    assert_eq!(aggregated("tail_mean(x, 0.625)", integers([4, 1, 10, 2])), "8.0");
}

#[test]
fn a_mean_does_not_overflow_on_the_way() {
    assert_eq!(aggregated("mean(x)", floats([1e308, 1e308])), "1e308");
    assert_eq!(aggregated("tail_mean(x, 0)", floats([1.5e308, 1.5e308, 0.0])), "1e308");
    assert_eq!(aggregated("median(x)", floats([-1.5e308, 1.5e308])), "0.0");
    assert_eq!(aggregated("max(x)", Arc::new(UInt64Array::from(vec![1, u64::MAX]))), u64::MAX.to_string());
}

#[test]
fn decimals_stay_exact() {
    let prices = decimals(["0.10", "0.20"]);
    for (formula, expected) in
        [("sum(x)", "0.30"), ("sum(3 * x)", "0.90"), ("min(x)", "0.10"), ("mean(x)", "0.15")]
    {
        assert_eq!(aggregated(formula, prices.clone()), expected);
    }
    let running =
        reproducibly(&pipeline_text("", &["op = 'cumsum', input = 'x'"]), &table([("x", prices.clone())]));
    assert_eq!(texts(&running["cumsum"]), ["0.10", "0.30"]);
    assert_eq!(derived("x + 0.2 = 0.3", &prices), ["true", "false"]);
    assert_eq!(derived("x * 1.1 - 1", &prices), ["-0.890", "-0.780"]);
    assert_eq!(
        derived("round(x, 1) || ' ' || floor(x) || ' ' || x::int", &decimals(["1.15", "-2.50"])),
        ["1.2 1 1", "-2.5 -3 -3"]
    );
    let ids: ArrayRef = Arc::new(UInt64Array::from(vec![u64::MAX, u64::MAX - 1]));
    assert_eq!(derived("x = 18446744073709551615", &ids), ["true", "false"]);
}

#[test]
fn a_running_sum_has_one_nan() {
    let result = reproducibly(
        &pipeline_text("", &["op = 'cumsum', input = 'x'"]),
        &table([("x", floats([INF, -INF, NAN, 1.0]))]),
    );
    assert!(numbers(&result["cumsum"])[1..].iter().all(|sum| sum.to_bits() == NAN.to_bits()));
}

#[test]
fn lengths_of_time_are_fixed_and_m_is_minutes() {
    let start = typed(&integers([0]), DataType::Timestamp(TimeUnit::Second, None));
    assert_eq!(derived("epoch(x + interval '5M')", &start), ["300.0"]);
    let input = table([("x", start)]);
    for length in ["1y", "2 Months", "1 yr"] {
        assert_contains(
            &failure(&[&format!("op = 'filter', where = \"x + interval '{length}' > x\"")], &input),
            &["no fixed length"],
        );
        let window = format!(
            "op = 'aggregate', window = {{ time = 'x', size = '{length}' }}, columns = {{ n = 'count()' }}"
        );
        assert_contains(&failure(&[&window], &input), &["no fixed length"]);
    }
}

#[test]
fn expressions_nest_as_deep_as_the_manual_says() {
    let nested = |depth| format!("{}x{}", "abs(".repeat(depth), ")".repeat(depth));
    assert_eq!(derived(&nested(200), &integers([-3])), ["3"]);
    for depth in [201, 3000] {
        assert_contains(
            &failure(
                &[&format!("op = 'filter', where = '{}'", nested(depth))],
                &table([("x", integers([1]))]),
            ),
            &["200 deep"],
        );
    }
}

#[test]
fn repeated_labels_are_drawn_and_scored_by_their_total_weight() {
    let labelled = "op = 'derive', columns = { x = '[0.0, 0.0, 0.0]', names = '[7, 7, 8]', wanted = '7' }";
    let scored = "op = 'score', logits = 'x', labels = 'names', choice = 'wanted'";
    let result = run_rows(
        &[labelled, "op = 'sample', logits = 'x', labels = 'names', method = 'gumbel'", scored],
        20_000,
    );
    assert_fits(
        &numbers(&result["sample"]).iter().map(|label| label - 7.0).collect::<Vec<_>>(),
        &[2.0 / 3.0, 1.0 / 3.0],
    );
    assert_close(&numbers(&result["score"])[..1], &[(2.0f64 / 3.0).ln()], 1e-12);
    let entries = table([
        ("side", strings(["N", "S", "S"])),
        ("name", strings(["a", "a", "b"])),
        ("n", integers(0..3)),
        ("w", floats([1.0; 3])),
    ]);
    let job = with_table(
        "op = 'sample', table = 't', method = 'gumbel', carry = 'n'",
        Table::of(entries).weight("w").label("name").group("side"),
    );
    assert_fits(&numbers(&job.rows(20_000).collect(&RunOptions::default()).unwrap()["n"]), &[1.0 / 3.0; 3]);
}

#[test]
fn a_table_draws_as_a_list_does_at_every_edge() {
    let weights = [1.0, 1.0, 1.0, 5.0];
    let input =
        table([("u", floats((0..=64).map(|step| f64::from(step) / 64.0))), ("w", lists(vec![weights; 65]))]);
    for settings in ["", ", top_k = 3", ", epsilon = 0.5", ", temperature = 0.5, top_p = 0.95"] {
        let step = |from: &str| format!("op = 'sample', uniforms = 'u', {from}{settings}");
        let from_table = try_run(
            with_table(&step("table = 't'"), Table::of(table([("w", floats(weights))])).weight("w")),
            &input,
        )
        .unwrap();
        assert_eq!(&from_table["sample"], &run(&[&step("weights = 'w'")], &input)["sample"], "{settings}");
        if settings.is_empty() {
            assert_eq!([8, 16, 24].map(|row| numbers(&from_table["sample"])[row]), [1.0, 2.0, 3.0]);
        }
    }
}

#[test]
fn flags_go_in_chosen() {
    let options = |flags: [i64; 3]| {
        table([("g", integers([1; 3])), ("w", floats([1.0, 1.0, 2.0])), ("flag", integers(flags))])
    };
    let step = |setting: &str| format!("op = 'score', weights = 'w', group = 'g', {setting} = 'flag'");
    assert_eq!(numbers(&run(&[&step("chosen")], &options([0, 0, 1]))["score"]), [0.5f64.ln()]);
    assert_contains(&failure(&[&step("choice")], &options([0, 0, 1])), &["varies", "`chosen`"]);
    assert_contains(&failure(&[&step("chosen")], &options([1, 0, 1])), &["flags 2"]);
    let listed =
        table([("w", lists([[1.0, 3.0]])), ("flag", list_of(&lists([[1.0, 0.0]]), DataType::Boolean))]);
    assert_eq!(
        numbers(&run(&["op = 'score', weights = 'w', chosen = 'flag'"], &listed)["score"]),
        [0.25f64.ln()]
    );
}

#[test]
fn a_narrow_threshold_means_what_was_written() {
    let weights = [[1.0; 10], [10.0, 3.0, 3.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0]];
    for narrow in [DataType::Float32, DataType::Float16] {
        for (setting, weights) in ["top_p", "min_p"].into_iter().zip(weights) {
            let input = table([("w", lists([weights])), ("p", typed(&floats([0.3]), narrow.clone()))]);
            let step = format!(
                "op = 'sample', weights = 'w', {setting} = 'p', draws = 10, replacement = false, at_most = true"
            );
            assert_eq!(numbers(&run(&[&step], &input)["sample"]).len(), 3, "{setting} as {narrow}");
        }
    }
}

#[test]
fn matches_compare_values() {
    let finds = |label: ArrayRef, sought: ArrayRef| {
        let entries = Table::of(table([("label", label), ("y", integers([1]))])).label("label");
        try_run(with_table("op = 'lookup', table = 't', match = 'x'", entries), &table([("x", sought)]))
            .is_ok()
    };
    let seconds = |data_type: fn(TimeUnit) -> DataType| typed(&integers([5]), data_type(TimeUnit::Second));
    assert!(!finds(floats([0.5]), integers([0.5f64.to_bits() as i64])));
    assert!(!finds(integers([-1]), Arc::new(UInt64Array::from(vec![u64::MAX]))));
    assert!(!finds(seconds(DataType::Duration), seconds(|unit| DataType::Timestamp(unit, None))));
    assert!(finds(floats([2.0]), integers([2])) && finds(floats([0.1]), decimals(["0.10"])));
}

#[test]
fn every_scan_starts_anew_in_each_replication() {
    let input = table([("x", integers([1, 2])), ("k", integers([0, 0]))]);
    let scanned = |steps: &[&str]| {
        numbers(&same_from_the_command_line(&pipeline_text("source.replications = 2", steps), &input)["y"])
    };
    let sum = "op = 'cumsum', input = 'x', output = 'y'";
    assert_eq!(scanned(&[sum]), [1.0, 3.0, 1.0, 3.0]);
    assert_eq!(scanned(&[&format!("{sum}, by = 'k'")]), [1.0, 3.0, 1.0, 3.0]);
    assert_eq!(scanned(&["op = 'cummax', input = 'x', output = 'y'"]), [1.0, 2.0, 1.0, 2.0]);
    let by = |keys: &str| format!("op = 'aggregate', by = [{keys}], columns = {{ n = 'sum(x)' }}");
    let sum = "op = 'cumsum', input = 'n', output = 'y'";
    assert_eq!(scanned(&[&by("'replication', 'x'"), sum]), [1.0, 3.0, 1.0, 3.0]);
    assert_eq!(scanned(&[&by("'x', 'replication'"), sum]), [1.0, 1.0, 3.0, 3.0]);
    // With one row of each, a scan shows how the replications converge.
    assert_eq!(scanned(&[&by("'replication'"), sum]), [3.0, 6.0]);
    assert_eq!(
        scanned(&[&by("'replication', 'k', 'x'"), "op = 'sample', weights = 'n', group = 'k', output = 'y'"])
            .len(),
        2
    );
}

#[test]
fn a_failed_call_changes_no_state() {
    let batch = |values: &[i64]| {
        table([("x", integers(values.iter().copied())), ("k", integers(values.iter().map(|x| x % 2)))])
    };
    for first in [
        "op = 'cumsum', input = 'x'",
        "op = 'cumsum', input = 'x', by = 'k'",
        "op = 'uniform', generator = 'mt19937'",
    ] {
        let job = pipeline(&[first, "op = 'poisson', rate = 'x'", "op = 'uniform', output = 'u'"]);
        let answer = |requests: &[&[i64]]| -> RecordBatch {
            let mut prepared = job.prepare(&batch(&[]).schema()).unwrap();
            requests.iter().filter_map(|values| prepared.process(&batch(values)).ok()).last().unwrap()
        };
        assert_eq!(answer(&[&[5, -1], &[1]]), answer(&[&[1]]));
        assert_eq!(answer(&[&[2], &[5, 4, -1], &[1, 2]]), answer(&[&[2], &[1, 2]]));
    }
}

#[test]
fn options_serve_again_after_a_run_that_failed_or_was_dropped() {
    let options = RunOptions::default();
    assert!(pipeline(&["op = 'uniform', high = 'row'"]).rows(3).collect(&options).is_err());
    assert!(options.control.failure().is_some());
    assert!(pipeline(&[]).rows(u64::MAX).stream(options.clone()).unwrap().next().is_some());
    assert_eq!(pipeline(&[]).rows(3).collect(&options).unwrap().num_rows(), 3);
    assert_eq!(options.control.rows_read(), 3);
}

#[test]
fn list_views_and_every_float8_are_read() {
    let logits = lists([vec![0.0, -INF], vec![-INF, -INF, 0.0]]);
    let viewed = typed(&logits, DataType::ListView(Field::new_list_field(DataType::Float64, true).into()));
    assert_eq!(
        numbers(&run(&["op = 'sample', logits = 'x'"], &table([("x", viewed)]))["sample"]),
        [0.0, 2.0]
    );
    // These codes are 1 and 3.
    let codes = tensors(Arc::new(UInt8Array::from(vec![0x40, 0x46])), &[2]);
    let scored = [
        "op = 'derive', columns = { c = '0' }",
        "op = 'score', weights = 'x', encoding = 'float8_e5m2fnuz', choice = 'c', logsumexp = 'total'",
    ];
    assert_close(&numbers(&run(&scored, &codes)["total"]), &[4f64.ln()], 1e-6);
}

#[test]
fn only_a_close_name_is_suggested() {
    let message = failure(&["op = 'frobnicate'"], &table([("x", integers([1]))]));
    assert!(
        !message.contains("did you mean") && message.contains("sample") && message.contains("aggregate"),
        "{message}"
    );
}

#[test]
fn a_pipeline_without_a_source_is_explained_from_its_types() {
    let call = format!("explain {EXAMPLES}/serving/pick.toml");
    let plan = Scratch::new().ok(&format!("{call} --types request=int64,scores=list<float64>")).stdout;
    assert_contains(&String::from_utf8(plan).unwrap(), &["writes pick", "writes error"]);
    assert_contains(
        &Scratch::new().fails(&format!("{call} --types request=int64,scores=string"), 2),
        &["`scores`"],
    );
    assert_contains(&Scratch::new().fails(&call, 2), &["--types"]);
}
