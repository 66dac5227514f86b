//! Files of any format: finding inputs, and committing outputs.

mod manifest;
mod partitions;
mod parts;
mod paths;
mod sealing;
mod sink;
mod source;
mod target;
mod writer;

pub use sink::FileSink;
pub use source::open_files;
pub(crate) use source::open_with;
