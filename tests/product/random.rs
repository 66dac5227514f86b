//! `random` against the distribution functions of statrs.

use statrs::distribution::{self as oracle, ContinuousCDF, Discrete};

use crate::support::*;

fn values(settings: &str) -> Vec<f64> {
    numbers(&run_rows(&[&format!("op = 'random', draws = 2, {settings}")], 50_000)["random"])
}

#[test]
fn every_distribution_fits() {
    let continuous: [(_, &dyn ContinuousCDF<f64, f64>); 7] = [
        ("distribution = 'normal', mean = 3, sd = 2", &oracle::Normal::new(3.0, 2.0).unwrap()),
        ("distribution = 'lognormal', mu = -1, sigma = 2", &oracle::LogNormal::new(-1.0, 2.0).unwrap()),
        ("distribution = 'exponential', rate = 4", &oracle::Exp::new(4.0).unwrap()),
        ("distribution = 'gamma', shape = 0.4, scale = 2", &oracle::Gamma::new(0.4, 0.5).unwrap()),
        ("distribution = 'gamma', shape = 9", &oracle::Gamma::new(9.0, 1.0).unwrap()),
        ("distribution = 'beta', a = 2, b = 0.7", &oracle::Beta::new(2.0, 0.7).unwrap()),
        ("distribution = 'pareto', minimum = 5, alpha = 1.5", &oracle::Pareto::new(5.0, 1.5).unwrap()),
    ];
    for (settings, oracle) in continuous {
        assert_fits(
            &values(settings).iter().map(|&value| oracle.cdf(value) * 49.999_999).collect::<Vec<_>>(),
            &[0.02; 50],
        );
    }
    assert_fits(&values("distribution = 'bernoulli', p = 0.2"), &[0.8, 0.2]);
    let binomial = oracle::Binomial::new(0.3, 100).unwrap();
    assert_fits(
        &values("distribution = 'binomial', n = 100, p = 0.3"),
        &(0..=100).map(|count| binomial.pmf(count)).collect::<Vec<_>>(),
    );
    assert_close(&[mean(&values("distribution = 'binomial', n = 1e12, p = 0.5"))], &[5e11], 1e-7);
}

#[test]
fn wrong_parameters_are_named() {
    let input = table([("x", floats([1.0, -1.0]))]);
    for (settings, part) in [
        ("distribution = 'normal', sd = 'x'", "row 1"),
        ("distribution = 'normal', sigma = 2", "normal takes mean and sd"),
        ("distribution = 'gamma'", "setting `shape`: it is required"),
        ("distribution = 'gama'", "did you mean `gamma`?"),
    ] {
        assert_contains(&failure(&[&format!("op = 'random', {settings}")], &input), &[part]);
    }
}
