//! List and tensor columns, taken apart into flat values and put together again.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanBufferBuilder, FixedSizeListArray, GenericListArray,
    OffsetSizeTrait, PrimitiveArray, UInt32Array, downcast_primitive_array, make_array,
};
use arrow::array::{GenericListViewArray, UInt64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use serde::Deserialize;

use crate::kernels::Bounds;
use crate::simd::vectorized;

const TENSOR: &str = "arrow.fixed_shape_tensor";

/// The metadata of a tensor column. Arrow's own type refuses the nullable elements that pyarrow
/// writes.
#[derive(Deserialize)]
struct Tensor {
    shape: Vec<usize>,
    #[serde(alias = "permutations")]
    permutation: Option<Vec<usize>>,
}

impl Tensor {
    fn of(field: &Field) -> Option<Self> {
        let metadata =
            field.extension_type_metadata().filter(|_| field.extension_type_name() == Some(TENSOR))?;
        let tensor: Self = serde_json::from_str(metadata).ok()?;
        let size =
            tensor.shape.iter().try_fold(1i32, |size, &axis| size.checked_mul(axis.try_into().ok()?))?;
        matches!(field.data_type(), DataType::FixedSizeList(_, stored) if *stored == size).then_some(tensor)
    }
}

/// The field of a list type's elements.
pub fn item(data_type: &DataType) -> Option<&FieldRef> {
    match data_type {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

/// The type inside all levels of lists.
pub fn leaf_type(data_type: &DataType) -> &DataType {
    item(data_type).map_or(data_type, |item| leaf_type(item.data_type()))
}

/// The size of each axis inside a row, or `None` for an axis whose size varies.
pub fn shape(field: &Field) -> Vec<Option<usize>> {
    if let Some(tensor) = Tensor::of(field) {
        return tensor.shape.into_iter().map(Some).collect();
    }
    let size = match field.data_type() {
        DataType::FixedSizeList(_, size) => Some(*size as usize),
        _ => None,
    };
    item(field.data_type()).map_or(Vec::new(), |item| [vec![size], shape(item)].concat())
}

/// How many axes a row has, not counting `leading` if its shape starts with those.
pub fn axes_after(field: &Field, leading: &[usize]) -> usize {
    let (shape, leading): (_, Vec<_>) = (shape(field), leading.iter().copied().map(Some).collect());
    shape.strip_prefix(&leading[..]).unwrap_or(&shape).len()
}

/// Whether a tensor's axes are stored in another order than they are meant.
pub fn is_permuted(field: &Field) -> bool {
    Tensor::of(field).and_then(|tensor| tensor.permutation).is_some_and(|order| !order.is_sorted())
}

/// A column that holds a tensor of this shape in each row: a scalar, a fixed-size list or a
/// fixed-shape tensor. The shape's product must fit an `i32`.
pub fn tensor_field(name: &str, leaf: DataType, shape: &[usize]) -> Field {
    if shape.is_empty() {
        return Field::new(name, leaf, true);
    }
    let size = shape.iter().product::<usize>() as i32;
    let field = Field::new(name, DataType::new_fixed_size_list(leaf, size, true), true);
    if shape.len() == 1 {
        return field;
    }
    field.with_metadata([
        ("ARROW:extension:name", TENSOR.into()),
        ("ARROW:extension:metadata", serde_json::json!({ "shape": shape }).to_string()),
    ])
}

/// A column laid out as `field`, with another name and element type.
pub fn field_like(field: &Field, name: &str, leaf: &DataType) -> Field {
    let inner = |item: &FieldRef| Arc::new(field_like(item, Field::LIST_FIELD_DEFAULT_NAME, leaf));
    let data_type = match field.data_type() {
        DataType::List(item) | DataType::ListView(item) => DataType::List(inner(item)),
        DataType::LargeList(item) | DataType::LargeListView(item) => DataType::LargeList(inner(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(inner(item), *size),
        _ => leaf.clone(),
    };
    let mut like = Field::new(name, data_type, true);
    if field.extension_type_name() == Some(TENSOR) {
        like.set_metadata(field.metadata().clone());
    }
    like
}

/// The elements of a list column, and where each row's lie among them.
pub fn unwrap(array: &dyn Array) -> Option<(ArrayRef, Bounds)> {
    fn ragged<O: OffsetSizeTrait>(list: &GenericListArray<O>) -> (ArrayRef, Bounds) {
        let first = list.offsets()[0].as_usize();
        let bounds = Bounds::from_offsets(list.offsets().iter().map(|at| at.as_usize() - first).collect());
        (list.values().slice(first, bounds.total()), bounds)
    }
    // Views may overlap or come in any order, so their elements are copied.
    fn viewed<O: OffsetSizeTrait>(list: &GenericListViewArray<O>) -> Option<(ArrayRef, Bounds)> {
        let spans = list
            .offsets()
            .iter()
            .zip(list.sizes())
            .map(|(start, size)| start.as_usize()..start.as_usize() + size.as_usize());
        let bounds = Bounds::from_lengths(spans.clone().map(|span| span.len()));
        let first = list.offsets().first().map_or(0, |start| start.as_usize());
        if spans.clone().enumerate().all(|(row, span)| span.start == first + bounds.start(row)) {
            return Some((list.values().slice(first, bounds.total()), bounds));
        }
        let positions = UInt64Array::from_iter_values(spans.flatten().map(|at| at as u64));
        Some((take(list.values(), &positions, None).ok()?, bounds))
    }
    match array.data_type() {
        DataType::List(_) => Some(ragged(array.as_list::<i32>())),
        DataType::ListView(_) => viewed(array.as_list_view::<i32>()),
        DataType::LargeListView(_) => viewed(array.as_list_view::<i64>()),
        DataType::LargeList(_) => Some(ragged(array.as_list::<i64>())),
        DataType::FixedSizeList(_, width) => {
            let bounds = Bounds::Fixed { rows: array.len(), width: *width as usize };
            Some((array.as_fixed_size_list().values().slice(0, bounds.total()), bounds))
        }
        _ => None,
    }
}

/// As [`unwrap`], with a scalar column read as lists of one.
pub fn elements(array: &ArrayRef) -> (ArrayRef, Bounds) {
    unwrap(array).unwrap_or_else(|| (array.clone(), Bounds::Fixed { rows: array.len(), width: 1 }))
}

/// The reverse of [`elements`]: a column of `data_type`, which is a list type or that of `values`.
pub fn wrap(
    data_type: &DataType,
    values: ArrayRef,
    bounds: &Bounds,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    fn ragged<O: OffsetSizeTrait>(
        item: &FieldRef,
        values: ArrayRef,
        bounds: &Bounds,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef, ArrowError> {
        O::from_usize(bounds.total()).ok_or(ArrowError::OffsetOverflowError(bounds.total()))?;
        let offsets =
            OffsetBuffer::new((0..=bounds.rows()).map(|row| O::usize_as(bounds.start(row))).collect());
        let list = GenericListArray::try_new(item.clone(), offsets, values, None)?;
        match nulls {
            // Taking makes null rows empty, which some readers and writers demand.
            Some(nulls) => {
                take(&list, &UInt32Array::new((0..list.len() as u32).collect(), Some(nulls)), None)
            }
            None => Ok(Arc::new(list)),
        }
    }
    match data_type {
        _ if data_type == values.data_type() => with_nulls(values, nulls),
        DataType::List(item) => ragged::<i32>(item, values, bounds, nulls),
        DataType::ListView(item) | DataType::LargeListView(item) => {
            cast(&ragged::<i64>(item, values, bounds, nulls)?, data_type)
        }
        DataType::LargeList(item) => ragged::<i64>(item, values, bounds, nulls),
        DataType::FixedSizeList(item, width) => {
            let list =
                FixedSizeListArray::try_new_with_length(item.clone(), *width, values, nulls, bounds.rows());
            Ok(Arc::new(list?))
        }
        _ => Err(ArrowError::InvalidArgumentError(format!("{data_type} cannot hold {}", values.data_type()))),
    }
}

/// The nulls of the given rows, if they have any.
pub fn take_nulls(nulls: &NullBuffer, rows: &[u32]) -> Option<NullBuffer> {
    let (least, greatest) = vectorized!(_ => rows.iter().fold((u32::MAX, 0), |(least, greatest), &row| (least.min(row), greatest.max(row))));
    // Nulls are few and the rows often close together, so their range is looked at first.
    let nearby = nulls.slice(
        least.min(greatest) as usize,
        (greatest + u32::from(!rows.is_empty())).saturating_sub(least) as usize,
    );
    (nearby.null_count() > 0)
        .then(|| BooleanBuffer::collect_bool(rows.len(), |at| nulls.is_valid(rows[at] as usize)).into())
}

/// The rows of a boolean column that are `wanted`, and not null.
pub fn rows_that_are(wanted: bool, values: &ArrayRef) -> BooleanBuffer {
    let truths = values.as_boolean().values();
    let rows = if wanted { truths.clone() } else { !truths };
    values.nulls().map_or_else(|| rows.clone(), |nulls| &rows & nulls.inner())
}

/// Makes more of a column's rows null.
pub fn with_nulls(array: ArrayRef, nulls: Option<NullBuffer>) -> Result<ArrayRef, ArrowError> {
    if nulls.is_none() || array.data_type().is_null() {
        return Ok(array);
    }
    let nulls = NullBuffer::union(array.nulls(), nulls.as_ref());
    // The general way counts the nulls once more, which shows with a mask over logits.
    fn primitive<T: ArrowPrimitiveType>(
        array: &PrimitiveArray<T>,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef, ArrowError> {
        let result = PrimitiveArray::<T>::try_new(array.values().clone(), nulls)?;
        Ok(Arc::new(result.with_data_type(array.data_type().clone())))
    }
    let array = array.as_ref();
    downcast_primitive_array! {
        array => primitive(array, nulls),
        _ => Ok(make_array(array.to_data().into_builder().nulls(nulls).build()?))
    }
}

/// As [`unwrap`], with the elements of a null row made null.
pub fn unwrap_masked(array: &dyn Array) -> Result<Option<(ArrayRef, Bounds)>, ArrowError> {
    let Some((values, bounds)) = unwrap(array) else { return Ok(None) };
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| {
        let mut valid = BooleanBufferBuilder::new(values.len());
        (0..array.len()).for_each(|row| valid.append_n(bounds.range(row).len(), nulls.is_valid(row)));
        valid.finish().into()
    });
    Ok(Some((with_nulls(values, nulls)?, bounds)))
}

/// The scalars inside all levels of lists. Those under a null at any level are null.
pub fn flatten(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    unwrap_masked(array)?.map_or(Ok(array.clone()), |(values, _)| flatten(&values))
}

/// A column of `data_type` with the lists and nulls of `like`, around other scalars.
pub fn rebuild(
    like: &dyn Array,
    data_type: &DataType,
    scalars: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    let Some(((inner, bounds), item)) = unwrap(like).zip(item(data_type)) else {
        return with_nulls(scalars, nulls);
    };
    let nulls = NullBuffer::union(like.nulls(), nulls.as_ref());
    wrap(data_type, rebuild(&inner, item.data_type(), scalars, None)?, &bounds, nulls)
}
