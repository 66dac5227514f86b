//! Apache Parquet.

mod chunks;
mod float_lists;
mod footer;
mod ordered;
mod read;
mod runs;
mod write;

pub(crate) use read::ParquetFile;
pub(crate) use write::ParquetEncoding;
