//! Between Arrow columns and the slices that kernels work on.

mod batch;
mod encoding;
pub mod groups;
mod kept_groups;
pub mod keys;
pub mod memory;
pub mod nested;
mod numbers;
mod offloaded;
mod stored;
mod unfold;
mod vectors;

pub use batch::batch_of;
pub use encoding::Encoding;
pub use kept_groups::KeptGroups;
pub use numbers::{Limits, MAX_ROW_VALUES, NumberSetting, Numbers, doubles, is_number};
pub use stored::Stored;
pub(crate) use unfold::along_last_axis;
pub use vectors::{Floats, VectorInput, Vectors};
pub(crate) use vectors::{RUN, for_each_run, row_major};
