//! Reads a pipeline from TOML, keeping each setting's line for messages.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use sortilege_connectors::{ReadOptions, TextOptions};
use sortilege_engine::{Output, OutputColumns, Place, Step};
use sortilege_operators::step::{Binder, Names, Problem, SettingError, Unknown};
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use crate::pipeline::{Destination, SinkEntry, parse_step};
use crate::{Error, Format, OnError, Pipeline, Result, Table};

/// Far above any real pipeline; a larger file is data that was named by mistake.
const MAX_BYTES: u64 = 16 << 20;

impl Pipeline {
    /// Reads a pipeline file. Paths in it are relative to it.
    pub fn from_toml(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let name = path.display().to_string();
        if path.metadata().is_ok_and(|file| file.len() > MAX_BYTES) {
            return Err(Error::invalid(name, "a pipeline file may have at most 16 MiB"));
        }
        let text = std::fs::read_to_string(path).map_err(|cause| Error::invalid(&name, cause))?;
        Document::new(&name, &text, path.parent().unwrap_or(Path::new(""))).pipeline()
    }
}

/// Reads a pipeline from TOML text. Paths in it are relative to the working directory.
///
/// ```
/// let text = "[[step]]\nop = 'smaple'";
/// let error = text.parse::<sortilege::Pipeline>().err().unwrap().to_string();
/// assert!(error.starts_with("pipeline:2: step 1, setting `op`: unknown op `smaple`; did you mean `sample`?"));
/// ```
impl std::str::FromStr for Pipeline {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Document::new("pipeline", text, Path::new("")).pipeline()
    }
}

struct Document<'a> {
    name: &'a str,
    text: &'a str,
    directory: &'a Path,
    line_ends: Vec<usize>,
}

/// One table of the file, whose settings are taken out as they are read.
struct Section<'a> {
    part: String,
    table: DeTable<'a>,
    place: Place,
    known: Vec<String>,
}

impl<'a> Document<'a> {
    fn new(name: &'a str, text: &'a str, directory: &'a Path) -> Self {
        Self { name, text, directory, line_ends: text.match_indices('\n').map(|(at, _)| at).collect() }
    }

    fn line(&self, offset: usize) -> String {
        format!("{}:{}", self.name, 1 + self.line_ends.partition_point(|&end| end < offset))
    }

