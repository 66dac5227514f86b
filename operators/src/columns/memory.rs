//! How much memory a column needs, and how much more it may keep alive.

use arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, make_array};
use arrow::datatypes::{ByteViewType, DataType};
use arrow::error::ArrowError;

use super::nested;

pub use crate::arrays::copy::{copy, copy_batch, without_spare_text};

/// About how many bytes a batch's own rows take, whatever buffers they are sliced from.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| bytes(column)).sum()
}

/// As [`batch_bytes`], for one column.
pub fn bytes(array: &dyn Array) -> usize {
    if let Some(width) = array.data_type().primitive_width() {
        return width * array.len();
    }
    if let Some((values, _)) = nested::unwrap(array) {
        return 4 * array.len() + bytes(&values);
    }
    match array.data_type() {
        DataType::Dictionary(..) => bytes(array.as_any_dictionary().keys()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|column| bytes(column)).sum(),
        DataType::Utf8View => view_bytes(array.as_string_view()),
        DataType::BinaryView => view_bytes(array.as_binary_view()),
        _ => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size()),
    }
}

/// Short values lie in their views, so a column without buffers need not be gone through.
fn view_bytes<T: ByteViewType>(array: &GenericByteViewArray<T>) -> usize {
    let is_inline = array.data_buffers().iter().all(|buffer| buffer.is_empty());
    16 * array.len() + if is_inline { 0 } else { array.total_buffer_bytes_used() }
}

/// The bytes that a batch takes once each row has its own copy of what dictionaries hold.
pub fn expanded_bytes(batch: &RecordBatch) -> usize {
    total(batch.columns(), expanded)
}

fn total(columns: &[ArrayRef], measure: fn(&dyn Array) -> usize) -> usize {
    columns.iter().map(|column| measure(column)).fold(0, usize::saturating_add)
}

/// As [`expanded_bytes`], for one column.
pub fn expanded(array: &dyn Array) -> usize {
    if let Some(dictionary) =
        array.as_any_dictionary_opt().filter(|dictionary| !dictionary.values().is_empty())
    {
        let values = dictionary.values();
        if let Some(texts) = values.as_string_opt::<i32>() {
            return dictionary.normalized_keys().into_iter().map(|key| 4 + texts.value(key).len()).sum();
        }
        let mut uses = hashbrown::HashMap::<usize, usize>::new();
        dictionary.normalized_keys().into_iter().for_each(|key| *uses.entry(key).or_default() += 1);
        let sizes = uses.into_iter().map(|(key, uses)| uses.saturating_mul(expanded(&values.slice(key, 1))));
        return sizes.fold(0, usize::saturating_add);
    }
    match (nested::unwrap(array), array.as_struct_opt()) {
        (Some((values, _)), _) => expanded(&values),
        (_, Some(members)) => total(members.columns(), expanded),
        _ => bytes(array),
    }
}

/// The most that a copy of one row of these columns can take, for steps that repeat rows.
pub fn widest_row(columns: &[ArrayRef]) -> usize {
    total(columns, widest)
}

fn widest(array: &dyn Array) -> usize {
    fn longest(lengths: impl Iterator<Item = usize>) -> usize {
        16 + lengths.max().unwrap_or(0)
    }
    if let Some((values, bounds)) = nested::unwrap(array) {
        let spans = (0..bounds.rows()).map(|row| bounds.range(row));
        return match values.data_type().primitive_width() {
            Some(width) => longest(spans.map(|span| width * span.len())),
            None => longest(spans.map(|span| expanded(&values.slice(span.start, span.len())))),
        };
    }
    match array.data_type() {
        other if let Some(width) = other.primitive_width() => width,
        DataType::Null | DataType::Boolean => 1,
        DataType::Utf8 => longest(array.as_string::<i32>().offsets().lengths()),
        DataType::LargeUtf8 => longest(array.as_string::<i64>().offsets().lengths()),
        DataType::Utf8View => longest(array.as_string_view().lengths().map(|length| length as usize)),
        DataType::Dictionary(..) => widest(array.as_any_dictionary().values()),
        DataType::Struct(_) => widest_row(array.as_struct().columns()),
        _ => longest((0..array.len()).map(|row| expanded(&array.slice(row, 1)))),
    }
}

/// Copies a column that is a small part of its buffers. A few ids that wait for their turn would
/// otherwise keep alive the logits that they were read with.
pub fn detach(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if array.get_buffer_memory_size() <= 4 * bytes(array) + 4096 {
        return Ok(array.clone());
    }
    match array.as_any_dictionary_opt() {
        // The values are shared by many batches, so only the keys are copied.
        Some(dictionary) => {
            let keys = copy(&make_array(dictionary.keys().to_data()))?.into_data().into_builder();
            let values = vec![dictionary.values().to_data()];
            Ok(make_array(keys.data_type(array.data_type().clone()).child_data(values).build()?))
        }
        None => copy(array),
    }
}
