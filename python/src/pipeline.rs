//! Pipelines, run or prepared.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3_arrow::PySchema;
use pyo3_arrow::PyTable;
use pyo3_arrow::input::AnyRecordBatch;
use sortilege::arrow::array::RecordBatch;
use sortilege::arrow::ipc::reader::StreamReader;
use sortilege::arrow::ipc::writer::StreamWriter;
use sortilege::columns::join_batches;
use sortilege::connectors::ColumnTypes;
use sortilege::connectors::{MemorySource, ReaderSource};
use sortilege::step::Binder;
use sortilege::{Error, OnError, RunOptions};

use crate::prepared::Prepared;
use crate::stream::{Stream, warn_of_bad_rows};
use crate::{SIGNAL_CHECK, raised, settings};

/// Each method gives a new pipeline.
#[pyclass(frozen)]
pub(crate) struct Pipeline(pub(crate) sortilege::Pipeline);

/// Workers, batch rows and bytes of memory.
type Options = (Option<usize>, Option<usize>, Option<usize>);

fn options((workers, batch_rows, memory): Options) -> RunOptions {
    let defaults = RunOptions::default();
    RunOptions {
        workers: workers.unwrap_or_else(sortilege::direct::threads),
        batch_rows: batch_rows.unwrap_or(defaults.batch_rows),
        memory: memory.unwrap_or(defaults.memory),
        ..defaults
    }
}

#[pymethods]
impl Pipeline {
    #[new]
    fn new(
        seed: Option<u64>,
        key: Vec<String>,
        on_error: Option<String>,
        replications: Option<u64>,
    ) -> PyResult<Self> {
        let on_error =
            Binder::choice("on_error", &on_error, &[("fail", OnError::Fail), ("null", OnError::Null)]);
        let pipeline = sortilege::Pipeline::new()
            .key(key)
            .on_error(on_error.map_err(|error| raised(Error::invalid("pipeline", error)))?);
        Ok(Self(seed.into_iter().fold(
            replications.into_iter().fold(pipeline, sortilege::Pipeline::replications),
            sortilege::Pipeline::seed,
        )))
    }

    #[staticmethod]
    fn from_toml(path: PathBuf) -> PyResult<Self> {
        sortilege::Pipeline::from_toml(path).map(Self).map_err(raised)
    }

    fn step(&self, op: &str, settings: &Bound<PyDict>) -> PyResult<Self> {
        self.0.clone().step_named(op, settings::table(settings, 0)?).map(Self).map_err(raised)
    }

    fn repeat(&self, pass: &Self, settings: &Bound<PyDict>) -> PyResult<Self> {
        self.0.clone().repeat(&pass.0, settings::table(settings, 0)?).map(Self).map_err(raised)
    }

    fn params(&self, params: &Bound<PyDict>) -> PyResult<Self> {
        Ok(Self(
            settings::table(params, 0)?
                .into_iter()
                .fold(self.0.clone(), |pipeline, (name, value)| pipeline.param(&name, value)),
        ))
    }

    fn pace(&self, pace: &Bound<PyDict>) -> PyResult<Self> {
        let pace = settings::table(pace, 0)?
            .try_into()
            .map_err(|error: toml::de::Error| raised(Error::invalid("pace", error.message())))?;
        Ok(Self(self.0.clone().pace(pace)))
    }

    fn device(&self, name: &str) -> PyResult<Self> {
        let device = name.parse().map_err(|unknown| raised(Error::pipeline("device", unknown)))?;
        Ok(Self(self.0.clone().device(device)))
    }

    fn columns(&self, names: Vec<String>) -> Self {
        Self(self.0.clone().columns(names))
    }

    /// `settings` are those of a pipeline file's table, but for its path.
    fn table(&self, name: &str, data: &Bound<PyAny>, settings: &Bound<PyDict>) -> PyResult<Self> {
        let mut settings = settings::table(settings, 0)?;
        let path = data.extract::<PathBuf>().ok();
        settings.insert(
            "path".into(),
            path.as_ref().map_or("".into(), |path| path.to_string_lossy()).as_ref().into(),
        );
        let file = toml::Table::from_iter([(
            "table".into(),
            toml::Table::from_iter([(name.into(), settings.into())]).into(),
        )]);
        let table = file.to_string().parse::<sortilege::Pipeline>().map_err(raised)?.tables()[0].1.clone();
        let table = if path.is_some() { table } else { table.with_rows(whole(name, data)?) };
        Ok(Self(self.0.clone().table(name, table)))
    }

    /// Each table's rows as an Arrow IPC stream, but for those of topics.
    fn table_rows(&self) -> PyResult<HashMap<String, Vec<u8>>> {
        let mut all = HashMap::new();
        for (name, table) in self.0.tables() {
            let Some(rows) = table.rows().map_err(raised)? else { continue };
            let written = StreamWriter::try_new(Vec::new(), rows.schema_ref())
                .and_then(|mut writer| writer.write(&rows).and_then(|()| writer.into_inner()));
            all.insert(name.clone(), written.map_err(|cause| raised(Error::write(name, cause)))?);
        }
        Ok(all)
    }

    fn with_table_rows(&self, name: &str, data: &Bound<PyAny>) -> PyResult<Self> {
        let rows = whole(name, data)?;
        let tables = self.0.tables().iter().filter(|(own, _)| own == name);
        Ok(Self(tables.fold(self.0.clone(), |pipeline, (_, table)| {
            pipeline.table(name, table.clone().with_rows(rows.clone()))
        })))
    }

    /// Reads a pipeline from its settings, as [`toml_text`] writes them.
    #[staticmethod]
    fn parse(text: &str) -> PyResult<Self> {
        text.parse().map(Self).map_err(raised)
    }

