//! A stream-processing engine for sampling. The same seed gives the same output, however the job
//! is batched or sharded.
//!
//! Build a [`Pipeline`] from [`steps`], or read one from a file, and run it on all cores:
//!
//! ```
//! use sortilege::{Pipeline, RunOptions, steps::Sample};
//!
//! # let directory = tempfile::tempdir()?;
//! # let draws = directory.path().join("draws.parquet");
//! let summary = Pipeline::new()
//!     .seed(42)
//!     .read(["examples/logits/distilgpt2.parquet"])
//!     .step(Sample::new().logits("logits").temperature(0.8).output("token"))
//!     .write(draws)
//!     .columns(["sequence", "at", "token"])
//!     .run(&RunOptions::default())?;
//! assert_eq!(summary.rows_written, [6]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Pipeline::stream`] yields the rows as they are made, [`Pipeline::prepare`] runs the same steps
//! on the caller's thread, [`direct`] runs them on arrays, and [`kernels`] work on plain slices.

mod checked;
mod device;
pub mod direct;
mod pipeline;
mod pipeline_file;
#[cfg(feature = "flight")]
mod serve;
mod stream;
mod tables;

pub use arrow;
pub use checked::Checked;
pub use device::Device;
pub use pipeline::Pipeline;
pub use sortilege_connectors as connectors;
pub use sortilege_connectors::Format;
pub use sortilege_engine as engine;
pub use sortilege_engine::{
    Cluster, Control, Error, OnError, Pace, Prepared, Result, Run, RunOptions, Summary,
};
pub use sortilege_operators::{Fault, columns, kernels, random, step, steps};
#[doc(hidden)]
pub use sortilege_operators::{offload, simd};
pub use stream::BatchStream;
pub use tables::Table;
