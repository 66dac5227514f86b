//! The statistics of `aggregate`, and its windows over late and missing rows.

use sortilege::arrow::array::RecordBatch;

use crate::support::*;

fn aggregate(settings: &str, input: &RecordBatch) -> RecordBatch {
    same_from_the_command_line(&pipeline_text("", &[&format!("op = 'aggregate', {settings}")]), input)
}

fn value(formula: &str, input: &RecordBatch) -> String {
    texts(&aggregate(&format!("columns = {{ y = '{formula}' }}"), input)["y"]).concat()
}

#[test]
fn moments_are_exact_until_they_are_rounded() {
    let input = table([
        ("x", floats([1e9 + 1.0, 1e9 + 2.0, 1e9 + 3.0])),
        ("n", integers([i64::MAX, i64::MAX - 2, i64::MAX - 4])),
    ]);
    for (formula, expected) in [
        ("var(x)", "1.0"),
        ("stddev(n)", "2.0"),
        ("covar(x, -2 * x)", "-2.0"),
        ("corr(x, -2 * x)", "-1.0"),
        ("stddev((x - 1e9) * 2.0 ** 600) / 2.0 ** 600", "1.0"),
        ("var(x) filter (where x < 1e9 + 2)", ""),
        ("var(x / 0)", "NaN"),
    ] {
        assert_eq!(value(formula, &input), expected, "{formula}");
    }
}

#[test]
fn moments_of_groups_match_two_passes() {
    let mut noise = Noise(3);
    let x: Vec<_> = (0..600).map(|_| (20.0 * noise.uniform()).exp() - 1e5).collect();
    let y: Vec<_> = x.iter().enumerate().map(|(row, x)| (row % 7 > 0).then(|| x * noise.uniform())).collect();
    let input = table([
        ("k", integers((0..600).map(|row| row / 200))),
        ("x", floats(x.clone())),
        ("y", floats(y.clone())),
    ]);
    let result =
        aggregate("by = 'k', columns = { se = 'stderr(x)', c = 'covar(x, y)', r = 'corr(x, y)' }", &input);
    for (group, (x, y)) in x.chunks(200).zip(y.chunks(200)).enumerate() {
        let (a, b): (Vec<_>, Vec<_>) = x.iter().zip(y).filter_map(|(&x, &y)| Some((x, y?))).unzip();
        let pairs = a.len() as f64;
        let expected = [
            (covariance(x, x) / 199.0).sqrt(),
            covariance(&a, &b) * pairs / (pairs - 1.0),
            covariance(&a, &b) / (covariance(&a, &a) * covariance(&b, &b)).sqrt(),
        ];
        assert_close(&["se", "c", "r"].map(|name| numbers(&result[name])[group]), &expected, 1e-12);
    }
}

#[test]
fn picks_follow_the_input_order() {
    let input = table([
        ("name", strings(["a", "b", "c", "d", "e"])),
        ("x", floats([None, Some(3.0), Some(1.0), Some(3.0), Some(1.0)])),
    ]);
    for (formula, expected) in [
        ("first(name)", "a"),
        ("last(name)", "e"),
        ("arg_max(name, x)", "b"),
        ("arg_min(name, x)", "c"),
        ("first(x)", ""),
        ("last(name) filter (where x > 2)", "d"),
    ] {
        assert_eq!(value(formula, &input), expected, "{formula}");
    }
    let long = table([("t", integers(0..3000)), ("k", integers((0..3000).map(|row| row % 3)))]);
    let result = aggregate(
        "by = 'k', window = { time = 't', size = 30, slide = 3 }, columns = { a = 'first(t)', b = 'last(t)' }",
        &long,
    );
    let [starts, keys, firsts, lasts] = ["window_start", "k", "a", "b"].map(|name| numbers(&result[name]));
    assert!((0..result.num_rows()).all(|row| firsts[row] == starts[row].max(0.0) + keys[row]
        && lasts[row] == starts[row].min(2970.0) + 27.0 + keys[row]));
}

