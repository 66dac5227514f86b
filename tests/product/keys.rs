//! Rows share random numbers only where `per` says so.

use sortilege::arrow::array::RecordBatch;
use sortilege::{Pipeline, RunOptions, direct};

use crate::support::*;

const RANDOM_STEPS: [&str; 7] = [
    "op = 'uniform', output = 'y'",
    "op = 'poisson', rate = 1e6, output = 'y'",
    "op = 'random', distribution = 'gamma', shape = 2, output = 'y'",
    "op = 'sample', weights = 'w', draws = 30, output = 'y'",
    "op = 'sample', weights = 'w', draws = 30, method = 'gumbel', output = 'y'",
    "op = 'multinomial', cdf = 'w', draws = 30, output = 'y'",
    "op = 'events', rate = 3, output = 'y'",
];

fn people(ids: &[i64]) -> RecordBatch {
    table([("id", integers(ids.iter().copied())), ("w", lists(ids.iter().map(|_| [1.0, 2.0, 3.0])))])
}

fn keyed(steps: &[&str]) -> Pipeline {
    pipeline(steps).key("id")
}

#[test]
fn a_repeated_key_ends_every_random_step() {
    for step in RANDOM_STEPS {
        let message = try_run(keyed(&[step]), &people(&[5, 1, 2, 1, 5])).unwrap_err().to_string();
        assert_contains(&message, &["column `id`, row 3", "row 1 of", "`key`", "`per`"]);
    }
    let children = ["op = 'explode', input = 'w'", "op = 'uniform'"];
    assert_contains(
        &try_run(keyed(&children), &people(&[1, 1])).unwrap_err().to_string(),
        &["step 2", "row 1", "row 0"],
    );
}

#[test]
fn keys_may_repeat_where_no_step_draws_by_them() {
    for steps in [
        &["op = 'cumsum', input = 'id'"][..],
        &["op = 'uniform', per = 'id'"],
        &["op = 'cumsum', input = 'id'", "op = 'filter', where = 'cumsum > 1'", "op = 'uniform'"],
        &["op = 'sample', weights = 'id', group = 'id'", "op = 'uniform'"],
        &["op = 'aggregate', by = 'id', columns = { n = 'count()' }", "op = 'uniform'"],
    ] {
        assert!(try_run(keyed(steps), &people(&[1, 1, 2])).is_ok(), "{steps:?}");
    }
    assert_eq!(try_run(keyed(&["op = 'uniform'"]).replications(3), &people(&[1, 2])).unwrap().num_rows(), 6);
}

#[test]
fn whether_a_job_is_refused_does_not_depend_on_how_it_is_run() {
    let scratch = Scratch::new();
    let scattered = |row: i64| row * 7919 % 3_000_017;
    let cases: [(&dyn Fn(i64) -> i64, bool); 3] = [
        (&scattered, true),
        (&|row| scattered(if row == 999_999 { 3 } else { row }), false),
        (&|row| scattered(if row > 2_000_000 && row % 1000 == 0 { row - 900_000 } else { row }), false),
    ];
    for (id, distinct) in cases {
        scratch.write("in.arrow", &[table([("id", integers((0..2_500_000).map(id)))])]);
        for how in [
            "--workers 1",
            "--workers 3 --batch-rows 999",
            "--processes 2",
            "--checkpoint saved --checkpoint-every 1ms",
        ] {
            scratch.remove(&["out", "saved"]);
            let call = format!("uniform in.arrow --key id --seed 1 -o out/ --format arrow {how}");
            let output = scratch.command(&call).output().unwrap();
            assert_eq!(output.status.success(), distinct, "{how}: {}", stderr(&output));
            assert_eq!(scratch.path("out/_manifest.json").exists(), distinct);
        }
    }
}

