//! The builder that the pipeline file and the command line also go through.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use sortilege_connectors::{Adaptation, Adapted, MemorySource, TextOptions};
use sortilege_connectors::{
    Collect, ColumnTypes, Format, ReadOptions, RowsSource, WriteOptions, is_waited_for, open_sink,
    open_source,
};
use sortilege_engine::Pace;
use sortilege_engine::{Job, Meters, Output, OutputColumns, Place, Plan, Sink, Source, Step};
use sortilege_operators::columns::{join_batches, memory};
use sortilege_operators::step::Unknown;
use sortilege_operators::step::{Names, Operator, Problem};
use sortilege_operators::steps;

use crate::{Checked, Error, OnError, Prepared, Result, RunOptions, Summary, Table};

/// A source, steps and sinks. Nothing is checked or opened until it is run.
#[derive(Clone, Default)]
#[must_use]
pub struct Pipeline {
    pub(crate) job: Job,
    pub(crate) input: Option<Input>,
    pub(crate) reading: ReadOptions,
    /// `None` leaves it to how the pipeline is run.
    pub(crate) on_error: Option<OnError>,
    pub(crate) sinks: Vec<SinkEntry>,
    pub(crate) tables: Vec<(String, Table)>,
    /// The parameters that were set without having been declared.
    undeclared: Vec<String>,
    overwrite: bool,
}

#[derive(Clone)]
pub(crate) enum Input {
    Paths(Vec<PathBuf>),
    Source(Arc<dyn Source>),
}

#[derive(Clone, Default)]
pub(crate) struct SinkEntry {
    pub(crate) destination: Option<Destination>,
    pub(crate) format: Option<Format>,
    pub(crate) kafka: Vec<(String, String)>,
    pub(crate) escape_formulas: Option<bool>,
    pub(crate) output: Output,
}

#[derive(Clone)]
pub(crate) enum Destination {
    Path(PathBuf),
    Sink(Arc<dyn Sink>),
}

impl Pipeline {
    /// A pipeline with nothing in it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the seed. Without one, each run takes a fresh one from the operating system.
    pub fn seed(mut self, seed: u64) -> Self {
        self.job.seed = Some(seed);
        self
    }

    /// Identifies rows by these columns, so that a row's draws do not depend on where it stands.
    pub fn key(mut self, columns: impl Into<Names>) -> Self {
        self.job.key = columns.into().as_slice().to_vec();
        self
    }

    /// Says what a bad row does.
    pub fn on_error(mut self, on_error: OnError) -> Self {
        self.on_error = Some(on_error);
        self
    }

    /// Gives expressions a value to read as `$name`, in place of any that a pipeline file has for it.
    pub fn param(mut self, name: &str, value: impl Into<toml::Value>) -> Self {
        let value = match (self.job.params.get(name), value.into()) {
            // A whole number in place of a float must not change the types of columns.
            (Some(toml::Value::Float(_)), toml::Value::Integer(whole)) => (whole as f64).into(),
            (_, value) => value,
        };
        if self.job.params.insert(name.into(), value).is_none() {
            self.undeclared.push(name.into());
        }
        self
    }

    /// Replays the input, with other draws each time and a column `replication`.
    pub fn replications(mut self, count: u64) -> Self {
        self.job.replications = Some(count);
        self
    }

    /// Reads files, glob patterns, directories or `-`, in place of any earlier source.
    pub fn read(mut self, paths: impl IntoIterator<Item: Into<PathBuf>>) -> Self {
        self.input = Some(Input::Paths(paths.into_iter().map(Into::into).collect()));
        self
    }

    /// Reads the files in this format, whatever their extensions.
    pub fn input_format(mut self, format: Format) -> Self {
        self.reading.format = Some(format);
        self
    }

    /// Declares the types of columns of text, in place of any declared before.
    pub fn types(mut self, types: ColumnTypes) -> Self {
        self.reading.types = types;
        self
    }

    /// Sets the source's `comment`, `decimal` or `dates`, as [`TextOptions::set`] does.
    pub fn text_setting(mut self, setting: &str, value: &str) -> Result<Self> {
        TextOptions::set(&mut self.reading.text, setting, value)
            .map_err(|error| Place::default().blame("source", error))?;
        Ok(self)
    }

    /// Says whether text from a pipe is taken as it comes, with the types of its first records, or
    /// is read to its end first. By default it is taken as it comes if it comes slowly and a sink
    /// can pass it on.
    pub fn trickle(mut self, trickle: bool) -> Self {
        self.reading.stream = Some(trickle);
        self
    }

