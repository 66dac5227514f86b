//! Helpers for Arrow arrays, which know nothing of steps.

mod batch;
pub(crate) mod copy;
pub mod nested;
mod runs;
mod stored;
mod take;

pub use batch::{batch_of, join_batches, positions};
pub(crate) use runs::Runs;
pub use stored::Stored;
pub(crate) use take::{Rearrangement, rearranged, take_batch, take_rows};
