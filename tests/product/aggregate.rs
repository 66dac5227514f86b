//! `aggregate` against recomputation from scratch.

use std::collections::BTreeMap;
use std::sync::Arc;

use sortilege::arrow::array::{RecordBatch, StringArray};
use sortilege::arrow::datatypes::{DataType, TimeUnit};

use crate::support::*;

const COLUMNS: &str = "columns = { n = 'count()', c = 'count(x)', s = 'sum(x)', m = 'mean(x)', lo = 'min(x)', hi = 'max(x)', q = 'quantile(x, 0.3)', t = 'tail_mean(x, 0.75)' }";

/// The values are small multiples of a quarter, so plain sums are exact.
fn recomputed(values: &[Option<f64>]) -> Vec<f64> {
    let mut known: Vec<_> = values.iter().flatten().copied().collect();
    known.sort_by(f64::total_cmp);
    let quantile = |level: f64| {
        let rank = (known.len() as f64 - 1.0) * level;
        known.get(rank as usize).map_or(NAN, |low| low + (known[rank.ceil() as usize] - low) * rank.fract())
    };
    // Four copies of each value make a quarter of them whole.
    let tail: Vec<_> = known.iter().rev().flat_map(|&value| [value; 4]).take(known.len()).collect();
    vec![
        values.len() as f64,
        known.len() as f64,
        known.iter().sum(),
        mean(&known),
        quantile(0.0),
        quantile(1.0),
        quantile(0.3),
        mean(&tail),
    ]
}

#[test]
fn windows_and_groups_match_recomputation() {
    let mut noise = Noise(12);
    let mut time = -40;
    let mut row = |at: usize| {
        time += if at.is_multiple_of(97) { 60 } else { noise.below(2) as i64 };
        (time, noise.below(3) as i64, (noise.below(4) > 0).then_some(noise.below(40) as f64 / 4.0 - 5.0))
    };
    let rows: Vec<_> = (0..400).map(&mut row).collect();
    let input = table([
        ("time", integers(rows.iter().map(|row| row.0))),
        ("k", integers(rows.iter().map(|row| row.1))),
        ("x", floats(rows.iter().map(|row| row.2))),
    ]);
    for window in [None, Some((10, 10)), Some((12, 5)), Some((30, 1)), Some((3, 7))] {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &(time, key, value) in &rows {
            let starts = window.map_or(vec![0], |(size, slide)| {
                (time - size + 1..=time).filter(|start| start % slide == 0).collect()
            });
            starts.into_iter().for_each(|start| groups.entry((start, key)).or_default().push(value));
        }
        let setting = window
            .map(|(size, slide)| format!(", window = {{ time = 'time', size = {size}, slide = {slide} }}"));
        let step = format!("op = 'aggregate', by = 'k', {COLUMNS}{}", setting.unwrap_or_default());
        let result = same_from_the_command_line(&pipeline_text("", &[&step]), &input);
        let columns: Vec<_> = result.columns().iter().map(|column| numbers(column)).collect();
        assert_eq!(result.num_rows(), groups.len());
        for (at, ((start, key), values)) in groups.into_iter().enumerate() {
            let bounds = window.map_or(Vec::new(), |(size, _)| vec![start as f64, (start + size) as f64]);
            for (column, expected) in
                columns.iter().zip([bounds, vec![key as f64], recomputed(&values)].concat())
            {
                assert!(
                    (column[at] - expected).abs() < 1e-12 || (column[at].is_nan() && expected.is_nan()),
                    "{window:?} at {start}"
                );
            }
        }
    }
}

#[test]
fn each_quantile_is_right_whichever_others_are_asked_for() {
    let mut noise = Noise(13);
    let values: Vec<_> = (0..301).map(|_| [-2.0, -0.0, 0.0, 0.0, noise.uniform()][noise.below(5)]).collect();
    let input = table([("x", floats(values.clone()))]);
    let mut sorted = values;
    sorted.sort_by(f64::total_cmp);
    for ranks in [[0, 0], [75, 75], [150, 150], [150, 225], [75, 300], [300, 300]] {
        let [low, high] = ranks.map(|rank| rank as f64 / 300.0);
        let quantiles =
            format!("op = 'aggregate', columns = {{ a = 'quantile(x, {low})', b = 'quantile(x, {high})' }}");
        let result = run(&[&quantiles], &input);
        assert_eq!([numbers(&result["a"])[0], numbers(&result["b"])[0]], ranks.map(|rank| sorted[rank]));
        let tail: Vec<_> = sorted
            .iter()
            .rev()
            .flat_map(|&value| [value; 300])
            .take((301 * (300 - ranks[0])).max(1))
            .collect();
        let result = run(&[&format!("op = 'aggregate', columns = {{ t = 'tail_mean(x, {low})' }}")], &input);
        assert!((numbers(&result["t"])[0] - mean(&tail)).abs() < 1e-12, "{low}");
    }
}