    /// Gives a setting to librdkafka, for the source and the sinks so far.
    pub fn kafka(mut self, setting: &str, value: &str) -> Self {
        let clients = self.sinks.iter_mut().map(|sink| &mut sink.kafka).chain([&mut self.reading.kafka]);
        clients.for_each(|settings| settings.push((setting.into(), value.into())));
        self
    }

    /// Counts what the steps do on these meters.
    pub fn meters(mut self, meters: Arc<Meters>) -> Self {
        self.job.meters = Some(meters);
        self
    }

    /// Takes this many rows as the source, numbered in a column `row`.
    pub fn rows(self, count: u64) -> Self {
        self.source(RowsSource(count.min(i64::MAX as u64)))
    }

    /// Takes any source, such as a [`MemorySource`](crate::connectors::MemorySource).
    pub fn source(mut self, source: impl Source + 'static) -> Self {
        self.input = Some(Input::Source(Arc::new(source)));
        self
    }

    /// Adds a table that steps can name, in place of any with this name.
    pub fn table(mut self, name: &str, table: Table) -> Self {
        self.tables.retain(|(other, _)| other != name);
        self.tables.push((name.into(), table));
        self
    }

    /// The tables, with their names.
    pub fn tables(&self) -> &[(String, Table)] {
        &self.tables
    }

    /// Appends a step.
    pub fn step(self, step: impl Operator) -> Self {
        self.shared_step(Arc::new(step))
    }

    /// Appends a step given by its name and settings, as in a pipeline file.
    ///
    /// ```
    /// let settings = toml::toml! { logit = "x" };
    /// let error = sortilege::Pipeline::new().step_named("sample", settings).err().unwrap();
    /// assert!(error.to_string().contains("did you mean `logits`?"));
    /// ```
    pub fn step_named(self, op: &str, settings: toml::Table) -> Result<Self> {
        let operator = parse_step(self.job.steps.len(), op, settings, &Place::default())?;
        Ok(self.shared_step(operator))
    }

    /// Appends a `repeat` whose pass is the steps of `pass`, and takes over its tables and parameters.
    pub fn repeat(mut self, pass: &Self, mut settings: toml::Table) -> Result<Self> {
        self = pass.tables.iter().fold(self, |pipeline, (name, table)| pipeline.table(name, table.clone()));
        self =
            pass.job.params.iter().fold(self, |pipeline, (name, value)| pipeline.param(name, value.clone()));
        settings.insert(
            "step".into(),
            pass.job.steps.iter().map(|step| step.operator.with_op()).collect::<Vec<_>>().into(),
        );
        self.step_named("repeat", settings)
    }

    fn shared_step(mut self, operator: Arc<dyn Operator>) -> Self {
        self.job.steps.push(Step { operator, name: None, place: Place::default() });
        self
    }

    /// Adds a sink that writes a file, a directory of parts (a path that ends in `/`) or `-`.
    pub fn write(self, path: impl Into<PathBuf>) -> Self {
        self.add_sink(Destination::Path(path.into()))
    }

    /// Adds any sink.
    pub fn sink(self, sink: impl Sink + 'static) -> Self {
        self.add_sink(Destination::Sink(Arc::new(sink)))
    }

    /// Supplies the last sink's destination if it lacks one.
    fn add_sink(mut self, destination: Destination) -> Self {
        if self.has_destination() {
            self.sinks.push(SinkEntry::default());
        }
        self.last_sink().destination = Some(destination);
        self
    }

    fn last_sink(&mut self) -> &mut SinkEntry {
        let last = self.sinks.len().saturating_sub(1);
        self.sinks.resize_with(last + 1, SinkEntry::default);
        &mut self.sinks[last]
    }

    /// Whether the last sink has somewhere to write.
    pub fn has_destination(&self) -> bool {
        self.sinks.last().is_some_and(|sink| sink.destination.is_some())
    }

    /// Replaces or supplies the path of the one sink.
    pub fn redirect(mut self, path: impl Into<PathBuf>) -> Result<Self> {
        if self.sinks.len() > 1 {
            return Err(Error::invalid(
                "output",
                "the pipeline has several sinks, so one path cannot replace them",
            ));
        }
        let sink = self.last_sink();
        let path = path.into();
        if sink.destination.is_some() && Format::of_path(&path).is_ok() {
            sink.format = None;
        }
        sink.destination = Some(Destination::Path(path));
        Ok(self)
    }

    /// Sets the last sink's format, whatever its extension.
    pub fn format(mut self, format: Format) -> Self {
        self.last_sink().format = Some(format);
        self
    }

    /// Says whether the last sink puts an apostrophe before text that a spreadsheet would run as a
    /// formula. It does by default, in CSV and TSV.
    pub fn escape_formulas(mut self, escape: bool) -> Self {
        self.last_sink().escape_formulas = Some(escape);
        self
    }

