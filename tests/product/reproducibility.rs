//! The same seed gives the same output.

use sortilege::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use sortilege::arrow::compute::take_record_batch;
use sortilege::arrow::datatypes::DataType;
use sortilege::random::Stream;
use sortilege::{RunOptions, steps};

use crate::support::*;

/// Every built-in step stands here at least once.
const STEPS: &[&str] = &[
    "op = 'softmax', logits = 'x', temperature = 't'",
    "op = 'softmax_cdf', logits = 'x'",
    "op = 'softmax_cdf', logits = 'x', dtype = 'float32', normalize = false, output = 'cdf32'",
    "op = 'multinomial', cdf = 'softmax_cdf', draws = 300, counts = 'counts'",
    "op = 'sample', logits = 'x', temperature = 't'",
    "op = 'sample', logits = 'x', draws = 'n', output = 'several'",
    "op = 'sample', weights = 'softmax', draws = 2, dtype = 'int64', output = 'weighted'",
    "op = 'sample', logits = 'x', top_k = 'n', top_p = 0.9, min_p = 0.01, logprob = 'lp', entropy = 'h', logsumexp = 'lse', output = 'cut'",
    "op = 'sample', logits = 'x', method = 'gumbel', draws = 3, replacement = false, at_most = true, output = 'slate'",
    "op = 'score', logits = 'x', choice = 'slate', replacement = false, epsilon = 0.1",
    "op = 'divergence', logits = 'x', reference = 'softmax', temperature = 0.5",
    "op = 'derive', columns = { stack = '[x, x]', draft = '[0]' }",
    "op = 'verify', logits = 'stack', draft = 'draft', top_k = 'n'",
    "op = 'sample', table = 'perils', temperature = 't', output = 'peril'",
    "op = 'lookup', table = 'perils', match = 'peril', carry = 'mu'",
    "op = 'random', distribution = 'gamma', shape = 'mu', draws = 2",
    "op = 'derive', columns = { y = 'exp(lp) / n', z = 'user || peril' }",
    "op = 'filter', where = 'id % 5 <> 0'",
    "op = 'explode', input = 'random', index = 'which'",
    "op = 'poisson', rate = 40.5, draws = 20",
    "op = 'poisson', rate = 'id', output = 'each'",
    "op = 'uniform', high = 't', dtype = 'float16', shape = [2, 3]",
    "op = 'uniform', low = -1, output = 'u'",
    "op = 'cummax', input = 'u', index = 'best'",
    "op = 'cummin', input = 'uniform', by = ['user', 'n'], index = 'worst'",
    "op = 'cumsum', input = 'softmax', axis = -1, reverse = true, output = 'tail'",
    "op = 'repeat', times = 'n', index = 'pass', state = { walk = 'u' }, next = { walk = 'walk + move' }, \
        until = 'walk > 1', step = [{ op = 'random', distribution = 'normal', output = 'move' }]",
    "op = 'scan', by = 'user', state = { smooth = 'u' }, next = { smooth = '0.9 * smooth + u' }",
    "op = 'events', rate = 't', end = 2, keep_empty = true",
    "op = 'cumsum', input = 'events', by = 'user'",
    "op = 'events', rate = 1, end = 'events', keep_empty = true, output = 'nested'",
];

/// These look across batches, and follow the others.
const GATHERING_STEPS: &[&str] = &[
    "op = 'sample', logits = 'u', group = ['id', 'user'], draws = 3, counts = 'times', output = 'kept'",
    "op = 'totals', by = 'n', columns = { share = 'mean(u)' }",
    "op = 'cross', table = 'perils', carry = 'sigma'",
    "op = 'filter', where = 'sigma > share and sigma = 1'",
    "op = 'take', n = 100, by = 'n', weight = 't'",
    "op = 'shuffle'",
    "op = 'sort', by = ['n', 'u'], descending = 'n'",
    "op = 'limit', n = 200",
    "op = 'aggregate', by = 'user', columns = { total = 'sum(y)', n = 'sum(times)', q = 'median(u)', l = 'last(id)' }",
    "op = 'uniform', output = 'last'",
];

