//! How much memory a column needs, and how much more it may keep alive.

use arrow::array::{Array, ArrayRef, AsArray, MutableArrayData, RecordBatch, make_array};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use std::sync::Arc;

use super::nested;

/// About how many bytes a batch's own rows take, whatever buffers they are sliced from.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| bytes(column)).sum()
}

fn bytes(array: &dyn Array) -> usize {
    if let Some(width) = array.data_type().primitive_width() {
        return width * array.len();
    }
    if let Some((values, _)) = nested::unwrap(array) {
        return 4 * array.len() + bytes(&values);
    }
    match array.data_type() {
        DataType::Dictionary(..) => bytes(array.as_any_dictionary().keys()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|column| bytes(column)).sum(),
        DataType::Utf8View => 16 * array.len() + array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => 16 * array.len() + array.as_binary_view().total_buffer_bytes_used(),
        _ => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size()),
    }
}

/// The bytes that a batch takes once each row has its own copy of what dictionaries hold.
pub fn expanded_bytes(batch: &RecordBatch) -> usize {
    fn expanded(array: &dyn Array) -> usize {
        if let Some(dictionary) =
            array.as_any_dictionary_opt().filter(|dictionary| !dictionary.values().is_empty())
        {
            let (values, mut uses) = (dictionary.values(), vec![0usize; dictionary.values().len()]);
            dictionary.normalized_keys().into_iter().for_each(|key| uses[key] += 1);
            let used = uses.into_iter().enumerate().filter(|&(_, uses)| uses > 0);
            return used
                .map(|(key, uses)| uses.saturating_mul(expanded(&values.slice(key, 1))))
                .fold(0, usize::saturating_add);
        }
        match (nested::unwrap(array), array.as_struct_opt()) {
            (Some((values, _)), _) => expanded(&values),
            (_, Some(members)) => {
                members.columns().iter().map(|member| expanded(member)).fold(0, usize::saturating_add)
            }
            _ => bytes(array),
        }
    }
    batch.columns().iter().map(|column| expanded(column)).fold(0, usize::saturating_add)
}

/// Copies a column that is a small part of its buffers. A few ids that wait for their turn would
/// otherwise keep alive the logits that they were read with.
pub fn detach(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if array.get_buffer_memory_size() <= 4 * bytes(array) + 4096 {
        return Ok(array.clone());
    }
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        _ => {
            let data = array.to_data();
            let mut copy = MutableArrayData::new(vec![&data], false, array.len());
            copy.try_extend(0, 0, array.len())?;
            make_array(copy.freeze())
        }
    })
}
