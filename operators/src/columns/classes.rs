//! Columns that list classes by their indices.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;

use super::nested;
use crate::Fault;
use crate::kernels::Bounds;
use crate::step::{Binder, RowStatus, SettingError};

/// Each row's list of classes. That of a null or bad row is empty.
pub(crate) struct ClassLists {
    classes: ScalarBuffer<i64>,
    bounds: Bounds,
    is_usable: Vec<bool>,
}

impl ClassLists {
    /// Checks the column that a setting names. It may have the `leading` axes of a tensor.
    pub(crate) fn bind(
        binder: &mut Binder,
        setting: &str,
        name: &str,
        leading: &[usize],
    ) -> Result<String, SettingError> {
        let field = binder.read(setting, name)?;
        let leaf = nested::leaf_type(field.data_type());
        match nested::axes_after(field, leading) <= 1 && (leaf.is_integer() || leaf.is_null()) {
            true => Ok(name.into()),
            false => Err(Binder::wrong_type(setting, field, "lists of integers")),
        }
    }

    /// `count` gives the number of a row's classes. A row that lists another is bad.
    pub(crate) fn read(
        column: &ArrayRef,
        name: &str,
        count: impl Fn(usize) -> usize,
        status: &mut RowStatus,
    ) -> Result<Self, ArrowError> {
        let (given, bounds) = nested::elements(column);
        let classes = cast(&given, &DataType::Int64)?;
        let classes = classes.as_primitive::<Int64Type>();
        let nulls = column.logical_nulls();
        let mut is_usable = vec![false; bounds.rows()];
        for row in (0..bounds.rows()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))) {
            let count = count(row);
            match bounds
                .range(row)
                .find(|&at| classes.value(at) as u64 >= count as u64 || classes.is_null(at))
            {
                Some(at) => {
                    let class = if classes.is_null(at) && given.is_null(at) {
                        "null".into()
                    } else {
                        array_value_to_string(&given, at)?
                    };
                    status.report(row, name, Fault::NoSuchClass { class, count });
                }
                None => is_usable[row] = true,
            }
        }
        Ok(Self { classes: classes.values().clone(), bounds, is_usable })
    }

    /// A row's classes, each with its position among all rows'.
    pub(crate) fn of(&self, row: usize) -> impl ExactSizeIterator<Item = (usize, usize)> {
        (if self.is_usable[row] { self.bounds.range(row) } else { 0..0 })
            .map(|at| (at, self.classes[at] as usize))
    }
}
