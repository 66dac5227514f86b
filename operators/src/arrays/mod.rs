//! Helpers for Arrow arrays, which know nothing of steps.

mod batch;
pub mod nested;
mod stored;

pub use batch::{batch_of, positions};
pub use stored::Stored;
