//! Shared tables.

use sortilege::arrow::array::RecordBatch;
use sortilege::arrow::datatypes::DataType;
use sortilege::{Result, Table};

use crate::support::*;

fn with_offers(steps: &[&str], input: &RecordBatch) -> Result<RecordBatch> {
    let offers = table([
        ("region", integers([1, 2, 1, 1, 2])),
        ("offer", strings(["a", "b", "c", "d", "e"])),
        ("weight", floats([1.0, 5.0, 0.0, 3.0, 15.0])),
        ("price", integers(0..5)),
    ]);
    try_run(
        pipeline(steps).table("offers", Table::of(offers).weight("weight").label("offer").group("region")),
        input,
    )
}

#[test]
fn a_table_draws_what_its_weights_in_a_list_would() {
    let regions = typed(&integers((0..4000).map(|row| 1 + row % 2)), DataType::Int8);
    let input = table([
        ("r", regions),
        ("t", floats([0.5; 4000])),
        ("w", lists((0..4000).map(|row| [vec![1.0, 0.0, 3.0], vec![5.0, 15.0]][row % 2].clone()))),
    ]);
    for settings in [
        "temperature = 0.5",
        "temperature = 't'",
        "top_k = 1, epsilon = 0.5",
        "draws = 2, replacement = false",
    ] {
        let steps = [
            format!(
                "op = 'sample', table = 'offers', match = 'r', carry = 'price', stream = 's', logprob = 'a', entropy = 'h', {settings}"
            ),
            format!(
                "op = 'sample', weights = 'w', stream = 's', logprob = 'b', entropy = 'i', output = 'index', {settings}"
            ),
            format!("op = 'score', table = 'offers', match = 'r', choice = 'sample', {settings}"),
        ];
        let result = with_offers(&[&steps[0], &steps[1], &steps[2]], &input).unwrap();
        let rows = number_rows(&result["index"]).into_iter().enumerate();
        let prices: Vec<_> = rows
            .flat_map(|(row, picks)| {
                picks.into_iter().map(move |at| [[0.0, 2.0, 3.0], [1.0, 4.0, NAN]][row % 2][at as usize])
            })
            .collect();
        assert_eq!(numbers(&result["price"]), prices);
        assert_eq!(
            (&result["a"], &result["score"], &result["h"]),
            (&result["b"], &result["b"], &result["i"])
        );
    }
    let whole =
        with_offers(&["op = 'sample', table = 'offers', carry = 'price', draws = 20"], &input).unwrap();
    assert_fits(&numbers(&whole["price"]), &[1.0, 5.0, 0.0, 3.0, 15.0].map(|weight| weight / 24.0));
}

#[test]
fn lookup_copies_columns_and_names_what_is_unmatched() {
    let input = table([("name", strings(["e", "a", "x"])), ("r", integers([Some(2), None, Some(3)]))]);
    let result =
        with_offers(&["op = 'lookup', table = 'offers', match = ['r', 'name']"], &input.slice(0, 2)).unwrap();
    assert_eq!(
        (names(&result), texts(&result["price"]).join(",")),
        (vec!["name", "r", "weight", "price"], "4,".into())
    );
    for (step, part) in [
        (
            "op = 'lookup', table = 'offers', match = 'name'",
            "row 2 of the input: table `offers` has nothing for `x`",
        ),
        ("op = 'sample', table = 'offers', match = 'r'", "has nothing for `3`"),
        ("op = 'lookup', table = 'offers', match = 'r'", "the same kind as the table's"),
        ("op = 'lookup', table = 'offer', match = 'name'", "did you mean `offers`?"),
        ("op = 'sample', table = 'offers', carry = 'prize'", "did you mean `price`?"),
    ] {
        assert_contains(&with_offers(&[step], &input).unwrap_err().to_string(), &[part]);
    }
}

#[test]
fn empty_periods_draw_nothing_and_count_for_nothing() {
    let steps = [
        "op = 'events', table = 'offers', match = 'r', end = 0.25, keep_empty = true",
        "op = 'sample', table = 'offers', match = 'r', carry = 'weight'",
        "op = 'aggregate', by = 'year', columns = { n = 'count()', drawn = 'count(sample)', total = 'sum(weight)' }",
    ];
    let result =
        with_offers(&steps, &table([("year", integers(0..20_000)), ("r", integers([1; 20_000]))])).unwrap();
    let counts = numbers(&result["n"]);
    let totals = numbers(&result["total"]);
    assert_eq!((result.num_rows(), &result["n"]), (20_000, &result["drawn"]));
    assert!(counts.iter().zip(&totals).all(|(count, total)| (*count == 0.0) == (*total == 0.0)));
    assert_close(&[mean(&counts), mean(&totals)], &[1.0, 2.5], 0.03);
}

#[test]
fn the_one_step_command_takes_a_table_by_its_path() {
    let call = format!(
        "sample --rows 50 --table {EXAMPLES}/catastrophe/events.csv --table-weight Rate --table-label event --top-k 1 --seed 1"
    );
    assert_eq!(texts(&Scratch::new().reproducibly(&call)["sample"]), ["hail"; 50]);
}
