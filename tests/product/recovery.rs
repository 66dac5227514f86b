//! Checkpoints: a run that is killed and resumed gives the output of one that was not.

use std::fs;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Instant;

use crate::support::*;

const KEEP: &str = "-o out/ --format arrows --checkpoint saved";
const STATEFUL: &str = "run steps7.toml";

fn scratch_with_jobs() -> Scratch {
    let scratch = Scratch::new();
    jobs(&scratch);
    scratch
}

/// Runs until the `n`-th sync, rename or removal, and says whether there was one.
#[track_caller]
fn crash_at(scratch: &Scratch, arguments: &str, n: usize) -> bool {
    let mut command = scratch.command(arguments);
    let output =
        command.env("LD_PRELOAD", test_library("faults")).env("CRASH_AT", n.to_string()).output().unwrap();
    assert!(output.status.success() || output.status.signal() == Some(9), "{}", stderr(&output));
    !output.status.success()
}

/// A job that has crashed some way in.
fn interrupted(arguments: &str) -> Scratch {
    let scratch = scratch_with_jobs();
    assert!(crash_at(&scratch, &format!("{arguments} {KEEP} --batch-rows 1 --checkpoint-every 1ms"), 30));
    scratch
}

/// `SORTILEGE_TEST_KILLS` asks for more than a few.
#[test]
fn killed_at_random_moments_every_job_resumes_to_the_same_output() {
    let wanted = std::env::var("SORTILEGE_TEST_KILLS").map_or(0, |kills| kills.parse().unwrap());
    let scratch = Scratch::new();
    let mut noise = Noise(3);
    let mut kills = 0;
    let jobs = jobs(&scratch);
    for (done, job) in jobs.iter().cycle().enumerate() {
        if done >= jobs.len() && kills >= wanted {
            break;
        }
        let expected = scratch.undisturbed(job);
        let attempt = |workers: usize, processes: usize| {
            let shape = format!("--workers {workers} --processes {processes} --checkpoint-every 3ms");
            Running::start(&mut scratch.command(&format!("{job} {KEEP} {shape}")))
        };
        let started = Instant::now();
        let _ = attempt(2, 1).succeeds();
        let whole = started.elapsed();
        let mut workers = noise.below(4);
        scratch.remove(&["out", "saved"]);
        for last in [false, false, false, false, true] {
            workers = (workers + 1 + noise.below(3)) % 4;
            let mut run = attempt(1 + workers, 1 + noise.below(5) / 2);
            std::thread::sleep(whole.mul_f64(noise.uniform() * 0.6));
            match last || run.has_ended() {
                true => drop(run.succeeds()),
                false => kills += 1,
            }
        }
        assert!(scratch.read_parts("out") == expected, "{job}");
        assert!(scratch.list("out").iter().all(|name| !name.starts_with('.')), "{job}");
        scratch.remove(&["out", "saved"]);
    }
    println!("{kills} kills");
    assert!(kills > 0);
}

#[test]
fn a_crash_at_any_stage_of_a_commit_is_finished_by_the_next_run() {
    let scratch = scratch_with_jobs();
    let sinks = "sink = [{ path = 'out/', format = 'arrows' }, { path = 'early/', after = 'cumsum', columns = ['cumsum'] }]";
    scratch.put("two.toml", format!("{}\n{sinks}", String::from_utf8(scratch.bytes("steps7.toml")).unwrap()));
    let job = "run two.toml --checkpoint saved --overwrite --processes 2 --batch-rows 1000";
    let expected = scratch.undisturbed(STATEFUL);
    for n in 1.. {
        scratch.remove(&["saved"]);
        scratch.ok("uniform --rows 9 --seed 1 --processes 3 --batch-rows 3 -o out/ --format csv --overwrite");
        let old = scratch.undisturbed("derive out --columns y=1");
        if !crash_at(&scratch, job, n) {
            assert!(n > 15);
            break;
        }
        // What a reader finds is whole: the old output or the new.
        let found = scratch.undisturbed("derive out --columns y=1");
        assert!(
            found.columns() == old.columns() || found.columns().starts_with(expected.columns()),
            "at {n}"
        );
        scratch.ok(job);
        assert!(scratch.read_parts("out") == expected, "at {n}");
        assert_eq!(scratch.read_parts("early").num_rows(), 6000);
    }
}

