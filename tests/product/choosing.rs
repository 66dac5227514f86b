//! Truncation, draws without replacement, the Gumbel method, and their probabilities.

use sortilege::arrow::datatypes::DataType;
use sortilege::{Pipeline, RunOptions};

use crate::support::*;

/// The distribution after all filters, by sorting.
fn filtered(logits: &[f64], [temperature, top_k, top_p, min_p, epsilon]: [f64; 5]) -> Vec<f64> {
    let mut order: Vec<_> = (0..logits.len()).collect();
    order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    let mut kept = logits.to_vec();
    order
        .iter()
        .skip(if top_k > 0.0 { top_k as usize } else { usize::MAX })
        .for_each(|&class| kept[class] = -INF);
    let probabilities = softmax(&kept, temperature);
    let mut mass = 0.0;
    for &class in &order {
        if (mass >= top_p && top_p < 1.0) || probabilities[class] < min_p * probabilities[order[0]] {
            kept[class] = -INF;
        }
        mass += probabilities[class];
    }
    let even = epsilon / logits.iter().filter(|logit| logit.is_finite()).count() as f64;
    softmax(&kept, temperature)
        .iter()
        .zip(logits)
        .map(|(p, logit)| (1.0 - epsilon) * p + even * f64::from(logit.is_finite()))
        .collect()
}

#[test]
fn filters_from_columns_match_a_sorting_oracle() {
    let real =
        number_rows(&Pipeline::new().read([REAL_LOGITS]).collect(&RunOptions::default()).unwrap()["logits"]);
    let mut noise = Noise(9);
    let mut rows: Vec<_> = (0..600).map(|row| noise.logits([3, 40, 700, 5000][row % 4])).collect();
    rows.iter_mut().step_by(3).flatten().for_each(|logit| *logit = (*logit * 2.0).round() / 2.0);
    rows.extend(real.iter().cycle().take(60).cloned());
    let options =
        [[1.0, 0.6, 1.7], [0.0, 0.0, 50.0], [1.0, 0.9031, 0.3017], [0.0, 0.0, 0.05], [0.0, 0.0, 0.2]];
    let settings: Vec<_> = rows.iter().map(|_| options.map(|values| values[noise.below(3)])).collect();
    let uniforms: Vec<_> = rows.iter().map(|_| noise.uniform()).collect();
    let column = |at: usize| floats(settings.iter().map(|row| row[at]));
    let columns = [("t", column(0)), ("k", column(1)), ("p", column(2)), ("m", column(3)), ("e", column(4))];
    let [t, k, p, m, e] = columns;
    let input = table([("x", lists(rows.clone())), ("u", floats(uniforms.clone())), t, k, p, m, e]);
    let filters = "logits = 'x', temperature = 't', top_k = 'k', top_p = 'p', min_p = 'm', epsilon = 'e'";
    let steps = [
        format!(
            "op = 'sample', {filters}, uniforms = 'u', logprob = 'lp', raw_logprob = 'raw', entropy = 'h', logsumexp = 'lse'"
        ),
        format!("op = 'score', {filters}, choice = 'sample'"),
    ];
    let result = run(&[&steps[0], &steps[1]], &input);
    assert_eq!(&result["score"], &result["lp"]);
    let got = ["sample", "lp", "raw", "h", "lse"].map(|name| numbers(&result[name]));
    for (row, logits) in rows.iter().enumerate() {
        let probabilities = filtered(logits, settings[row]);
        let class = inverse_cdf(&probabilities, uniforms[row]);
        let entropy = -probabilities.iter().filter(|&&p| p > 0.0).map(|p| p * p.ln()).sum::<f64>();
        let raw = softmax(logits, 1.0)[class as usize].ln();
        let expected =
            [class, probabilities[class as usize].ln(), raw, entropy, logits[class as usize] - raw];
        assert!(
            got.iter().zip(expected).all(|(got, expected)| (got[row] - expected).abs() < 1e-9),
            "row {row}: {:?}",
            settings[row]
        );
    }
}

fn draws(settings: &str, row: &[f64], count: usize) -> Vec<f64> {
    numbers(
        &run(&[&format!("op = 'sample', {settings}")], &table([("x", lists(vec![row.to_vec(); count]))]))["sample"],
    )
}

#[test]
fn truncation_has_the_stated_order_and_ties() {
    assert_eq!(draws("logits = 'x', top_k = 1", &[7.5, 7.5, 1.0], 99), [0.0; 99]);
    assert_eq!(draws("weights = 'x', top_k = 2, top_p = 0.5", &[0.1, 0.2, 0.3, 0.4], 99), [3.0; 99]);
    assert_fits(
        &draws("weights = 'x', top_p = 0.7", &[0.1, 0.2, 0.3, 0.4], 9999),
        &[0.0, 0.0, 3.0 / 7.0, 4.0 / 7.0],
    );
    assert_fits(
        &draws("logits = 'x', top_p = 0.25", &[0.0; 4000], 5000),
        &[vec![0.001; 1000], vec![0.0; 3000]].concat(),
    );
    assert_fits(
        &draws("logits = 'x', temperature = 0, epsilon = 0.3", &[1.0, 2.0, -INF, 0.0], 9999),
        &[0.1, 0.8, 0.0, 0.1],
    );
    for settings in ["top_k = 5", "top_p = 0.5", "min_p = 0.5"] {
        let input = table([("x", lists([[vec![0.0; 2000], vec![-NAN], vec![1.0; 9]].concat()]))]);
        assert_contains(
            &failure(&[&format!("op = 'sample', logits = 'x', {settings}")], &input),
            &["class 2000 is NaN"],
        );
    }
}

