//! NumPy and Arrow arrays in, and out again.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use numpy::{Element, PyArray1, PyArrayDyn, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3_arrow::PyChunkedArray;
use pyo3_arrow::input::AnyArray;
use sortilege::arrow::array::{
    ArrayRef, AsArray, MapArray, PrimitiveArray, StringArray, StructArray, new_empty_array,
};
use sortilege::arrow::buffer::Buffer;
use sortilege::arrow::compute::concat;
use sortilege::arrow::datatypes::*;
use sortilege::arrow::error::ArrowError;
use sortilege::columns::{batch_of, nested};
use sortilege::direct;
use sortilege::kernels::{Bounds, Real};

use crate::pipeline::Pipeline;
use crate::raised;

/// Calls a generic function for each numeric type, until one gives `Some`.
macro_rules! each_type {
    ($function:ident $arguments:tt) => {
        each_type!(@ $function $arguments Float32Type Float64Type Int64Type Int32Type Float16Type Int16Type Int8Type
            UInt64Type UInt32Type UInt16Type UInt8Type)
    };
    (@ $function:ident $arguments:tt $($type:ty)*) => {
        None$(.or_else(|| $function::<$type> $arguments))*
    };
}

fn invalid(cause: ArrowError) -> PyErr {
    PyValueError::new_err(cause.to_string())
}

/// The memory of a NumPy array, which it keeps alive.
struct Borrowed {
    _array: AssertUnwindSafe<Py<PyAny>>,
}

fn borrow<T: ArrowPrimitiveType<Native: Element>>(array: &Bound<PyUntypedArray>) -> Option<ArrayRef> {
    let view = array
        .cast::<PyArrayDyn<T::Native>>()
        .ok()
        .filter(|array| array.is_c_contiguous())?
        .try_readonly()
        .ok()?;
    let values = view.as_slice().ok()?;
    let owner = Arc::new(Borrowed { _array: AssertUnwindSafe(array.clone().into_any().unbind()) });
    // SAFETY: the bytes are those of the slice, and `owner` keeps them alive. As with NumPy's own
    // functions, the caller must not change the array from another thread during the call.
    let buffer = unsafe {
        Buffer::from_custom_allocation(std::ptr::NonNull::from(values).cast(), size_of_val(values), owner)
    };
    Some(Arc::new(PrimitiveArray::<T>::new(buffer.into(), None)))
}

/// Lists or maps, from the parts of the package's `Ragged`.
fn ragged(name: &str, parts: &Bound<PyAny>) -> PyResult<ArrayRef> {
    let part = |part: &str| Ok::<_, PyErr>(column(name, &parts.getattr(part)?)?.1);
    let lengths = part("lengths")?;
    let lengths = lengths.as_primitive::<Int64Type>().values().iter().map(|&length| length as usize);
    let classes = part("values")?;
    let lists = nested::wrap(
        &DataType::new_list(DataType::Int64, true),
        classes.clone(),
        &Bounds::from_lengths(lengths),
        None,
    )
    .map_err(invalid)?;
    if parts.getattr("amounts")?.is_none() {
        return Ok(lists);
    }
    let fields = [Field::new("key", DataType::Int64, false), Field::new("value", DataType::Float64, true)];
    let entries = StructArray::try_new(Vec::from(fields).into(), vec![classes, part("amounts")?], None)
        .map_err(invalid)?;
    let field = Field::new_struct("entries", entries.fields().clone(), false);
    Ok(Arc::new(
        MapArray::try_new(field.into(), lists.as_list().offsets().clone(), entries, None, false)
            .map_err(invalid)?,
    ))
}

/// A column from a contiguous NumPy array, a list of strings, the package's `Ragged`, or Arrow.
fn column(name: &str, value: &Bound<PyAny>) -> PyResult<(Field, ArrayRef)> {
    if let Ok(array) = value.cast::<PyUntypedArray>() {
        let values = each_type!(borrow(array));
        let values = values.ok_or_else(|| {
            PyTypeError::new_err(format!("`{name}` has dtype {}, but must hold numbers", array.dtype()))
        })?;
        let (&rows, shape) = array.shape().split_first().unwrap_or((&1, &[]));
        let width = shape.iter().product::<usize>();
        i32::try_from(width).map_err(|_| {
            PyValueError::new_err(format!("a row of `{name}` may have at most {} values", i32::MAX))
        })?;
        let field = nested::tensor_field(name, values.data_type().clone(), shape);
        let column =
            nested::wrap(field.data_type(), values, &Bounds::Fixed { rows, width }, None).map_err(invalid)?;
        return Ok((field, column));
    }
    if value.is_instance_of::<pyo3::types::PyList>() {
        return Ok((
            Field::new(name, DataType::Utf8, true),
            Arc::new(StringArray::from(value.extract::<Vec<Option<String>>>()?)),
        ));
    }
    if value.hasattr("amounts")? {
        return ragged(name, value)
            .map(|column| (Field::new(name, column.data_type().clone(), true), column));
    }
    let (chunks, field) = value.extract::<AnyArray>()?.into_chunked_array()?.into_inner();
    let chunks: Vec<_> = chunks.iter().map(AsRef::as_ref).collect();
    let column = if chunks.is_empty() {
        new_empty_array(field.data_type())
    } else {
        concat(&chunks).map_err(invalid)?
    };
    Ok((field.as_ref().clone().with_name(name).with_nullable(true), column))
}

