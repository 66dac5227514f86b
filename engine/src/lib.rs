//! How Sortilege runs: a [`Job`] is checked into a [`Plan`], which runs as a timely dataflow
//! ([`run`]) or on the caller's thread ([`Prepared`]).

mod cascade;
mod checkpoint;
mod cluster;
mod collective;
mod control;
mod cutoff;
mod dataflow;

mod error;
mod job;
mod key_check;
mod meters;
mod plan;
mod prepared;
mod replay;
mod run;
mod sink;
mod source;
mod spill;
mod state;
mod versions;

pub use cluster::Cluster;
pub use control::Control;
pub use error::{Cause, Error, Result, catch_panic};
pub use job::{Job, OnError, Output, OutputColumns, Pace, Place, Step};
pub use meters::{Meters, StepMeter};
pub use plan::{ERROR_COLUMN, Plan, SEED_KEY, fresh_seed};
pub use prepared::Prepared;
#[doc(hidden)]
pub use prepared::{Answer, Slices};
pub use run::{Run, RunOptions, Summary, run};
pub use sink::{Part, Sink, Staging, Write, Writer, Written};
#[doc(hidden)]
pub use source::rows_by_part;
pub use source::{Fingerprint, RecordBatches, Source, Split, Splits, conform, read_all};
