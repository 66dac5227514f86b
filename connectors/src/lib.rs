//! Where Sortilege's data comes from and goes.

mod adapted;
mod codec;
mod files;
#[cfg(feature = "flight")]
pub mod flight;
mod format;
pub mod gpu;
mod ipc;
#[cfg(feature = "kafka")]
mod kafka;
mod memory;
mod metrics;
mod parquet;
mod places;
mod preview;

mod rows;
mod server_meters;
mod store;
mod table_feed;
mod tensors;
mod text;

#[doc(hidden)]
pub use adapted::{Adaptation, Adapted};
pub use files::{FileSink, open_files};
pub use format::Format;
pub use memory::{Collect, MemorySource, ReaderSource};
pub use metrics::MetricsServer;
pub use places::{ReadOptions, WriteOptions, is_waited_for, open_sink, open_source};
pub use preview::{Preview, printable};
/// The Kafka client, for its mock cluster and its names of settings.
#[cfg(feature = "kafka")]
pub use rdkafka;

pub use rows::RowsSource;
#[doc(hidden)]
pub use server_meters::ServerMeters;
#[doc(hidden)]
pub use table_feed::feed_table;
pub use text::{ColumnTypes, TextOptions};

/// The cause of a failure to read or write, before the file's name is put to it.
type Failure = Box<dyn std::error::Error + Send + Sync>;

#[cfg(not(all(feature = "s3", feature = "kafka")))]
fn missing_feature(feature: &str) -> Failure {
    format!("this build of Sortilege lacks the feature `{feature}`; build it with --features {feature}")
        .into()
}
