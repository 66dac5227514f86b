//! What all file formats share: finding inputs, reading their bytes, and committing outputs.

mod input;
mod parts;
mod paths;
mod sink;
mod source;
mod target;
mod unify;

pub(crate) use input::{Cursor, InputFile, Opened, Region, guard};
pub use sink::FileSink;
pub(crate) use sink::{Encoding, Out};
pub use source::open_files;
pub(crate) use unify::{convert, retype_dictionaries};