/// Rows of every length that has a path of its own, with bad ones among them.
fn mixed_input() -> RecordBatch {
    let mut noise = Noise(1);
    let rows = 0..300i64;
    let logits = rows.clone().map(|row| {
        let classes = if row % 50 == 49 { 3000 } else { 1 + noise.below(if row < 150 { 6 } else { 90 }) };
        let mut logits = noise.logits(classes);
        if row % 99 == 0 {
            logits[classes / 2] = if row % 2 == 0 { NAN } else { -NAN };
        }
        logits
    });
    table([
        ("x", list_of(&lists(logits), DataType::Float32)),
        ("t", floats(rows.clone().map(|row| (row % 7) as f64 / 3.0))),
        ("n", integers(rows.clone().map(|row| row % 4))),
        ("id", integers(rows.clone().map(|row| (row != 20).then_some(row * 7919)))),
        ("user", strings(rows.map(|row| format!("user {}", row % 11)))),
    ])
}

#[test]
fn every_step_gives_one_output_however_it_runs() {
    for step in steps::REGISTRY {
        assert!(
            STEPS.iter().chain(GATHERING_STEPS).any(|listed| listed.contains(&format!("op = '{}'", step.op))),
            "{} is not tested",
            step.op
        );
    }
    for top in ["", "key = ['user', 'id']", "source.replications = 2"] {
        let table = format!(
            "table.perils = {{ path = '{EXAMPLES}/catastrophe/events.csv', weight = 'rate', label = 'event' }}"
        );
        let top = format!("on_error = 'null'\n{table}\n{top}");
        let result = reproducibly(&pipeline_text(&top, STEPS), &mixed_input());
        assert!((1..result.num_rows() / 10).contains(&result["sample"].null_count()));
        let gathered = same_from_the_command_line(
            &pipeline_text(&top, &[STEPS, GATHERING_STEPS].concat()),
            &mixed_input(),
        );
        assert_eq!(gathered.num_rows(), 11);
    }
}

#[test]
fn real_logits_give_the_same_tokens_in_every_release() {
    let result = Scratch::new()
        .reproducibly(&format!("sample {REAL_LOGITS} --logits logits --seed 42 --output token"));
    assert_eq!(numbers(&result["token"]), [3750.0, 845.0, 1110.0, 1297.0, 262.0, 2666.0]);
}

/// These values come from `docs/draw.py`, which follows the documentation and shares no code.
#[test]
fn uniform_numbers_are_the_same_in_every_release() {
    let draws = [(0, 0), (9, 0), (9, 1), (u64::MAX, 1000)];
    assert_eq!(
        Stream::new(42, "token", 3).uniforms(draws.into_iter()),
        [0.41661066073137676, 0.769709523786064, 0.9418998009042839, 0.24091615299020464]
    );
    let key = [strings(["ann"]), integers([-2])];
    assert_eq!(sortilege::columns::keys::identities(&key).unwrap(), [10480159163653207666]);
}

fn keyed_draws(key: ArrayRef) -> Vec<f64> {
    let input = table([("x", lists(vec![[0.0; 1000]; key.len()])), ("key", key)]);
    numbers(&try_run(pipeline(&["op = 'sample', logits = 'x'"]).key("key"), &input).unwrap()["sample"])
}

#[test]
fn a_keyed_row_draws_the_same_alone_among_others_and_shuffled() {
    let input = mixed_input().slice(21, 70);
    let draw = |rows: Vec<u32>| {
        let input = take_record_batch(&input, &UInt32Array::from(rows)).unwrap();
        numbers(
            &try_run(pipeline(&["op = 'sample', logits = 'x'"]).key(["user", "id"]), &input).unwrap()["sample"],
        )
    };
    let all = draw((0..70).collect());
    assert_eq!(draw(vec![28]), [all[28]]);
    assert_eq!(draw((0..70).rev().collect()), all.into_iter().rev().collect::<Vec<_>>());
}

