//! What commit 8d3bc39 stored still opens. These files are never written again: every later version
//! must resume them. `tests/data/format-1/make.py` says how they were made.

use crate::support::*;

fn copy_of(fixture: &str) -> Scratch {
    let scratch = Scratch::new();
    let fixture = format!("{}/tests/data/{fixture}/.", env!("CARGO_MANIFEST_DIR"));
    assert!(command("cp").arg("-R").arg(fixture).arg(scratch.path("")).status().unwrap().success());
    scratch
}

#[track_caller]
fn assert_same_rows(scratch: &Scratch, found: &str, expected: &str) {
    let [found_rows, expected_rows] =
        [found, expected].map(|path| scratch.undisturbed(&format!("filter {path} --where true")));
    assert_eq!(found_rows.columns(), expected_rows.columns(), "{found}");
}

#[test]
fn a_checkpoint_of_a_long_pipeline_resumes() {
    let scratch = copy_of("checkpoint-1");
    assert_contains(&stderr(&scratch.ok("run job.toml --checkpoint saved --workers 3")), &["resuming after"]);
    for sink in ["rows", "windows", "totals"] {
        assert_same_rows(&scratch, sink, &format!("expected/{sink}.csv"));
    }
}

#[test]
fn every_kind_of_state_resumes() {
    for options in ["--workers 1", "--workers 3 --batch-rows 7 --checkpoint-every 1ms", "--processes 2"] {
        let scratch = copy_of("format-1");
        let jobs = scratch.list("saved");
        assert_eq!(jobs.len(), 16);
        for job in jobs {
            let resumed = stderr(&scratch.ok(&format!("run {job}.toml --checkpoint saved/{job} {options}")));
            assert!(resumed.contains("resuming after") && !resumed.contains("after 0"), "{job}: {resumed}");
            let expected = format!("expected/{job}.csv");
            if !scratch.path(&expected).exists() {
                scratch.ok(&format!("run {job}.toml -o {expected}"));
            }
            assert_same_rows(&scratch, &format!("out/{job}"), &expected);
        }
    }
}

#[test]
fn outputs_in_every_format_open_whole() {
    let scratch = copy_of("format-1");
    let outputs = scratch.list("outputs");
    assert_eq!(outputs.len(), 7);
    for output in outputs {
        scratch.ok(&format!("filter outputs/{output} --where true -o again.csv --overwrite"));
        assert!(scratch.bytes("again.csv") == scratch.bytes("expected/keyed.csv"), "{output}");
    }
}

#[test]
fn a_checkpoint_of_random_layout_1_goes_on_in_layout_2_and_says_so() {
    let scratch = copy_of("layout-1");
    assert_contains(
        &stderr(&scratch.ok("run job.toml --checkpoint saved")),
        &["resuming after", "follow layout 2"],
    );
    let resumed = scratch.undisturbed("filter out --where true");
    let fresh = scratch.undisturbed("run job.toml");
    assert_eq!(&resumed["uniform"], &fresh["uniform"]);
    let [resumed, fresh] = [resumed, fresh].map(|rows| numbers(&rows["random"]));
    assert!(resumed[0] != fresh[0] && resumed[1000..] == fresh[1000..]);
}
