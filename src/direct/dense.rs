//! Joins the pieces of a result while each is still in its thread's cache.

use std::mem::MaybeUninit;

use arrow::array::{Array, ArrayData, ArrayRef, RecordBatch, make_array};
use arrow::buffer::MutableBuffer;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;

use crate::columns::{batch_of, nested};

/// The part of each column that one piece fills.
pub(super) struct Place<'a>(Vec<&'a mut [MaybeUninit<u8>]>);

/// Room for a result that has no nulls, and whose rows are all of one size.
pub(super) struct Dense {
    schema: SchemaRef,
    rows: usize,
    /// With the bytes of a row.
    columns: Vec<(MutableBuffer, usize)>,
}

pub(super) fn has_nulls(batch: &RecordBatch) -> bool {
    fn anywhere(data: &ArrayData) -> bool {
        data.null_count() > 0 || data.child_data().iter().any(anywhere)
    }
    batch.columns().iter().any(|column| anywhere(&column.to_data()))
}

impl Dense {
    /// `None` if a column's rows may differ in size.
    pub(super) fn new(schema: &SchemaRef, rows: usize) -> Option<Self> {
        let column = |field: &arrow::datatypes::FieldRef| {
            let values: usize = nested::shape(field).into_iter().product::<Option<_>>()?;
            let width = nested::leaf_type(field.data_type()).primitive_width()?;
            let count = values.checked_mul(rows)?;
            // As a vector of the right alignment, the buffer can be handed on with no copy.
            fn room<T: arrow::datatypes::ArrowNativeType>(count: usize) -> Option<MutableBuffer> {
                let mut values = Vec::<T>::new();
                values.try_reserve_exact(count).ok().map(|()| values.into())
            }
            let buffer = match width {
                2 => room::<u16>(count),
                4 => room::<u32>(count),
                8 => room::<u64>(count),
                _ => None,
            };
            Some((buffer?, values * width)).filter(|_| values > 0)
        };
        Some(Self {
            schema: schema.clone(),
            rows,
            columns: schema.fields().iter().map(column).collect::<Option<_>>()?,
        })
    }

    /// Has `fill` fill a place for every `each` rows. The result is `None` if it could not.
    pub(super) fn fill(
        mut self,
        each: usize,
        fill: impl FnOnce(Vec<Place>) -> crate::Result<Vec<Option<Filled>>>,
    ) -> crate::Result<Option<RecordBatch>> {
        let mut places: Vec<_> = (0..self.rows.div_ceil(each)).map(|_| Place(Vec::new())).collect();
        for (buffer, row_bytes) in &mut self.columns {
            // SAFETY: `new` reserved this many bytes, and the buffer is not used while they are lent.
            let bytes =
                unsafe { std::slice::from_raw_parts_mut(buffer.as_mut_ptr().cast(), self.rows * *row_bytes) };
            places
                .iter_mut()
                .zip(bytes.chunks_mut(each * *row_bytes))
                .for_each(|(place, part)| place.0.push(part));
        }
        if places.len() != fill(places)?.iter().flatten().count() {
            return Ok(None);
        }
        let columns =
            self.schema.fields().iter().zip(self.columns).map(|(field, (mut buffer, row_bytes))| {
                // SAFETY: the places cover these bytes, and each was used up to make one `Filled`.
                unsafe { buffer.set_len(self.rows * row_bytes) };
                column(field.data_type(), self.rows, buffer)
            });
        (columns.collect::<Result<_, _>>())
            .and_then(|columns| batch_of(self.schema.clone(), columns, self.rows))
            .map(Some)
            .map_err(|cause| crate::Error::write("the result", cause))
    }
}

fn column(data_type: &DataType, rows: usize, values: MutableBuffer) -> Result<ArrayRef, ArrowError> {
    let data = ArrayData::builder(data_type.clone()).len(rows);
    let data = match data_type {
        DataType::FixedSizeList(item, width) => {
            data.add_child_data(column(item.data_type(), rows * *width as usize, values)?.into_data())
        }
        _ => data.add_buffer(values.into()),
    };
    Ok(make_array(data.build()?))
}

/// Proof that a [`Place`] has been written.
pub(super) struct Filled(());

impl Place<'_> {
    /// `None` if the piece has nulls, or another number of rows.
    pub(super) fn fill(self, piece: &RecordBatch) -> Option<Filled> {
        for (at, place) in self.0.into_iter().enumerate() {
            let values = nested::flatten(piece.column(at)).ok()?.into_data();
            let width = values.data_type().primitive_width()?;
            let bytes = &values.buffers()[0][values.offset() * width..][..values.len() * width];
            (bytes.len() == place.len()).then(|| place.write_copy_of_slice(bytes))?;
        }
        (!has_nulls(piece)).then_some(Filled(()))
    }
}
