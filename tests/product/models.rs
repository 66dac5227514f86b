//! The example models give their known answers.

use sortilege::arrow::array::RecordBatch;
use sortilege::{Pipeline, RunOptions};
use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, Normal};

use crate::support::*;

fn model(name: &str) -> Pipeline {
    Pipeline::from_toml(format!("{EXAMPLES}/{name}.toml")).unwrap()
}

/// The result, which must not depend on the workers or the batches.
fn result(model: Pipeline) -> RecordBatch {
    let result = model.collect(&RunOptions::with_workers(1)).unwrap();
    assert!(
        model.collect(&RunOptions { batch_rows: 3001, ..RunOptions::with_workers(3) }).unwrap() == result
    );
    result
}

fn data(name: &str) -> RecordBatch {
    Pipeline::new().read([format!("{EXAMPLES}/{name}.csv")]).collect(&RunOptions::default()).unwrap()
}

#[track_caller]
fn assert_within(got: f64, expected: f64, margin: f64) {
    assert!((got - expected).abs() < margin, "{got} is not within {margin} of {expected}");
}

fn normal_cdf(x: f64) -> f64 {
    Normal::standard().cdf(x)
}

/// By powers of the transition matrix.
fn expected_cost(arm: &str, discount: f64, price: f64) -> f64 {
    let moves = data("cohort/moves");
    let [arms, from, to] = ["arm", "from", "to"].map(|name| texts(&moves[name]));
    let chances = numbers(&moves["p"]);
    let place =
        |name: &str| ["well", "sick", "frail", "dead"].iter().position(|state| *state == name).unwrap();
    let costs = [500.0, 4000.0 + if arm == "drug" { price } else { 0.0 }, 9000.0, 0.0];
    let mut shares = [1.0, 0.0, 0.0, 0.0];
    let mut total = 0.0;
    for year in 0..30 {
        total += (0..4).map(|state| shares[state] * costs[state]).sum::<f64>() / (1.0 + discount).powi(year);
        let before = std::mem::take(&mut shares);
        for row in (0..arms.len()).filter(|&row| arms[row] == arm) {
            shares[place(&to[row])] += before[place(&from[row])] * chances[row];
        }
    }
    total
}

#[test]
fn a_cohort_costs_what_matrix_powers_say() {
    for price in [1500.0, 900.0] {
        let found = result(model("cohort/treatments").param("price", price));
        let [discounts, costs, extras, errors] = std::array::from_fn(|column| numbers(found.column(column)));
        assert_eq!(discounts, [0.0, 0.03, 0.06]);
        for (row, discount) in discounts.into_iter().enumerate() {
            let usual = expected_cost("usual", discount, price);
            assert_close(&[costs[row]], &[usual], 0.02);
            assert_within(extras[row], expected_cost("drug", discount, price) - usual, 4.0 * errors[row]);
        }
    }
}

#[test]
fn shared_draws_make_a_comparison_less_noisy() {
    let scratch = Scratch::new();
    for file in ["moves.csv", "cases.csv"] {
        std::fs::copy(format!("{EXAMPLES}/cohort/{file}"), scratch.path(file)).unwrap();
    }
    let text = std::fs::read_to_string(format!("{EXAMPLES}/cohort/treatments.toml")).unwrap();
    scratch.put("apart.toml", text.replace("per = [\"row\"], ", ""));
    let apart = numbers(&scratch.undisturbed("run apart.toml")["give_or_take"]);
    let shared = numbers(&result(model("cohort/treatments"))["give_or_take"]);
    assert!(shared[1] < 0.7 * apart[1], "{shared:?} against {apart:?}");
}

#[test]
fn options_have_their_closed_form_prices() {
    let rate = 0.05f64;
    let volatility = 0.2;
    let call = |spot: f64| {
        let upper = ((spot / 100.0).ln() + rate) / volatility + volatility / 2.0;
        spot * normal_cdf(upper) - 100.0 * (-rate).exp() * normal_cdf(upper - volatility)
    };
    // The method of images gives the price of a down-and-out call.
    let image = 0.9f64.powf(2.0 * rate / volatility.powi(2) - 1.0) * call(90.0 * 0.9);
    let found = result(model("options/calls"));
    let [european, european_error, barrier, barrier_error] =
        std::array::from_fn(|column| numbers(found.column(column))[0]);
    assert_within(european, call(100.0), 4.0 * european_error);
    assert_within(barrier, call(100.0) - image, 4.0 * barrier_error);
    assert!(european_error < 0.05 && barrier_error < 0.05);
}

#[test]
fn a_portfolio_has_vasiceks_quantile() {
    let found = result(model("credit/portfolio"));
    let quantile = |level: f64| {
        let [threshold, factor] = [0.02, level].map(|p| Normal::standard().inverse_cdf(p));
        normal_cdf((threshold + 0.15f64.sqrt() * factor) / 0.85f64.sqrt())
    };
    assert_within(numbers(&found["expected"])[0], 0.02, 0.0013);
    // The levels between which the quantile of 5,000 years almost surely lies.
    let [low, high] =
        [1e-4, 1.0 - 1e-4].map(|p| Binomial::new(0.99, 5000).unwrap().inverse_cdf(p) as f64 / 5000.0);
    assert!((quantile(low)..quantile(high)).contains(&numbers(&found["loss_99"])[0]));
}

