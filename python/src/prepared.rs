//! A pipeline for a request path.
//!
//! Arrow's C interface sends a schema with every batch, which costs more than a small request. So for
//! pyarrow's batches each schema crosses once, and after that only the arrays do.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3_arrow::input::AnyRecordBatch;
use pyo3_arrow::{PyRecordBatch, PySchema};
use sortilege::Error;
use sortilege::arrow::array::ffi::{FFI_ArrowArray, from_ffi_and_data_type};
use sortilege::arrow::array::{Array, RecordBatch, StructArray};
use sortilege::arrow::datatypes::{DataType, SchemaRef};
use sortilege::columns::{batch_of, join_batches};

use crate::raised;

const INPUT: &str = "the input";

/// A schema as both sides have it.
struct SharedSchema {
    native: SchemaRef,
    pyarrow: Py<PyAny>,
}

/// The schemas of the first call with a pyarrow batch.
struct Schemas {
    request: SharedSchema,
    result: SharedSchema,
}

/// Calls from several threads take turns.
#[pyclass(frozen)]
pub(crate) struct Prepared {
    pipeline: Mutex<sortilege::Prepared>,
    schemas: OnceLock<Schemas>,
}

impl From<sortilege::Prepared> for Prepared {
    fn from(pipeline: sortilege::Prepared) -> Self {
        Self { pipeline: pipeline.into(), schemas: OnceLock::new() }
    }
}

#[pymethods]
impl Prepared {
    fn bad_rows(&self, py: Python) -> u64 {
        py.detach(|| self.pipeline.lock().bad_rows())
    }

    fn process(&self, py: Python, batch: AnyRecordBatch) -> PyResult<PyRecordBatch> {
        let (batches, schema) = batch.into_table()?.into_inner();
        let process = || {
            let batch = join_batches(&schema, &batches).map_err(|cause| Error::read(INPUT, cause))?;
            self.pipeline.lock().process(&batch)
        };
        py.detach(process).map(PyRecordBatch::new).map_err(raised)
    }

    /// From a pyarrow `RecordBatch` to another.
    fn process_pyarrow<'py>(&self, batch: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = batch.py();
        let schema = batch.getattr(intern!(py, "schema"))?;
        let request = match self.schemas.get() {
            Some(Schemas { request, .. })
                if schema.call_method1(intern!(py, "equals"), (&request.pyarrow, true))?.is_truthy()? =>
            {
                request.import(batch)?
            }
            _ => batch.extract::<PyRecordBatch>()?.into_inner(),
        };
        let result = py.detach(|| self.pipeline.lock().process(&request)).map_err(raised)?;
        if let Some(schemas) = self.schemas.get().filter(|known| known.result.native == *result.schema_ref())
        {
            let mut array = FFI_ArrowArray::new(&StructArray::from(result).into_data());
            let arguments = (&raw mut array as usize, &schemas.result.pyarrow);
            return batch.get_type().call_method1(intern!(py, "_import_from_c"), arguments);
        }
        let pyarrow = PySchema::new(result.schema()).into_pyarrow(py)?.unbind();
        let _ = self.schemas.set(Schemas {
            request: SharedSchema { native: Arc::clone(request.schema_ref()), pyarrow: schema.unbind() },
            result: SharedSchema { native: result.schema(), pyarrow },
        });
        PyRecordBatch::new(result).into_pyarrow(py)
    }
}

impl SharedSchema {
    /// The rows of a pyarrow batch that has this schema.
    fn import(&self, batch: &Bound<PyAny>) -> PyResult<RecordBatch> {
        let mut array = FFI_ArrowArray::empty();
        batch.call_method1(intern!(batch.py(), "_export_to_c"), (&raw mut array as usize,))?;
        // SAFETY: pyarrow has filled the array from a batch whose schema it found equal to this one.
        let data = unsafe { from_ffi_and_data_type(array, DataType::Struct(self.native.fields().clone())) };
        let rows = data.and_then(|mut data| {
            data.align_buffers();
            let rows = data.len();
            batch_of(self.native.clone(), StructArray::from(data).into_parts().1, rows)
        });
        rows.map_err(|cause| raised(Error::read(INPUT, cause)))
    }
}
