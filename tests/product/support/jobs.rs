//! The jobs that clusters and checkpoints are tried on.

use sortilege::arrow::datatypes::DataType;

use super::*;

/// Each kind of state.
pub const STATEFUL_STEPS: &[&str] = &[
    "op = 'sample', logits = 'x', logprob = 'lp'",
    "op = 'uniform', generator = 'mt19937', shape = [2], output = 'pair'",
    "op = 'cummax', input = 'pair', by = 'user', index = 'best'",
    "op = 'cummin', input = 'lp', by = ['user', 'kind'], index = 'worst'",
    "op = 'cumsum', input = 'lp'",
    "op = 'sample', logits = 'lp', group = 'visit', draws = 3, counts = 'times', output = 'kept'",
    "op = 'aggregate', by = 'kind', window = { time = 'at', size = 300, slide = 70 }, \
        columns = { n = 'count()', total = 'sum(cumsum)', low = 'min(cummin)', mid = 'median(worst)' }, name = 'windows'",
    "op = 'aggregate', by = 'kind', columns = { n = 'sum(n)', mean = 'mean(total)', high = 'quantile(low, 0.9)' }",
];

/// Rows for [`STATEFUL_STEPS`], with a few bad ones.
pub fn visits(rows: i64) -> RecordBatch {
    let mut noise = Noise(7);
    let logits = lists((0..rows).map(|row| if row % 997 == 500 { vec![NAN] } else { noise.logits(5) }));
    let kinds = strings((0..rows).map(|_| ["a", "b", "c"][noise.below(3)]));
    let dictionary = DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into());
    table([
        ("x", list_of(&logits, DataType::Float32)),
        ("at", integers(0..rows)),
        ("visit", integers((0..rows).map(|row| row / 7))),
        ("user", strings((0..rows).map(|_| format!("user {}", noise.below(40))))),
        ("kind", typed(&kinds, dictionary)),
    ])
}

/// Writes the input and pipelines that are not examples, and returns a command for each job.
pub fn jobs(scratch: &Scratch) -> Vec<String> {
    scratch.write("visits.arrow", &[visits(6000)]);
    let top = "on_error = 'null'\nsource.path = 'visits.arrow'";
    let mut jobs = Vec::new();
    for steps in [6, 7, 8] {
        scratch.put(&format!("steps{steps}.toml"), pipeline_text(top, &STATEFUL_STEPS[..steps]));
        jobs.push(format!("run steps{steps}.toml --batch-rows 50"));
    }
    let picks = "op = 'aggregate', by = 'user', columns = { a = 'first(at)', z = 'last(lp)', v = 'var(lp)', \
        q = 'approx_quantile(lp, 0.3)', best = 'arg_max(kind, lp)' }";
    let sorted =
        [STATEFUL_STEPS[0], "op = 'events', rate = 4", "op = 'sort', by = ['kind', 'lp']", "op = 'uniform'"];
    let limited = [STATEFUL_STEPS[0], "op = 'limit', n = 4000", picks];
    let queue = [
        "op = 'events', rate = 1, end = 3, period = 1, order = 'time'",
        "op = 'scan', by = 'kind', state = { free = '0.0' }, next = { free = 'greatest(free, events) + 0.001' }",
    ];
    let agents =
        ["op = 'repeat', times = 40, state = { level = 'at % 5' }, next = { level = 'level + count - 1' }, \
        until = 'level < 0', step = [{ op = 'totals', by = 'user', columns = { mood = 'mean(level > 2)' } }, \
        { op = 'poisson', rate = '0.7 + mood', output = 'count' }]"];
    let taken = ["op = 'take', n = 70, by = 'user', weight = 'at % 5'", "op = 'shuffle'", "op = 'uniform'"];
    for (name, steps) in [
        ("picks", &[STATEFUL_STEPS[0], picks][..]),
        ("sorted", &sorted),
        ("limited", &limited),
        ("queue", &queue),
        ("agents", &agents),
        ("taken", &taken),
    ] {
        scratch.put(&format!("{name}.toml"), pipeline_text(top, steps));
        jobs.push(format!("run {name}.toml --batch-rows 50 --memory 1MiB"));
    }
    for generator in ["mt19937_64", "rocrand_philox", "mrg32k3a"] {
        jobs.push(format!("uniform --rows 9000 --generator {generator} --seed 1 --batch-rows 101"));
    }
    for example in ["logits/sample", "rollouts/rollouts", "slates/slates", "travel/destinations"] {
        jobs.push(format!("run {EXAMPLES}/{example}.toml --batch-rows 2"));
    }
    jobs.push(format!("run {EXAMPLES}/travel/modes.toml"));
    jobs.push(format!("run {EXAMPLES}/catastrophe/losses.toml"));
    jobs
}
