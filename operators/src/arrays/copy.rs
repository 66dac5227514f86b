//! Copies of arrays that share no buffer with the original.

use arrow::array::{
    Array, ArrayData, ArrayRef, BinaryViewArray, MutableArrayData, RecordBatch, StringViewArray, make_array,
};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::{batch_of, nested};

/// The batch with its string views, at any depth, holding only the text of its own rows. A writer
/// of Arrow's format would otherwise repeat the buffers of a whole table with each slice of it.
pub fn without_spare_text(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let columns = batch.columns().iter().map(|column| match has_views(column.data_type()) {
        true => copy(column),
        false => Ok(column.clone()),
    });
    batch_of(batch.schema(), columns.collect::<Result<_, _>>()?, batch.num_rows())
}

fn has_views(data_type: &DataType) -> bool {
    match data_type {
        DataType::Utf8View | DataType::BinaryView => true,
        DataType::Struct(members) => members.iter().any(|member| has_views(member.data_type())),
        DataType::Map(entries, _) => has_views(entries.data_type()),
        other => nested::item(other).is_some_and(|item| has_views(item.data_type())),
    }
}

/// The same rows in buffers of their own.
pub fn copy_batch(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    batch_of(batch.schema(), batch.columns().iter().map(copy).collect::<Result<_, _>>()?, batch.num_rows())
}

/// As [`copy_batch`], for one column.
pub fn copy(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let data = array.to_data();
    let mut rows = MutableArrayData::new(vec![&data], false, array.len());
    rows.try_extend(0, 0, array.len())?;
    copy_shared(rows.freeze()).map(make_array)
}

/// Copies what copying rows leaves shared: the text of views, and the values of dictionaries.
fn copy_shared(data: ArrayData) -> Result<ArrayData, ArrowError> {
    let children: Result<_, _> = match data.data_type() {
        DataType::Utf8View => return Ok(StringViewArray::from(data).gc().into_data()),
        DataType::BinaryView => return Ok(BinaryViewArray::from(data).gc().into_data()),
        _ if data.child_data().is_empty() => return Ok(data),
        DataType::Dictionary(..) => {
            copy(&make_array(data.child_data()[0].clone())).map(|values| vec![values.into_data()])
        }
        _ => data.child_data().iter().cloned().map(copy_shared).collect(),
    };
    data.into_builder().child_data(children?).build()
}
