//! Computation on slices, with no Arrow types.

pub mod arrivals;
pub mod bytes;
pub mod categorical;
pub(crate) mod distributions;
mod draws;
pub mod exact_sum;
pub(crate) mod exp;
pub(crate) mod exp2;
pub(crate) mod log;
pub mod offload;
pub mod poisson;
mod real;
mod row;
mod rows;
pub mod scan;
pub mod uniform;

pub(crate) use draws::MOST_SHUFFLED;
pub use draws::{Draws, RowStreams, Uniforms};
pub use real::Real;
pub(crate) use real::padded;
pub use row::{PIECE, Row, SHORT_ROW};
pub use rows::{Bounds, PerRow, Rows};
