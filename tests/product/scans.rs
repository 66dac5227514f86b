//! `cummax`, `cummin` and `cumsum`.

use std::collections::HashMap;

use sortilege::arrow::array::{ArrayRef, RecordBatch};
use sortilege::arrow::datatypes::{DataType, TimeUnit};
use sortilege::columns::nested;

use crate::support::*;

fn cummax(values: ArrayRef) -> (Vec<String>, Vec<String>) {
    let result = reproducibly(
        &pipeline_text("", &["op = 'cummax', input = 'x', index = 'at'"]),
        &table([("x", values)]),
    );
    (texts(&result["cummax"]), texts(&result["at"]))
}

#[test]
fn ties_nan_infinity_and_nulls_follow_the_rule() {
    assert_eq!(cummax(integers([4, 4, 4])).1, ["0", "1", "2"]);
    assert_eq!(cummax(floats([1.0, 3.0, NAN, 5.0, NAN])).1, ["0", "1", "2", "2", "4"]);
    assert_eq!(cummax(floats([-INF, 0.0, 1.0])).0, ["-inf", "0.0", "1.0"]);
    assert_eq!(cummax(floats([0.0, -0.0])).0, ["0.0", "-0.0"]);
    let (values, indices) = cummax(integers([Some(1), None, Some(0), Some(2)]));
    assert_eq!((values.join(","), indices.join(",")), ("1,,1,2".into(), "0,,0,3".into()));
    assert_eq!(cummax(integers([None, Some(i64::MIN)])).1, ["", "1"]);
}

#[test]
fn extremes_keep_every_numeric_and_temporal_type() {
    use DataType::*;
    let zoned = Timestamp(TimeUnit::Nanosecond, Some("+02:00".into()));
    let numeric = [Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float16, Float32, Float64];
    let others = [
        Decimal32(5, 1),
        Decimal128(20, 2),
        Decimal256(50, 2),
        Date32,
        Date64,
        Time64(TimeUnit::Microsecond),
        zoned,
        Duration(TimeUnit::Second),
    ];
    for data_type in numeric.into_iter().chain(others) {
        let column = |values| typed(&integers::<i64>(values), data_type.clone());
        let result = run(
            &["op = 'cummax', input = 'x'", "op = 'cummin', input = 'x'"],
            &table([("x", column([3, 1, 127, 0]))]),
        );
        assert_eq!(
            (&result["cummax"], &result["cummin"]),
            (&column([3, 3, 127, 127]), &column([3, 1, 1, 0]))
        );
    }
}

/// The running minimum, its index and the running sum of each value's sequence, one at a time.
fn oracle(values: &[Option<f64>], sequence: impl Fn(usize) -> String) -> [Vec<String>; 3] {
    let mut states = HashMap::new();
    let mut results = [Vec::new(), Vec::new(), Vec::new()];
    for (position, value) in values.iter().enumerate() {
        let (least, at, sum, count) = states.entry(sequence(position)).or_insert((INF, 0.0, 0.0, 0.0));
        if let Some(value) = *value {
            (*least, *at) = if value <= *least { (value, *count) } else { (*least, *at) };
            *sum += value;
        }
        *count += 1.0;
        results
            .iter_mut()
            .zip([*least, *at, *sum])
            .for_each(|(all, x)| all.push(value.map_or(NAN, |_| x).to_string()));
    }
    results
}

fn scanned(settings: &str, input: &RecordBatch) -> [Vec<String>; 3] {
    let steps = [
        format!("op = 'cummin', input = 'x', index = 'at', dtype = 'int32', {settings}"),
        format!("op = 'cumsum', input = 'x', {settings}"),
    ];
    let result = reproducibly(&pipeline_text("", &[&steps[0], &steps[1]]), input);
    ["cummin", "at", "cumsum"].map(|name| numbers(&result[name]).iter().map(f64::to_string).collect())
}

fn values(count: usize, nulls: f64) -> Vec<Option<f64>> {
    let mut noise = Noise(7);
    (0..count)
        .map(|at| (noise.uniform() >= nulls).then_some(noise.below(50) as f64 / 7.0 - (at / 200) as f64))
        .collect()
}

