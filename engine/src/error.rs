//! Everything that can stop a pipeline.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use sortilege_operators::Fault;
use sortilege_operators::step::Problem;

/// The error of a library or of the operating system.
pub type Cause = Arc<dyn std::error::Error + Send + Sync>;

/// The result of planning or running.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a pipeline was refused, or a run failed.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    /// The call or the pipeline is wrong. No data has flowed.
    #[error("{place}: {problem}")]
    Pipeline { place: String, problem: Box<Problem> },
    /// A row cannot be computed. Rows are counted from 0 in each input.
    #[error("{step}: column `{column}`, row {row} of {input}: {fault}")]
    BadRow { step: String, column: String, input: Arc<str>, row: u64, fault: Box<Fault> },
    /// A step failed on a whole batch.
    #[error("{step}: {cause}")]
    Step { step: String, cause: Cause },
    /// An input is damaged or cannot be read.
    #[error("cannot read {input}: {cause}")]
    Read { input: String, cause: Cause },
    /// An output cannot be written.
    #[error("cannot write {output}: {cause}")]
    Write { output: String, cause: Cause },
    /// A GPU or its runtime is missing, or cannot be used.
    #[error("cannot use device {device}: {cause}")]
    Device { device: String, cause: Cause },
    /// Another process of the run has failed, or cannot be reached.
    #[error("{peer} {problem}")]
    Peer { peer: String, problem: String },
    /// A failure that came with the rows of another process.
    #[error("{0}")]
    Relayed(String),
    /// The run was cancelled.
    #[error("interrupted")]
    Interrupted,
    /// A worker panicked or could not start.
    #[error("a worker failed: {0}")]
    Worker(String),
}

/// How the messages about a lost process begin.
const LOSSES: [&str; 4] = ["has ended", "has been silent", "was lost", "was suspended"];

type AnyError = Box<dyn std::error::Error + Send + Sync>;

impl Error {
    /// A wrong call or pipeline.
    pub fn pipeline(place: impl ToString, problem: impl Into<Problem>) -> Self {
        Self::Pipeline { place: place.to_string(), problem: Box::new(problem.into()) }
    }

    /// A wrong call or pipeline, described in words.
    pub fn invalid(place: impl ToString, problem: impl ToString) -> Self {
        Self::pipeline(place, Problem::Invalid(problem.to_string()))
    }

    /// Whether another process has died or fallen silent, as opposed to having found a fault.
    pub fn is_lost_peer(&self) -> bool {
        matches!(self, Self::Peer { problem, .. } if LOSSES.iter().any(|loss| problem.starts_with(loss)))
    }

    /// A failure to read `input`.
    pub fn read(input: impl ToString, cause: impl Into<AnyError>) -> Self {
        Self::Read { input: input.to_string(), cause: cause.into().into() }
    }

    /// A failure to write `output`.
    pub fn write(output: impl ToString, cause: impl Into<AnyError>) -> Self {
        Self::Write { output: output.to_string(), cause: cause.into().into() }
    }

    /// Whether the reader of standard output has gone, as `head` does when it has seen enough.
    pub fn is_closed_output(&self) -> bool {
        let Self::Write { output, cause } = self else { return false };
        output == "standard output"
            && cause
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
    }

    /// A failure of `step` that no single row caused.
    pub fn step(step: impl ToString, cause: impl Into<AnyError>) -> Self {
        Self::Step { step: step.to_string(), cause: cause.into().into() }
    }
}

/// Runs `work`, and turns a panic into its message.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("unknown panic").to_string()
    })
}
