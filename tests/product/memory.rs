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
    let scratch = Scratch::new();
    let classes = 50_000;
    let rows = 1000;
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
fn steps_that_widen_rows_are_sized_by_what_they_give() {
    let scratch = Scratch::new();
    let long = "x".repeat(16_000);
    // One entry is far longer than the rest, and it is the one that is drawn.
    let texts = strings((0..1000).map(|row| if row == 0 { &long } else { "" }));
    let weights = floats((0..1000).map(|row| f64::from(row == 0)));
    scratch.write(
        "t.arrow",
        &[table([
            ("id", integers(0..1000)),
            ("text", texts),
            ("w", weights),
            ("list", lists((0..1000).map(|row| vec![0.0; if row == 0 { 2000 } else { 0 }]))),
        ])],
    );
    let rows = "source.rows = 20_000\ntable.t = { path = 't.arrow', weight = 'w', label = 'id' }";
    let literal = format!("op = 'derive', columns = {{ y = \"'{long}' || row\" }}");
    let test = format!("op = 'filter', where = \"'{long}' || row <> ''\"");
    for (source, steps) in [
        (rows, &["op = 'sample', table = 't', carry = 'text'"][..]),
        (rows, &["op = 'sample', table = 't', carry = 'list'"]),
        (rows, &["op = 'sample', table = 't'", "op = 'lookup', table = 't', match = 'sample'"]),
        (rows, &[&literal]),
        (rows, &[&test]),
        (
            "source.path = 't.arrow'",
            &["op = 'derive', columns = { r = '20000 * w' }", "op = 'events', rate = 'r'"],
        ),
    ] {
        scratch.put("job.toml", pipeline_text(source, steps));
        assert_finishes_within_limit(scratch.command(&format!("run job.toml {BUDGET} -o /dev/null")));
    }
}

#[test]
fn the_limit_on_draws_is_for_a_whole_tensor() {
    let input = tensors(floats(vec![0.0; 20_000]), &[10_000, 2]);
    assert_contains(
        &failure(&["op = 'sample', logits = 'x', draws = 100000000"], &input),
        &["10000 vectors"],
    );
    let steps = ["op = 'derive', columns = { n = '100000000' }", "op = 'sample', logits = 'x', draws = 'n'"];
    assert_contains(&failure(&steps, &input), &["row 0", "10000 vectors"]);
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
