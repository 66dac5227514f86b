//! Names for classes, and other values that run parallel to them.

use arrow::array::{Array, ArrayRef, AsArray, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::compute::take;
use arrow::datatypes::{DataType, UInt8Type};
use arrow::error::ArrowError;
use fearless_simd::{prelude::*, u8x64};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::columns::row_major;
use crate::columns::{keys, nested};
use crate::kernels::{Bounds, padded};
use crate::random::child;
use crate::simd::{prefetch_ahead, vectorized};
use crate::step::{Batch, Binder, RowStatus, SettingError, SettingKind, SettingValue};
use crate::step::{Names, Problem};
use crate::steps::explode::report_other_lengths;

/// The setting `labels`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a column name, or true")]
pub enum Labels {
    /// Whether to use the names of the scalar columns.
    ColumnNames(bool),
    /// A column that is laid out as the logits.
    Column(String),
}

impl SettingValue for Labels {
    const KIND: SettingKind = SettingKind::Switch;
}

impl From<bool> for Labels {
    fn from(names: bool) -> Self {
        Self::ColumnNames(names)
    }
}

impl From<&str> for Labels {
    fn from(column: &str) -> Self {
        Self::Column(column.into())
    }
}

/// Values that run parallel to each row's classes. Rows may share them.
#[derive(Debug, Clone)]
pub(super) struct PerClass {
    pub(super) values: ArrayRef,
    /// Where each row's begin.
    pub(super) starts: Vec<usize>,
}

impl PerClass {
    /// The value of each pick. Those of a row that is not good are null.
    pub(super) fn pick(
        &self,
        classes: &[i32],
        slots: &Bounds,
        status: &RowStatus,
    ) -> Result<ArrayRef, ArrowError> {
        take(&self.values, &self.positions(classes, slots, status), None)
    }

    /// What each class's Gumbel noise is keyed by: its label's word, or for the n-th repeat of a
    /// label within a row, that word's n-th child. Classes that shared noise would not be drawn in
    /// proportion to their weights.
    pub(super) fn noise_words(&self, classes: &Bounds) -> Result<Vec<u64>, ArrowError> {
        /// Up to this many words are compared in pairs.
        const FEW: usize = 16;
        let mut words = keys::identities(std::slice::from_ref(&self.values))?;
        let mut done = vec![false; words.len() + 1];
        let mut repeats = HashMap::new();
        let mut previous = 0..0;
        for (row, &start) in self.starts.iter().enumerate() {
            let span = start..start + classes.range(row).len();
            if span.is_empty() || std::mem::replace(&mut done[start], true) {
                continue;
            }
            let own = &words[span.clone()];
            let distinct = *own == words[previous]
                || own.is_sorted_by(|a, b| a < b)
                || (own.len() <= FEW && (1..own.len()).all(|at| !own[..at].contains(&own[at])));
            if !distinct {
                repeats.clear();
                for word in &mut words[span.clone()] {
                    let before = *repeats.entry(*word).and_modify(|before| *before += 1).or_insert(0);
                    if before > 0 {
                        *word = child(*word, before);
                    }
                }
            }
            previous = span;
        }
        Ok(words)
    }

    fn positions(&self, classes: &[i32], slots: &Bounds, status: &RowStatus) -> UInt64Array {
        let position = |start: usize, class: i32| (start + class as u32 as usize) as u64;
        if let Bounds::Fixed { width: 1, .. } = slots {
            let positions = self.starts.iter().zip(classes).map(|(&start, &class)| position(start, class));
            return UInt64Array::new(positions.collect(), status.nulls());
        }
        let rows = (0..slots.rows()).flat_map(|row| slots.range(row).map(move |slot| (row, slot)));
        rows.map(|(row, slot)| status.is_good(row).then(|| position(self.starts[row], classes[slot])))
            .collect()
    }
}

/// A list column that must have one element for each class.
pub(super) fn parallel(
    column: &ArrayRef,
    name: &str,
    classes: &Bounds,
    status: &mut RowStatus,
) -> Result<PerClass, ArrowError> {
    status.skip(column.nulls());
    let (mut values, bounds) = nested::elements(column);
    report_other_lengths(&bounds, classes, name, status);
    if bounds != *classes {
        // Kernels run over rows that are not good too, so each gets a place for every class.
        let positions = (0..classes.rows()).flat_map(|row| {
            let mut own = bounds.range(row);
            classes.range(row).map(move |_| own.next().map(|at| at as u64))
        });
        values = take(&values, &positions.collect::<UInt64Array>(), None)?;
    }
    Ok(PerClass { values, starts: (0..classes.rows()).map(|row| classes.start(row)).collect() })
}

/// A setting that names booleans laid out as the logits.
#[derive(Debug, Clone)]
pub(super) struct Flags(pub(super) Names);

impl Flags {
    pub(super) fn bind(
        binder: &mut Binder,
        setting: &str,
        names: &Names,
        leading: &[usize],
    ) -> Result<Self, SettingError> {
        let axes = usize::from(matches!(names, Names::One(_)));
        for name in names.as_slice() {
            let field = binder.read(setting, name)?;
            let leaf = nested::leaf_type(field.data_type());
            if nested::axes_after(field, leading) != axes
                || !(leaf.is_integer() || *leaf == DataType::Boolean)
            {
                return Err(Binder::wrong_type(setting, field, "booleans, laid out as the logits"));
            }
        }
        names.as_slice().first().ok_or_else(|| Problem::Missing.at(setting))?;
        Ok(Self(names.clone()))
    }

    /// The column to name in messages.
    pub(super) fn place(&self) -> &str {
        &self.0.as_slice()[0]
    }

    /// Which of all rows' classes are flagged. A null is not.
    pub(super) fn read(
        &self,
        batch: &Batch,
        classes: &Bounds,
        status: &mut RowStatus,
    ) -> Result<BooleanBuffer, ArrowError> {
        let column = match &self.0 {
            Names::One(name) => batch.column(name)?.clone(),
            Names::Many(names) => {
                let flags = names
                    .iter()
                    .map(|name| cast(&cast(batch.column(name)?, &DataType::Boolean)?, &DataType::UInt8));
                let bounds = Bounds::Fixed { rows: batch.rows(), width: names.len() };
                let list = DataType::new_fixed_size_list(DataType::UInt8, names.len() as i32, true);
                nested::wrap(&list, row_major(&flags.collect::<Result<Vec<_>, _>>()?)?, &bounds, None)?
            }
        };
        let flags = parallel(&column, self.place(), classes, status)?.values;
        Ok(match flags.as_primitive_opt::<UInt8Type>().filter(|bytes| bytes.null_count() == 0) {
            Some(bytes) => not_zero(bytes.values()),
            None => nested::rows_that_are(true, &cast(&flags, &DataType::Boolean)?),
        })
    }
}

/// NumPy and torch keep a truth value in a byte, which Arrow's cast would take one at a time.
fn not_zero(bytes: &[u8]) -> BooleanBuffer {
    let (runs, rest) = bytes.as_chunks::<64>();
    let mut words = Vec::with_capacity(runs.len() + 1);
    vectorized!(simd => for run in runs.iter().chain([&padded(rest, 0)]) {
        prefetch_ahead(run);
        words.push((!u8x64::load_array(simd, *run).simd_eq(0).to_bitmask()).to_le());
    });
    BooleanBuffer::new(words.into(), 0, bytes.len())
}
