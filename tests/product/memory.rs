//! Memory follows the budget, not the input, a row group or an expansion.
#![cfg(target_os = "linux")]

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use sortilege::arrow::array::{FixedSizeListArray, Float32Array};
use sortilege::arrow::datatypes::{DataType, Field};

use crate::support::*;

/// Well under the data of these tests, and well over their budget of 16 MiB.
const LIMIT_MIB: usize = 100;
const BUDGET: &str = "--memory 16MiB --workers 2 --seed 1";

fn peak_mib(process: u32) -> Option<usize> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with("VmHWM"))?;
    Some(line.split_whitespace().nth(1)?.parse::<usize>().ok()? / 1024)
}

#[track_caller]
fn assert_finishes_within_limit(mut command: Command) {
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    let mut peak = 0;
    while let Some(now) = peak_mib(child.id()) {
        peak = now;
        std::thread::sleep(Duration::from_millis(1));
    }
    assert!(child.wait().unwrap().success());
    assert!(peak < LIMIT_MIB, "{command:?} took {peak} MiB");
}

/// Reads some of an output that is far too long to hold, and then stops reading.
#[track_caller]
pub fn assert_streams_within_limit(arguments: &str) {
    let scratch = Scratch::new();
    let mut child =
        scratch.command(&format!("{arguments} {BUDGET} -o -")).stdout(Stdio::piped()).spawn().unwrap();
    let wanted = 200 << 20;
    let read = std::io::copy(&mut child.stdout.as_mut().unwrap().take(wanted), &mut std::io::sink()).unwrap();
    std::thread::sleep(Duration::from_millis(500));
    let peak = peak_mib(child.id());
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(read, wanted);
    assert!(peak.is_some_and(|peak| peak < LIMIT_MIB), "it took {peak:?} MiB");
}

#[test]
fn one_huge_row_group_or_batch_fits_the_budget() {
    let (scratch, classes, rows) = (Scratch::new(), 50_000, 1000);
    let values = Arc::new(Float32Array::from_iter_values((0..classes * rows).map(|at| (at % 7) as f32)));
    let item = Arc::new(Field::new_list_field(DataType::Float32, true));
    let input = table([
        ("id", integers(0..rows.into())),
        ("x", Arc::new(FixedSizeListArray::new(item, classes, values, None))),
    ]);
    for name in ["in.parquet", "in.arrow", "in.arrows"] {
        scratch.write(name, std::slice::from_ref(&input));
        let source = if name == "in.arrows" { "-" } else { name };
        let mut command =
            scratch.command(&format!("sample {source} --logits x {BUDGET} -o out.parquet --overwrite"));
        command.stdin(std::fs::File::open(scratch.path(name)).unwrap());
        assert_finishes_within_limit(command);
    }
}

#[test]
fn a_slow_reader_holds_back_a_step_with_many_draws() {
    assert_streams_within_limit("sample --rows 1000000000 --logits row,row --draws 100000");
}

#[test]
fn one_row_with_a_billion_events_streams() {
    assert_streams_within_limit("events --rows 1 --rate 1e9");
}

#[test]
fn a_slow_reader_holds_back_a_sequential_generator() {
    assert_streams_within_limit("uniform --rows 1000000000 --shape 50000 --generator mt19937_64");
}
