//! What all file formats share: finding inputs, reading their bytes, and committing outputs.

mod input;
mod manifest;
mod partitions;
mod parts;
mod paths;
mod sink;
mod source;
mod target;
mod unify;
mod writer;

pub(crate) use input::{Cursor, InputFile, Opened, Region, guard};
pub use sink::FileSink;
pub use source::open_files;
pub(crate) use source::open_with;
#[cfg(any(feature = "flight", feature = "kafka"))]
pub(crate) use unify::distinct_names;
pub(crate) use unify::{convert, retype, retype_dictionaries};
pub(crate) use writer::{Encoding, Out};
