//! What to compute, before it is checked.

use std::collections::BTreeMap;
use std::sync::Arc;

use sortilege_operators::offload::Offload;
use sortilege_operators::step::{Operator, SettingError, Table};

use crate::{Error, Meters};

/// The steps of a pipeline and the settings that they share.
#[derive(Clone, Default)]
pub struct Job {
    /// Taken from the operating system if absent.
    pub seed: Option<u64>,
    /// The columns that identify a row. With none, its number does.
    pub key: Vec<String>,
    /// What a bad row does.
    pub on_error: OnError,
    /// How often to replay the input.
    pub replications: Option<u64>,
    /// The values that expressions read as `$name`.
    pub params: toml::Table,
    /// The tables that steps may name.
    pub tables: Vec<Arc<Table>>,
    /// The steps, in order.
    pub steps: Vec<Step>,
    /// Where the settings above were written.
    pub place: Place,
    /// Where to count what the steps do.
    pub meters: Option<Arc<Meters>>,
    /// The device for the steps that can use one.
    pub offload: Option<Arc<dyn Offload>>,
}

/// What a bad row does.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub enum OnError {
    /// It stops the run.
    #[default]
    Fail,
    /// It gets null outputs, and the reason in a column `error`.
    Null,
}

/// One step of a [`Job`].
#[derive(Clone)]
pub struct Step {
    /// Its kind and settings.
    pub operator: Arc<dyn Operator>,
    /// A name that a sink's `after` may use.
    pub name: Option<String>,
    /// Where it was written.
    pub place: Place,
}

/// What one sink receives.
#[derive(Debug, Clone, Default)]
pub struct Output {
    /// The output or name of the step whose rows it takes; by default the last.
    pub after: Option<String>,
    /// Which of their columns.
    pub columns: OutputColumns,
    /// Whether rows are held back until their time has come.
    pub pace: Option<Pace>,
    /// Where the sink was written.
    pub place: Place,
}

/// Holds a sink's rows back, so that their time passes at a multiple of the clock's.
#[derive(Debug, Clone, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pace {
    /// A column of timestamps, or of numbers of seconds.
    pub time: String,
    /// The multiple; by default 1.
    pub speed: Option<f64>,
}

/// The columns that a sink receives.
#[derive(Debug, Clone, Default)]
pub enum OutputColumns {
    /// Every column.
    #[default]
    All,
    /// All but the vectors that steps have read.
    Unconsumed,
    /// These, in this order.
    Listed(Vec<String>),
}

/// Where a group of settings stands in a pipeline file, if it came from one.
#[derive(Debug, Clone, Default)]
pub struct Place {
    /// "file:line" of the group.
    pub start: Option<String>,
    /// "file:line" of each setting.
    pub settings: BTreeMap<String, String>,
}

impl Place {
    /// The error for a wrong setting in the part of the pipeline called `part`.
    pub fn blame(&self, part: &str, error: SettingError) -> Error {
        // A setting of an inner step that is missing has the line of that step.
        let inner_step = error.setting.rsplit_once('.').and_then(|(step, _)| self.settings.get(step));
        let line = self.settings.get(&error.setting).or(inner_step).or(self.start.as_ref());
        let line = line.map(|line| format!("{line}: ")).unwrap_or_default();
        Error::pipeline(format!("{line}{part}, setting `{}`", error.setting), *error.problem)
    }
}

impl Step {
    /// How messages name the step at `index`.
    pub fn label(index: usize, op: &str) -> String {
        format!("step {} ({op})", index + 1)
    }
}
