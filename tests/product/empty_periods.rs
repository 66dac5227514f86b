//! Periods without events count as periods, and add to nothing.

use sortilege::arrow::array::RecordBatch;

use crate::support::*;

const EVENTS: &str = "op = 'events', rate = 'rate', keep_empty = true";
const LOSS: &str = "op = 'uniform', low = 100, high = 100.000001, output = 'loss'";
const WORST: &str = "op = 'aggregate', by = 'year', columns = { worst = 'round(max(loss))' }";

fn years() -> RecordBatch {
    table([("year", integers(2000..2004)), ("rate", floats([0.0, 0.0, 30.0, 0.0]))])
}

#[test]
fn an_empty_year_pays_nothing() {
    let layer = "greatest(least(loss - 10, 50), 0)";
    let paid =
        format!("op = 'aggregate', by = 'year', columns = {{ paid = 'sum({layer})', n = 'count(year)' }}");
    let result = same_from_the_command_line(&pipeline_text("", &[EVENTS, LOSS, &paid]), &years());
    let events = numbers(&result["n"])[2];
    assert_eq!(numbers(&result["paid"]), [0.0, 0.0, 50.0 * events, 0.0]);
    let derived = format!("op = 'derive', columns = {{ paid = '{layer}' }}");
    let result = same_from_the_command_line(
        &pipeline_text("", &[EVENTS, LOSS, &derived, "op = 'cumsum', input = 'paid'"]),
        &years(),
    );
    assert_eq!(numbers(&result["cumsum"]).into_iter().fold(0.0, f64::max), 50.0 * events);
}

#[test]
fn empty_years_never_drop_out_of_a_later_aggregate_in_silence() {
    let over_years = |formula: &str| format!("op = 'aggregate', columns = {{ y = '{formula}' }}");
    for formula in
        ["mean(worst)", "quantile(worst, 0.5)", "tail_mean(2 * worst, 0.5)", "min(worst)", "stddev(worst)"]
    {
        let message = failure(&[EVENTS, LOSS, WORST, &over_years(formula)], &years());
        assert_contains(&message, &["empty periods", "year = 2000", "if_empty"]);
    }
    let doubled = "op = 'derive', columns = { twice = '2 * worst' }";
    assert_contains(
        &failure(&[EVENTS, LOSS, WORST, doubled, &over_years("mean(twice)")], &years()),
        &["if_empty"],
    );
    assert_contains(
        &failure(&[EVENTS, LOSS, WORST, &over_years("sum(least(worst, 50))")], &years()),
        &["if_empty"],
    );
    let value = |steps: &[&str]| numbers(&run(&[&[EVENTS, LOSS], steps].concat(), &years())["y"])[0];
    assert_eq!(value(&[&format!("{WORST}, if_empty = 0"), &over_years("mean(worst)")]), 25.0);
    assert_eq!(value(&[WORST, &over_years("mean(coalesce(worst, 0))")]), 25.0);
    assert_eq!(
        value(&[WORST, "op = 'filter', where = 'worst is not null'", &over_years("mean(worst)")]),
        100.0
    );
    assert_eq!(value(&[WORST, &over_years("mean(worst) filter (where year = 2002)")]), 100.0);
    assert_eq!(value(&[WORST, &over_years("sum(worst) + max(worst)")]), 200.0);
}
