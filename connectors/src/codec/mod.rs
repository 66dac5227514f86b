//! What all formats build on: the bytes of an input, conversions of schemas, and [`Encoding`].

mod encoding;
mod input;
pub(crate) mod unify;

pub(crate) use encoding::{Encoding, Out};
pub(crate) use input::{Cursor, InputFile, Opened, Region, guard};
pub(crate) use unify::{convert, retype, retype_all, retype_dictionaries};