    /// Holds the last sink's rows back, so that their time passes at a multiple of the clock's.
    pub fn pace(mut self, pace: Pace) -> Self {
        self.last_sink().output.pace = Some(pace);
        self
    }

    /// Chooses the last sink's columns. Columns that nothing needs are never read.
    pub fn columns(mut self, columns: impl Into<Names>) -> Self {
        self.last_sink().output.columns = OutputColumns::Listed(columns.into().as_slice().to_vec());
        self
    }

    /// Leaves the vector columns that steps have read out of the last sink.
    pub fn without_vector_inputs(mut self) -> Self {
        self.last_sink().output.columns = OutputColumns::Unconsumed;
        self
    }

    /// Gives the last sink the rows as they are after the step with this output or name.
    pub fn after(mut self, step: &str) -> Self {
        self.last_sink().output.after = Some(step.into());
        self
    }

    /// Says whether existing outputs may be replaced.
    pub fn overwrite(mut self, overwrite: bool) -> Self {
        self.overwrite = overwrite;
        self
    }

    pub(crate) fn outputs(&self) -> Vec<Output> {
        let outputs: Vec<_> = self.sinks.iter().map(|sink| sink.output.clone()).collect();
        if outputs.is_empty() { vec![Output::default()] } else { outputs }
    }

    pub(crate) fn job(&self) -> Result<Job> {
        let job = self.job_without_tables()?;
        let tables =
            self.tables.iter().map(|(name, table)| table.load(name, &job.steps)).collect::<Result<_>>()?;
        Ok(Job { tables, ..job })
    }

    pub(crate) fn job_without_tables(&self) -> Result<Job> {
        // A parameter that no step reads is most likely a slip in another one's name.
        let is_read = |name: &&String| {
            self.job.steps.iter().any(|step| mentions(&step.operator.settings().to_string(), name))
        };
        if let Some(name) = self.undeclared.iter().find(|name| !is_read(name)) {
            let declared =
                self.job.params.keys().filter(|name| !self.undeclared.contains(name) || is_read(name));
            return Err(Error::pipeline("params", Unknown::new("parameter", name, declared)));
        }
        Ok(Job { on_error: self.on_error.unwrap_or_default(), ..self.job.clone() })
    }

    fn reading(&self, threads: usize) -> ReadOptions {
        let waits = |sink: &SinkEntry| !matches!(&sink.destination, Some(Destination::Path(path)) if !is_waited_for(path));
        let stream = self.reading.stream.or((!self.sinks.iter().any(waits)).then_some(false));
        ReadOptions { stream, threads, lenient: self.on_error == Some(OnError::Null), ..self.reading.clone() }
    }

    /// Plans, adapting the columns of text files to what the steps need.
    fn plan(&self, mut source: Arc<dyn Source>) -> Result<(Plan, Arc<dyn Source>)> {
        let mut job = self.job()?;
        let mut tried = HashSet::new();
        if job.key.is_empty() {
            job.key = source.key();
        }
        loop {
            let error = match Plan::new(&job, &source.schema(), &self.outputs()) {
                Ok(plan) => return Ok((plan, source)),
                Err(error) if tried.insert(error.to_string()) => error,
                Err(error) => return Err(error),
            };
            if let Some(change) = Adaptation::for_error(&error, &source.schema()) {
                source = Arc::new(Adapted::new(source, change));
                continue;
            }
            adapt_table(&mut job, error)?;
        }
    }

    /// The plan in words. Without a source, the steps are checked as a server would check a stream
    /// that has the declared [`types`](Self::types).
    pub fn explain(&self) -> Result<String> {
        let mut pipeline = self.clone();
        if self.input.is_none() {
            if self.reading.types.is_empty() {
                return Err(Error::invalid(
                    "source",
                    "there is none; give a path, or the columns of a request with --types",
                ));
            }
            pipeline = pipeline.source(MemorySource::new(&self.reading.types.schema(), Vec::new()));
            pipeline.on_error.get_or_insert(OnError::Null);
        }
        Ok(pipeline.check()?.plan().to_string())
    }

    /// Opens the source and checks every setting against it. No rows are read, and nothing is
    /// written.
    pub fn check(&self) -> Result<Checked> {
        self.check_on(1)
    }

