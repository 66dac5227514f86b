//! `uniform` fills its interval evenly, and never reaches its end.

use sortilege::arrow::datatypes::DataType;
use sortilege::columns::nested;
use sortilege::random::Stream;

use crate::support::*;

fn values(dtype: &str, low: f64, high: f64, count: u64) -> Vec<f64> {
    let step = format!("op = 'uniform', dtype = '{dtype}', low = {low:e}, high = {high:e}");
    let values = numbers(&run_rows(&[&step], count)["uniform"]);
    let decode = |code: f64| half::bf16::from_bits(code as u16).to_f64();
    if dtype == "bfloat16" { values.into_iter().map(decode).collect() } else { values }
}

#[test]
fn every_type_is_even_and_below_the_bound() {
    for dtype in ["float64", "float32", "float16", "bfloat16"] {
        for low in [0.0, 1.0, -1.0] {
            let values =
                values(dtype, low, low + 1.0, if dtype.ends_with("16") { 10_000_000 } else { 500_000 });
            assert!(values.iter().all(|value| (low..low + 1.0).contains(value)), "{dtype} from {low}");
            assert_fits(
                &values.iter().map(|value| (value - low) * 64.0).collect::<Vec<_>>(),
                &[1.0 / 64.0; 64],
            );
        }
        assert!(
            values(dtype, 0.1, 0.102, 100_000).iter().all(|value| (0.1..0.102).contains(value)),
            "{dtype}"
        );
    }
    assert_eq!(values("float64", 1.0, 1f64.next_up(), 100), [1.0; 100]);
}

#[test]
fn values_are_the_documented_uniform_numbers() {
    let expected =
        Stream::new(1, "uniform", 0).uniforms((0..6usize).map(|slot| (slot as u64 / 3, slot as u64 % 3)));
    assert_eq!(numbers(&run_rows(&["op = 'uniform', shape = [3]"], 2)["uniform"]), expected);
    let singles: Vec<_> =
        expected.iter().map(|uniform| (uniform * 16_777_216.0).floor() / 16_777_216.0).collect();
    assert_eq!(
        numbers(&run_rows(&["op = 'uniform', shape = [3], dtype = 'float32'"], 2)["uniform"]),
        singles
    );
}

#[test]
fn shape_and_bounds_may_come_from_columns() {
    let input = table([
        ("s", list_of(&lists([vec![2.0, 2.0], vec![5.0]]), DataType::Int32)),
        ("low", floats([0.5, 0.9])),
    ]);
    let steps = [
        "op = 'uniform', shape = 's', low = 'low', diag = { count = 2, step = 2, value = 7 }",
        "op = 'uniform', shape = [2, 3], output = 'fixed'",
    ];
    let result = run(&steps, &input);
    let kinds = |row: &Vec<f64>, low| {
        row.iter().map(|&x| if (low..1.0).contains(&x) { 0.0 } else { x }).collect::<Vec<_>>()
    };
    let rows = number_rows(&result["uniform"]);
    assert_eq!(
        (kinds(&rows[0], 0.5), kinds(&rows[1], 0.9)),
        (vec![7.0, 0.0, 0.0, 7.0], vec![7.0, 0.0, 0.0, 7.0, 0.0])
    );
    assert_eq!(nested::shape(result.schema_ref().field(3)), [Some(2), Some(3)]);
}

#[test]
fn bad_bounds_and_shapes_are_named() {
    let input = table([("x", floats([0.0, 1.0])), ("s", list_of(&lists([[1.0], [-2.0]]), DataType::Int64))]);
    for (settings, parts) in [
        ("low = 2", &["setting `high`", "[2.0, 1.0) holds no value"][..]),
        ("low = 1.0001, high = 1.0002, dtype = 'float16'", &["holds no value"]),
        ("high = 1e5, dtype = 'float16'", &["beyond its range"]),
        ("low = -1e308, high = 1e308", &["beyond its range"]),
        ("low = nan", &["must be finite"]),
        ("low = 'x'", &["column `x`, row 1"]),
        ("shape = [-1]", &["setting `shape`", "not negative"]),
        ("shape = [100000, 100000]", &["more than 268435456 values"]),
        ("shape = 's'", &["column `s`, row 1", "-2.0"]),
        (
            "shape = [2, 2], diag = { count = 2, step = 3, value = 1 }",
            &["needs 5 values, but the shape has 4"],
        ),
    ] {
        assert_contains(&failure(&[&format!("op = 'uniform', {settings}")], &input), parts);
    }
}