#[test]
fn probabilities_are_those_of_the_distribution_drawn_from() {
    let input = table([
        ("x", lists([[2.0, 1.0, 0.0]])),
        ("w", lists([[0.5, 0.3, 0.2]])),
        ("far", lists([[0.0, -1000.0, -3000.0]])),
        ("picks", lists([[0.0, 1.0]])),
    ]);
    let scores = |settings: &str, column: &str| {
        numbers(&run(&[&format!("op = 'score', choice = 'picks', {settings}")], &input)[column])
    };
    assert_close(&scores("logits = 'x', temperature = 0.5", "score")[..1], &[-0.1429], 1e-3);
    assert_close(
        &scores("logits = 'x', temperature = 0.5, raw_logprob = 'raw'", "raw")[..1],
        &[-0.4076],
        1e-3,
    );
    assert_close(&scores("weights = 'w', replacement = false", "score"), &[0.5f64.ln(), 0.6f64.ln()], 1e-14);
    assert_close(
        &scores("weights = 'w', replacement = false, entropy = 'h'", "h"),
        &[1.0296530140645737, 0.6730116670092565],
        1e-14,
    );
    assert_eq!(scores("logits = 'x', top_k = 1", "score"), [0.0, -INF]);
    assert_eq!(scores("logits = 'far'", "score"), [0.0, -1000.0]);
    assert_eq!(
        draws("logits = 'x', replacement = false, draws = 3", &[-1000.0, 0.0, -3000.0], 1),
        [1.0, 0.0, 2.0]
    );
    assert_contains(
        &failure(&["op = 'score', logits = 'x', choice = 'w'"], &input),
        &["`0.5` is not one of the classes"],
    );
}

#[test]
fn asking_for_probabilities_changes_no_draw() {
    let mut noise = Noise(10);
    let input = table([(
        "x",
        list_of(&lists((0..400).map(|row| noise.logits([4, 900][row / 200]))), DataType::Float32),
    )]);
    for settings in
        ["draws = 1", "top_p = 0.8", "method = 'gumbel'", "draws = 2, replacement = false, at_most = true"]
    {
        let step = |more| format!("op = 'sample', logits = 'x', {settings}{more}");
        assert_eq!(
            &run(&[&step("")], &input)["sample"],
            &run(&[&step(", logprob = 'a', entropy = 'b', logsumexp = 'c'")], &input)["sample"]
        );
    }
}

#[test]
fn both_methods_draw_ordered_pairs_at_their_probabilities() {
    let weights = [0.1, 0.0, 0.2, 0.3, 0.4];
    for (method, replacement) in [("cdf", false), ("gumbel", false), ("gumbel", true)] {
        let picks = draws(
            &format!("weights = 'x', draws = 2, method = '{method}', replacement = {replacement}"),
            &weights,
            60_000,
        );
        let second = |a: usize, b: usize| {
            if replacement { weights[b] } else { f64::from(a != b) * weights[b] / (1.0 - weights[a]) }
        };
        let expected: Vec<_> = (0..25).map(|pair| weights[pair / 5] * second(pair / 5, pair % 5)).collect();
        assert_fits(&picks.chunks(2).map(|pair| pair[0] * 5.0 + pair[1]).collect::<Vec<_>>(), &expected);
    }
}

#[test]
fn too_few_classes_make_a_bad_row_or_a_shorter_list() {
    let settings = "weights = 'x', draws = 4, replacement = false";
    let input = table([("x", lists([[2.0, 9.0, 4.0, 0.0]]))]);
    assert_contains(&failure(&[&format!("op = 'sample', {settings}")], &input), &["row 0", "only 3 classes"]);
    let mut drawn = draws(
        &format!("{settings}, at_most = true, logprob = 'lp', entropy = 'h'"),
        &[2.0, 9.0, 4.0, 0.0],
        1,
    );
    drawn.sort_by(f64::total_cmp);
    assert_eq!(drawn, [0.0, 1.0, 2.0]);
}

#[test]
fn under_gumbel_a_raised_logit_draws_rows_only_to_itself() {
    let [base, raised] =
        [0.0, 0.8].map(|logit| draws("logits = 'x', method = 'gumbel'", &[0.3, logit, 0.5, -1.0], 5000));
    assert!(
        base != raised && base.iter().zip(&raised).all(|(base, raised)| base == raised || *raised == 1.0)
    );
}

/// Batches of 1 and 7 rows take the general path, and larger ones put rows in the lanes.
#[test]
fn short_rows_give_the_same_bits_in_lanes() {
    for (classes, leaf) in [(1, DataType::Float64), (4, DataType::Float32), (15, DataType::Float64)] {
        let mut noise = Noise(classes as u64);
        let rows = (0..300).map(|row| {
            let mut logits = noise.logits(classes);
            if row % 41 == 0 {
                logits[row % classes] = [f64::NAN, f64::NEG_INFINITY, f64::INFINITY][row % 3];
            }
            logits
        });
        let input = table([("x", list_of(&lists(rows), leaf))]);
        let step = "op = 'sample', logits = 'x', method = 'gumbel', temperature = 0.7, logsumexp = 'lse'";
        let text = pipeline_text("on_error = 'null'\nsink.columns = ['sample', 'lse']", &[step]);
        assert_eq!(reproducibly(&text, &input)["sample"].null_count(), if classes == 1 { 8 } else { 6 });
    }
}
