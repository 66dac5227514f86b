//! Binds a vector input in any layout, and reads it as [`Vectors`].

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, downcast_primitive_array};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;

use super::{Encoding, Vectors, is_number, nested};
use crate::kernels::Bounds;
use crate::step::{Batch, Binder, Names, Problem, RowStatus, SettingError};

/// A vector input that is bound to a schema.
#[derive(Debug, Clone)]
pub struct VectorInput {
    names: Names,
    encoding: Option<Encoding>,
    /// The layout of one vector, with the type that its elements are stored in.
    layout: Field,
    /// The axes of a tensor before its last.
    leading: Vec<usize>,
}

impl VectorInput {
    /// Binds one list or tensor column, or several scalar columns.
    pub fn bind(
        binder: &mut Binder,
        setting: &str,
        names: &Names,
        encoding: &Option<String>,
    ) -> Result<Self, SettingError> {
        let encoding = Encoding::parse(encoding)?;
        let mut stored = Vec::new();
        for name in names.as_slice() {
            let field = binder.read(setting, name)?;
            stored.push(Self::check_elements(setting, field, encoding)?);
            binder.declared.consumes.push(name.clone());
        }
        let (layout, leading) = match names {
            Names::One(name) => Self::one_column(setting, binder.read(setting, name)?)?,
            Names::Many(names) => {
                for name in names {
                    binder.read_typed(setting, name, "one number a row", is_number)?;
                }
                let first = stored.first().ok_or_else(|| Problem::Missing.at(setting))?;
                let common = match stored.iter().all(|other| other == first) && first.is_primitive() {
                    true => first.clone(),
                    false if stored.iter().all(Self::is_single) => DataType::Float32,
                    false => DataType::Float64,
                };
                (nested::tensor_field("", common, &[names.len()]), Vec::new())
            }
        };
        Ok(Self { names: names.clone(), encoding, layout, leading })
    }

    /// A step's `encoding`, unless these columns hold floats. A step's inputs need not all have one type.
    pub(crate) fn encoding_for(binder: &Binder, names: &Names, encoding: &Option<String>) -> Option<String> {
        let first = names.as_slice().first().and_then(|name| binder.schema.field_with_name(name).ok());
        encoding
            .clone()
            .filter(|_| first.is_some_and(|field| !nested::leaf_type(field.data_type()).is_floating()))
    }

    pub(super) fn check_elements(
        setting: &str,
        field: &Field,
        encoding: Option<Encoding>,
    ) -> Result<DataType, SettingError> {
        let stored = nested::leaf_type(field.data_type());
        let expected = match (encoding, stored) {
            (Some(encoding), _) if encoding.storage() == *stored => return Ok(stored.clone()),
            (Some(Encoding::Bfloat16), _) => "uint16 for this `encoding`",
            (Some(Encoding::Float8(_)), _) => "uint8 for this `encoding`",
            (None, DataType::UInt8 | DataType::UInt16)
                if ["logits", "draft_logits", "reference"].contains(&setting) =>
            {
                "floats or other integers, unless `encoding` says which floats these stand for"
            }
            (None, _) if is_number(stored) => return Ok(stored.clone()),
            (None, _) => "numbers",
        };
        Err(Binder::wrong_type(setting, field, expected))
    }

    fn one_column(setting: &str, field: &Field) -> Result<(Field, Vec<usize>), SettingError> {
        let shape = nested::shape(field);
        let fixed: Option<Vec<usize>> = shape.iter().copied().collect();
        match (shape.len(), fixed) {
            (1, _) => Ok((field.clone(), Vec::new())),
            (2.., Some(mut leading)) if !nested::is_permuted(field) => {
                let last = leading.split_off(leading.len() - 1);
                Ok((nested::tensor_field("", nested::leaf_type(field.data_type()).clone(), &last), leading))
            }
            (0, _) => Err(Binder::wrong_type(setting, field, "a list in each row (or name several columns)")),
            _ => {
                Err(Binder::wrong_type(setting, field, "lists of numbers, or row-major tensors of one shape"))
            }
        }
    }

    fn is_single(stored: &DataType) -> bool {
        matches!(stored, DataType::Float16 | DataType::Float32)
    }

    /// The type of float results: float64 for float64 or integer input, else float32.
    pub fn float_type(&self) -> DataType {
        match self.encoding.is_some() || Self::is_single(nested::leaf_type(self.layout.data_type())) {
            true => DataType::Float32,
            false => DataType::Float64,
        }
    }

    /// A column with one `leaf` for each class.
    pub fn parallel_field(&self, name: &str, leaf: &DataType) -> Field {
        nested::field_like(&self.layout, name, leaf)
    }

    /// The axes of a tensor before its last, along which each row holds several vectors.
    pub fn leading_axes(&self) -> &[usize] {
        &self.leading
    }

    /// The columns.
    pub fn names(&self) -> &Names {
        &self.names
    }

    /// Reads a batch. A null row gets null outputs.
    pub fn read(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vectors, ArrowError> {
        let column = self.as_lists(batch)?;
        status.skip(column.nulls());
        let (values, bounds) = nested::elements(&column);
        Vectors::new(values, bounds, self.encoding)
    }

    /// A batch's vectors as one column.
    pub(crate) fn as_lists(&self, batch: &Batch) -> Result<ArrayRef, ArrowError> {
        let names = match &self.names {
            Names::One(name) => return batch.column(name).cloned(),
            Names::Many(names) => names,
        };
        let stored = nested::leaf_type(self.layout.data_type());
        let columns = batch.columns_named(names)?.into_iter().map(|column| cast(&column, stored));
        let values = row_major(&columns.collect::<Result<Vec<_>, _>>()?)?;
        nested::wrap(
            self.layout.data_type(),
            values,
            &Bounds::Fixed { rows: batch.rows(), width: names.len() },
            None,
        )
    }

    /// Marks the bad rows that a kernel found, each under the column that holds the cause.
    pub fn report(&self, faults: crate::RowFaults, status: &mut RowStatus) {
        let names = self.names.as_slice();
        for (row, fault) in faults {
            let column = fault.class().and_then(|class| names.get(class)).unwrap_or(&names[0]);
            status.report(row, column, fault);
        }
    }
}

/// Interleaves columns of one primitive type, row after row.
pub(crate) fn row_major(columns: &[ArrayRef]) -> Result<ArrayRef, ArrowError> {
    fn typed<T: arrow::datatypes::ArrowPrimitiveType>(
        first: &PrimitiveArray<T>,
        columns: &[ArrayRef],
    ) -> ArrayRef {
        const TILE: usize = 256;
        let width = columns.len();
        let mut values = vec![T::Native::default(); first.len() * width];
        for (tile, out) in values.chunks_mut(TILE * width).enumerate() {
            for (class, column) in columns.iter().enumerate() {
                let column = &column.as_primitive::<T>().values()[tile * TILE..];
                for (row, value) in out.chunks_exact_mut(width).zip(column) {
                    row[class] = *value;
                }
            }
        }
        let nulls = columns.iter().any(|column| column.null_count() > 0).then(|| {
            let mut valid = vec![true; values.len()];
            for (class, nulls) in
                columns.iter().enumerate().filter_map(|(class, c)| Some((class, c.nulls()?)))
            {
                (!nulls.inner()).set_indices().for_each(|row| valid[row * width + class] = false);
            }
            NullBuffer::from(valid)
        });
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(first.data_type().clone()))
    }
    let first = columns[0].as_ref();
    downcast_primitive_array! {
        first => Ok(typed(first, columns)),
        other => Err(ArrowError::InvalidArgumentError(format!("{other} is not a number")))
    }
}
