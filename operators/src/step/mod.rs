//! What a step is: [`Settings`] that bind to a schema and give a [`Kernel`] of one of a few kinds.

mod batch;
mod binder;

mod collective;
mod error;
mod kinds;
mod lineage;
mod parcel;
pub mod saved;
mod settings;
mod sharding;
mod spill;
mod status;
mod streams;
mod table;
mod values;

pub(crate) use batch::StoredBatch;
pub use batch::{Batch, Order, Watch};
pub use binder::{Binder, Context, Declared, TYPE_NOTE};
#[doc(hidden)]
pub use collective::{CollectiveStep, Completion, Population, Snapshot};
pub use error::{Problem, SettingError, StepError, Unknown};
pub use kinds::{
    BatchSize, Batches, Demand, ExpandStep, Expansion, Kernel, RowStep, Scan, ScanStep, Serial, SerialStep,
    one_batch,
};
pub(crate) use lineage::Gap;
#[doc(hidden)]
pub use lineage::{Generation, Lineage, REPLICATION, Replications};
#[doc(hidden)]
pub use parcel::Parcel;
pub(crate) use settings::settings;
pub use settings::{Operator, SettingInfo, Settings, StepInfo};
#[doc(hidden)]
pub use sharding::{Join, KeySample, Reducer, Router, Shard, Sharding, Survey};
#[doc(hidden)]
pub use spill::{Block, Spill};
pub use status::{BadRow, RowStatus};
pub use streams::StreamName;
pub(crate) use streams::Streams;
pub use table::Table;
pub use values::{Expressions, Names, Number, SettingKind, SettingValue};
