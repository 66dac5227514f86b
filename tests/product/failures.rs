//! A failed run ends promptly, says why once, and leaves nothing behind.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use sortilege::arrow::array::ArrayRef;
use sortilege::step::{Batch, Binder, Kernel, Operator, RowStatus, RowStep, SettingError, StepError};
use sortilege::{Error, Pipeline, RunOptions};

use crate::files::npy;
use crate::support::*;

const ENDLESS: &str = "sample --rows 1000000000000000 --logits row,row --seed 1";

#[test]
fn a_wrong_pipeline_is_reported_with_its_place_and_the_nearest_name() {
    let scratch = Scratch::new();
    scratch.write("in.arrow", &[table([("logits", lists([[0.0]])), ("name", strings(["a"]))])]);
    for (lines, parts) in [
        (
            "logits = 'logits'\ntemprature = 2",
            &["job.toml:5", "step 1 (sample)", "did you mean `temperature`?"][..],
        ),
        ("logits = 'Logit'", &["job.toml:4", "unknown column `Logit`; did you mean `logits`?"]),
        ("logits = 'logits'\noutput = 'name'", &["job.toml:5", "already a column `name`"]),
        ("logits = 'name'", &["job.toml:4", "has type Utf8"]),
        ("logits = 'logits'\ntemperature = -1", &["job.toml:5", "it is -1.0, but must be"]),
        ("logits = 'logits'\ndraws = 1e12", &["job.toml:5", "whole number"]),
        ("logits = 'logits'\ndtype = 'int46'", &["job.toml:5", "did you mean `int64`?"]),
        ("logits = 3", &["job.toml:4", "setting `logits`", "expected a string"]),
        ("", &["job.toml:2", "`logits`"]),
        ("logits = 'logits'\n[sink]\ncolums = []", &["job.toml:6", "did you mean `columns`?"]),
        ("logits = 'logits'\n[sink]\ncolumns = ['smaple']", &["job.toml:6", "did you mean `sample`?"]),
        ("logits = 'logits'\n[sinks]", &["job.toml:5", "did you mean `sink`?"]),
        ("logits = ", &["job.toml:4"]),
    ] {
        scratch.put("job.toml", format!("seed = 1\n[[step]]\nop = 'sample'\n{lines}\n"));
        assert_contains(&scratch.fails("run job.toml -i in.arrow -o out.parquet", 2), parts);
    }
    for (arguments, part) in [
        ("missing.arrow", "no such file"),
        ("in.arrow -o out.parqet", "did you mean `parquet`?"),
        ("in.arrow -o in.arrow", "--overwrite"),
        ("in.arrow -o nowhere/out.arrow", "directory does not exist"),
        ("in.arrow --workers 0", "workers"),
        ("in.arrow --batch-rows 0", "batch rows"),
    ] {
        assert_contains(&scratch.fails(&format!("sample --logits logits --seed 1 {arguments}"), 2), &[part]);
    }
}

#[test]
fn the_first_bad_row_is_reported_and_harms_no_existing_output() {
    let scratch = Scratch::new();
    scratch.write("1.arrow", &[table([("x", lists([[0.0]; 5]))])]);
    scratch
        .write("2.arrow", &[table([("x", lists((0..900).map(|row| [if row >= 345 { NAN } else { 0.0 }])))])]);
    scratch.put("old.parquet", "precious");
    for output in ["old.parquet --overwrite", "new.arrow", "parts/"] {
        let message = scratch
            .fails(&format!("sample ?.arrow --logits x --seed 1 --workers 4 --batch-rows 3 -o {output}"), 1);
        assert_contains(&message, &["step 1 (sample): column `x`, row 345 of 2.arrow"]);
    }
    assert_eq!(scratch.bytes("old.parquet"), b"precious");
    assert_contains(&stderr(&scratch.ok("sample ?.arrow --logits x --on-error null")), &["555 bad rows"]);
}