    fn section(&self, part: &str, start: usize, table: DeTable<'a>) -> Section<'a> {
        let settings =
            table.keys().map(|key| (key.get_ref().to_string(), self.line(key.span().start))).collect();
        Section {
            part: part.into(),
            table,
            place: Place { start: Some(self.line(start)), settings },
            known: Vec::new(),
        }
    }

    /// The sections written as `[name]` or `[[name]]`.
    fn sections(&self, parent: &mut Section<'a>, name: &str) -> Result<Vec<Section<'a>>> {
        let values = match parent.take_raw(name) {
            None => Vec::new(),
            Some(value) => {
                value.get_ref().as_array().map_or_else(|| vec![value.clone()], |array| array.to_vec())
            }
        };
        let section = |value: Spanned<DeValue<'a>>| match (value.span().start, value.into_inner()) {
            (start, DeValue::Table(table)) => Ok(self.section(name, start, table)),
            _ => Err(parent.blame(Problem::Invalid(format!("expected a table, written [{name}]")).at(name))),
        };
        values.into_iter().map(section).collect()
    }

    fn path(&self, path: &str) -> PathBuf {
        if path == "-" || path.contains("://") { path.into() } else { self.directory.join(path) }
    }

    fn pipeline(&self) -> Result<Pipeline> {
        let table = DeTable::parse(self.text);
        let table = table.map_err(|error| {
            Error::invalid(self.line(error.span().map_or(0, |span| span.start)), error.message())
        })?;
        let mut top = self.section("pipeline", 0, table.into_inner());
        let mut pipeline = Pipeline::new();
        pipeline.job.seed = top.take("seed")?;
        pipeline.job.key =
            top.take::<Names>("key")?.map(|names| names.as_slice().to_vec()).unwrap_or_default();
        let choices = [("fail", OnError::Fail), ("null", OnError::Null)];
        let on_error =
            top.take::<String>("on_error")?.map(|name| Binder::choice("on_error", &Some(name), &choices));
        pipeline.on_error = on_error.transpose().map_err(|error| top.blame(error))?;
        pipeline.job.place = top.place.clone();
        pipeline.job.params = top.take("params")?.unwrap_or_default();
        for source in self.sections(&mut top, "source")? {
            pipeline = self.source(pipeline, source)?;
        }
        for mut tables in self.sections(&mut top, "table")? {
            for name in tables.table.keys().map(|name| name.get_ref().to_string()).collect::<Vec<_>>() {
                for table in self.sections(&mut tables, &name)? {
                    pipeline = pipeline.table(&name, self.table(&name, table)?);
                }
            }
        }
        for (index, step) in self.sections(&mut top, "step")?.into_iter().enumerate() {
            pipeline.job.steps.push(self.step(index, step)?);
        }
        for sink in self.sections(&mut top, "sink")? {
            pipeline.sinks.push(self.sink(sink)?);
        }
        top.finish()?;
        Ok(pipeline)
    }

    fn source(&self, mut pipeline: Pipeline, mut source: Section) -> Result<Pipeline> {
        if pipeline.input.is_some() {
            return Err(source.blame(
                Problem::Invalid("there is one source; list its files in one `path`".into()).at("path"),
            ));
        }
        pipeline.job.replications = source.take("replications")?;
        pipeline.reading = ReadOptions { stream: source.take("trickle")?, ..source.read_options()? };
        let input = (source.take::<Names>("path")?, source.take("rows")?);
        source.finish()?;
        match input {
            (Some(_), Some(_)) => Err(source.blame(Problem::Conflict("path").at("rows"))),
            (Some(paths), None) => Ok(pipeline.read(paths.as_slice().iter().map(|path| self.path(path)))),
            (None, Some(rows)) => Ok(pipeline.rows(rows)),
            (None, None) => Ok(pipeline),
        }
    }

    fn table(&self, name: &str, mut section: Section) -> Result<Table> {
        section.part = format!("table `{name}`");
        let path = section.take::<String>("path")?;
        let weight = section.take("weight")?;
        let label = section.take("label")?;
        let group = section.take::<Names>("group")?.map_or(Vec::new(), |names| names.as_slice().to_vec());
        let time = section.take::<String>("time")?;
        let deleted = section.take::<String>("deleted")?;
        let lateness = section.take("lateness")?;
        let is_live = section.take("live")?.unwrap_or(false);
        let reading = section.read_options()?;
        section.finish()?;
        let mut table =
            Table::read(self.path(&path.ok_or_else(|| section.blame(Problem::Missing.at("path")))?));
        table.reading = reading;
        let table = deleted.into_iter().fold(time.into_iter().fold(table, Table::time), Table::deleted);
        let table = lateness.into_iter().fold(table, Table::lateness);
        Ok(table.roles(weight, label, group).live(is_live))
    }

    /// Notes the lines of the steps inside a loop, and of their settings, under names such as `step.2.rate`.
    fn note_inner_lines(&self, prefix: &str, table: &DeTable, place: &mut Place) {
        let Some(steps) = table.get("step") else { return };
        for (number, step) in
            (1..).zip(steps.get_ref().as_array().map_or(std::slice::from_ref(steps), |all| all))
        {
            let Some(settings) = step.get_ref().as_table() else { continue };
            let name = format!("{prefix}step.{number}");
            place.settings.extend(
                settings.keys().map(|key| (format!("{name}.{}", key.get_ref()), self.line(key.span().start))),
            );
            self.note_inner_lines(&format!("{name}."), settings, place);
            place.settings.insert(name, self.line(step.span().start));
        }
    }

    fn step(&self, index: usize, mut step: Section) -> Result<Step> {
        self.note_inner_lines("", &step.table, &mut step.place);
        step.part = format!("step {}", index + 1);
        let op: String = step.take("op")?.ok_or_else(|| step.blame(Problem::Missing.at("op")))?;
        let name = step.take("name")?;
        let mut settings = toml::Table::new();
        for (key, value) in std::mem::take(&mut step.table) {
            settings.insert(key.get_ref().to_string(), step.parse(key.get_ref(), value)?);
        }
        Ok(Step { operator: parse_step(index, &op, settings, &step.place)?, name, place: step.place })
    }

    fn sink(&self, mut sink: Section) -> Result<SinkEntry> {
        let destination = sink.take::<String>("path")?.map(|path| Destination::Path(self.path(&path)));
        let columns =
            sink.take::<Names>("columns")?.map(|names| OutputColumns::Listed(names.as_slice().to_vec()));
        let format = sink.format()?;
        let after = sink.take("after")?;
        let kafka = sink.pairs("kafka")?;
        let escape_formulas = sink.take("escape_formulas")?;
        let pace = sink.take("pace")?;
        sink.finish()?;
        Ok(SinkEntry {
            destination,
            format,
            kafka,
            escape_formulas,
            output: Output { after, columns: columns.unwrap_or_default(), pace, place: sink.place },
        })
    }
}

impl<'a> Section<'a> {
    fn blame(&self, error: SettingError) -> Error {
        self.place.blame(&self.part, error)
    }

