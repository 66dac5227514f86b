//! Computation on slices, with no Arrow types.

pub mod categorical;
mod draws;
pub(crate) mod exp;
mod real;
mod rows;

pub use draws::{Draws, Uniforms};
pub use real::Real;
pub use rows::{Bounds, PerRow, Rows};
