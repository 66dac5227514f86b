//! Checks a step against its input, and records what it reads and adds.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};

use super::{Lineage, REPLICATION, Replications};
use super::{Problem, SettingError, StreamName, Table, Unknown};
use crate::offload::Offload;

/// The key of field metadata that marks a column read from text. It may say why the column has its type.
pub const TYPE_NOTE: &str = "sortilege.type_note";

/// What every step of a pipeline may know.
#[derive(Debug, Clone, Default)]
pub struct Context {
    /// The seed in use.
    pub seed: u64,
    /// Whether the user chose it.
    pub explicit_seed: bool,
    /// Whether rows are identified by `key` columns.
    pub keyed: bool,
    /// The values that expressions read as `$name`.
    pub params: toml::Table,
    /// The shared tables.
    pub tables: Vec<Arc<Table>>,
    /// The device for the steps that can use one.
    pub offload: Option<Arc<dyn Offload>>,
}

/// What a step declared while binding.
#[derive(Debug, Clone, Default)]
pub struct Declared {
    /// The columns it reads.
    pub reads: Vec<String>,
    /// The vector columns among them, which a one-step command leaves out of its output.
    pub consumes: Vec<String>,
    /// The columns it drops.
    pub removes: Vec<String>,
    /// If any, each batch it gets holds whole runs of rows that are equal in these columns.
    pub whole_groups: Vec<String>,
    /// The columns it appends.
    pub adds: Vec<FieldRef>,
    /// Its stream, if it uses the keyed generator.
    pub stream: Option<StreamName>,
    /// The columns whose values it draws by, in place of the rows' identities.
    pub per: Option<Vec<String>>,
    /// The column that gives each row a seed of its own.
    pub(crate) seeds: Option<String>,
    /// Whether each batch that it gets must hold one value in the column `replication`.
    pub single_replication: bool,
    /// Whether it uses a sequential generator.
    pub sequential: bool,
    /// Whether it runs on the pipeline's device.
    pub offloaded: bool,
    /// Whether its result depends on nothing but the columns that it reads. If those are the same in
    /// every replication, the engine works it out once.
    pub pure: bool,
    /// Whether it gives few of its rows, unchanged, so that the columns it does not read can be fetched later.
    pub keeps_few: bool,
    /// Whether it may come to want no more rows.
    pub stops_early: bool,
    /// Whether it makes its rows once the input has ended, for as long as it is given turns.
    pub generates: bool,
    /// Whether those rows never end.
    pub endless: bool,
    /// The streams of the steps inside its loop, and whether one of those draws by the rows' identities.
    pub(crate) loop_streams: Vec<StreamName>,
    pub(crate) loop_draws_by_identity: bool,
}

impl Declared {
    /// Its own stream, and those of the steps inside its loop.
    pub fn streams(&self) -> impl Iterator<Item = &StreamName> {
        self.stream.iter().chain(&self.loop_streams)
    }

    /// Whether rows with one identity would share its random numbers without having asked to.
    pub fn draws_by_identity(&self) -> bool {
        self.loop_draws_by_identity
            || (self.stream.is_some()
                && self.per.is_none()
                && self.seeds.is_none()
                && self.whole_groups.is_empty())
    }

    /// The columns after the step, given those before it.
    pub fn fields_after<'a>(&'a self, before: &'a Schema) -> impl Iterator<Item = &'a FieldRef> {
        before.fields().iter().filter(|field| !self.removes.contains(field.name())).chain(&self.adds)
    }
}

/// A step's view of the pipeline while it binds.
#[derive(Debug)]
pub struct Binder<'a> {
    /// The step's input.
    pub schema: &'a Schema,
    /// The pipeline's settings.
    pub context: &'a Context,
    /// What the step has declared so far.
    pub declared: Declared,
    /// That of the step's input, which it updates for its output.
    pub lineage: Lineage,
    op: &'a str,
}

impl<'a> Binder<'a> {
    /// Starts to bind a step of kind `op`.
    pub fn new(op: &'a str, schema: &'a Schema, context: &'a Context) -> Self {
        Self { schema, context, declared: Declared::default(), lineage: Lineage::default(), op }
    }