    fn take_raw(&mut self, setting: &str) -> Option<Spanned<DeValue<'a>>> {
        self.known.push(setting.into());
        self.table.remove(setting)
    }

    fn parse<T: DeserializeOwned>(&self, setting: &str, value: Spanned<DeValue>) -> Result<T> {
        T::deserialize(ValueDeserializer::from(value))
            .map_err(|error| self.blame(Problem::Invalid(error.message().into()).at(setting)))
    }

    fn take<T: DeserializeOwned>(&mut self, setting: &str) -> Result<Option<T>> {
        self.take_raw(setting).map(|value| self.parse(setting, value)).transpose()
    }

    /// The settings that a source and a table share.
    fn read_options(&mut self) -> Result<ReadOptions> {
        let mut options =
            ReadOptions { format: self.format()?, kafka: self.pairs("kafka")?, ..ReadOptions::default() };
        for setting in TextOptions::SETTINGS {
            if let Some(value) = self.take::<String>(setting)? {
                options.text.set(setting, &value).map_err(|error| self.blame(error))?;
            }
        }
        for (column, name) in self.pairs("types")? {
            let declared = options.types.declare(&column, &name);
            declared.map_err(|unknown| self.blame(Problem::Unknown(unknown).at("types")))?;
        }
        Ok(options)
    }

    fn format(&mut self) -> Result<Option<Format>> {
        let format = self.take::<String>("format")?.map(|name| name.parse()).transpose();
        format.map_err(|unknown| self.blame(Problem::Unknown(unknown).at("format")))
    }

    /// A table's values as text. Names keep their dots, whether they were quoted or not.
    fn pairs(&mut self, setting: &str) -> Result<Vec<(String, String)>> {
        fn flat((name, value): (String, toml::Value)) -> Vec<(String, String)> {
            match value {
                toml::Value::Table(inner) => inner
                    .into_iter()
                    .flat_map(|(rest, value)| flat((format!("{name}.{rest}"), value)))
                    .collect(),
                toml::Value::String(text) => vec![(name, text)],
                other => vec![(name, other.to_string())],
            }
        }
        Ok(self.take::<toml::Table>(setting)?.into_iter().flatten().flat_map(flat).collect())
    }

    /// Refuses any setting that was not asked for.
    fn finish(&self) -> Result<()> {
        match self.table.keys().next().map(Spanned::get_ref) {
            Some(name) => Err(self.blame(Problem::from(Unknown::new("setting", name, &self.known)).at(name))),
            None => Ok(()),
        }
    }
}
