//! `aggregate`.
//!
//! Rows are added to `accumulators`, which hold a slot for each group, or with windows for each
//! group and pane. Accumulators are exact, so a result does not depend on how rows were batched.
//! A result sums up a span of slots: one slot without windows, and the window's panes with them.

mod accumulators;
mod bands;
mod call;
mod cells;
mod clock;
mod columns;
mod format_1;
mod functions;
mod limbs;
mod moments;
mod outline;
mod picks;
mod ranks;
mod results;
mod rows;
mod sketch;
mod spans;
mod step;
mod sums;
mod totals;
mod transit;
mod values;
mod whole;
mod window_shards;
mod windows;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};

use self::clock::Clock;
pub use self::clock::{Span, Window};
use self::columns::Columns;
pub(super) use self::rows::{float_tag, tagged_float};
use self::step::Step;
pub use self::totals::Totals;
pub(super) use self::totals::{Tally, Totalled, Totaller};
use self::whole::Whole;
use self::windows::Windows;
use crate::columns::groups;
use crate::step::Sharding;
use crate::step::{
    Binder, Expressions, Generation, Kernel, Lineage, Names, Number, REPLICATION, Replications, Serial,
    SerialStep, SettingError, settings,
};

settings! {
    /// Sum up groups of rows, over the whole input or in windows of time
    ///
    /// The result has one row for each window and group, sorted by them.
    ///
    /// ```sh
    /// sortilege aggregate zones.csv --by zone --columns 'high=quantile(utility, 0.9)'
    /// ```
    Aggregate as "aggregate" {
        /// The columns whose values make a group
        by: Names,
        /// name = an expression over count, sum, mean, min, max, var, stddev, stderr, covar, corr,
        /// first, last, arg_min, arg_max, median, quantile, approx_quantile or tail_mean
        columns: Expressions,
        /// time (a column), size, slide (default: size), lateness (default 0) and fill (default false)
        window: Window,
        /// The number that stands for a result which has no value, such as the maximum of an empty year
        if_empty: Number,
    }
}

impl Aggregate {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        Ok(Kernel::Serial(Arc::new(self.bind_step(binder)?)))
    }

    fn bind_step(&self, binder: &mut Binder) -> Result<Step, SettingError> {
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
        let columns = Columns::bind(binder, Binder::required("columns", &self.columns)?, &self.if_empty)?;
        let placeholders = binder.lineage.placeholders;
        let has_empty_periods = placeholders || clock.as_ref().is_some_and(|clock| clock.fill);
        let replications = match binder.lineage.replications {
            Replications::One => Replications::One,
            _ if !by.iter().any(|name| name == REPLICATION) => Replications::One,
            _ if by.len() == 1 && clock.is_none() => Replications::OneRowEach,
            _ => Replications::ByColumn,
        };
        let gaps = if has_empty_periods { columns.gaps() } else { Vec::new() };
        let follows_whole_input = binder.lineage.follows_whole_input || clock.is_none();
        binder.lineage = Lineage {
            cdfs: Vec::new(),
            replications,
            generation: Generation::Results,
            placeholders: false,
            follows_whole_input,
            gaps,
            loops: Vec::new(),
        };
        let fields = binder.declared.adds.clone();
        Ok(Step { clock, by, key_types, columns, placeholders, fields })
    }
}

impl SerialStep for Step {
    fn start(self: Arc<Self>) -> Box<dyn Serial> {
        match self.clock.clone() {
            Some(clock) => Box::new(Windows::new(self, clock)),
            None => Box::new(Whole::new(self)),
        }
    }

    fn sharding(&self) -> Sharding {
        match &self.clock {
            None => Sharding::Reduced,
            Some(clock) if clock.has_few_results() => Sharding::Routed { keyed: !self.by.is_empty() },
            Some(_) => Sharding::Gathered,
        }
    }

    fn output_bytes(&self, batch: &crate::step::Batch) -> usize {
        self.columns.functions.footprint.bytes(batch)
    }
}
