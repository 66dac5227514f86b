//! What tells one job from another: in an output's metadata, a checkpoint, and between processes.

use std::hash::Hasher;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Metadata};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use serde::{Deserialize, Serialize};
use sortilege_operators::columns::{keys, nested};
use sortilege_operators::random::LAYOUT_VERSION;
use sortilege_operators::step::Table;
use twox_hash::XxHash3_64;

use super::{Plan, SEED_KEY};
use crate::{Error, Fingerprint, Job, OnError, Result};

const LAYOUT: &str = "the random layout";

/// The job as a pipeline file, with no seed and no paths.
fn pipeline_text(job: &Job) -> String {
    let steps = job.steps.iter().map(|step| step.operator.with_op());
    let mut pipeline = toml::Table::new();
    pipeline.extend((!job.key.is_empty()).then(|| ("key".into(), job.key.clone().into())));
    pipeline.extend((job.on_error == OnError::Null).then(|| ("on_error".into(), "null".into())));
    pipeline.extend((!job.params.is_empty()).then(|| ("params".into(), job.params.clone().into())));
    let source = |count| toml::Table::from_iter([("replications".into(), (count as i64).into())]);
    pipeline.extend(job.replications.map(|count| ("source".into(), source(count).into())));
    pipeline.insert("step".into(), steps.collect::<Vec<_>>().into());
    pipeline.to_string()
}

/// What an output needs to be made again.
pub(super) fn metadata(job: &Job, seed: u64) -> Metadata {
    Metadata::from([
        (SEED_KEY, seed.to_string()),
        ("sortilege.version", env!("CARGO_PKG_VERSION").into()),
        ("sortilege.random_layout", LAYOUT_VERSION.to_string()),
        ("sortilege.pipeline", pipeline_text(job)),
    ])
}

/// All that a job's output depends on but the seed, as names for messages with their values.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Identity(Vec<(String, String)>);

impl Identity {
    pub(crate) fn of(plan: &Plan, input: Fingerprint) -> Result<Self> {
        let sinks = plan.taps.iter().map(|tap| {
            let columns: Vec<_> = tap.schema.fields().iter().map(|field| field.name().as_str()).collect();
            let after = plan.nodes[..tap.after].last().map_or("source", |node| &node.label);
            format!("{after}: {}\n", columns.join("\0"))
        });
        let mut facts = vec![
            (LAYOUT.into(), LAYOUT_VERSION.to_string()),
            ("the pipeline".into(), pipeline_text(plan.job())),
            ("what the sinks take".into(), sinks.collect()),
        ];
        for table in &plan.job().tables {
            let name = format!("table `{}`", table.name);
            facts.push((name.clone(), table_mark(table).map_err(|cause| Error::read(name, cause))?));
        }
        facts.push(("the number of inputs".into(), input.len().to_string()));
        facts.extend(input.into_iter().map(|(name, mark)| (format!("input `{name}`"), mark)));
        let types =
            plan.input.fields().iter().map(|field| {
                (format!("the type of column `{}`", field.name()), type_mark(field.data_type()))
            });
        facts.extend(types);
        Ok(Self(facts))
    }

    /// Takes a job of random layout 1 to be one of layout 2, and says whether it was. They differ only in
    /// the step `random`.
    pub(crate) fn upgrade_layout(&mut self) -> bool {
        let old = self.0.iter_mut().find(|(name, version)| name == LAYOUT && version == "1");
        old.map(|(_, version)| *version = "2".into()).is_some()
    }

    /// The first thing in which `other` differs.
    pub(crate) fn difference(&self, other: &Self) -> Option<&str> {
        let differing = self.0.iter().enumerate().find(|&(at, fact)| other.0.get(at) != Some(fact));
        differing.map(|(_, (name, _))| name.as_str())
    }
}

/// Tells apart the types that one input may be read as, in words that no version of Arrow changes.
fn type_mark(data_type: &DataType) -> String {
    match data_type {
        DataType::Dictionary(_, values) => type_mark(values),
        DataType::Timestamp(unit, zone) => {
            format!("time {} {}", keys::ticks_per_second(*unit), zone.is_some())
        }
        _ if let Some(item) = nested::item(data_type) => format!("list of {}", type_mark(item.data_type())),
        other => {
            let kinds = [
                other.is_signed_integer(),
                other.is_unsigned_integer(),
                other.is_floating(),
                other.is_temporal(),
                other.is_string(),
                other.is_null(),
            ];
            format!(
                "{} {}",
                kinds.iter().position(|&is| is).unwrap_or(kinds.len()),
                other.primitive_width().unwrap_or(0)
            )
        }
    }
}

/// A hash of the values, which does not depend on how a version of Arrow lays them out.
fn table_mark(table: &Table) -> Result<String, ArrowError> {
    let mut hasher = XxHash3_64::new();
    let mut see = |text: &str| hasher.write(&[text.as_bytes(), &[0xFF]].concat());
    let roles = [table.weight.as_slice(), table.label.as_slice(), &table.group];
    roles.iter().for_each(|names| see(&names.join("\0")));
    if let Some(history) = &table.history {
        see(&format!("{:?} {:?}", history.layout.time, history.layout.deleted));
    }
    for (field, column) in table.data.schema_ref().fields().iter().zip(table.data.columns()) {
        see(field.name());
        see(&column_hash(column)?.to_string());
    }
    Ok(hasher.finish().to_string())
}

fn column_hash(column: &ArrayRef) -> Result<u64, ArrowError> {
    let mut hasher = XxHash3_64::new();
    if keys::is_key(column.data_type()) {
        let nulls =
            column.logical_nulls().map_or(Vec::new(), |nulls| (!nulls.inner()).set_indices().collect());
        let words = keys::identities(std::slice::from_ref(column))?;
        words
            .into_iter()
            .chain(nulls.into_iter().map(|row| row as u64))
            .for_each(|word| hasher.write(&word.to_le_bytes()));
    } else {
        let values = ArrayFormatter::try_new(column, &FormatOptions::new().with_null("null"))?;
        (0..column.len()).for_each(|row| hasher.write(values.value(row).to_string().as_bytes()));
    }
    Ok(hasher.finish())
}
