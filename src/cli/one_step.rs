//! Every step as a command of its own, with a flag for each setting.

use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueEnum};
use sortilege::step::{SettingInfo, SettingKind, StepInfo};
use sortilege::{Error, OnError, Pipeline, Result, steps};
use toml::{Table, Value};

use super::execute;
use super::flags::RunFlags;

#[derive(Args)]
struct OneStepFlags {
    /// Files, patterns or directories to read, or - for standard input
    #[arg(value_name = "INPUT")]
    files: Vec<PathBuf>,
    /// Instead of reading files, make this many rows with a column `row`
    #[arg(long, value_name = "N", conflicts_with_all = ["files", "inputs"], help_heading = "Pipeline")]
    rows: Option<u64>,
    /// The columns that identify a row (default: its number)
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', help_heading = "Pipeline")]
    key: Vec<String>,
    /// What a bad row does
    #[arg(long, default_value = "fail", help_heading = "Pipeline")]
    on_error: BadRows,
    /// Replay the input this many times, with a column `replication`
    #[arg(long, value_name = "N", help_heading = "Pipeline")]
    replications: Option<u64>,
    /// Keep the vector column that the step reads in the output
    #[arg(long, help_heading = "Pipeline")]
    keep_input: bool,
    #[command(flatten)]
    run: RunFlags,
}

/// For a step whose `--table` is the path of a table.
#[derive(Args)]
#[command(next_help_heading = "Table (--table is its path)")]
struct TableFlags {
    /// Its column of weights
    #[arg(long, value_name = "COLUMN")]
    table_weight: Option<String>,
    /// Its column of labels
    #[arg(long, value_name = "COLUMN")]
    table_label: Option<String>,
    /// The columns that divide it into groups
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    table_group: Vec<String>,
    /// Its column of times, which makes each row a change
    #[arg(long, value_name = "COLUMN")]
    table_time: Option<String>,
    /// Its column that marks the changes which remove an entry
    #[arg(long, value_name = "COLUMN")]
    table_deleted: Option<String>,
}

