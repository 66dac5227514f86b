//! One worker's chunks at a collective step, in *cohorts* of one replication each.
//!
//! Only the first cohort is worked on. Its chunks give their credit back, as all of them must come
//! before any can go on; those of later cohorts keep theirs, which holds the source back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use sortilege_operators::columns::{Stored, batch_of, memory};
use sortilege_operators::step::{Batch, Block, CollectiveStep, Order, Population, Spill, StepError};

use super::chunk::{Chunk, Content};
use super::credit::Credit;
use super::ledger::Ledger;
use super::wire::Wire;
use crate::plan::{Input, Node};
use crate::spill::SpillFile;
use crate::state::SavedPopulation;
use crate::{Control, Error, Result, RunOptions};

/// What a chunk holds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Size {
    Rows { replication: u64, rows: u64 },
    Failure,
    Nothing,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Message {
    from: usize,
    content: Arc<ByteBuf>,
    /// The first worker asks all for a snapshot after the next round, and only it gets those.
    wants_snapshot: bool,
    snapshot: Option<(ByteBuf, Vec<(u64, Stored)>)>,
}

pub(super) struct Setting {
    pub(super) node: Arc<Node>,
    pub(super) step: Arc<dyn CollectiveStep>,
    pub(super) options: RunOptions,
    pub(super) ledger: Arc<Ledger>,
    pub(super) control: Control,
    /// What an earlier attempt saved.
    pub(super) saved: Option<Arc<SavedPopulation>>,
}

#[derive(Default)]
struct Cohort {
    replication: u64,
    /// In all workers.
    rows: u64,
    /// With a failure among its chunks it lacks rows, so that no result would be right.
    has_failed: bool,
    /// This worker's chunks, each with the block that holds its rows if they have been spilled.
    chunks: Vec<(Chunk, Option<Block>)>,
    /// How many of those the population has.
    admitted: usize,
    held_bytes: usize,
    population: Option<Box<dyn Population>>,
    spill: Option<Arc<SpillFile>>,
    has_started: bool,
}

/// Chunks that go on, and messages to the workers.
type Output = (Vec<Chunk>, Vec<Wire<Message>>);

pub(super) struct Cohorts {
    setting: Setting,
    credit: Arc<Credit>,
    home: usize,
    all: VecDeque<Cohort>,
    /// By sender.
    inbox: Vec<VecDeque<Message>>,
    /// When the last snapshot was taken, and how long that took.
    last_snapshot: (Instant, Duration),
}

