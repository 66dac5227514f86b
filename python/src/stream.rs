//! A run's rows, through the Arrow PyCapsule interface.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use pyo3_arrow::PyRecordBatchReader;
use pyo3_arrow::ffi::to_schema_pycapsule;
use sortilege::BatchStream;
use sortilege::arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use sortilege::arrow::datatypes::SchemaRef;
use sortilege::arrow::error::ArrowError;

use crate::{SIGNAL_CHECK, raised};

/// A lazy stream of Arrow batches, which pyarrow, Polars and DuckDB can read once.
#[pyclass(frozen, module = "sortilege")]
pub(crate) struct Stream {
    schema: SchemaRef,
    batches: Arc<Mutex<BatchStream>>,
    started: Arc<AtomicBool>,
}

impl Stream {
    pub(crate) fn new(batches: BatchStream) -> Self {
        Self { schema: batches.schema(), batches: Arc::new(batches.into()), started: Arc::default() }
    }
}

/// The reader may hold the interpreter, which a source written in Python needs, so it is released.
fn next(py: Python, batches: &Mutex<BatchStream>) -> PyResult<Option<RecordBatch>> {
    loop {
        if let Err(interrupt) = py.check_signals() {
            // The reader will turn our error into its own, so the signal is raised again for after.
            py.import("_thread")?.call_method0("interrupt_main")?;
            return Err(interrupt);
        }
        if py.detach(|| batches.lock().wait(SIGNAL_CHECK)).map_err(raised)? {
            return py.detach(|| batches.lock().next_batch()).map_err(raised);
        }
    }
}

#[pymethods]
impl Stream {
    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        Ok(to_schema_pycapsule(py, self.schema.as_ref())?)
    }

    /// Some readers ask several times and read once, so only a second reading is refused.
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyCapsule>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let (batches, started, mut mine) = (self.batches.clone(), self.started.clone(), false);
        let pulled = std::iter::from_fn(move || {
            mine = mine || !started.swap(true, Relaxed);
            let batch = Python::try_attach(|py| match mine {
                true => next(py, &batches).map_err(|error| error.value(py).to_string()),
                false => Err("the stream has been read; run the pipeline again".into()),
            });
            batch?.map_err(|message| ArrowError::ExternalError(message.replace('\0', "").into())).transpose()
        });
        let reader =
            PyRecordBatchReader::new(Box::new(RecordBatchIterator::new(pulled, self.schema.clone())));
        Ok(Bound::new(py, reader)?.call_method1("__arrow_c_stream__", (requested_schema,))?.cast_into()?)
    }
}
