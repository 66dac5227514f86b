//! Where Sortilege's data comes from and goes.

mod files;
mod format;
mod ipc;
mod memory;
mod npy;
mod parquet;
mod preview;
mod renamed;
mod rows;
mod store;
mod text;

pub use files::{FileSink, open_files};
pub use format::Format;
pub use memory::{Collect, MemorySource, ReaderSource};
pub use preview::Preview;
pub use renamed::{Renamed, renamed};
pub use rows::RowsSource;

/// The cause of a failure to read or write, before the file's name is put to it.
type Failure = Box<dyn std::error::Error + Send + Sync>;

#[cfg(not(all(feature = "s3", feature = "kafka")))]
fn missing_feature(feature: &str) -> Failure {
    format!("this build of Sortilege lacks the feature `{feature}`; build it with --features {feature}")
        .into()
}