#[test]
fn a_full_disk_fails_the_run_and_loses_nothing() {
    let scratch = scratch_with_jobs();
    let expected = scratch.undisturbed(STATEFUL);
    let job = format!("{STATEFUL} {KEEP}");
    for n in 1.. {
        scratch.remove(&["out", "saved"]);
        let output = scratch
            .command(&job)
            .env("LD_PRELOAD", test_library("faults"))
            .env("FULL_FROM", n.to_string())
            .output()
            .unwrap();
        if output.status.success() {
            assert!(n > 5);
            break;
        }
        assert_contains(&stderr(&output), &["cannot write", "No space left"]);
        assert!(
            !scratch.path("out").exists() || scratch.list("out").iter().all(|name| name.starts_with('.'))
        );
        scratch.ok(&job);
        assert!(scratch.read_parts("out") == expected, "at {n}");
    }
}

#[test]
fn a_seed_from_the_system_is_resumed_and_a_finished_job_stays_as_it_is() {
    let job = "uniform --rows 300000";
    let scratch = interrupted(job);
    let messages = stderr(&scratch.ok(&format!("{job} {KEEP}")));
    assert_contains(&messages, &["resuming after", "300,000 rows in, 300,000 rows out"]);
    let seed = messages.split_whitespace().nth(1).unwrap();
    assert!(scratch.read_parts("out") == scratch.undisturbed(&format!("{job} --seed {seed}")));

    let stamps = || {
        let files =
            ["out", "saved"].into_iter().flat_map(|directory| scratch.path(directory).read_dir().unwrap());
        files.map(|file| file.unwrap().metadata().unwrap().modified().unwrap()).collect::<Vec<_>>()
    };
    let before = stamps();
    for more in ["", "--overwrite", "--processes 2"] {
        assert_contains(&stderr(&scratch.ok(&format!("{job} {KEEP} {more}"))), &["300,000 rows out"]);
    }
    assert_eq!(stamps(), before);
    scratch.remove(&["out"]);
    assert_contains(&scratch.fails(&format!("{job} {KEEP}"), 2), &["out/", "is missing"]);
}

#[test]
fn a_changed_job_or_a_damaged_checkpoint_is_refused_and_can_be_put_right() {
    let scratch = interrupted(STATEFUL);
    let job = format!("{STATEFUL} {KEEP}");
    assert_contains(&scratch.fails(&format!("{job} --seed 2"), 2), &["checkpoint saved", "seed 1, not 2"]);
    assert_contains(&scratch.fails(&format!("run steps8.toml {KEEP}"), 2), &["the pipeline has changed"]);
    assert_contains(&scratch.fails(&job.replace("arrows", "csv"), 2), &["the format has changed"]);
    assert_contains(&scratch.fails(&job.replace("out/", "other/"), 2), &["other/", "is missing"]);

    scratch.write("visits.arrow", &[visits(6001)]);
    assert_contains(&scratch.fails(&job, 2), &["input `visits.arrow` has changed"]);
    scratch.write("visits.arrow", &[visits(6000)]);

    let intact = scratch.bytes("saved/_checkpoint");
    for at in [0, 9, intact.len() / 2, intact.len() - 1] {
        let mut flipped = intact.clone();
        flipped[at] ^= 4;
        for damaged in [&flipped, &intact[..at]] {
            scratch.put("saved/_checkpoint", damaged);
            assert_contains(&scratch.fails(&job, 1), &["checkpoint saved", "damaged"]);
        }
    }
    scratch.put("saved/_checkpoint", intact);
    scratch.ok(&job);
    assert!(scratch.read_parts("out") == scratch.undisturbed(STATEFUL));
}

