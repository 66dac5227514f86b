//! What the tests share.

mod command;
mod data;
mod jobs;
mod processes;
mod statistics;

pub use command::*;
pub use data::*;
pub use jobs::*;
pub use processes::*;
pub use statistics::*;

use sortilege::arrow::array::RecordBatch;
use sortilege::connectors::MemorySource;
use sortilege::{Pipeline, RunOptions};

/// A pipeline with seed 1 and one step for each inline TOML table, given without its braces.
pub fn pipeline(steps: &[&str]) -> Pipeline {
    pipeline_text("", steps).parse().unwrap()
}

/// The same as text, with more top-level settings.
pub fn pipeline_text(top: &str, steps: &[&str]) -> String {
    let steps: Vec<_> = steps.iter().map(|step| format!("{{ {step} }}")).collect();
    format!("seed = 1\nstep = [{}]\n{top}\n", steps.join(", "))
}

pub fn try_run(pipeline: Pipeline, input: &RecordBatch) -> sortilege::Result<RecordBatch> {
    pipeline.source(MemorySource::from(input.clone())).collect(&RunOptions::with_workers(2))
}

/// Runs steps in this process.
pub fn run(steps: &[&str], input: &RecordBatch) -> RecordBatch {
    try_run(pipeline(steps), input).unwrap()
}

/// Runs steps on this many rows of the `rows` source.
pub fn run_rows(steps: &[&str], rows: u64) -> RecordBatch {
    pipeline(steps).rows(rows).collect(&RunOptions::default()).unwrap()
}

/// The message with which the steps fail.
pub fn failure(steps: &[&str], input: &RecordBatch) -> String {
    let pipeline = pipeline_text("", steps).parse();
    pipeline.and_then(|pipeline| try_run(pipeline, input)).expect_err("it should fail").to_string()
}

#[track_caller]
pub fn assert_contains(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "`{part}` is not in: {message}");
    }
}

#[track_caller]
pub fn assert_close(got: &[f64], expected: &[f64], relative: f64) {
    assert_eq!(got.len(), expected.len());
    for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert!(
            got == expected || (got - expected).abs() <= relative * expected.abs(),
            "at {index}: {got} != {expected}"
        );
    }
}