#[test]
fn every_source_waits_as_in_an_m_m_1_queue() {
    let found = result(model("queue/desk"));
    assert_close(&numbers(&found["requests"]), &[1e5, 2.5e5, 4e5], 0.015);
    assert_close(&numbers(&found["wait"]), &[0.75 / (1.0 - 0.75); 3], 0.05);
}

#[test]
fn an_epidemic_ends_at_its_final_size() {
    let found = result(model("epidemic/towns"));
    let final_size =
        |r0: f64| (0..500).fold(1.0, |size: f64, _| 1.0 - (1.0 - 50.0 / 20_000.0) * (-r0 * size).exp());
    let expected: Vec<_> = numbers(&found["r0"]).into_iter().map(final_size).collect();
    assert_eq!(expected.len(), 10);
    assert_close(&numbers(&found["infected"]), &expected, 0.05);
}

#[test]
fn commuters_follow_the_softmax_of_their_utilities() {
    let found = result(model("city/commutes"));
    let zones = data("city/zones");
    let homes = data("city/homes");
    let [zone_x, zone_y, jobs] = ["x", "y", "jobs"].map(|name| numbers(&zones[name]));
    let [home_x, home_y, people] = ["x", "y", "people"].map(|name| numbers(&homes[name]));
    let [from, to] = ["home", "work"].map(|name| texts(&found[name]));
    let commuters = numbers(&found["commuters"]);
    for (home, name) in texts(&homes["home"]).iter().enumerate() {
        let utility = |zone: usize| {
            jobs[zone].ln() - 0.3 * (zone_x[zone] - home_x[home]).hypot(zone_y[zone] - home_y[home])
        };
        let zone =
            |row: usize| texts(&zones["zone"]).iter().position(|zone| *zone == to[row]).unwrap() as f64;
        let rows = (0..from.len()).filter(|&row| from[row] == *name);
        let drawn: Vec<_> = rows.flat_map(|row| vec![zone(row); commuters[row] as usize]).collect();
        assert_eq!(drawn.len() as f64, people[home]);
        assert_fits(&drawn, &softmax(&[0, 1, 2, 3, 4].map(utility), 1.0));
    }
}

#[test]
fn endless_traffic_follows_its_profile_through_kills() {
    let scratch = Scratch::new();
    std::fs::copy(format!("{EXAMPLES}/load/sites.csv"), scratch.path("sites.csv")).unwrap();
    let text = std::fs::read_to_string(format!("{EXAMPLES}/load/traffic.toml")).unwrap();
    scratch.put("fast.toml", text.replace("speed = 3600", "speed = 360_000"));
    let published = || {
        scratch
            .path("out")
            .read_dir()
            .map_or(0, |_| scratch.list("out").iter().filter(|name| name.ends_with(".arrows")).count())
    };
    for workers in [2, 1, 3] {
        let before = published();
        let _run = Running::start(&mut scratch.command(&format!(
            "run fast.toml -o out/ --format arrows --checkpoint saved --checkpoint-every 100ms --workers {workers}"
        )));
        wait_until("more parts appear", || {
            published() > before + 1 && scratch.read_parts("out").num_rows() > 48
        });
    }
    let found = scratch.read_parts("out");
    let unpaced = text.split_once("[sink]").unwrap().0;
    scratch.put("some.toml", format!("{unpaced}[[step]]\nop = 'limit'\nn = {}", found.num_rows()));
    assert!(found.columns() == scratch.undisturbed("run some.toml").columns());
    for (row, requests) in numbers(&found["requests"]).into_iter().enumerate() {
        let expected = 3600.0 * [0.1, 0.5][row % 2] * [0.2, 0.5, 1.5, 1.4, 1.6, 0.8][row / 8 % 6];
        assert_within(requests, expected, 5.0 * f64::sqrt(expected));
    }
}

#[test]
fn an_insurer_is_ruined_as_often_as_lundberg_says() {
    let found = result(model("ruin/insurer"));
    let exact = 0.8 * (-1f64).exp();
    assert_close(&numbers(&found["exact"]), &[exact], 1e-15);
    assert_within(numbers(&found["ruin"])[0], exact, 4.0 * numbers(&found["give_or_take"])[0]);
}

/// What is in stock is the target less the demand during one lead time.
#[test]
fn a_shop_runs_short_when_a_lead_times_demand_is_above_its_target() {
    let found = result(model("inventory/orders"));
    let exact = statrs::distribution::Poisson::new(30.0).unwrap().sf(36);
    assert_within(numbers(&found["short"])[0], exact, 4.0 * numbers(&found["give_or_take"])[0]);
}