#[test]
fn every_axis_of_a_tensor_matches_the_oracle() {
    let shape = [9, 3, 150, 2];
    for nulls in [0.0, 0.2] {
        let values = values(shape.iter().product(), nulls);
        for axis in [0, 1, 2, -1i64] {
            let at = axis.rem_euclid(4) as usize;
            let inner: usize = shape[at + 1..].iter().product();
            let expected = oracle(&values, |position| {
                format!("{} {}", position / (inner * shape[at]), position % inner)
            });
            assert!(
                scanned(&format!("axis = {axis}"), &tensors(floats(values.clone()), &shape[1..])) == expected,
                "axis {axis}"
            );
        }
        assert!(
            scanned("axis = 0", &table([("x", floats(values.clone()))]))
                == oracle(&values, |_| String::new())
        );
    }
}

#[test]
fn groups_of_any_key_type_match_the_oracle() {
    let values = values(600, 0.1);
    let mut noise = Noise(8);
    let keys: Vec<_> =
        (0..600).map(|_| [None, Some(0), Some(7), Some(-3), Some(1 << 40)][noise.below(5)]).collect();
    let expected = oracle(&values, |row| format!("{:?}", keys[row]));
    let dictionary = DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into());
    for data_type in [DataType::Int64, DataType::Float64, DataType::Utf8, DataType::Utf8View, dictionary] {
        let input = table([("x", floats(values.clone())), ("k", typed(&integers(keys.clone()), data_type))]);
        assert!(scanned("by = 'k'", &input) == expected);
    }
    let input = table([
        ("x", lists(values.chunks(2).map(<[_]>::to_vec))),
        ("k", integers(keys[..300].to_vec())),
        ("odd", integers((0..300).map(|row| row % 2))),
    ]);
    assert!(
        scanned("by = ['k', 'odd']", &input)
            == oracle(&values, |at| format!("{:?} {}", keys[at / 2], at % 4))
    );
}

#[test]
fn sums_may_be_exclusive_and_reversed_inside_ragged_rows() {
    let x = nested::with_nulls(
        lists([vec![1.0, 2.0, 4.0], vec![], vec![9.0], vec![5.0, 6.0]]),
        Some(vec![true, true, false, true].into()),
    );
    let input = table([("x", list_of(&x.unwrap(), DataType::Int8)), ("y", integers([1, 2, 3, 4]))]);
    let sums =
        |settings: &str| texts(&run(&[&format!("op = 'cumsum', {settings}")], &input)["cumsum"]).join(" ");
    assert_eq!(sums("input = 'x', axis = 1, reverse = true"), "[7, 6, 4] []  [11, 6]");
    assert_eq!(sums("input = 'x', axis = 1, reverse = true, exclusive = true"), "[6, 4, 0] []  [6, 0]");
    assert_eq!(sums("input = 'x', axis = 1, exclusive = true"), "[0, 1, 3] []  [0, 5]");
    assert_eq!(sums("input = 'y', exclusive = true"), "0 1 3 6");
    assert_contains(&failure(&["op = 'cumsum', input = 'x'"], &input), &["row 3", "has 2 values", "have 3"]);
    let reversed =
        run(&["op = 'cumsum', input = 'x', axis = 1, reverse = true"], &tensors(integers(1..7), &[3, 2]));
    assert_eq!(numbers(&reversed["cumsum"]), [9.0, 12.0, 8.0, 10.0, 5.0, 6.0]);
}

#[test]
fn overflow_and_wrong_axes_are_errors() {
    let huge = typed(&floats([0.0, 0.0, 1e19]), DataType::UInt64);
    let input = table([
        ("x", integers([i64::MAX, 5, 1])),
        ("k", integers([0, 1, 0])),
        ("u", huge),
        ("f", floats([1e308; 3])),
        ("s", strings(["a"; 3])),
    ]);
    for (step, parts) in [
        ("op = 'cumsum', input = 'x', by = 'k'", &["row 2", "overflows"][..]),
        ("op = 'cumsum', input = 'u'", &["row 2", "overflows"]),
        ("op = 'cumsum', input = 'f'", &["row 1", "overflows"]),
        ("op = 'cumsum', input = 'x', reverse = true", &["setting `reverse`"]),
        ("op = 'cummax', input = 'x', axis = 1", &["it is 1, but must be from -1 to 0"]),
        ("op = 'cummax', input = 's'", &["numbers or times"]),
    ] {
        assert_contains(&failure(&[step], &input), parts);
    }
}