#[test]
fn a_part_that_is_damaged_in_place_is_refused() {
    let job = "uniform --rows 300000 --seed 1";
    let scratch = interrupted(job);
    let hidden = format!("out/{}", scratch.list("out")[0]);
    let part = format!(
        "{hidden}/{}",
        scratch.list(&hidden).into_iter().find(|name| name.ends_with("-0.arrows")).unwrap()
    );
    let mut bytes = scratch.bytes(&part);
    bytes[40] ^= 1;
    scratch.put(&part, bytes);
    assert_contains(&scratch.fails(&format!("{job} {KEEP}"), 2), &["part 0 is damaged"]);
}

#[test]
fn other_column_types_are_refused_and_a_checkpoint_may_lie_in_the_output() {
    let scratch = Scratch::new();
    let job = "cumsum in.csv --input x -o out/ --checkpoint out/saved";
    scratch.put("in.csv", "x\n1\n");
    scratch.ok(job);
    assert_contains(
        &scratch.fails(&format!("{job} --types x=float64"), 2),
        &["the type of column `x` has changed"],
    );
}

#[test]
fn a_part_that_is_lost_before_the_commit_fails_the_run() {
    let scratch = Scratch::new();
    let mut command =
        scratch.command("cumsum - --input x --input-format csv -o out/ --overwrite --checkpoint-every 5ms");
    scratch.ok("uniform --rows 3 -o out/");
    let mut run = Running::start(command.stdin(Stdio::piped()));
    let mut input = run.0.stdin.take().unwrap();
    let staged = |suffix: &str| {
        let hidden = scratch
            .list("out")
            .into_iter()
            .find(|name| name.starts_with('.'))
            .map(|name| format!("out/{name}"))?;
        scratch
            .list(&hidden)
            .into_iter()
            .find(|name| name.ends_with(suffix))
            .map(|name| scratch.path(&hidden).join(name))
    };
    for (line, part) in [("x\n1\n", "-0.parquet"), ("2\n", "-1.parquet")] {
        input.write_all(line.as_bytes()).unwrap();
        wait_until("the part is whole", || {
            staged(part).is_some_and(|part| fs::read(part).unwrap().ends_with(b"PAR1"))
        });
    }
    fs::remove_file(staged("-0.parquet").unwrap()).unwrap();
    drop(input);
    assert_contains(&run.end().1, &["part 0 is missing"]);
    assert_eq!(scratch.read_parts("out").num_rows(), 3);
}

#[test]
fn a_changed_table_or_large_input_is_refused() {
    let scratch = Scratch::new();
    let job = "sample in.arrow --table t.csv --table-weight w --table-label l -o out/ --checkpoint saved";
    scratch.write("in.arrow", &[table([("n", integers(0..200_000))])]);
    scratch.put("t.csv", "l,w\na,1\nb,2\n");
    scratch.ok(job);
    scratch.put("t.csv", "l,w\na,1\nb,3\n");
    assert_contains(&scratch.fails(job, 2), &["table `t.csv` has changed"]);
    scratch.put("t.csv", "l,w\na,1\nb,2\n");
    scratch.write("in.arrow", &[table([("n", integers(1..200_001))])]);
    assert_contains(&scratch.fails(job, 2), &["input `in.arrow` has changed"]);
}

#[test]
fn a_second_run_a_pipe_and_a_single_file_are_refused() {
    let scratch = scratch_with_jobs();
    let endless = format!("uniform --rows {} --seed 1 --batch-rows 1 {KEEP}", i64::MAX);
    let _first = Running::start(&mut scratch.command(&endless));
    wait_until("it has begun", || scratch.path("out").exists());
    assert_contains(&scratch.fails(&endless, 2), &["another run is using it"]);

    scratch.write("in.arrows", &[visits(10)]);
    let mut piped = scratch.command("cumsum - --input at -o piped/ --checkpoint other");
    let output =
        piped.stdin(Stdio::from(fs::File::open(scratch.path("in.arrows")).unwrap())).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_contains(&stderr(&output), &["cannot be rewound"]);
    let output = scratch.command("uniform --rows 1 --seed 1 -o one.csv --checkpoint other").output().unwrap();
    assert_contains(&stderr(&output), &["one.csv", "writes parts"]);
}