#[test]
fn equal_keys_draw_the_same_in_any_type() {
    let numbers = integers([5, -3, 100]);
    let words = strings(["a", "", "a long key that is not inlined"]);
    for data_type in [DataType::Int8, DataType::Int32, DataType::Float64, DataType::Decimal128(9, 2)] {
        assert_eq!(keyed_draws(typed(&numbers, data_type)), keyed_draws(numbers.clone()));
    }
    let dictionary = DataType::Dictionary(DataType::Int16.into(), DataType::Utf8.into());
    for data_type in [DataType::LargeUtf8, DataType::Utf8View, DataType::Binary, dictionary] {
        assert_eq!(keyed_draws(typed(&words, data_type)), keyed_draws(words.clone()));
    }
}

#[test]
fn neighbouring_seeds_rows_streams_and_replications_are_uncorrelated() {
    let rows = 20_000;
    let input = table([("x", lists(vec![[0.0; 16]; rows]))]);
    let job = pipeline(&["op = 'sample', logits = 'x'", "op = 'sample', logits = 'x', output = 'other'"]);
    let first = try_run(job.clone().replications(2), &input).unwrap();
    let draws = numbers(&first["sample"]);
    let next_seed = numbers(&try_run(job.seed(2), &input).unwrap()["sample"]);
    assert_uncorrelated(&draws[1..rows], &next_seed[..rows - 1]);
    assert_uncorrelated(&draws[1..], &draws[..2 * rows - 1]);
    assert_uncorrelated(&draws, &numbers(&first["other"]));
    assert_uncorrelated(&draws[..rows], &draws[rows..]);
}

#[test]
fn other_steps_and_more_draws_change_no_draw() {
    let input = mixed_input().slice(100, 90);
    let alone = run(&["op = 'sample', logits = 'x'"], &input);
    let steps =
        ["op = 'sample', logits = 'x', output = 'before'", "op = 'sample', logits = 'x', draws = 500"];
    let firsts: Vec<_> = number_rows(&run(&steps, &input)["sample"]).iter().map(|draws| draws[0]).collect();
    assert_eq!(firsts, numbers(&alone["sample"]));
}

#[test]
fn steps_share_a_stream_only_if_both_name_it() {
    let input = mixed_input().slice(100, 90);
    let shared = |output| format!("op = 'sample', logits = 'x', stream = 'sample', output = '{output}'");
    let result = run(&[&shared("a"), &shared("b")], &input);
    assert_eq!(&result["a"], &result["b"]);
    assert_contains(
        &failure(&["op = 'sample', logits = 'x'", &shared("b")], &input),
        &["name it in both steps"],
    );
}

#[test]
fn a_fresh_seed_is_printed_and_stored_and_repeats_the_run() {
    let scratch = Scratch::new();
    let call = format!("sample {REAL_LOGITS} --logits logits --draws 9");
    let printed = stderr(&scratch.ok(&format!("{call} -o first.arrow")));
    let first = scratch.read("first.arrow");
    let seed = &first.schema_ref().metadata()["sortilege.seed"];
    assert_contains(&printed, &[&format!("seed {seed} ")]);
    scratch.ok(&format!("{call} --seed {seed} -o again.arrow"));
    scratch.ok(&format!("{call} -o fresh.arrow"));
    assert!(scratch.read("again.arrow") == first && scratch.read("fresh.arrow").columns() != first.columns());
}

#[test]
fn sinks_take_the_rows_after_the_steps_they_name() {
    let scratch = Scratch::new();
    let job = pipeline(&["op = 'softmax', logits = 'logits'", "op = 'sample', weights = 'softmax'"])
        .read([REAL_LOGITS]);
    let job = job
        .write(scratch.path("early.arrow"))
        .after("softmax")
        .write(scratch.path("late.arrow"))
        .columns("sample");
    assert_eq!(job.run(&RunOptions::with_workers(3)).unwrap().rows_written, [6, 6]);
    assert_eq!(names(&scratch.read("early.arrow")), ["sequence", "at", "logits", "softmax"]);
    assert_eq!(names(&scratch.read("late.arrow")), ["sample"]);
}
