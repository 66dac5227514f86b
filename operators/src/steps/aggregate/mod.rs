//! `aggregate`.
//!
//! Rows are added to a `pane`, whose accumulators are integers and so do not depend on batching.
//! Without a window there is one pane. With one, each pane is added to a differential dataflow at
//! its first window and retracted after its last.

mod clock;
mod function;
mod output;
mod pane;
mod values;
mod whole;
mod windows;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use self::clock::Clock;
use self::function::Functions;
use self::whole::Whole;
use self::windows::Windows;
use crate::columns::groups;
use crate::step::differential::StartDifferential;
use crate::step::{
    Batch, Binder, Expressions, Kernel, Names, Serial, SerialStep, SettingError, SettingKind, SettingValue,
    settings,
};

settings! {
    /// Sum up groups of rows, over the whole input or in windows of time
    ///
    /// The result has one row for each window and group, sorted by them.
    ///
    /// ```sh
    /// sortilege aggregate zones.csv --by zone --columns 'n=count()' --columns 'high=quantile(utility, 0.9)'
    /// ```
    Aggregate as "aggregate" {
        /// The columns whose values make a group
        by: Names,
        /// name = count(), count(x), sum(x), mean(x), min(x), max(x), quantile(x, q) or tail_mean(x, q)
        columns: Expressions,
        /// time (a column of integers or timestamps), size, and slide (default: size)
        window: Window,
    }
}

/// Half-open windows that start at every multiple of `slide`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// A column of integers or timestamps.
    pub time: String,
    /// The length of a window.
    pub size: Span,
    /// The distance between starts; by default `size`.
    pub slide: Option<Span>,
}

impl SettingValue for Window {
    const KIND: SettingKind = SettingKind::Table;
}

/// A length of time.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a number, or a length such as \"15min\"")]
pub enum Span {
    /// In the units of integer time, or in seconds.
    Whole(i64),
    /// In seconds.
    Seconds(f64),
    /// Such as "500ms", "15min" or "1h 30min".
    Text(String),
}

impl Aggregate {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        binder.declared.removes = binder.schema.fields().iter().map(|field| field.name().clone()).collect();
        let clock = self.window.as_ref().map(|window| Clock::bind(binder, window)).transpose()?;
        let by = groups::bind(binder, "by", &self.by)?;
        let mut key_types = Vec::new();
        for name in &by {
            let data_type = match binder.read("by", name)?.data_type() {
                DataType::Dictionary(_, values) => values.as_ref().clone(),
                other => other.clone(),
            };
            binder.add("by", Field::new(name, data_type.clone(), true))?;
            key_types.push(data_type);
        }
        let functions = Arc::new(Functions::bind(binder, Binder::required("columns", &self.columns)?)?);
        Ok(Kernel::Serial(Arc::new(Step {
            clock,
            by,
            key_types,
            functions,
            fields: binder.declared.adds.clone(),
        })))
    }
}

struct Step {
    clock: Option<Clock>,
    by: Vec<String>,
    key_types: Vec<DataType>,
    functions: Arc<Functions>,
    /// The result's: any window's start and end, the keys, and one for each function.
    fields: Vec<FieldRef>,
}

impl Step {
    /// The key columns, in the form that the result has them.
    fn keys(&self, batch: &Batch) -> Result<Vec<ArrayRef>, ArrowError> {
        let plain = |(name, data_type): (&String, _)| {
            groups::comparable(&arrow::compute::cast(batch.column(name)?, data_type)?)
        };
        self.by.iter().zip(&self.key_types).map(plain).collect()
    }
}

impl SerialStep for Step {
    fn start(self: Arc<Self>, differential: StartDifferential) -> Box<dyn Serial> {
        match self.clock.clone() {
            Some(clock) => Box::new(Windows::new(self, clock, differential)),
            None => Box::new(Whole::new(self)),
        }
    }
}
