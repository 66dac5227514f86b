//! Apache Parquet.

mod read;
mod write;

pub(crate) use read::ParquetFile;
pub(crate) use write::ParquetEncoding;