impl Cohorts {
    pub(super) fn new(setting: Setting, credit: Arc<Credit>, home: usize, workers: usize) -> Self {
        Self {
            setting,
            credit,
            home,
            all: VecDeque::new(),
            inbox: vec![VecDeque::new(); workers],
            last_snapshot: (Instant::now(), Duration::ZERO),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn receive(&mut self, message: Message) {
        self.inbox[message.from].push_back(message);
    }

    /// Takes note of the next chunk of all workers, which is `own` if it is this one's.
    pub(super) fn count(&mut self, size: Size, mut own: Option<Chunk>) {
        let is_new = |cohort: &Cohort| matches!(size, Size::Rows { replication, .. } if cohort.rows > 0 && replication != cohort.replication);
        if self.all.back().is_none_or(is_new) {
            self.all.push_back(Cohort::default());
        }
        let Some(cohort) = self.all.back_mut() else { return };
        if let Some(Chunk { content: Content::Rows(batch), .. }) = &mut own {
            batch.order = Order { row: cohort.rows, ..Order::default() };
            batch.watch = Some(Arc::new(self.setting.control.clone()));
        }
        cohort.chunks.extend(own.map(|chunk| (chunk, None)));
        match size {
            Size::Rows { replication, rows } => {
                cohort.replication = replication;
                cohort.rows += rows;
            }
            Size::Failure => cohort.has_failed = true,
            Size::Nothing => {}
        }
    }

    /// Does what can be done for the first cohort, up to the next output. `has_passed` says whether all
    /// chunks of the epoch have been counted.
    pub(super) fn work(&mut self, has_passed: bool) -> Result<Option<Output>> {
        let Some(mut cohort) = self.all.pop_front() else { return Ok(None) };
        let is_complete = has_passed || !self.all.is_empty();
        let node = self.setting.node.clone();
        let mut work = || {
            self.admit(&mut cohort)?;
            // The results of earlier cohorts must not pile up.
            if !is_complete || (!cohort.has_started && !self.credit.allows(usize::MAX)) {
                return Ok(None);
            }
            let is_void = cohort.has_failed || cohort.rows == 0;
            if !is_void && cohort.has_started && self.inbox.iter().any(VecDeque::is_empty) {
                return Ok(None);
            }
            let messages = if is_void { Vec::new() } else { self.advance(&mut cohort)? };
            let chunks =
                if messages.is_empty() { self.release(std::mem::take(&mut cohort))? } else { Vec::new() };
            Ok::<_, StepError>(Some((chunks, messages)))
        };
        let output = node.timed(&mut work).map_err(|cause| Error::step(&node.label, cause))?;
        if output.as_ref().is_none_or(|(_, messages)| !messages.is_empty()) {
            self.all.push_front(cohort);
        }
        Ok(output)
    }

    fn saved(&self, cohort: &Cohort) -> Option<&SavedPopulation> {
        self.setting.saved.as_deref().filter(|saved| saved.replication == cohort.replication)
    }

    /// Adds the chunks that have come to the population, and spills those beyond the budget.
    fn admit(&self, cohort: &mut Cohort) -> Result<(), StepError> {
        let saved = self.saved(cohort);
        if cohort.population.is_none() && cohort.rows > 0 {
            cohort.population = Some(self.setting.step.clone().start(saved.map(|saved| &saved.shared[..]))?);
        }
        let budget = self.setting.options.memory / (4 * self.setting.options.workers);
        for (chunk, block) in &mut cohort.chunks[cohort.admitted..] {
            chunk.lease = None;
            let (Content::Rows(batch), Some(population)) = (&mut chunk.content, &mut cohort.population)
            else {
                continue;
            };
            *batch = super::stage::detach_columns(batch.clone(), &[])?;
            let rows = batch.order.row..batch.order.row + batch.rows() as u64;
            population.add(batch, saved.map(|saved| saved.rows(rows)).transpose()?)?;
            cohort.held_bytes += memory::batch_bytes(&batch.data);
            if cohort.held_bytes > budget {
                let spill = cohort.spill.get_or_insert_with(|| Arc::new(SpillFile::new(None, 0, budget)));
                let no_columns =
                    batch_of(arrow::datatypes::Schema::empty().into(), Vec::new(), batch.rows())?;
                *block = Some(spill.write(std::mem::replace(&mut batch.data, no_columns))?);
            }
        }
        cohort.admitted = cohort.chunks.len();
        Ok(())
    }

    /// Takes a round, and returns its messages: none if it was the last.
    fn advance(&mut self, cohort: &mut Cohort) -> Result<Vec<Wire<Message>>, StepError> {
        let is_first = !std::mem::replace(&mut cohort.has_started, true);
        let mut received: Vec<_> =
            self.inbox.iter_mut().take_while(|_| !is_first).filter_map(VecDeque::pop_front).collect();
        if let Some(snapshots) = received
            .iter_mut()
            .map(|message| message.snapshot.take())
            .collect::<Option<Vec<_>>>()
            .filter(|_| !is_first)
        {
            self.keep(cohort.replication, snapshots);
        }
        let Some(population) = &mut cohort.population else { return Ok(Vec::new()) };
        let contents: Vec<_> = received.iter().map(|message| &message.content[..]).collect();
        let Some(content) = population.advance(&contents)?.map(|content| Arc::new(ByteBuf::from(content)))
        else {
            return Ok(Vec::new());
        };
        let began = Instant::now();
        let is_wanted = received.first().is_some_and(|message| message.wants_snapshot);
        let mut snapshot = is_wanted.then(|| population.snapshot()).transpose()?.flatten().map(|snapshot| {
            (
                snapshot.shared.into(),
                snapshot.rows.into_iter().map(|(first, rows)| (first, Stored(rows))).collect(),
            )
        });
        if snapshot.is_some() {
            self.last_snapshot = (Instant::now(), began.elapsed());
        }
        let options = &self.setting.options;
        let wants_snapshot = options.checkpoint.is_some()
            && self.last_snapshot.0.elapsed() >= options.epoch_time(self.last_snapshot.1);
        let message = |to| {
            Wire::new(
                to,
                Message {
                    from: self.home,
                    content: content.clone(),
                    wants_snapshot,
                    snapshot: snapshot.take(),
                },
            )
        };
        Ok((0..self.inbox.len()).map(message).collect())
    }

    /// Leaves all workers' snapshots for the next checkpoint.
    fn keep(&self, replication: u64, mut snapshots: Vec<(ByteBuf, Vec<(u64, Stored)>)>) {
        let shared = std::mem::take(&mut snapshots[0].0);
        let mut rows: Vec<_> = snapshots.into_iter().flat_map(|(_, rows)| rows).collect();
        rows.sort_unstable_by_key(|(first, _)| *first);
        let step = self.setting.node.state_index;
        let mut waiting = self.setting.ledger.populations.lock();
        waiting.retain(|saved| saved.step != step);
        waiting.push(SavedPopulation { step, replication, shared, rows });
    }

    /// The cohort's chunks, whose rows are completed when the next stage comes to them.
    fn release(&self, cohort: Cohort) -> Result<Vec<Chunk>, StepError> {
        let population = cohort.population.filter(|_| !cohort.has_failed);
        let mut completions =
            population.map(|population| population.finish()).transpose()?.unwrap_or_default().into_iter();
        let chunk = |(mut chunk, block): (Chunk, Option<Block>)| {
            let mut batch: Batch = match std::mem::replace(&mut chunk.content, Content::Nothing) {
                Content::Rows(batch) => batch,
                content => return Chunk { content, ..chunk },
            };
            let Some(complete) = completions.next() else { return chunk };
            let Setting { node, options, control, .. } = &self.setting;
            let demand = node.demand(options.batch_size());
            let spilled = cohort.spill.clone().zip(block);
            let batches = std::iter::once_with(move || {
                if let Some((spill, block)) = spilled {
                    batch.data = spill.read(block)?;
                }
                complete(batch, demand)
            });
            let batches = batches
                .flat_map(|batches| batches.unwrap_or_else(|error| Box::new(std::iter::once(Err(error)))));
            let rows: Input =
                node.clone().settle_each(Box::new(batches), control.in_epoch(chunk.position.epoch));
            let lease = self.credit.lease(cohort.held_bytes / cohort.admitted);
            Chunk { content: Content::Deferred(Arc::new(Some(rows).into())), lease: Some(lease), ..chunk }
        };
        Ok(cohort.chunks.into_iter().map(chunk).collect())
    }
}