#[test]
fn texts_that_differ_in_one_byte_or_in_length_are_different_groups() {
    let marked = |length: usize| {
        (0..=length).map(move |at| (0..length).map(move |own| if own == at { 'x' } else { '\0' }))
    };
    let texts: Vec<String> = (0..20).flat_map(marked).map(String::from_iter).collect();
    let twice = StringArray::from_iter_values(texts.iter().chain(&texts));
    let result = run(
        &["op = 'aggregate', by = 'k', columns = { n = 'count()' }"],
        &table([("k", Arc::new(twice) as _)]),
    );
    assert_eq!(numbers(&result["n"]), vec![2.0; texts.len()]);
}

fn sums(settings: &str, input: &RecordBatch) -> Vec<String> {
    let step = format!("op = 'aggregate', columns = {{ s = 'sum(x)' }}{settings}");
    texts(&same_from_the_command_line(&pipeline_text("", &[&step]), input)["s"])
}

#[test]
fn float_sums_are_exact_and_recover_when_a_row_leaves() {
    let input = table([("t", integers(0..6)), ("x", floats([1e-30, 1e300, -1e300, INF, 0.1, 0.2]))]);
    assert_eq!(sums("", &input.slice(0, 3)), ["1e-30"]);
    assert_eq!(
        sums(", window = { time = 't', size = 2, slide = 1 }", &input),
        ["1e-30", "1e300", "0.0", "inf", "inf", "0.30000000000000004", "0.2"]
    );
    assert_eq!(sums("", &input.slice(0, 0)), ["0.0"]);
    assert_eq!(sums("", &table([("x", integers([i64::MAX, 5, -9]))])), [(i64::MAX - 4).to_string()]);
    assert_contains(
        &failure(&["op = 'aggregate', columns = { s = 'sum(x)' }"], &table([("x", integers([i64::MAX, 5]))])),
        &["does not fit int64"],
    );
}

#[test]
fn a_row_for_a_closed_window_is_bad_and_disorder_within_one_is_not() {
    let times = typed(&integers([70, 65, 130, 119, 125]), DataType::Timestamp(TimeUnit::Second, None));
    let input = table([("t", times)]);
    let step = "op = 'aggregate', window = { time = 't', size = '1min' }, columns = { n = 'count()', last = 'max(t)' }";
    assert_contains(&failure(&[step], &input), &["column `t`, row 3", "closed"]);
    let result = same_from_the_command_line(&pipeline_text("on_error = 'null'", &[step]), &input);
    assert_eq!(texts(&result["window_end"]), ["1970-01-01T00:02:00", "1970-01-01T00:03:00"]);
    assert_eq!(
        (numbers(&result["n"]), texts(&result["last"])[0].as_str()),
        (vec![2.0, 2.0], "1970-01-01T00:01:10")
    );
    assert_contains(
        &failure(&[&step.replace("1min", "1ms")], &input),
        &["`size` must be positive, and whole"],
    );
}

#[test]
fn keys_are_sorted_with_null_last() {
    let input = table([
        ("a", integers([None, Some(2), Some(2), Some(-1)])),
        ("b", strings(["x", "z", "y", "x"])),
        ("x", integers(1..5)),
    ]);
    assert_eq!(sums(", by = ['a', 'b']", &input), ["4", "3", "2", "1"]);
}

#[test]
fn several_sinks_take_rows_before_and_after_an_aggregate() {
    let scratch = Scratch::new();
    let sinks = "source = { rows = 1000, replications = 3 }\nsink = [{ path = 'all.arrow', after = 'uniform' }, { path = 'totals.arrow' }]";
    let steps =
        ["op = 'uniform'", "op = 'aggregate', by = 'replication', columns = { top = 'max(uniform)' }"];
    scratch.put("job.toml", pipeline_text(sinks, &steps));
    scratch.ok("run job.toml --workers 3 --batch-rows 7");
    let all = numbers(&scratch.read("all.arrow")["uniform"]);
    let tops: Vec<_> = all.chunks(1000).map(|values| values.iter().copied().fold(0.0, f64::max)).collect();
    assert_eq!(numbers(&scratch.read("totals.arrow")["top"]), tops);
}
