//! Names for classes, and the way from a given choice to its class.

use arrow::array::{Array, ArrayRef, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use serde::{Deserialize, Serialize};

use crate::Fault;
use crate::columns::{doubles, is_number, keys, nested};
use crate::kernels::Bounds;
use crate::step::{Batch, Binder, RowStatus, SettingError, SettingKind, SettingValue};
use crate::steps::matching::comparable;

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

    pub(super) fn positions(&self, classes: &[i32], slots: &Bounds, status: &RowStatus) -> UInt64Array {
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

/// The setting `choice`.
#[derive(Debug, Clone)]
pub(super) struct Choice {
    column: String,
    pub(super) listed: bool,
}

impl Choice {
    /// `labels` is the type of the labels, if there are any.
    pub(super) fn bind(
        binder: &mut Binder,
        column: &str,
        labels: Option<&DataType>,
        leading: &[usize],
    ) -> Result<Self, SettingError> {
        let field = binder.read("choice", column)?;
        let (axes, leaf) = (nested::axes_after(field, leading), nested::leaf_type(field.data_type()));
        match labels {
            Some(labels) if axes > 1 || !comparable(leaf, labels) => {
                Err(Binder::wrong_type("choice", field, "labels, or lists of them"))
            }
            None if axes > 1 || !is_number(leaf) => {
                Err(Binder::wrong_type("choice", field, "indices, or lists of them"))
            }
            _ => Ok(Self { column: column.into(), listed: axes == 1 }),
        }
    }

    /// Each row's slots, and the class chosen for each. `classes` gives a row's number of classes,
    /// and `labels` their identities with each row's start. The first equal label counts.
    pub(super) fn read(
        &self,
        batch: &Batch,
        classes: impl Fn(usize) -> usize,
        labels: Option<(&[u64], &[usize])>,
        status: &mut RowStatus,
    ) -> Result<(Bounds, Vec<i32>), ArrowError> {
        let column = batch.column(&self.column)?;
        status.skip(column.logical_nulls().as_ref());
        let (choices, slots) = nested::elements(column);
        let (words, nulls) = (keys::identities(std::slice::from_ref(&choices))?, choices.logical_nulls());
        let indices = labels.is_none().then(|| doubles(&choices)).transpose()?;
        let mut chosen = vec![0; slots.total()];
        for row in 0..slots.rows() {
            for slot in slots.range(row) {
                let class = match (labels, &indices) {
                    _ if !status.is_good(row) => break,
                    _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(slot)) => None,
                    (Some((all, starts)), _) => {
                        all[starts[row]..][..classes(row)].iter().position(|&word| word == words[slot])
                    }
                    (None, indices) => Some(words[slot] as usize).filter(|&class| {
                        class < classes(row)
                            && indices.as_ref().is_some_and(|all| all.value(slot) == class as f64)
                    }),
                };
                match class {
                    Some(class) => chosen[slot] = class as i32,
                    None => status.report(
                        row,
                        &self.column,
                        Fault::UnknownChoice(array_value_to_string(&choices, slot)?),
                    ),
                }
            }
        }
        Ok((slots, chosen))
    }
}