    fn explain(&self, py: Python) -> PyResult<String> {
        py.detach(|| self.0.explain()).map_err(raised)
    }

    fn input_format(&self, name: &str) -> PyResult<Self> {
        Ok(Self(
            self.0.clone().input_format(
                name.parse().map_err(|unknown| raised(Error::pipeline("input_format", unknown)))?,
            ),
        ))
    }

    fn format(&self, name: &str) -> PyResult<Self> {
        Ok(Self(
            self.0
                .clone()
                .format(name.parse().map_err(|unknown| raised(Error::pipeline("format", unknown)))?),
        ))
    }

    fn types(&self, declared: Vec<(String, String)>) -> PyResult<Self> {
        let mut types = ColumnTypes::default();
        let all = declared.iter().try_for_each(|(column, name)| types.declare(column, name));
        all.map_err(|unknown| raised(Error::pipeline("types", unknown)))?;
        Ok(Self(self.0.clone().types(types)))
    }

    fn trickle(&self, trickle: bool) -> Self {
        Self(self.0.clone().trickle(trickle))
    }

    fn kafka(&self, setting: &str, value: &str) -> Self {
        Self(self.0.clone().kafka(setting, value))
    }

    fn after(&self, step: &str) -> Self {
        Self(self.0.clone().after(step))
    }

    fn redirect(&self, path: PathBuf) -> PyResult<Self> {
        self.0.clone().redirect(path).map(Self).map_err(raised)
    }

    fn text_setting(&self, setting: &str, value: &str) -> PyResult<Self> {
        self.0.clone().text_setting(setting, value).map(Self).map_err(raised)
    }

    fn escape_formulas(&self, escape: bool) -> Self {
        Self(self.0.clone().escape_formulas(escape))
    }

    /// Takes a number of rows, a path, a list of paths or an Arrow stream as the source.
    fn source(&self, data: &Bound<PyAny>) -> PyResult<Self> {
        let pipeline = self.0.clone();
        let arrow = data.hasattr("__arrow_c_stream__")? || data.hasattr("__arrow_c_array__")?;
        // Tables of pyarrow and Polars are in memory, so they can be shared out and replayed.
        Ok(Self(if arrow && (data.get_type().hasattr("num_rows")? || data.get_type().hasattr("height")?) {
            let (batches, schema) = data.extract::<AnyRecordBatch>()?.into_table()?.into_inner();
            pipeline.source(MemorySource::new(&schema, batches))
        } else if arrow {
            pipeline.source(ReaderSource::new(data.extract::<AnyRecordBatch>()?.into_reader()?))
        } else if let Ok(rows) = data.extract() {
            pipeline.rows(rows)
        } else {
            pipeline.read(data.extract::<PathBuf>().map(|path| vec![path]).or_else(|_| data.extract())?)
        }))
    }

    fn stream(&self, py: Python, how: Options) -> PyResult<Stream> {
        py.detach(|| self.0.stream(options(how))).map(Stream::new).map_err(raised)
    }

    /// Returns the seed, the rows read, the rows that each sink got, and the bad rows.
    fn write(
        &self,
        py: Python,
        overwrite: bool,
        how: Options,
        checkpoint: Option<PathBuf>,
        every: Option<Duration>,
    ) -> PyResult<(u64, u64, Vec<u64>, u64)> {
        let pipeline = self.0.clone().overwrite(overwrite);
        let options = RunOptions { checkpoint, checkpoint_every: every, ..options(how) };
        let (running, ended) = mpsc::channel::<()>();
        let control = options.control.clone();
        let run = std::thread::Builder::new().spawn(move || (pipeline.run(&options), running).0)?;
        let (interrupt, result) = py.detach(move || {
            let mut interrupt = Ok(());
            while interrupt.is_ok() && ended.recv_timeout(SIGNAL_CHECK) == Err(RecvTimeoutError::Timeout) {
                interrupt = Python::attach(|py| py.check_signals()).inspect_err(|_| control.cancel());
            }
            (interrupt, run.join())
        });
        interrupt?;
        let summary =
            result.unwrap_or_else(|_| Err(Error::Worker("the run panicked".into()))).map_err(raised)?;
        warn_of_bad_rows(py, summary.bad_rows)?;
        Ok((summary.seed, summary.rows_read, summary.rows_written, summary.bad_rows))
    }

    fn prepare(&self, py: Python, schema: PySchema) -> PyResult<Prepared> {
        py.detach(|| self.0.prepare(schema.as_ref())).map(Prepared::from).map_err(raised)
    }
}

/// All rows of an Arrow table or stream.
fn whole(name: &str, data: &Bound<PyAny>) -> PyResult<RecordBatch> {
    let (batches, schema) = data.extract::<AnyRecordBatch>()?.into_table()?.into_inner();
    join_batches(&schema, &batches).map_err(|cause| raised(Error::read(name, cause)))
}

/// Settings as the text of a pipeline file.
#[pyfunction]
pub(crate) fn toml_text(settings: &Bound<PyDict>) -> PyResult<String> {
    Ok(settings::table(settings, 0)?.to_string())
}

/// The table in the bytes of an Arrow IPC stream.
#[pyfunction]
pub(crate) fn read_ipc(bytes: &[u8]) -> PyResult<PyTable> {
    let read = StreamReader::try_new(bytes, None)
        .and_then(|reader| Ok((reader.schema(), reader.collect::<Result<_, _>>()?)));
    let (schema, batches) = read.map_err(|cause| raised(Error::read("the input", cause)))?;
    PyTable::try_new(batches, schema)
}
