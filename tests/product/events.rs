//! `events` is a Poisson process.

use sortilege::arrow::datatypes::{DataType, TimeUnit};
use statrs::distribution::{Discrete, Poisson};

use crate::support::*;

#[test]
fn counts_are_poisson_and_times_are_uniform_and_ascending() {
    let result = run_rows(&["op = 'events', rate = 1.5, start = 10, end = 12"], 100_000);
    let rows = numbers(&result["row"]);
    let times = numbers(&result["events"]);
    let mut counts = vec![0.0; 100_000];
    rows.iter().for_each(|&row| counts[row as usize] += 1.0);
    assert_fits(&counts, &(0..30).map(|count| Poisson::new(3.0).unwrap().pmf(count)).collect::<Vec<_>>());
    assert_fits(&times.iter().map(|time| (time - 10.0) * 25.0).collect::<Vec<_>>(), &[0.02; 50]);
    assert!(rows.iter().zip(&times).is_sorted() && times.iter().all(|time| (10.0..12.0).contains(time)));
}

#[test]
fn the_gaps_of_one_long_row_are_independent_and_exponential() {
    let times = numbers(&run_rows(&["op = 'events', rate = 300_000"], 1)["events"]);
    let gaps: Vec<_> = times.windows(2).map(|pair| (pair[1] - pair[0]) * 300_000.0).collect();
    assert_fits(&gaps.iter().map(|gap| (1.0 - (-gap).exp()) * 50.0).collect::<Vec<_>>(), &[0.02; 50]);
    assert_uncorrelated(&gaps[1..], &gaps[..gaps.len() - 1]);
}

#[test]
fn between_timestamps_the_rate_is_per_second() {
    let stamps =
        |ticks: i64, unit| typed(&integers([ticks]), DataType::Timestamp(unit, Some("Europe/Paris".into())));
    let input = table([
        ("from", stamps(1_700_000_000, TimeUnit::Second)),
        ("to", stamps(1_700_000_100_000, TimeUnit::Millisecond)),
    ]);
    let result =
        reproducibly(&pipeline_text("", &["op = 'events', rate = 20, start = 'from', end = 'to'"]), &input);
    assert_eq!(result["events"].data_type(), input["to"].data_type());
    let times = numbers(&typed(&result["events"], DataType::Int64));
    assert!((1800..2200).contains(&times.len()) && times.is_sorted());
    assert!(times[0] >= 1.7e12 && times[times.len() - 1] < 1.7e12 + 1e5);
    assert_contains(&failure(&["op = 'events', rate = 1, start = 'from'"], &input), &["both"]);
}

#[test]
fn an_empty_row_is_kept_on_request_and_draws_nothing() {
    let input = table([("rate", floats([Some(0.0), None, Some(50.0)]))]);
    let kept = run(&["op = 'events', rate = 'rate', keep_empty = true", "op = 'uniform'"], &input);
    assert_eq!((kept["events"].null_count(), kept["uniform"].null_count()), (2, 2));
    let dropped = run(&["op = 'events', rate = 'rate'", "op = 'uniform'"], &input);
    assert_eq!(dropped.columns(), kept.slice(1, kept.num_rows() - 1).columns());
    let untimed =
        try_run(pipeline(&["op = 'events', rate = 'rate'", "op = 'uniform'"]).columns("uniform"), &input);
    assert_eq!(&untimed.unwrap()["uniform"], &dropped["uniform"]);
}

#[test]
fn no_random_step_checks_the_settings_of_an_empty_row() {
    let input = table([
        ("rate", floats([0.0])),
        ("none", integers([None])),
        ("negative", floats([-1.0])),
        ("x", lists([[1.0]])),
    ]);
    for step in [
        "op = 'poisson', rate = 1, draws = 'none'",
        "op = 'poisson', rate = 'negative'",
        "op = 'uniform', shape = 'none'",
        "op = 'uniform', high = 'none', generator = 'mt19937'",
        "op = 'random', distribution = 'normal', draws = 'none'",
        "op = 'sample', logits = 'x', draws = 'none'",
        "op = 'multinomial', cdf = 'x', draws = 'none'",
        "op = 'events', rate = 1, end = 'none'",
    ] {
        let steps = ["op = 'events', rate = 'rate', keep_empty = true", &format!("{step}, output = 'y'")];
        assert_eq!(texts(&run(&steps, &input)["y"]), [""], "{step}");
    }
}

#[test]
fn a_sequential_generator_gives_an_empty_row_null_on_any_number_of_workers() {
    let steps = ["op = 'events', rate = 'rate', keep_empty = true", "op = 'uniform', generator = 'mt19937'"];
    let result = reproducibly(&pipeline_text("", &steps), &table([("rate", floats([9.0, 0.0, 9.0, 0.0]))]));
    assert_eq!((result["uniform"].null_count(), result["uniform"].nulls()), (2, result["events"].nulls()));
}

#[test]
fn bad_rates_and_periods_are_named() {
    let input = table([("x", floats([1.0, -1.0]))]);
    for (settings, parts) in [
        ("rate = 'x'", &["row 1", "`rate` is -1.0"][..]),
        ("rate = 1, end = 'x'", &["row 1", "`end` - `start` is -1.0"]),
        ("rate = 1, start = 2", &["setting `end`"]),
        ("rate = 1e15, end = 2", &["from 0 to 1e15"]),
        ("rate = 1, end = inf", &["must be finite"]),
    ] {
        assert_contains(&failure(&[&format!("op = 'events', {settings}")], &input), parts);
    }
}

#[test]
fn time_order_gives_the_same_events_merged() {
    let input = table([("n", integers(0..40))]);
    for periods in ["", ", period = 0.7, profile = [1, 0, 3]"] {
        let events = format!("op = 'events', rate = 'n / 4', start = 'n % 3', end = 9{periods}");
        let by_row = run(&[&events, "op = 'uniform'", "op = 'sort', by = 'events'"], &input);
        let merged = [&format!("{events}, order = 'time'"), "op = 'uniform'"];
        assert_eq!(
            same_from_the_command_line(&pipeline_text("", &merged), &input).columns(),
            by_row.columns()
        );
    }
}

#[test]
fn with_periods_a_later_end_only_adds_events() {
    let until = |end: f64| {
        numbers(
            &run_rows(
                &[&format!("op = 'events', rate = 2000, period = 2, profile = [1, 0, 3], end = {end}")],
                1,
            )["events"],
        )
    };
    let long = until(12.0);
    assert_eq!(until(4.5), long.iter().copied().filter(|&time| time < 4.5).collect::<Vec<_>>());
    let periods: Vec<_> = long.iter().map(|time| (time / 2.0).floor()).collect();
    assert_fits(&periods, &[1.0, 0.0, 3.0, 1.0, 0.0, 3.0].map(|weight| weight / 8.0));
    assert_close(&[long.len() as f64], &[32_000.0], 0.025);
}
