//! Reads most columns only for the rows that a step such as `take` has kept.
//!
//! The source gives the columns that the steps up to that one read. Each row goes through it with its
//! number, by which the other columns are then fetched.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, UInt64Type};
use arrow::error::ArrowError;
use sortilege_operators::columns::join_batches;
use sortilege_operators::step::{Batch, Declared, Kernel, RowStatus, RowStep, StepError};
use sortilege_operators::threads::map_on_threads;

use super::{Node, Plan};
use crate::{Result, Source, Split};

/// No user's column is likely to have this name.
const SOURCE_ROW: &str = "\u{1}source row";

impl Plan {
    /// The same plan, but that it fetches what it can. It may use `threads` threads for that.
    pub(crate) fn fetching(mut self, source: &Arc<dyn Source>, threads: usize) -> Self {
        let first_with_state = self.nodes.iter().position(|node| node.has_state());
        let Some(at) =
            first_with_state.filter(|&at| self.nodes[at].declared.keeps_few && source.can_skip_rows())
        else {
            return self;
        };
        let (late, early) =
            self.input.fields().iter().cloned().partition::<Vec<_>, _>(|field| self.is_late(field, at));
        if late.is_empty() {
            return self;
        }
        self.input = Arc::new(Schema::new(early));
        let fetch = Fetch { source: source.clone(), columns: Arc::new(Schema::new(late.clone())), threads };
        let mut nodes: Vec<_> = self.nodes.iter().map(|node| Node::clone(node)).collect();
        let number = Arc::new(Field::new(SOURCE_ROW, DataType::UInt64, false));
        let before = nodes[..at].last().map_or_else(|| names(self.input.fields()), |node| node.keeps.clone());
        let numbering = beside(&nodes[at], Numbering, vec![number], with_number(&before));
        let fetching = beside(&nodes[at], fetch, late, nodes[at].keeps.clone());
        nodes[at].keeps = with_number(&nodes[at].keeps);
        nodes.insert(at + 1, fetching);
        nodes.insert(at, numbering);
        nodes.iter_mut().enumerate().for_each(|(index, node)| node.index = index);
        self.nodes = nodes.into_iter().map(Arc::new).collect();
        self.taps.iter_mut().filter(|tap| tap.after > at).for_each(|tap| tap.after += 2);
        self
    }

    /// Whether nothing up to the node at `at` needs a column of the source.
    fn is_late(&self, field: &FieldRef, at: usize) -> bool {
        let name = field.name();
        let mut taps = self.taps.iter().filter(|tap| tap.after <= at);
        // The values of several row groups may be too many for narrow keys, which only the step itself can widen.
        let is_narrow =
            matches!(field.data_type(), DataType::Dictionary(keys, _) if keys.primitive_width() < Some(4));
        !is_narrow
            && self.nodes[..=at].iter().all(|node| !node.declared.reads.contains(name))
            && taps.all(|tap| {
                tap.schema.index_of(name).is_err() && tap.pace.as_ref().is_none_or(|pace| pace.time != *name)
            })
    }
}

fn names(fields: &[FieldRef]) -> Arc<HashSet<String>> {
    Arc::new(fields.iter().map(|field| field.name().clone()).collect())
}

fn with_number(names: &HashSet<String>) -> Arc<HashSet<String>> {
    Arc::new(names.iter().cloned().chain([SOURCE_ROW.into()]).collect())
}

/// A node that messages count as a part of `node`.
fn beside(
    node: &Node,
    step: impl RowStep + 'static,
    adds: Vec<FieldRef>,
    keeps: Arc<HashSet<String>>,
) -> Node {
    let mut declared = Declared::default();
    declared.adds = adds;
    Node {
        kernel: Kernel::Row(Arc::new(step)),
        declared,
        keeps,
        checks_keys: false,
        meter: None,
        ..node.clone()
    }
}

struct Numbering;

impl RowStep for Numbering {
    fn compute(&self, batch: &Batch, _: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        Ok(vec![Arc::new(UInt64Array::from_iter_values((0..batch.rows()).map(|row| batch.source_row(row))))])
    }
}

struct Fetch {
    source: Arc<dyn Source>,
    columns: SchemaRef,
    threads: usize,
}

impl Fetch {
    fn read(&self, rows: &[u64]) -> Result<Vec<RecordBatch>> {
        let splits = self.source.splits_at(&self.columns, rows)?.collect::<Result<Vec<_>>>()?;
        let read = map_on_threads(self.threads, splits, |split: Split| split.batches.collect::<Vec<_>>());
        read.into_iter().flatten().collect()
    }
}

impl RowStep for Fetch {
    fn compute(&self, batch: &Batch, _: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        // A row comes several times if it has children, or has been kept in several replications.
        let numbers = batch.column(SOURCE_ROW)?.as_primitive::<UInt64Type>().values();
        let mut distinct = numbers.to_vec();
        distinct.sort_unstable();
        distinct.dedup();
        let pieces = self.read(&distinct).map_err(|error| ArrowError::ExternalError(error.into()))?;
        let rows = join_batches(&self.columns, &pieces)?;
        if rows.num_rows() != distinct.len() {
            return Err(ArrowError::ExternalError("the input has changed during the run".into()).into());
        }
        let places = numbers.iter().map(|number| distinct.partition_point(|other| other < number) as u32);
        Ok(take_arrays(rows.columns(), &UInt32Array::from_iter_values(places), None)?)
    }
}