#[test]
fn a_truncated_or_damaged_file_never_gives_part_of_an_answer() {
    let scratch = Scratch::new();
    let rows = table([("values", lists([[0.0, 1.0]; 20]))]);
    scratch.put("in.npy", npy("<f4", false, "(40, 2)", (0..320).map(|_| 0)));
    for name in ["in.arrow", "in.arrows", "in.parquet", "in.npy"] {
        if name != "in.npy" {
            scratch.write(name, &[rows.clone(), rows.clone()]);
        }
        let bytes = scratch.bytes(name);
        let call = format!("sample {name} --logits values --seed 1 -o out.arrow");
        for length in (0..bytes.len()).step_by(97).chain([bytes.len() - 8, bytes.len() - 1]) {
            scratch.put(name, &bytes[..length]);
            assert_contains(&scratch.fails(&call, 1), &["cannot read", name]);
        }
        let mut noise = Noise(6);
        for _ in 0..40 {
            let mut damaged = bytes.clone();
            damaged[noise.below(bytes.len())] = noise.below(256) as u8;
            scratch.put(name, damaged);
            let output = scratch.command(&format!("{call} --overwrite")).output().unwrap();
            assert!(
                matches!(output.status.code(), Some(0..=2)) && !stderr(&output).contains("worker"),
                "{}",
                stderr(&output)
            );
        }
    }
}

fn spawn(mut command: Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// The message of a child that must end with status 1. Its pipes stay open until it has.
fn ended(mut child: Child) -> String {
    let _stdin = child.stdin.take();
    assert_eq!(child.wait().unwrap().code(), Some(1));
    stderr(&child.wait_with_output().unwrap())
}

#[test]
fn a_stream_from_a_failed_run_fails_the_next_command() {
    let scratch = Scratch::new();
    scratch.write("in.arrow", &[table([("x", lists([[0.0], [NAN]]))])]);
    let upstream = scratch.command("softmax in.arrow --logits x --batch-rows 1 -o -").output().unwrap();
    let mut downstream = spawn(scratch.command("sample - --weights softmax --seed 1 -o out.arrow"));
    downstream.stdin.take().unwrap().write_all(&upstream.stdout).unwrap();
    assert_contains(&ended(downstream), &["standard input", "truncated"]);
    assert_eq!(scratch.list(""), ["in.arrow"]);
}

#[test]
fn a_closed_pipe_or_a_full_disk_ends_an_endless_run() {
    let scratch = Scratch::new();
    let mut child = spawn(scratch.command(&format!("{ENDLESS} -o -")));
    child.stdout.take().unwrap().read_exact(&mut [0; 100_000]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), stderr(&output).as_str()), (Some(0), ""));
    if cfg!(target_os = "linux") {
        assert_contains(
            &scratch.fails(&format!("{ENDLESS} -o /dev/full --format parquet"), 1),
            &["No space left"],
        );
    }
}

#[test]
fn ctrl_c_ends_a_run_that_is_busy_blocked_or_waiting() {
    let interrupt = |child: Child| {
        assert!(Command::new("kill").args(["-INT", &child.id().to_string()]).status().unwrap().success());
        assert_eq!(ended(child), "error: interrupted\n");
    };
    let scratch = Scratch::new();
    let mut blocked = spawn(scratch.command(&format!("{ENDLESS} -o -")));
    blocked.stdout.as_mut().unwrap().read_exact(&mut [0; 10_000]).unwrap();
    interrupt(blocked);

    scratch.write("in.arrows", &[table([("x", lists([[0.0]]))])]);
    let stream = scratch.bytes("in.arrows");
    for call in [ENDLESS, "sample - --logits x --seed 1"] {
        let mut child = spawn(scratch.command(&format!("{call} -o out.parquet")));
        child.stdin.as_mut().unwrap().write_all(&stream[..stream.len() - 8]).unwrap();
        while scratch.list("").len() < 2 {
            std::thread::sleep(Duration::from_millis(5));
        }
        interrupt(child);
        assert_eq!(scratch.list(""), ["in.arrows"]);
    }
}

struct PanicsAtRow(u64);

impl Operator for PanicsAtRow {
    fn op(&self) -> &str {
        "panics"
    }

    fn bind(&self, _: &mut Binder) -> Result<Kernel, SettingError> {
        Ok(Kernel::Row(Arc::new(Self(self.0))))
    }
}

impl RowStep for PanicsAtRow {
    fn compute(&self, batch: &Batch, _: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        assert!(batch.ids.get(0) != self.0, "on purpose");
        Ok(Vec::new())
    }
}

#[test]
fn a_panic_in_one_worker_ends_them_all() {
    let scratch = Scratch::new();
    let job = Pipeline::new().rows(u64::MAX).step(PanicsAtRow(5000)).write(scratch.path("out.arrow"));
    let error = job.run(&RunOptions { batch_rows: 100, ..RunOptions::with_workers(4) }).unwrap_err();
    assert!(matches!(error, Error::Worker(message) if message == "on purpose"));
    assert!(scratch.list("").is_empty());
}
