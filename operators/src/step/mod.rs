//! What a step is: [`Settings`] that bind to a schema and give a [`Kernel`] of one of a few kinds.

mod batch;
mod binder;
mod error;
mod kinds;
mod settings;
mod status;
mod values;

pub use batch::Batch;
pub use binder::{Binder, Context, Declared, StreamName};
pub use error::{Problem, SettingError, StepError, Unknown};
pub use kinds::{BatchSize, Batches, Demand, ExpandStep, Kernel, RowStep, Scan, ScanStep};
pub(crate) use settings::settings;
pub use settings::{Operator, SettingInfo, Settings, StepInfo};
pub use status::{BadRow, RowStatus};
pub use values::{Names, Number, SettingKind, SettingValue};
