//! What Sortilege computes: [`kernels`] on slices, and the Arrow [`steps`] built on them.
//!
//! Nothing here does I/O or knows about workers.

mod arrays;
mod bits;
pub mod columns;
mod expression;
mod fault;
mod gather;
#[doc(hidden)]
pub mod history;
pub mod kernels;
pub mod random;
pub mod simd;
pub mod step;
pub mod steps;
#[doc(hidden)]
pub mod threads;

pub use fault::{Fault, RowFaults};
pub use kernels::offload;

#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
