//! Between Arrow columns and the slices that kernels work on.

mod classes;
pub(crate) mod decimals;
mod elements;
mod encoding;
pub(crate) mod equality;
pub mod groups;
mod kept_groups;
pub mod keys;
pub mod memory;
mod numbers;
mod offloaded;
pub(crate) mod order;
mod stacks;
mod times;
mod unfold;
mod vector_input;
mod vectors;

pub use crate::arrays::{Stored, batch_of, join_batches, nested, positions};
pub(crate) use crate::arrays::{take_batch, take_rows};
pub use crate::expression::NumberSetting;
pub use crate::fault::MAX_ROW_VALUES;
pub(crate) use classes::ClassLists;
pub(crate) use elements::Edit;
pub use encoding::Encoding;
pub use kept_groups::KeptGroups;
pub(crate) use kept_groups::{plain_integers, run_starts};
pub use numbers::{Limits, Numbers, doubles, is_number};
pub(crate) use numbers::{least, shortest_decimals};
pub(crate) use stacks::{StackInput, Stacks};
pub use times::{from_int64, is_time, parse_duration};
pub(crate) use unfold::along_last_axis;
pub use vector_input::VectorInput;
pub(crate) use vector_input::row_major;
pub use vectors::{Floats, Vectors};
pub(crate) use vectors::{RUN, Stretch, for_each_run, with_real};
