//! Every step as a command of its own, with a flag for each setting.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueEnum};
use sortilege::step::{SettingInfo, SettingKind, StepInfo};
use sortilege::{Error, OnError, Pipeline, Result};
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

#[derive(Clone, Copy, ValueEnum)]
enum BadRows {
    /// Stop the run
    Fail,
    /// Give it null outputs, and the reason in a column `error`
    Null,
}

pub(super) fn command(step: &StepInfo) -> Command {
    let help =
        step.help.lines().map(str::trim).take_while(|line| !line.starts_with("```")).collect::<Vec<_>>();
    let dashed = step.op.replace('_', "-");
    OneStepFlags::augment_args(Command::new(step.op).args(step.settings.iter().map(flag)))
        .about(help[0])
        .long_about(help.join("\n"))
        .aliases((dashed != step.op).then_some(dashed))
}

fn flag(setting: &SettingInfo) -> Arg {
    let arg = Arg::new(setting.name())
        .long(setting.name().replace('_', "-"))
        .help(setting.help.trim())
        .help_heading("Settings");
    match setting.kind {
        SettingKind::Flag => arg
            .value_name("BOOL")
            .num_args(0..=1)
            .default_missing_value("true")
            .value_parser(["true", "false"])
            .hide_possible_values(true),
        SettingKind::Names | SettingKind::Table => arg.action(ArgAction::Append),
        SettingKind::Text | SettingKind::Scalar | SettingKind::List => arg.allow_negative_numbers(true),
    }
}

pub(super) fn run(step: &StepInfo, matches: &ArgMatches) -> Result<()> {
    let mut flags = OneStepFlags::from_arg_matches(matches).unwrap_or_else(|error| error.exit());
    flags.run.inputs.append(&mut flags.files);
    let mut settings = Table::new();
    for setting in step.settings {
        if let Some(texts) = matches.get_many::<String>(setting.name()) {
            settings.insert(setting.name().into(), value(setting, texts.map(String::as_str).collect())?);
        }
    }
    let on_error = match flags.on_error {
        BadRows::Fail => OnError::Fail,
        BadRows::Null => OnError::Null,
    };
    let mut pipeline = Pipeline::new().key(flags.key).on_error(on_error).step_named(step.op, settings)?;
    pipeline = flags.rows.into_iter().fold(pipeline, Pipeline::rows);
    pipeline = flags.replications.into_iter().fold(pipeline, Pipeline::replications);
    execute::run(if flags.keep_input { pipeline } else { pipeline.without_vector_inputs() }, &flags.run)
}

/// The value that a pipeline file would hold.
fn value(setting: &SettingInfo, texts: Vec<&str>) -> Result<Value> {
    let items = || texts.iter().flat_map(|text| text.split(',')).map(str::trim);
    Ok(match setting.kind {
        SettingKind::Text => texts.concat().into(),
        SettingKind::Flag | SettingKind::Scalar => scalar(&texts.concat()),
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

/// An inline TOML table, with or without its braces, or else one `name=text`.
fn pairs(text: &str) -> Option<Table> {
    let inline = [text.into(), format!("{{{text}}}")]
        .into_iter()
        .find_map(|text| text.parse::<Value>().ok()?.try_into().ok());
    inline.or_else(|| {
        text.split_once('=').map(|(name, text)| Table::from_iter([(name.trim().into(), text.trim().into())]))
    })
}
