//! Random numbers as a pure function of seed, stream, replication, row identity and draw number.
//!
//! `docs/reproducibility.md` specifies the layout.

mod fractions;
mod identity;
pub mod philox;
mod sequential;
mod stream;
mod twister;

pub(crate) use identity::first_of_range;
pub use identity::{RowNumbers, child};
pub use sequential::{Sequence, SequentialKind};
pub(crate) use stream::DIGITS;
pub use stream::{PLACES, Stream};

/// The version of the layout, which is stored in every output.
pub const LAYOUT_VERSION: u32 = 2;