    /// Declares that the step reads a column, which `setting` names.
    pub fn read(&mut self, setting: &str, column: &str) -> Result<&'a FieldRef, SettingError> {
        let fields = self.schema.fields();
        let Some((_, field)) = fields.find(column) else {
            let valid = fields.iter().map(|field| field.name());
            return Err(Problem::from(Unknown::new("column", column, valid)).at(setting));
        };
        self.declared.reads.push(column.into());
        Ok(field)
    }

    /// As [`read`](Self::read), for a column whose type must pass a test.
    pub fn read_typed(
        &mut self,
        setting: &str,
        column: &str,
        expected: &'static str,
        accepts: impl Fn(&DataType) -> bool,
    ) -> Result<&'a FieldRef, SettingError> {
        let field = self.read(setting, column)?;
        match accepts(field.data_type()) {
            true => Ok(field),
            false => Err(Self::wrong_type(setting, field, expected)),
        }
    }

    /// Why a column has its type, in parentheses, if its source says.
    pub fn type_note(field: &Field) -> String {
        field
            .metadata()
            .get(TYPE_NOTE)
            .filter(|note| !note.is_empty())
            .map(|note| format!(" ({note})"))
            .unwrap_or_default()
    }

    /// The error for a column of the wrong type.
    pub fn wrong_type(setting: &str, field: &Field, expected: &'static str) -> SettingError {
        let column = field.name().clone();
        let found = field.data_type().clone();
        let note = Self::type_note(field);
        Problem::WrongType { column, found, expected, note }.at(setting)
    }

    /// Declares a new column, which `setting` names.
    pub fn add(&mut self, setting: &str, field: Field) -> Result<(), SettingError> {
        if self.declared.fields_after(self.schema).any(|other| other.name() == field.name()) {
            return Err(Problem::NameTaken(field.name().clone()).at(setting));
        }
        self.lineage.cdfs.retain(|name| name != field.name());
        self.declared.adds.push(Arc::new(field.with_nullable(true)));
        Ok(())
    }

    /// The shared table that the setting `table` names. It must not be one that changes.
    pub fn table(&self, name: &str) -> Result<Arc<Table>, SettingError> {
        let changes = || {
            Problem::Invalid(format!(
                "table `{name}` changes, so only `sample`, `score` and `lookup` can read it"
            ))
        };
        Some(self.any_table(name)?)
            .filter(|table| table.history.is_none())
            .ok_or_else(|| changes().at("table"))
    }

    pub(crate) fn any_table(&self, name: &str) -> Result<Arc<Table>, SettingError> {
        let tables = &self.context.tables;
        let unknown =
            || Problem::from(Unknown::new("table", name, tables.iter().map(|table| &table.name))).at("table");
        tables.iter().find(|table| table.name == name).cloned().ok_or_else(unknown)
    }

    /// A binder for the same step against other columns.
    pub fn against<'b>(&self, schema: &'b Schema) -> Binder<'b>
    where
        'a: 'b,
    {
        Binder { lineage: self.lineage.clone(), ..Binder::new(self.op, schema, self.context) }
    }

    /// The key columns of a step that works within each replication. Where only a column tells the
    /// replications apart, it is added at the end.
    pub fn within_replication(&mut self, mut keys: Vec<String>) -> Vec<String> {
        if matches!(self.lineage.replications, Replications::ByColumn | Replications::Mixed)
            && !keys.iter().any(|key| key == REPLICATION)
        {
            self.declared.reads.push(REPLICATION.into());
            keys.push(REPLICATION.into());
        }
        keys
    }

    /// As [`within_replication`](Self::within_replication), for a step that holds the rows of all at once.
    pub(crate) fn in_each_replication(&mut self, mut keys: Vec<String>) -> Vec<String> {
        if self.lineage.replications == Replications::ByBatch && !keys.iter().any(|key| key == REPLICATION) {
            self.declared.reads.push(REPLICATION.into());
            keys.push(REPLICATION.into());
        }
        self.within_replication(keys)
    }

    /// The name of the step's main column.
    pub fn output_name(&self, output: &Option<String>) -> String {
        output.clone().unwrap_or_else(|| self.op.into())
    }

    /// Declares that the step draws from the keyed generator.
    pub fn stream(&mut self, stream: &Option<String>, output: &str) -> StreamName {
        let name = stream.as_deref().unwrap_or(output).into();
        let replication_in_column = match self.lineage.replications {
            Replications::One | Replications::ByBatch => false,
            // The results of an aggregate have the replication in their identities, which `per` replaces.
            Replications::OneRowEach | Replications::ByColumn => self.declared.per.is_some(),
            Replications::Mixed => true,
        };
        if replication_in_column {
            self.declared.reads.push(REPLICATION.into());
            self.declared.single_replication = true;
        }
        let stream = StreamName {
            seed: self.context.seed,
            seeds: self.declared.seeds.clone(),
            name,
            explicit: stream.is_some(),
            depth: self.lineage.loops.len(),
            replication_in_column,
        };
        self.declared.stream.insert(stream).clone()
    }

    /// The pipeline's device, if it has one and the step's settings are `fit` for it. A sequential
    /// generator, which must have been declared by now, never is.
    pub fn offload(&mut self, fit: bool) -> Option<Arc<dyn Offload>> {
        let device = self
            .context
            .offload
            .clone()
            .filter(|_| fit && !self.declared.sequential && !self.declared.single_replication);
        self.declared.offloaded = device.is_some();
        device
    }

    /// The value of a setting that has no default.
    pub fn required<'v, T>(setting: &str, value: &'v Option<T>) -> Result<&'v T, SettingError> {
        value.as_ref().ok_or_else(|| Problem::Missing.at(setting))
    }

    /// The option that a setting names. The first is the default.
    pub fn choice<T: Clone>(
        setting: &str,
        value: &Option<String>,
        options: &[(&str, T)],
    ) -> Result<T, SettingError> {
        let name = value.as_deref().unwrap_or(options[0].0);
        let chosen = options.iter().find(|(option, _)| *option == name);
        chosen.map(|(_, value)| value.clone()).ok_or_else(|| {
            Problem::from(Unknown::new("value", name, options.iter().map(|option| option.0))).at(setting)
        })
    }

    /// Refuses each of the settings that is given, as it cannot be combined with `other`.
    pub fn forbid(other: &'static str, given: &[(&str, bool)]) -> Result<(), SettingError> {
        match given.iter().find(|(_, given)| *given) {
            Some((setting, _)) => Err(Problem::Conflict(other).at(setting)),
            None => Ok(()),
        }
    }
}