#[test]
fn a_repeat_across_a_crash_is_found() {
    let scratch = Scratch::new();
    scratch.write("in.arrow", &[table([("id", integers((0..3000).chain([0])))])]);
    let call =
        "uniform in.arrow --key id --seed 1 -o out/ --checkpoint saved --checkpoint-every 1ms --batch-rows 1";
    let crashed = scratch
        .command(call)
        .env("LD_PRELOAD", test_library("faults"))
        .env("CRASH_AT", "20")
        .output()
        .unwrap();
    assert!(!crashed.status.success());
    assert_contains(&stderr(&scratch.command(call).output().unwrap()), &["resuming", "row 3000", "row 0 of"]);
}

#[test]
fn a_request_is_checked_within_itself() {
    let job = keyed(&["op = 'uniform'"]);
    let mut prepared = job.prepare(&people(&[]).schema()).unwrap();
    assert_eq!(prepared.process(&people(&[1, 2])).unwrap(), prepared.process(&people(&[1, 2])).unwrap());
    assert_contains(&prepared.process(&people(&[3, 3])).unwrap_err().to_string(), &["`per`"]);
    let far_apart = table([("id", integers((0..900_000).chain([7])))]);
    assert_contains(&direct::apply(&job, &far_apart).unwrap_err().to_string(), &["row 900000", "row 7 of"]);
}

#[test]
fn per_draws_as_if_its_columns_were_the_key() {
    for step in RANDOM_STEPS {
        let alone = |id| number_rows(&try_run(keyed(&[step]), &people(&[id])).unwrap()["y"]);
        let shared =
            reproducibly(&pipeline_text("", &[&format!("{step}, per = ['id']")]), &people(&[4, 9, 4]));
        assert_eq!(number_rows(&shared["y"]), [alone(4), alone(9), alone(4)].concat(), "{step}");
    }
}

#[test]
fn an_empty_per_gives_one_draw_for_each_replication_before_and_after_an_aggregate() {
    let shock = "op = 'uniform', per = [], stream = 'shock'";
    let steps = [
        shock,
        "op = 'aggregate', by = ['row', 'replication'], columns = { before = 'max(uniform)' }",
        shock,
    ];
    let result = pipeline(&steps).rows(2).replications(3).collect(&RunOptions::default()).unwrap();
    let shocks = numbers(&result["before"]);
    assert_eq!(shocks[..3], shocks[3..]);
    assert!(shocks[0] != shocks[1] && shocks[1] != shocks[2]);
    assert_eq!(numbers(&result["uniform"]), shocks);
}

#[test]
fn per_serves_groups_and_is_refused_where_it_means_nothing() {
    let input = table([
        ("g", integers((0..40).map(|row| row / 10))),
        ("region", integers((0..40).map(|row| row / 20))),
        ("w", floats([1.0; 40])),
    ]);
    let picks =
        numbers(&run(&["op = 'sample', weights = 'w', group = 'g', per = 'region'"], &input)["sample"]);
    let by_region = "op = 'sample', weights = 'w', group = 'g', per = 'region'";
    let regions = (0..1000).map(|row| row / 20);
    let many = table([
        ("g", integers((0..1000).map(|row| row / 10))),
        ("region", integers(regions)),
        ("w", floats([1.0; 1000])),
    ]);
    let all = numbers(&run(&[by_region], &many)["sample"]);
    assert_eq!(all[..4], picks);
    assert!(all.chunks(2).all(|pair| pair[0] == pair[1]) && all.iter().any(|&pick| pick != all[0]));
    assert_contains(
        &failure(&["op = 'sample', weights = 'w', group = 'region', per = 'g'"], &input),
        &["varies"],
    );
    assert_contains(
        &failure(&["op = 'uniform', per = 'g', generator = 'mt19937'"], &input),
        &["`per`", "`generator`"],
    );
    assert_contains(
        &failure(&["op = 'uniform', per = 'g'"], &table([("g", integers([None]))])),
        &["`per` is null"],
    );
}

#[test]
fn shared_events_have_draws_of_their_own_afterwards() {
    let result = run_rows(&["op = 'events', rate = 20, per = []", "op = 'uniform'"], 2);
    let [times, draws] = ["events", "uniform"].map(|name| numbers(&result[name]));
    let half = times.len() / 2;
    assert!(times[..half] == times[half..] && draws[..half] != draws[half..]);
}
