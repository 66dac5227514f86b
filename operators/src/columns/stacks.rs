//! Columns with several vectors in each row, which need not be as many in all rows.

use arrow::array::Array;
use arrow::error::ArrowError;

use super::{Encoding, VectorInput, Vectors, nested};
use crate::kernels::Bounds;
use crate::step::{Batch, Binder, Names, RowStatus, SettingError};

/// A column of lists of lists, or of tensors with two axes.
pub(crate) struct StackInput {
    pub(crate) name: String,
    encoding: Option<Encoding>,
    /// The axes of a tensor.
    shape: Option<[usize; 2]>,
}

/// One batch of it.
pub(crate) struct Stacks {
    pub(crate) vectors: Vectors,
    /// Which of those each row has.
    pub(crate) rows: Bounds,
}

impl StackInput {
    pub(crate) fn bind(
        binder: &mut Binder,
        setting: &str,
        name: &str,
        encoding: &Option<String>,
    ) -> Result<Self, SettingError> {
        let field = binder.read(setting, name)?;
        let encoding =
            Encoding::parse(&VectorInput::encoding_for(binder, &Names::One(name.into()), encoding))?;
        VectorInput::check_elements(setting, field, encoding)?;
        let is_nested = nested::item(field.data_type()).is_some_and(|item| item.data_type().is_nested());
        let shape = match nested::shape(field)[..] {
            [_, _] if is_nested => None,
            [Some(vectors), Some(classes)] if !nested::is_permuted(field) => Some([vectors, classes]),
            _ => {
                return Err(Binder::wrong_type(
                    setting,
                    field,
                    "lists of lists of numbers, or tensors with two axes",
                ));
            }
        };
        binder.declared.consumes.push(name.into());
        Ok(Self { name: name.into(), encoding, shape })
    }

    /// A null row gets null outputs, and a null vector has no class that is available.
    pub(crate) fn read(&self, batch: &Batch, status: &mut RowStatus) -> Result<Stacks, ArrowError> {
        let column = batch.column(&self.name)?;
        status.skip(column.nulls());
        let (inner, rows) = nested::elements(column);
        let (values, bounds, rows) = match self.shape {
            Some([each, width]) => (
                inner,
                Bounds::Fixed { rows: batch.rows() * each, width },
                Bounds::Fixed { rows: batch.rows(), width: each },
            ),
            None => {
                let (values, bounds) =
                    nested::unwrap_masked(&inner)?.unwrap_or_else(|| nested::elements(&inner));
                (values, bounds, rows)
            }
        };
        Ok(Stacks { vectors: Vectors::new(values, bounds, self.encoding)?, rows })
    }
}