    /// As [`check`](Self::check), with this many threads to find the types of text files.
    pub fn check_on(&self, threads: usize) -> Result<Checked> {
        let source = match &self.input {
            Some(Input::Source(source)) => source.clone(),
            Some(Input::Paths(paths)) => open_source(paths, &self.reading(threads))?,
            None => return Err(Error::invalid("source", "there is none; give a path or a number of rows")),
        };
        let (plan, source) = self.plan(source)?;
        let mut paths = HashSet::new();
        let mut sinks = Vec::new();
        for SinkEntry { destination, format, kafka, escape_formulas, .. } in &self.sinks {
            sinks.push(match destination {
                Some(Destination::Path(path)) if !paths.insert(std::path::absolute(path).ok()) => {
                    return Err(Error::invalid(path.display(), "two sinks write to it"));
                }
                Some(Destination::Path(path)) => Some(open_sink(
                    path,
                    WriteOptions {
                        format: *format,
                        overwrite: self.overwrite,
                        escape_formulas: *escape_formulas,
                        kafka: kafka.clone(),
                    },
                )?),
                Some(Destination::Sink(sink)) => Some(sink.clone()),
                None => None,
            });
        }
        Ok(Checked { plan, source, sinks })
    }

    /// Runs to the end of the source. A failed run leaves no files, but for the parts that a stream has published.
    pub fn run(&self, options: &RunOptions) -> Result<Summary> {
        self.check_on(options.workers)?.run(options)
    }

    /// Runs, and returns the rows.
    ///
    /// ```
    /// use sortilege::{Pipeline, RunOptions, steps::Sample};
    ///
    /// let job = Pipeline::new().seed(1).read(["examples/logits/distilgpt2.parquet"]);
    /// let job = job.step(Sample::new().logits("logits")).columns("sample");
    /// assert_eq!(job.collect(&RunOptions::with_workers(1))?, job.collect(&RunOptions::with_workers(3))?);
    /// # Ok::<(), sortilege::Error>(())
    /// ```
    pub fn collect(&self, options: &RunOptions) -> Result<RecordBatch> {
        let collected = Collect::default();
        let checked = self.clone().sink(collected.clone()).check_on(options.workers)?;
        checked.run(options)?;
        let schema = checked.last_schema();
        let batches = collected.take();
        // A lone batch may be part of a mapped file, which can change afterwards.
        let whole = match &batches[..] {
            [only] if self.reads_files() => memory::copy_batch(only),
            _ => join_batches(&schema, &batches),
        };
        whole.map_err(|cause| Error::write("the result", cause))
    }

    pub(crate) fn reads_files(&self) -> bool {
        matches!(self.input, Some(Input::Paths(_)))
    }

    /// Checks the steps against a schema, for processing batches on the caller's thread.
    /// The source is ignored, and so is all of the last sink but its columns.
    ///
    /// ```
    /// use sortilege::arrow::array::{AsArray, record_batch};
    /// use sortilege::arrow::datatypes::Int32Type;
    /// use sortilege::{Pipeline, steps::Sample};
    ///
    /// let batch = record_batch!(("walk", Float64, [1.0, 0.0]), ("bus", Float64, [0.0, 3.0]))?;
    /// let pipeline = Pipeline::new().seed(7).step(Sample::new().weights(["walk", "bus"]));
    /// let result = pipeline.prepare(&batch.schema())?.process(&batch)?;
    /// assert_eq!(result["sample"].as_primitive::<Int32Type>().values(), &[0, 1]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn prepare(&self, schema: &Schema) -> Result<Prepared> {
        prepared(self.job()?, schema, &self.outputs().pop().unwrap_or_default())
    }
}

pub(crate) fn parse_step(
    index: usize,
    op: &str,
    settings: toml::Table,
    place: &Place,
) -> Result<Arc<dyn Operator>> {
    let unknown = |unknown| place.blame(&format!("step {}", index + 1), Problem::Unknown(unknown).at("op"));
    steps::find(op)
        .map_err(unknown)?
        .parse(settings)
        .map_err(|error| place.blame(&Step::label(index, op), error))
}

fn mentions(text: &str, parameter: &str) -> bool {
    let is_in_name = |character: char| character.is_alphanumeric() || character == '_';
    text.split('$')
        .skip(1)
        .any(|rest| rest.strip_prefix(parameter).is_some_and(|after| !after.starts_with(is_in_name)))
}

/// As [`Prepared::new`], adapting the columns of tables to what the steps need.
pub(crate) fn prepared(mut job: Job, schema: &Schema, output: &Output) -> Result<Prepared> {
    let mut tried = HashSet::new();
    loop {
        match Prepared::new(&job, schema, output) {
            Err(error) if tried.insert(error.to_string()) => adapt_table(&mut job, error)?,
            result => return result,
        }
    }
}

/// Changes the first table in which that would mend a plan's error, or else returns the error.
fn adapt_table(job: &mut Job, error: Error) -> Result<()> {
    for table in job.tables.iter_mut().filter(|table| table.history.is_none()) {
        if let Some(change) = Adaptation::for_error(&error, table.data.schema_ref()) {
            Arc::make_mut(table).data = change.apply(&table.data, &table.name)?;
            return Ok(());
        }
    }
    Err(error)
}