impl TableFlags {
    fn table(self, path: &str) -> sortilege::Table {
        let table = sortilege::Table::read(path).roles(self.table_weight, self.table_label, self.table_group);
        let table = self.table_time.into_iter().fold(table, sortilege::Table::time);
        self.table_deleted.into_iter().fold(table, sortilege::Table::deleted)
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum BadRows {
    /// Stop the run
    Fail,
    /// Give it null outputs, and the reason in a column `error`
    Null,
}

/// Only the command that is called gets its flags, as making those of all steps takes milliseconds.
pub(super) fn command(step: &StepInfo) -> Command {
    let dashed = step.op.replace('_', "-");
    described(Command::new(step.op), step).aliases((dashed != step.op).then_some(dashed)).defer(with_flags)
}

fn with_flags(command: Command) -> Command {
    let Ok(step) = steps::find(command.get_name()) else { return command };
    let mut command = command.args(step.settings.iter().map(flag));
    if step.settings.iter().any(|setting| setting.name() == "table") {
        command = TableFlags::augment_args(command).next_help_heading(None);
    }
    // Derived flags bring a description of their own.
    described(OneStepFlags::augment_args(command), step)
}

fn described(command: Command, step: &StepInfo) -> Command {
    let (help, example) = step.help_and_example();
    command
        .about(help.lines().next().unwrap_or_default().to_string())
        .long_about(help)
        .after_help(format!("Example:\n  {}", example.replace('\n', "\n  ")))
}

/// `--seed` is the job's, so a step's column of seeds goes by another name.
fn flag_name(setting: &SettingInfo) -> &'static str {
    if setting.name() == "seed" { "seed_column" } else { setting.name() }
}

fn flag(setting: &SettingInfo) -> Arg {
    let arg = Arg::new(flag_name(setting))
        .long(flag_name(setting).replace('_', "-"))
        .help(setting.help.trim())
        .help_heading("Settings");
    match setting.kind {
        SettingKind::Flag => arg
            .value_name("BOOL")
            .num_args(0..=1)
            .default_missing_value("true")
            .value_parser(["true", "false"])
            .hide_possible_values(true),
        SettingKind::Switch => arg.num_args(0..=1).default_missing_value("true"),
        SettingKind::Names | SettingKind::Table => arg.action(ArgAction::Append),
        SettingKind::Text | SettingKind::Scalar | SettingKind::List => arg.allow_hyphen_values(true),
    }
}

pub(super) fn run(step: &StepInfo, matches: &ArgMatches) -> Result<()> {
    let mut flags = OneStepFlags::from_arg_matches(matches).unwrap_or_else(|error| error.exit());
    flags.run.inputs.append(&mut flags.files);
    let mut settings = Table::new();
    for setting in step.settings {
        if let Some(texts) = matches.get_many::<String>(flag_name(setting)) {
            settings.insert(setting.name().into(), value(setting, texts.map(String::as_str).collect())?);
        }
    }
    let on_error = match flags.on_error {
        BadRows::Fail => OnError::Fail,
        BadRows::Null => OnError::Null,
    };
    let mut pipeline = Pipeline::new().key(flags.key).on_error(on_error);
    if let Some(Value::String(path)) = settings.get_mut("table") {
        let table = TableFlags::from_arg_matches(matches)
            .unwrap_or_else(|error| error.exit())
            .table(path)
            .text(flags.run.text.options()?);
        // The output stores the settings, and should not give a path away.
        *path = Path::new(path).file_name().unwrap_or_default().to_string_lossy().into();
        pipeline = pipeline.table(path, table);
    }
    pipeline = pipeline.step_named(step.op, settings)?;
    pipeline = flags.rows.into_iter().fold(pipeline, Pipeline::rows);
    pipeline = flags.replications.into_iter().fold(pipeline, Pipeline::replications);
    execute::run(if flags.keep_input { pipeline } else { pipeline.without_vector_inputs() }, &flags.run)
}

/// The value that a pipeline file would hold.
fn value(setting: &SettingInfo, texts: Vec<&str>) -> Result<Value> {
    let items = || texts.iter().flat_map(|text| text.split(',')).map(str::trim);
    Ok(match setting.kind {
        SettingKind::Text => texts.concat().into(),
        SettingKind::Flag | SettingKind::Switch | SettingKind::Scalar => scalar(&texts.concat()),
        SettingKind::Names if items().count() == 1 => texts.concat().into(),
        SettingKind::Names => items().filter(|name| !name.is_empty()).collect::<Vec<_>>().into(),
        SettingKind::List => {
            match items().map(|item| scalar(item.trim_matches(['[', ']']))).collect::<Vec<_>>() {
                column if matches!(column[..], [Value::String(_)]) => column[0].clone(),
                sizes => sizes.into(),
            }
        }
        SettingKind::Table => {
            let tables = texts.iter().map(|text| {
                pairs(text).ok_or_else(|| {
                    Error::invalid(
                        format!("--{}", setting.name()),
                        format!("expected name=value, but got `{text}`"),
                    )
                })
            });
            tables.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect::<Table>().into()
        }
    })
}

fn scalar(text: &str) -> Value {
    let digits = text.replace('_', "");
    let number = digits.parse::<i64>().map(Value::from).or_else(|_| digits.parse::<f64>().map(Value::from));
    let number = number.ok().filter(|_| !text.starts_with('_'));
    number.or_else(|| text.parse::<bool>().ok().map(Value::from)).unwrap_or_else(|| text.into())
}

/// An inline TOML table, with or without its braces; or `name=value` pairs with commas between
/// them; or else one `name=expression`.
fn pairs(text: &str) -> Option<Table> {
    let inline = [text.into(), format!("{{{text}}}")]
        .into_iter()
        .find_map(|text| text.parse::<Value>().ok()?.try_into().ok());
    let pair = |pair: &str| {
        pair.split_once('=').map(|(name, value)| (name.trim().to_string(), value.trim().to_string()))
    };
    let plain = |(name, value): &(String, String)| {
        format!("{name}{value}").chars().all(|c| c.is_alphanumeric() || "_.- ".contains(c))
    };
    let several = || {
        text.split(',')
            .map(|item| pair(item).filter(plain).map(|(name, value)| (name, scalar(&value))))
            .collect()
    };
    let literal = text.split_once('=').is_some_and(|(_, value)| value.trim().starts_with('\''))
        && !text.starts_with('{')
        && !text.contains(',');
    inline
        .filter(|_| !literal)
        .or_else(several)
        .or_else(|| pair(text).map(|(name, value)| Table::from_iter([(name, value.into())])))
}
