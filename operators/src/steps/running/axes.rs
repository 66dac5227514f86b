//! A column as a tensor whose axes may be ragged.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::Field;
use arrow::error::ArrowError;

use crate::columns::nested;
use crate::kernels::Bounds;

/// An *item* of axis 0 is a row, one of axis 1 is an element of a row, and so on.
pub(super) struct Axes {
    /// For each axis but the last, where its items lie among those of the next.
    levels: Vec<Bounds>,
    /// The items of the last axis. Those under a null at any level are null.
    pub(super) values: ArrayRef,
}

impl Axes {
    pub(super) fn of(column: &ArrayRef, field: &Field) -> Result<Self, ArrowError> {
        let mut levels = Vec::new();
        let mut values = column.clone();
        while let Some((inner, bounds)) = nested::unwrap_masked(&values)? {
            levels.push(bounds);
            values = inner;
        }
        // A tensor column stores several axes in one level of lists.
        let shape = nested::shape(field);
        if shape.len() != levels.len() {
            levels.clear();
            let mut rows = column.len();
            for width in shape.into_iter().flatten() {
                levels.push(Bounds::Fixed { rows, width });
                rows *= width;
            }
        }
        Ok(Self { levels, values })
    }

    pub(super) fn rank(&self) -> usize {
        self.levels.len() + 1
    }

    /// The number of items of an axis.
    pub(super) fn items(&self, axis: usize) -> usize {
        self.levels.get(axis).map_or(self.values.len(), Bounds::rows)
    }

    /// The items of the next axis that make up an item.
    #[inline]
    pub(super) fn children(&self, axis: usize, item: usize) -> Range<usize> {
        self.levels[axis].range(item)
    }

    /// The positions of the values that make up an item.
    #[inline]
    pub(super) fn span(&self, axis: usize, item: usize) -> Range<usize> {
        self.levels[axis..].iter().fold(item..item + 1, |items, level| level.span(&items))
    }

    /// The row that holds the value at `position`.
    pub(super) fn row_of(&self, position: usize) -> usize {
        self.levels.iter().rev().fold(position, |item, level| level.row_at(item))
    }
}
