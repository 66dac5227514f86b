//! Plain float64 oracles and goodness of fit.

use statrs::distribution::{ChiSquared, ContinuousCDF};

pub fn softmax(logits: &[f64], temperature: f64) -> Vec<f64> {
    let max = logits.iter().copied().fold(f64::MIN, f64::max);
    let weights: Vec<_> = logits.iter().map(|logit| ((logit - max) / temperature).exp()).collect();
    let total: f64 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}

pub fn running_sum(values: &[f64]) -> Vec<f64> {
    let add = |sum: &mut f64, value: &f64| {
        *sum += value;
        Some(*sum)
    };
    values.iter().scan(0.0, add).collect()
}

/// The first class whose running sum is above `uniform`.
pub fn inverse_cdf(probabilities: &[f64], uniform: f64) -> f64 {
    running_sum(probabilities).iter().position(|&sum| sum > uniform).unwrap() as f64
}

/// A chi-squared test of drawn classes. Neighbouring classes are pooled until 20 draws are expected.
#[track_caller]
pub fn assert_fits(classes: &[f64], probabilities: &[f64]) {
    let mut counts = vec![0.0; probabilities.len()];
    classes.iter().for_each(|&class| counts[class as usize] += 1.0);
    let mut pools = vec![(0.0, 0.0)];
    for (count, probability) in counts.iter().zip(probabilities) {
        assert!(*probability > 0.0 || *count == 0.0, "an impossible class was drawn");
        let (observed, expected) = pools.last_mut().unwrap();
        *observed += count;
        *expected += probability * classes.len() as f64;
        if *expected >= 20.0 {
            pools.push((0.0, 0.0));
        }
    }
    let rest = pools.pop().unwrap();
    let last = pools.pop().unwrap();
    pools.push((rest.0 + last.0, rest.1 + last.1));
    let statistic = pools.iter().map(|(observed, expected)| (observed - expected).powi(2) / expected).sum();
    let p = ChiSquared::new(pools.len() as f64 - 1.0).unwrap().sf(statistic);
    assert!(p > 1e-5, "chi-squared is {statistic} on {} pools: p = {p}", pools.len());
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub fn covariance(a: &[f64], b: &[f64]) -> f64 {
    let mean_a = mean(a);
    let mean_b = mean(b);
    mean(&a.iter().zip(b).map(|(a, b)| (a - mean_a) * (b - mean_b)).collect::<Vec<_>>())
}

#[track_caller]
pub fn assert_uncorrelated(a: &[f64], b: &[f64]) {
    let correlation = covariance(a, b) / (covariance(a, a) * covariance(b, b)).sqrt();
    assert!(correlation.abs() < 4.5 / (a.len() as f64).sqrt(), "the correlation is {correlation}");
}
