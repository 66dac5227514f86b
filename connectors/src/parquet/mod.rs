//! Apache Parquet.

mod chunks;
mod footer;
mod ordered;
mod read;
mod write;

pub(crate) use read::ParquetFile;
pub(crate) use write::ParquetEncoding;
