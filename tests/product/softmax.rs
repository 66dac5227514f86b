//! `softmax` and `softmax_cdf` against a float64 oracle.

use sortilege::arrow::datatypes::DataType;
use sortilege::columns::nested;

use crate::support::*;

#[test]
fn values_match_the_oracle_in_both_precisions() {
    let mut noise = Noise(4);
    let rows: Vec<_> =
        [1, 2, 7, 8, 9, 16, 17, 100, 1023, 1025, 5000].map(|classes| noise.logits(classes)).into();
    let probabilities: Vec<_> = rows.iter().map(|row| softmax(row, 1.5)).collect();
    let cdfs: Vec<_> = probabilities.iter().flat_map(|row| running_sum(row)).collect();
    for (element, dtype, tolerance) in
        [(DataType::Float64, "float64", 1e-13), (DataType::Float32, "float32", 1e-5)]
    {
        let cdf = format!("op = 'softmax_cdf', logits = 'x', temperature = 1.5, dtype = '{dtype}'");
        let input = table([("x", list_of(&lists(rows.clone()), element.clone()))]);
        let result = run(&["op = 'softmax', logits = 'x', temperature = 1.5", &cdf], &input);
        assert_eq!(nested::leaf_type(result["softmax"].data_type()), &element);
        assert_close(&numbers(&result["softmax"]), &probabilities.concat(), tolerance);
        assert_close(&numbers(&result["softmax_cdf"]), &cdfs, tolerance);
        assert!(
            number_rows(&result["softmax_cdf"]).iter().all(|cdf| cdf.is_sorted() && cdf.last() == Some(&1.0))
        );
    }
}

#[test]
fn the_unnormalized_cdf_matches_the_recorded_one() {
    for case in recorded("mt19937-multinomial") {
        let result = run(
            &["op = 'softmax_cdf', logits = 'x', normalize = false"],
            &table([("x", json_rows(&case["logits"]))]),
        );
        assert_close(&numbers(&result["softmax_cdf"]), &json_numbers(&case["cdf"]), 4e-16);
    }
}
