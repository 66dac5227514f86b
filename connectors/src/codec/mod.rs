//! What all formats build on: the bytes of an input, conversions of schemas, and [`Encoding`].

mod categories;
mod encoding;
mod input;
pub(crate) mod unify;

pub(crate) use categories::{Categories, is_ordered};
pub(crate) use encoding::{Encoding, MAX_NESTING, Out, check_nesting};
pub(crate) use input::{Cursor, InputFile, Opened, Region, guard};
pub(crate) use unify::{convert, retype, retype_all, retype_dictionaries};
