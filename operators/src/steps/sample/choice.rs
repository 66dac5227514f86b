//! The way from a choice that `score` is given to its class.

use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;

use super::labels::{Flags, PerClass};
use crate::columns::{equality, is_number, nested};
use crate::fault::Fault;
use crate::kernels::Bounds;
use crate::step::{Batch, Binder, Names, RowStatus, SettingError};

/// The setting that says what to score.
#[derive(Clone, Copy)]
pub(super) enum Given<'a> {
    Choice(&'a String),
    Flags(&'a Names),
}

/// That setting, bound to its columns.
#[derive(Debug, Clone)]
pub(super) enum Choice {
    /// Indices or labels, or lists of them.
    Named {
        column: String,
        listed: bool,
    },
    Flagged(Flags),
}

/// The classes that a batch's choices stand for.
pub(super) struct Chosen {
    pub(super) slots: Bounds,
    /// For each slot, the first class that has its label.
    pub(super) classes: Vec<i32>,
    /// The other classes that have it, in order of slot.
    pub(super) twins: Vec<Twin>,
}

pub(super) struct Twin {
    pub(super) row: usize,
    pub(super) slot: usize,
    pub(super) class: i32,
}

impl Choice {
    /// `labels` is the type of the labels, if there are any.
    pub(super) fn bind(
        binder: &mut Binder,
        given: Given,
        labels: Option<&DataType>,
        leading: &[usize],
    ) -> Result<Self, SettingError> {
        let column = match given {
            Given::Choice(column) => column,
            Given::Flags(names) => return Flags::bind(binder, "chosen", names, leading).map(Self::Flagged),
        };
        let field = binder.read("choice", column)?;
        let axes = nested::axes_after(field, leading);
        let leaf = nested::leaf_type(field.data_type());
        let expected = match labels {
            Some(labels) if axes <= 1 && equality::comparable(leaf, labels) => None,
            None if axes <= 1 && is_number(leaf) => None,
            _ if *leaf == DataType::Boolean => Some("indices or labels; flags go in `chosen`"),
            Some(_) => Some("labels, or lists of them"),
            None => Some("indices, or lists of them"),
        };
        match expected {
            Some(expected) => Err(Binder::wrong_type("choice", field, expected)),
            None => Ok(Self::Named { column: column.clone(), listed: axes == 1 }),
        }
    }

    /// `classes` lays out each row's classes.
    pub(super) fn read(
        &self,
        batch: &Batch,
        classes: &Bounds,
        labels: Option<&PerClass>,
        replacement: bool,
        status: &mut RowStatus,
    ) -> Result<Chosen, ArrowError> {
        let name = match self {
            Self::Named { column, .. } => column,
            Self::Flagged(flags) => return flagged(flags, batch, classes, status),
        };
        let column = batch.column(name)?;
        status.skip(column.logical_nulls().as_ref());
        let (choices, slots) = nested::elements(column);
        let codes = equality::codes(std::slice::from_ref(&choices))?;
        let nulls = choices.logical_nulls();
        let label_codes =
            labels.map(|labels| equality::codes(std::slice::from_ref(&labels.values))).transpose()?;
        let label_nulls = labels.and_then(|labels| labels.values.logical_nulls());
        let mut chosen = vec![0; slots.total()];
        let mut twins = Vec::new();
        for row in 0..slots.rows() {
            let count = classes.range(row).len();
            for slot in slots.range(row) {
                let earlier_twins = twins.len();
                let class = match labels.zip(label_codes.as_ref()) {
                    _ if !status.is_good(row) => break,
                    _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(slot)) => None,
                    Some((labels, all)) => {
                        let start = labels.starts[row];
                        let is_label =
                            |class| label_nulls.as_ref().is_none_or(|nulls| nulls.is_valid(start + class));
                        let mut equal =
                            (0..count).filter(|&class| all[start + class] == codes[slot] && is_label(class));
                        let first = equal.next();
                        twins.extend(equal.map(|class| Twin { row, slot, class: class as i32 }));
                        first
                    }
                    None => (codes[slot] < count as u128).then_some(codes[slot] as usize),
                };
                match class {
                    None => {
                        status.report(row, name, Fault::UnknownChoice(array_value_to_string(&choices, slot)?))
                    }
                    Some(_) if !replacement && twins.len() > earlier_twins => {
                        twins.truncate(earlier_twins);
                        status.report(
                            row,
                            name,
                            Fault::AmbiguousChoice(array_value_to_string(&choices, slot)?),
                        );
                    }
                    Some(class) => chosen[slot] = class as i32,
                }
            }
        }
        Ok(Chosen { slots, classes: chosen, twins })
    }
}

fn flagged(
    flags: &Flags,
    batch: &Batch,
    classes: &Bounds,
    status: &mut RowStatus,
) -> Result<Chosen, ArrowError> {
    let all = flags.read(batch, classes, status)?;
    let class = |row| {
        let own = all.slice(classes.start(row), classes.range(row).len());
        if own.count_set_bits() != 1 {
            status.report(row, flags.place(), Fault::Chosen(own.count_set_bits()));
        }
        own.set_indices().next().unwrap_or(0) as i32
    };
    let slots = Bounds::Fixed { rows: batch.rows(), width: 1 };
    Ok(Chosen { slots, classes: (0..batch.rows()).map(class).collect(), twins: Vec::new() })
}
