//! How Sortilege runs: a [`Job`] is checked into a [`Plan`], which runs as a timely dataflow
//! ([`run`]) or on the caller's thread ([`Prepared`]).

mod cascade;
mod control;
mod dataflow;
mod differential;
mod error;
mod job;
mod plan;
mod prepared;
mod sink;
mod source;

pub use control::Control;
pub use dataflow::{RunOptions, Summary, run};
pub use error::{Cause, Error, Result, catch_panic};
pub use job::{Job, OnError, Output, OutputColumns, Place, Step};
pub use plan::{ERROR_COLUMN, Plan, SEED_KEY, fresh_seed};
pub use prepared::Prepared;
pub use sink::{Sink, Write, Writer};
pub use source::{RecordBatches, Source, Split, Splits, conform, read_all};