/// The pieces' values as one flat NumPy array. A lone piece gives up its buffer.
fn to_numpy<'py, T>(
    py: Python<'py>,
    pieces: &mut Vec<ArrayRef>,
) -> Option<sortilege::Result<Bound<'py, PyAny>>>
where
    T: ArrowPrimitiveType<Native: Element>,
{
    let mut buffers = pieces
        .iter()
        .map(|piece| Some(piece.as_primitive_opt::<T>()?.values().clone()))
        .collect::<Option<Vec<_>>>()?;
    pieces.clear();
    let values = py.detach(|| {
        if buffers.len() == 1 {
            return Ok(Vec::from(buffers.remove(0)));
        }
        let total = buffers.iter().map(|buffer| buffer.len()).sum();
        let mut values = Vec::with_capacity(total);
        let mut rest = values.spare_capacity_mut();
        let places: Vec<_> =
            buffers.into_iter().map(|buffer| (rest.split_off_mut(..buffer.len()), buffer)).collect();
        direct::map_parallel(places, |(place, buffer)| {
            place.map(|place| place.write_copy_of_slice(&buffer).len())
        })?;
        // SAFETY: the pieces, laid end to end, have just filled the first `total` places.
        unsafe { values.set_len(total) };
        Ok(values)
    });
    Some(values.map(|values| PyArray1::from_vec(py, values).into_any()))
}

/// Runs a pipeline on named columns. Each result is Arrow, or else its values and each row's length.
#[pyfunction]
pub(crate) fn apply<'py>(
    pipeline: &Pipeline,
    columns: &Bound<'py, PyDict>,
    rows: usize,
    arrow: bool,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let py = columns.py();
    let columns = columns.iter().map(|(name, value)| column(&name.extract::<String>()?, &value));
    let (fields, columns): (Vec<_>, Vec<_>) = columns.collect::<PyResult<Vec<_>>>()?.into_iter().unzip();
    if let Some((field, column)) = fields.iter().zip(&columns).find(|(_, column)| column.len() != rows) {
        return Err(PyValueError::new_err(format!(
            "`{}` has {} rows, but must have {rows}",
            field.name(),
            column.len()
        )));
    }
    let batch = batch_of(Schema::new(fields).into(), columns, rows).map_err(invalid)?;
    let pieces = py.detach(|| direct::apply(&pipeline.0, &batch)).map_err(raised)?;
    let fields = pieces[0].schema_ref().fields().clone();
    let outputs: Vec<Vec<_>> =
        (0..fields.len()).map(|at| pieces.iter().map(|piece| piece.column(at).clone()).collect()).collect();
    drop(pieces);
    let export = |(field, pieces): (&FieldRef, Vec<ArrayRef>)| {
        if arrow {
            return Ok(Bound::new(py, PyChunkedArray::try_new(pieces, field.clone())?)?.into_any());
        }
        let ragged = matches!(field.data_type(), DataType::List(_)).then(|| {
            let lengths = pieces.iter().flat_map(|piece| piece.as_list::<i32>().offsets().lengths());
            PyArray1::from_iter(py, lengths.map(|length| length as i64))
        });
        let mut leaves = pieces
            .into_iter()
            .map(|piece| nested::flatten(&piece))
            .collect::<Result<Vec<_>, _>>()
            .map_err(invalid)?;
        let values = each_type!(to_numpy(py, &mut leaves))
            .ok_or_else(|| PyTypeError::new_err("the result is not numeric"))?;
        let shape: Vec<_> = nested::shape(field).into_iter().flatten().collect();
        Ok((values.map_err(raised)?, shape, ragged).into_pyobject(py)?.into_any())
    };
    fields.iter().zip(outputs).map(export).collect()
}

fn sample_typed<T: Real + Element>(
    logits: &Bound<PyAny>,
    seed: Option<u64>,
) -> Option<sortilege::Result<Vec<i32>>> {
    // Releasing the interpreter costs more than sampling this many logits.
    const SMALL: usize = 4096;
    let view = logits
        .cast::<numpy::PyArray2<T>>()
        .ok()
        .filter(|array| array.is_c_contiguous())?
        .try_readonly()
        .ok()?;
    let values = view.as_slice().ok().filter(|values| !values.is_empty())?;
    let classes = view.shape()[1];
    let sample = || direct::sample(values, classes, seed);
    Some(if values.len() <= SMALL { sample() } else { logits.py().detach(sample) })
}

/// `sample` with no settings, or `None` unless `logits` is a contiguous float matrix.
#[pyfunction]
pub(crate) fn sample_plain<'py>(
    logits: &Bound<'py, PyAny>,
    seed: Option<u64>,
) -> PyResult<Option<Bound<'py, PyArray1<i32>>>> {
    let classes = sample_typed::<f32>(logits, seed)
        .or_else(|| sample_typed::<f64>(logits, seed))
        .transpose()
        .map_err(raised)?;
    Ok(classes.map(|classes| PyArray1::from_slice(logits.py(), &classes)))
}
