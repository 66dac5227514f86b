//! From a path to the source or sink that it names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sortilege_engine::{Error, Result, Sink, Source};

use crate::TextOptions;
use crate::{ColumnTypes, FileSink, Format, files};

/// How to read.
#[derive(Clone, Default)]
pub struct ReadOptions {
    /// By default the extension's; an Arrow IPC stream for a pipe, and JSON for Kafka.
    pub format: Option<Format>,
    /// For text, the types that its values must at least be read as.
    pub types: ColumnTypes,
    /// For text, what cannot be told from the file.
    pub text: TextOptions,
    /// Whether text from a pipe is taken as it comes, with the types of its first records, or else
    /// read to its end first. By default it is taken as it comes if it comes slowly.
    pub stream: Option<bool>,
    /// librdkafka's settings.
    pub kafka: Vec<(String, String)>,
    /// Whether a Kafka message that cannot be read is a row of nulls, and no failure.
    pub lenient: bool,
    /// How many threads may share the pass that finds the types of text.
    pub threads: usize,
}

/// How to write.
#[derive(Clone, Default)]
pub struct WriteOptions {
    /// As [`FileSink::format`]; JSON for Kafka.
    pub format: Option<Format>,
    /// Whether an existing output may be replaced.
    pub overwrite: bool,
    /// As [`FileSink::escape_formulas`]; by default true.
    pub escape_formulas: Option<bool>,
    /// librdkafka's settings.
    pub kafka: Vec<(String, String)>,
}

fn kafka_url(path: &Path) -> Option<&str> {
    path.to_str().filter(|path| path.starts_with("kafka://"))
}

/// Whether rows written to this path can be read before the run has finished.
pub fn is_waited_for(path: &Path) -> bool {
    kafka_url(path).is_some() || path.extension().is_none() || (path.exists() && !path.is_file())
}

/// Opens files, patterns, directories, `-`, `s3://` paths or one `kafka://` topic.
pub fn open_source(paths: &[PathBuf], options: &ReadOptions) -> Result<Arc<dyn Source>> {
    match paths.iter().find_map(|path| kafka_url(path)) {
        None => files::open_with(paths, options),
        Some(url) if paths.len() > 1 => Err(Error::invalid(url, "a topic must be the only input")),
        #[cfg(feature = "kafka")]
        Some(url) => crate::kafka::open_topic(url, options),
        #[cfg(not(feature = "kafka"))]
        Some(url) => Err(Error::invalid(url, crate::missing_feature("kafka"))),
    }
}

/// The sink for a file, a directory, `-`, an `s3://` path or a `kafka://` topic.
pub fn open_sink(path: &Path, options: WriteOptions) -> Result<Arc<dyn Sink>> {
    match kafka_url(path) {
        None => Ok(Arc::new(FileSink {
            path: path.into(),
            format: options.format,
            overwrite: options.overwrite,
            escape_formulas: options.escape_formulas.unwrap_or(true),
        })),
        #[cfg(feature = "kafka")]
        Some(url) => crate::kafka::topic_sink(url, options),
        #[cfg(not(feature = "kafka"))]
        Some(url) => Err(Error::invalid(url, crate::missing_feature("kafka"))),
    }
}