#[test]
fn results_combine_as_in_sql() {
    let input = table([("k", integers([1, 1, 2])), ("a", integers([1, 2, 9])), ("b", integers([2, 4, 3]))]);
    let result = aggregate(
        "by = 'k', columns = { r = 'sum(a) / sum(b) + k', n = 'count(*) filter (where a > 1)', q = 'quantile(a, [0, 0.5, 1])' }",
        &input,
    );
    assert_eq!(numbers(&result["r"]), [1.5, 5.0]);
    assert_eq!(numbers(&result["n"]), [1.0, 1.0]);
    assert_eq!(number_rows(&result["q"]), [[1.0, 1.5, 2.0], [9.0; 3]]);
    for (formula, part) in [
        ("sum(a) + b", "`b` must be inside"),
        ("stdev(a)", "did you mean `stddev`"),
        ("1 + 1", "no aggregate"),
        ("sum(sum(a))", "sum"),
    ] {
        assert_contains(
            &failure(&[&format!("op = 'aggregate', columns = {{ y = '{formula}' }}")], &input),
            &[part],
        );
    }
}

#[test]
fn an_approximate_quantile_is_within_a_thousandth() {
    let mut noise = Noise(4);
    let mut values: Vec<_> =
        (0..2001).map(|row| (1400.0 * noise.uniform() - 730.0).exp() * f64::from(row % 3 - 1)).collect();
    let result = aggregate(
        "columns = { q = 'approx_quantile(x, [0, 0.1, 0.33, 0.5, 0.67, 0.9, 1])' }",
        &table([("x", floats(values.clone()))]),
    );
    values.sort_by(f64::total_cmp);
    assert_close(
        &numbers(&result["q"]),
        &[0, 200, 660, 1000, 1340, 1800, 2000].map(|rank| values[rank]),
        1e-3,
    );
}

#[test]
fn a_window_waits_for_late_rows_as_long_as_it_is_told() {
    let input = table([("t", integers([1, 12, 3, 14, 9, 15, 2]))]);
    let step = |lateness| {
        format!(
            "op = 'aggregate', window = {{ time = 't', size = 10, lateness = {lateness} }}, columns = {{ s = 'sum(t)' }}"
        )
    };
    assert_contains(&failure(&[&step(5)], &input), &["row 6", "closed"]);
    assert_eq!(
        numbers(&same_from_the_command_line(&pipeline_text("on_error = 'null'", &[&step(5)]), &input)["s"]),
        [13.0, 41.0]
    );
    assert_eq!(
        numbers(&same_from_the_command_line(&pipeline_text("", &[&step(6)]), &input)["s"]),
        [15.0, 41.0]
    );
}

#[test]
fn empty_windows_run_from_a_keys_first_to_the_inputs_last() {
    let input = table([("t", integers([5, 25, 47])), ("k", strings(["b", "a", "b"]))]);
    let result = aggregate(
        "by = 'k', window = { time = 't', size = 10, fill = true }, columns = { n = 'count()', top = 'max(t)' }",
        &input,
    );
    assert_eq!(texts(&result["window_start"]).join(" "), "0 10 20 20 30 30 40 40");
    assert_eq!(texts(&result["k"]).concat(), "bbababab");
    assert_eq!(texts(&result["n"]).concat(), "10100001");
    assert_eq!(texts(&result["top"]).join(","), "5,,25,,,,,47");
}

#[test]
fn float_times_fall_in_the_windows_that_they_are_written_in() {
    let input = table([("t", floats([-0.05, 0.1, 0.3f64.next_down(), 0.3, 0.7]))]);
    let result = aggregate("window = { time = 't', size = 0.1 }, columns = { n = 'count()' }", &input);
    assert_eq!(numbers(&result["window_start"]), [-0.1, 0.1, 0.2, 0.3, 0.7]);
    assert_eq!(numbers(&result["window_end"]), [0.0, 0.2, 0.3, 0.4, 0.8]);
}
