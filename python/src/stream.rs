//! A run's rows, through the Arrow PyCapsule interface.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use pyo3::exceptions::PyUserWarning;
use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use pyo3_arrow::PyRecordBatchReader;
use pyo3_arrow::ffi::to_schema_pycapsule;
use pyo3_arrow::{PyRecordBatch, PySchema, PyTable};
use sortilege::BatchStream;
use sortilege::arrow::array::{Array, ArrayRef};
use sortilege::arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use sortilege::arrow::compute::{CastOptions, cast_with_options};
use sortilege::arrow::datatypes::Field;
use sortilege::arrow::datatypes::SchemaRef;
use sortilege::arrow::error::ArrowError;
use sortilege::columns::{batch_of, nested};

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
        py.check_signals()?;
        if py.detach(|| batches.lock().wait(SIGNAL_CHECK)).map_err(raised)? {
            let batch = py.detach(|| batches.lock().next_batch()).map_err(raised)?;
            if batch.is_none() {
                warn_of_bad_rows(py, py.detach(|| batches.lock().bad_rows()))?;
            }
            return Ok(batch);
        }
    }
}

/// A row that `filter` or `aggregate` has left out would otherwise show nowhere.
pub(crate) fn warn_of_bad_rows(py: Python, count: u64) -> PyResult<()> {
    if count == 0 {
        return Ok(());
    }
    let message = format!(
        "{count} bad row{}; column `error` says why, for those that reach the result",
        if count == 1 { "" } else { "s" }
    );
    PyErr::warn(py, &py.get_type::<PyUserWarning>(), &std::ffi::CString::new(message)?, 1)
}

/// The batch in the types that a reader has asked for. A value that they cannot hold is an error.
fn converted(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let column = |column: &ArrayRef, field: &Field| {
        let cast = cast_with_options(column, field.data_type(), &strict)?;
        let drops_fractions = nested::leaf_type(field.data_type()).is_integer()
            && !nested::leaf_type(column.data_type()).is_integer();
        match drops_fractions
            && cast_with_options(&cast, column.data_type(), &strict)?.to_data() != column.to_data()
        {
            true => Err(ArrowError::CastError(format!(
                "column `{}` has values that {} cannot hold",
                field.name(),
                field.data_type()
            ))),
            false => Ok(cast),
        }
    };
    let columns = batch.columns().iter().zip(schema.fields()).map(|(own, field)| column(own, field));
    batch_of(schema.clone(), columns.collect::<Result<_, _>>()?, batch.num_rows())
}

const READ: &str = "the stream has been read; run the pipeline again";

/// The batches of a [`Stream`], one at a time.
#[pyclass(frozen, module = "sortilege")]
pub(crate) struct Batches(Arc<Mutex<BatchStream>>);

#[pymethods]
impl Batches {
    fn __iter__(this: Bound<Self>) -> Bound<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        next(py, &self.0)?.map(|batch| PyRecordBatch::new(batch).into_pyarrow(py)).transpose()
    }
}

impl Stream {
    fn collect(&self, py: Python) -> PyResult<PyTable> {
        let Batches(batches) = self.__iter__()?;
        let all = std::iter::from_fn(|| next(py, &batches).transpose()).collect::<PyResult<_>>()?;
        PyTable::try_new(all, self.schema.clone())
    }
}

#[pymethods]
impl Stream {
    /// Gives pyarrow batches.
    fn __iter__(&self) -> PyResult<Batches> {
        match self.started.swap(true, Relaxed) {
            true => Err(PyValueError::new_err(READ)),
            false => Ok(Batches(self.batches.clone())),
        }
    }

    /// All rows as a pyarrow table.
    fn to_arrow<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("pyarrow")?.call_method1("table", (self.collect(py)?,))
    }

    /// All rows as a Polars data frame.
    fn to_polars<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("polars")?.call_method1("DataFrame", (self.collect(py)?,))
    }

    /// All rows as a pandas data frame.
    fn to_pandas<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.to_arrow(py)?.call_method0("to_pandas")
    }

    /// What the run did, once the stream has been read to its end; until then None.
    #[getter]
    fn summary<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let fields = py.detach(|| {
            self.batches
                .lock()
                .summary()
                .map(|own| (own.seed, own.rows_read, own.rows_written.clone(), own.bad_rows))
        });
        fields.map(|fields| py.import("sortilege")?.call_method1("Summary", fields)).transpose()
    }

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
        let batches = self.batches.clone();
        let started = self.started.clone();
        let mut mine = false;
        let pulled = std::iter::from_fn(move || {
            mine = mine || !started.swap(true, Relaxed);
            let batch = Python::try_attach(|py| match mine {
                true => next(py, &batches).map_err(|error| {
                    // The reader will turn our error into its own, so the signal is raised again for after.
                    if !error.is_instance_of::<PyException>(py) {
                        let _ = py.import("_thread").and_then(|thread| thread.call_method0("interrupt_main"));
                    }
                    error.value(py).to_string()
                }),
                false => Err(READ.into()),
            });
            batch?.map_err(|message| ArrowError::ExternalError(message.replace('\0', "").into())).transpose()
        });
        let requested = requested_schema
            .as_ref()
            .map(PySchema::from_arrow_pycapsule)
            .transpose()?
            .map(PySchema::into_inner);
        let names =
            |schema: &SchemaRef| schema.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>();
        let schema = requested
            .filter(|requested| names(requested) == names(&self.schema))
            .unwrap_or_else(|| self.schema.clone());
        let wanted = schema.clone();
        let batches = pulled.map(move |batch| converted(batch?, &wanted));
        let reader = PyRecordBatchReader::new(Box::new(RecordBatchIterator::new(batches, schema)));
        Ok(Bound::new(py, reader)?.call_method0("__arrow_c_stream__")?.cast_into()?)
    }
}
