//! `poisson` is exact at every rate.

use statrs::distribution::{Discrete, Poisson};

use crate::support::*;

/// A million counts by the constant rate, which must equal those by a column of it.
fn counts(rate: f64) -> Vec<f64> {
    let constant = format!("op = 'poisson', rate = {rate:e}, stream = 's', output = 'constant'");
    let result = run(
        &[&constant, "op = 'poisson', rate = 'x', stream = 's'"],
        &table([("x", floats(vec![rate; 1_000_000]))]),
    );
    assert!(result["constant"].eq(&result["poisson"]), "at {rate}");
    numbers(&result["poisson"])
}

#[test]
fn counts_fit_on_both_sides_of_each_change_of_method() {
    for rate in [0.01, 1.0, 9.999, 10.0, 47.3, 499.9, 500.0, 1.99e6, 2.01e6] {
        let oracle = Poisson::new(rate).unwrap();
        let first = (rate - 7.0 * rate.sqrt()).max(0.0).floor();
        let probabilities: Vec<_> =
            (first as u64..(rate + 7.0 * rate.sqrt()) as u64 + 9).map(|count| oracle.pmf(count)).collect();
        assert_fits(&counts(rate).iter().map(|count| count - first).collect::<Vec<_>>(), &probabilities);
    }
}

#[test]
fn huge_rates_have_the_right_mean_variance_and_last_digit() {
    for rate in [1e10, 1e15] {
        let offsets: Vec<_> = counts(rate).iter().map(|count| count - rate).collect();
        assert!(mean(&offsets).abs() < 4.0 * (rate / 1e6).sqrt());
        assert_close(&[covariance(&offsets, &offsets)], &[rate], 0.01);
        assert_fits(
            &offsets.iter().map(|offset| offset.rem_euclid(16.0)).collect::<Vec<_>>(),
            &[1.0 / 16.0; 16],
        );
    }
}

#[test]
fn counts_are_the_same_in_every_release() {
    let result = run(&["op = 'poisson', rate = 'x'"], &table([("x", floats([0.5, 3.0, 25.0, 800.0, 1e7]))]));
    // SciPy's quantiles at the uniform numbers of `docs/draw.py`.
    assert_eq!(numbers(&result["poisson"]), [0.0, 6.0, 26.0, 860.0, 9996960.0]);
}

#[test]
fn tiny_rates_give_zero_and_impossible_ones_are_refused() {
    let result = run(
        &["op = 'poisson', rate = 'x', draws = 3"],
        &table([("x", floats([Some(0.0), Some(3e-19), None]))]),
    );
    assert_eq!(texts(&result["poisson"]), ["[0, 0, 0]", "[0, 0, 0]", ""]);
    for rate in [-1.0, NAN, INF, 1e300] {
        let input = table([("x", floats([vec![1.0; 13], vec![rate], vec![1.0; 9]].concat()))]);
        assert_contains(&failure(&["op = 'poisson', rate = 'x'"], &input), &["row 13", "from 0 to 1e15"]);
        assert_contains(
            &Scratch::new().fails(&format!("poisson --rows 1 --rate {rate:e}"), 2),
            &["from 0 to 1e15"],
        );
    }
}
