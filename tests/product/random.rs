//! `random` against the distribution functions of statrs, and against quantiles of 60 digits.

use sortilege::arrow::array::RecordBatch;
use statrs::distribution::{self as oracle, ContinuousCDF, Discrete};

use crate::support::*;

fn values(settings: &str) -> Vec<f64> {
    numbers(&run_rows(&[&format!("op = 'random', draws = 2, {settings}")], 50_000)["random"])
}

#[test]
fn every_distribution_fits() {
    let continuous: [(_, &dyn ContinuousCDF<f64, f64>); 14] = [
        ("distribution = 'gamma', shape = 0.02", &oracle::Gamma::new(0.02, 1.0).unwrap()),
        ("distribution = 'gamma', shape = 1.25", &oracle::Gamma::new(1.25, 1.0).unwrap()),
        ("distribution = 'gamma', shape = 1.5", &oracle::Gamma::new(1.5, 1.0).unwrap()),
        ("distribution = 'weibull', shape = 0.7, scale = 3", &oracle::Weibull::new(0.7, 3.0).unwrap()),
        (
            "distribution = 'triangular', low = -1, mode = 0, high = 4",
            &oracle::Triangular::new(-1.0, 4.0, 0.0).unwrap(),
        ),
        ("distribution = 'student_t', df = 1.5", &oracle::StudentsT::new(0.0, 1.0, 1.5).unwrap()),
        ("distribution = 'student_t', df = 8", &oracle::StudentsT::new(0.0, 1.0, 8.0).unwrap()),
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
    let failures = oracle::NegativeBinomial::new(2.5, 0.3).unwrap();
    let chances: Vec<_> = (0..100).map(|count| failures.pmf(count)).collect();
    assert_fits(&values("distribution = 'negative_binomial', n = 2.5, p = 0.3"), &chances);
    let trials: Vec<_> =
        (0..100).map(|count| if count == 0 { 0.0 } else { 0.25 * 0.75f64.powi(count - 1) }).collect();
    assert_fits(&values("distribution = 'geometric', p = 0.25"), &trials);
    assert_fits(&values("distribution = 'integer', low = 1, high = 5"), &[0.0, 0.25, 0.25, 0.25, 0.25]);
    // With tiny shapes nearly all of a beta's mass is at its ends, in their ratio.
    let ends: Vec<_> =
        values("distribution = 'beta', a = 1e-12, b = 3e-12").iter().map(|x| x.round()).collect();
    assert_fits(&ends, &[0.75, 0.25]);
}

/// `tests/data/make_quantiles.py` works them out.
#[test]
fn quantiles_are_right_far_into_both_tails_and_at_extreme_parameters() {
    let mut wrong = Vec::new();
    for case in recorded("quantiles") {
        let settings = case["settings"].as_str().unwrap();
        let uniforms = json_numbers(&case["uniforms"]);
        let result = run(
            &[&format!("op = 'random', uniforms = 'u', {settings}")],
            &table([("u", floats(uniforms.clone()))]),
        );
        let is_whole = result["random"].data_type().is_integer();
        for ((found, expected), u) in
            numbers(&result["random"]).into_iter().zip(json_numbers(&case["quantiles"])).zip(uniforms)
        {
            let allowed = if is_whole && expected < 1e13 { 0.0 } else { 1e-10 * expected.abs() + 1e-320 };
            if !(found == expected || (found - expected).abs() <= allowed) {
                wrong.push(format!("{settings} at {u:e}: {found:e}, not {expected:e}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Both scenarios draw from one stream.
fn scenarios(distribution: &str, [base, other]: [&str; 2]) -> RecordBatch {
    let step = |settings, name| {
        format!("op = 'random', distribution = '{distribution}', {settings}, stream = 's', output = '{name}'")
    };
    run_rows(&[&step(base, "base"), &step(other, "other")], 20_000)
}

/// Tied values have the mean of their ranks.
fn ranks(values: Vec<f64>) -> Vec<f64> {
    let mut sorted = values.clone();
    sorted.sort_by(f64::total_cmp);
    values
        .iter()
        .map(|value| (sorted.partition_point(|x| x < value) + sorted.partition_point(|x| x <= value)) as f64)
        .collect()
}

fn covariance(a: &[f64], b: &[f64]) -> f64 {
    mean(&a.iter().zip(b).map(|(a, b)| a * b).collect::<Vec<_>>()) - mean(a) * mean(b)
}

#[test]
fn draws_that_share_a_stream_move_together() {
    for (distribution, settings) in [
        ("beta", ["a = 2, b = 2.1", "a = 2.2, b = 2.1"]),
        ("beta", ["a = 0.95, b = 1.05", "a = 1.05, b = 0.95"]),
        ("binomial", ["n = 100, p = 0.49", "n = 100, p = 0.51"]),
        ("gamma", ["shape = 0.5", "shape = 0.55"]),
        ("gamma", ["shape = 0.9", "shape = 1.1"]),
        ("gamma", ["shape = 1.15", "shape = 1.3"]),
        ("gamma", ["shape = 1.4", "shape = 1.6"]),
        ("student_t", ["df = 1.9", "df = 2.1"]),
        ("negative_binomial", ["n = 3, p = 0.2", "n = 3.3, p = 0.21"]),
    ] {
        let result = scenarios(distribution, settings);
        let [base, other] = ["base", "other"].map(|name| ranks(numbers(&result[name])));
        let correlation =
            covariance(&base, &other) / (covariance(&base, &base) * covariance(&other, &other)).sqrt();
        assert!(correlation > 0.9, "{distribution} {settings:?}: {correlation}");
    }
}

#[test]
fn a_draw_is_the_quantile_of_its_uniform_number_whether_parameters_are_numbers_or_columns() {
    let input = table([("half", floats([0.5; 3000])), ("many", floats([700.0; 3000]))]);
    for (settings, is_quantile) in [
        ("distribution = 'normal', mean = {many}, sd = {half}", true),
        ("distribution = 'exponential', rate = {half}, lower = {half}", true),
        ("distribution = 'weibull', shape = {half}", true),
        ("distribution = 'bernoulli', p = {half}", true),
        ("distribution = 'binomial', n = {many}, p = {half}", true),
        ("distribution = 'binomial', n = {many}, p = 0.001", true),
        ("distribution = 'geometric', p = {half}", true),
        ("distribution = 'integer', high = {many}", true),
        ("distribution = 'gamma', shape = {half}, upper = 1", true),
        ("distribution = 'beta', a = {half}, b = {many}", false),
        ("distribution = 'student_t', df = {half}", false),
        ("distribution = 'negative_binomial', n = {many}, p = {half}", false),
    ] {
        let constants = settings.replace("{half}", "0.5").replace("{many}", "700");
        let steps = [
            "op = 'uniform', stream = 's'",
            &format!("op = 'random', {constants}, stream = 's', output = 'number'"),
            &format!("op = 'random', {}, stream = 's', output = 'column'", settings.replace(['{', '}'], "'")),
            &format!("op = 'random', {constants}, uniforms = 'uniform', output = 'quantile'"),
        ];
        let result = same_from_the_command_line(&pipeline_text("", &steps), &input);
        assert_eq!(&result["number"], &result["column"], "{settings}");
        assert_eq!(result["number"].as_ref() == result["quantile"].as_ref(), is_quantile, "{settings}");
    }
}

#[test]
fn vectors_have_their_means_and_covariances() {
    let components = |settings: &str| {
        let all = values(settings);
        [0, 1, 2].map(|at| all.iter().skip(at).step_by(3).copied().collect::<Vec<_>>())
    };
    let [a, b, c] = components("distribution = 'dirichlet', alpha = [0.5, 1.5, 3]");
    let first = oracle::Beta::new(0.5, 4.5).unwrap();
    assert_fits(&a.iter().map(|&share| first.cdf(share) * 49.999_999).collect::<Vec<_>>(), &[0.02; 50]);
    assert_close(&[mean(&b), covariance(&b, &c)], &[0.3, -0.3 * 0.6 / 6.0], 0.02);
    // The third is the sum of the others, so the matrix is singular.
    let [a, b, c] = components(
        "distribution = 'multivariate_normal', mean = [1, 2, 3], cov = [[4, 1, 5], [1, 2, 3], [5, 3, 8]]",
    );
    assert_close(
        &[mean(&b), covariance(&a, &a), covariance(&a, &b), covariance(&b, &b)],
        &[2.0, 4.0, 1.0, 2.0],
        0.03,
    );
    assert!((0..a.len()).all(|at| (a[at] + b[at] - c[at]).abs() < 1e-9));

    let input = table([("alpha", lists([vec![1.0, 2.0], vec![], vec![1.0, -1.0], vec![1e-9; 3]]))]);
    let result = reproducibly(
        &pipeline_text("on_error = 'null'", &["op = 'random', distribution = 'dirichlet', alpha = 'alpha'"]),
        &input,
    );
    let totals: Vec<_> = number_rows(&result["random"]).iter().map(|row| row.iter().sum()).collect();
    assert_close(&totals, &[1.0, 0.0, 0.0, 1.0], 1e-15);
    assert_eq!(result["error"].null_count(), 2);
}

#[test]
fn no_parameters_within_their_limits_hang_or_give_nan() {
    let sizes = [1e-15, 1e-4, 0.9, 1.2, 900.0, 1e12, 1e15];
    let uniforms = [5e-324, 1e-200, 1e-9, 0.5, 0.7, 1.0 - 1e-16];
    let cases: Vec<_> =
        (0..7 * 7 * 6).map(|at| [sizes[at % 7], sizes[at / 7 % 7], uniforms[at / 49]]).collect();
    let column = |at: usize| floats(cases.iter().map(|case| case[at]));
    let input = table([("x", column(0)), ("y", column(1)), ("u", column(2))]);
    for settings in [
        "distribution = 'gamma', shape = 'x', scale = 'y'",
        "distribution = 'beta', a = 'x', b = 'y'",
        "distribution = 'student_t', df = 'x'",
        "distribution = 'weibull', shape = 'x', scale = 'y'",
        "distribution = 'binomial', n = 'x', p = 'u'",
        "distribution = 'negative_binomial', n = 'x', p = 'y'",
    ] {
        for more in ["", ", uniforms = 'u'", ", lower = 'u', upper = 'y'"] {
            let job = pipeline_text("on_error = 'null'", &[&format!("op = 'random', {settings}{more}")]);
            let result = try_run(job.parse().unwrap(), &input).unwrap();
            let missing = numbers(&result["random"]).iter().filter(|value| value.is_nan()).count();
            assert_eq!(missing, input.num_rows() - result["error"].null_count(), "{settings}{more}");
        }
    }
}

#[test]
fn the_functions_of_distributions_have_their_values() {
    let columns = "a = 'normal_cdf(-10)', b = 'normal_quantile(0.975)', c = 'log1p(1e-20)', d = 'expm1(1e-20)', \
        e = 'logistic(-700)', f = 'normal_quantile(0)'";
    let result = run_rows(&[&format!("op = 'derive', columns = {{ {columns} }}")], 1);
    let found = ["a", "b", "c", "d", "e", "f"].map(|name| numbers(&result[name])[0]);
    assert_close(
        &found,
        &[7.619853024160526e-24, 1.959963984540054, 1e-20, 1e-20, 9.85967654375977e-305, -INF],
        1e-13,
    );
}

#[test]
fn wrong_parameters_are_named() {
    let input = table([("x", floats([1.0, -1.0]))]);
    for (settings, part) in [
        ("distribution = 'normal', sd = 'x'", "row 1"),
        ("distribution = 'normal', sigma = 2", "normal takes mean and sd"),
        ("distribution = 'gamma'", "setting `shape`: it is required"),
        ("distribution = 'normal', lower = 50", "no probability from 50.0 to inf"),
        ("distribution = 'integer', high = 'x'", "row 1 of the input: `low` must be below `high`"),
        ("distribution = 'normal', uniforms = 'x'", "above 0 and below 1"),
        ("distribution = 'multivariate_normal', mean = [0, 0], cov = [[1, 2], [2, 1]]", "semidefinite"),
        ("distribution = 'dirichlet', alpha = [1, 1], lower = 0", "single numbers"),
        ("distribution = 'gama'", "did you mean `gamma`?"),
    ] {
        assert_contains(&failure(&[&format!("op = 'random', {settings}")], &input), &[part]);
    }
}
