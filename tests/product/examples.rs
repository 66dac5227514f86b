//! The examples give the results that they claim.

use sortilege::arrow::array::RecordBatch;
use sortilege::{Pipeline, RunOptions};

use crate::support::*;

fn example(name: &str) -> RecordBatch {
    Scratch::new().reproducibly(&format!("run {EXAMPLES}/{name}.toml"))
}

fn data(name: &str) -> RecordBatch {
    Pipeline::new().read([format!("{EXAMPLES}/{name}")]).collect(&RunOptions::default()).unwrap()
}

#[test]
fn the_main_job_gives_a_token_for_each_row() {
    assert_eq!(names(&example("logits/sample")), ["sequence", "at", "token"]);
}

#[test]
fn rollouts_track_the_least_likely_token() {
    let result = example("rollouts/rollouts");
    let logits = number_rows(&data("logits/distilgpt2.parquet")["logits"]);
    let [tokens, logprobs, raw, worst, at] =
        ["token", "logprob", "raw_logprob", "worst", "worst_at"].map(|name| numbers(&result[name]));
    for row in 0..6 {
        let token = tokens[row] as usize;
        let so_far = &logprobs[row / 3 * 3..=row];
        assert_close(&[raw[row]], &[softmax(&logits[row], 1.0)[token].ln()], 1e-6);
        assert_close(
            &[softmax(&logits[row], [0.7, 1.2][row / 3])[token] / logprobs[row].exp()],
            &[[0.9, 0.95][row / 3]],
            0.05,
        );
        assert!(
            so_far.iter().all(|&logprob| logprob >= worst[row]) && so_far[at[row] as usize] == worst[row]
        );
    }
}

#[test]
fn travellers_move_only_to_the_better_bus() {
    let result = example("travel/modes");
    let people = data("travel/people.csv");
    let [base, scenario, trips, gain] =
        ["base", "scenario", "trips", "gain"].map(|name| numbers(&result[name]));
    assert!(
        base != scenario
            && base.iter().zip(&scenario).all(|(base, scenario)| base == scenario || *scenario == 2.0)
    );
    assert!(gain.iter().all(|gain| (0.0..0.5).contains(gain)));
    let modes = ["walk", "bike", "bus", "car"].map(|mode| numbers(&people[mode]));
    let shares: Vec<_> =
        (0..24).map(|person| softmax(&modes.each_ref().map(|mode| mode[person].max(-INF)), 1.0)).collect();
    let drawn: Vec<_> =
        base.iter().zip(&trips).flat_map(|(&mode, &trips)| vec![mode; trips as usize]).collect();
    assert_fits(&drawn, &[0, 1, 2, 3].map(|mode| shares.iter().map(|share| share[mode]).sum::<f64>() / 24.0));
    assert_eq!(numbers(&example("travel/destinations")["trips"]).iter().sum::<f64>(), 12.0 * 200.0);
}

#[test]
fn the_mean_catastrophe_loss_is_the_analytic_one() {
    let [rates, mu, sigma] =
        ["rate", "mu", "sigma"].map(|name| numbers(&data("catastrophe/events.csv")[name]));
    let moment = |n: f64| {
        (0..rates.len()).map(|at| rates[at] * (n * mu[at] + (n * sigma[at]).powi(2) / 2.0).exp()).sum::<f64>()
    };
    let job = Pipeline::from_toml(format!("{EXAMPLES}/catastrophe/losses.toml")).unwrap();
    let result = job.collect(&RunOptions::with_workers(3)).unwrap();
    let [years, mean, quantile, tail, drawdown] =
        std::array::from_fn(|column| numbers(result.column(column))[0]);
    assert_eq!(years, 1e6);
    assert!(
        (mean - moment(1.0)).abs() < 4.0 * (moment(2.0) / years).sqrt(),
        "{mean} against {}",
        moment(1.0)
    );
    assert!(mean < quantile && quantile < tail && tail < drawdown);
    assert!(job.collect(&RunOptions::with_workers(1)).unwrap() == result);
}

#[test]
fn score_gives_back_the_logged_propensities() {
    let result = example("slates/slates");
    assert_eq!(&result["logged"], &result["rescored"]);
    assert_eq!(texts(&result["slot"]).concat(), "01201012012012012");
    assert_eq!(numbers(&result["given_earlier"])[4], 1.0);
}

/// The policy to evaluate fills the slots uniformly, and the reward is 1 for a mug in the second slot.
#[test]
fn an_off_policy_estimate_from_the_slates_is_unbiased() {
    let replications = 20_000;
    let job =
        Pipeline::from_toml(format!("{EXAMPLES}/slates/slates.toml")).unwrap().replications(replications);
    let log = job.collect(&RunOptions::default()).unwrap();
    let [requests, slots, items] = ["request", "slot", "slate"].map(|name| texts(&log[name]));
    // The first request has five candidates.
    let estimate = |propensity: &str, target: f64| {
        let rows = numbers(&log[propensity]).into_iter().enumerate();
        let rewarded =
            rows.filter(|&(row, _)| requests[row] == "r-100" && slots[row] == "1" && items[row] == "mug");
        rewarded.map(|(_, logged)| target / logged).sum::<f64>() / replications as f64
    };
    assert_close(&[estimate("prefix_propensity", 1.0 / 20.0)], &[0.2], 0.05);
    assert!(estimate("given_earlier", 0.2) < 0.17);
}
