//! A loop with `totals` inside. A round takes all of a worker's tiles from one `totals` to the next.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Loop;
use super::each::History;
use super::last::Outcome;
use super::snapshot;
use super::tile::{OWN_COLUMN, Tile};
use crate::step::{Batch, CollectiveStep, Completion, Population, Snapshot, StepError, saved};
use crate::steps::aggregate::{Tally, Totaller};

/// What all workers know alike.
#[derive(Default, Serialize, Deserialize)]
struct Course {
    pass: u64,
    /// All workers' tallies in each round so far. They are kept only for `emit = "each"`, which makes
    /// its rows by going through the passes again.
    tallies: Vec<Vec<ByteBuf>>,
}

#[derive(Serialize, Deserialize)]
struct Message<'a> {
    /// Whether the worker has rows that have not stopped.
    is_active: bool,
    #[serde(with = "serde_bytes")]
    tally: &'a [u8],
}

struct Share {
    step: Arc<Loop>,
    course: Course,
    /// The tiles of each batch, each with the population's rows before it.
    batches: Vec<Vec<(u64, Tile)>>,
    /// The positions of the inner steps that are `totals`, and which of them the tiles stand at.
    barriers: Vec<usize>,
    barrier: usize,
    /// One for each of them.
    tallies: Vec<Tally>,
}

impl CollectiveStep for Loop {
    fn start(self: Arc<Self>, saved: Option<&[u8]>) -> Result<Box<dyn Population>, StepError> {
        let barriers = (0..self.inner.len()).filter(|&at| self.inner[at].totaller().is_some()).collect();
        let tally = |(at, totaller): (usize, &Totaller)| {
            // A row then stays in its group, so it need only be looked up once.
            let is_lasting =
                !totaller.by().is_empty() && totaller.by().iter().all(|key| self.carried.contains(key));
            if is_lasting { totaller.lasting_tally(format!("{OWN_COLUMN}{at}")) } else { totaller.tally() }
        };
        let tallies = self.totallers().into_iter().enumerate().map(tally).collect();
        let course = saved.map(saved::decode).transpose()?.unwrap_or_default();
        Ok(Box::new(Share { step: self, course, batches: Vec::new(), barriers, barrier: 0, tallies }))
    }
}

impl Loop {
    fn totallers(&self) -> Vec<&Totaller> {
        self.inner.iter().filter_map(|inner| inner.totaller()).collect()
    }
}

impl Population for Share {
    fn add(&mut self, batch: &Batch, saved: Option<RecordBatch>) -> Result<(), StepError> {
        let mut batch = batch.clone();
        for (totaller, tally) in self.step.totallers().into_iter().zip(&mut self.tallies) {
            if let Some(name) = tally.numbers() {
                let field = Field::new(name, DataType::UInt32, false);
                let numbers = totaller.number(tally, &batch)?;
                batch = batch.append(&[field.into()], vec![numbers])?;
            }
        }
        let mut tiles = Vec::new();
        for rows in self.step.tiles(&batch)? {
            let own = batch.slice(rows.clone());
            let tile = match &saved {
                Some(saved) => snapshot::restore(
                    &self.step,
                    &own,
                    &saved.slice(rows.start, rows.len()),
                    self.course.pass,
                )?,
                None => Tile::new(&self.step, &own)?,
            };
            tiles.push((batch.order.row + rows.start as u64, tile));
        }
        self.batches.push(tiles);
        Ok(())
    }

    fn advance(&mut self, messages: &[&[u8]]) -> Result<Option<Vec<u8>>, StepError> {
        let step = self.step.as_ref();
        let totallers = step.totallers();
        let messages = messages
            .iter()
            .map(|message| saved::decode_borrowed(message))
            .collect::<Result<Vec<Message>, _>>()?;
        let mut passed = None;
        if !messages.is_empty() {
            if messages.iter().all(|message| !message.is_active) {
                return Ok(None);
            }
            let tallies: Vec<_> = messages.iter().map(|message| message.tally).collect();
            let totalled =
                totallers[self.barrier].merge(&tallies)?.numbered_as(&self.tallies[self.barrier])?;
            passed = Some((totallers[self.barrier], totalled));
            self.course
                .tallies
                .extend(step.emits_each.then(|| tallies.into_iter().map(ByteBuf::from).collect()));
            self.barrier = (self.barrier + 1) % self.barriers.len();
        }
        let ends_pass = passed.is_some() && self.barrier == 0;
        self.course.pass += u64::from(ends_pass);
        let totaller = totallers[self.barrier];
        let tally = &mut self.tallies[self.barrier];
        totaller.clear(tally);
        let mut is_active = false;
        for (first_row, tile) in self.batches.iter_mut().flatten() {
            passed.iter().try_for_each(|(totaller, totalled)| tile.take_totals(step, totaller, totalled))?;
            if ends_pass {
                tile.run_to_totals(step)?;
                tile.end_pass(step)?;
            }
            tile.run_to_totals(step)?;
            is_active |= !tile.is_done();
            tile.tally(step, self.barriers[self.barrier], tally, *first_row)?;
        }
        // A lasting tally has counted on all rows, so from here on each round makes its own.
        if tally.numbers().is_some() && self.batches.iter().flatten().any(|(_, tile)| tile.has_bad_rows()) {
            *tally = totaller.tally();
            for (first_row, tile) in self.batches.iter_mut().flatten() {
                tile.tally(step, self.barriers[self.barrier], tally, *first_row)?;
            }
        }
        saved::encode(&Message { is_active, tally: &tally.encode()? }).map(Some)
    }

    /// At the first `totals` of a pass, the tiles still have the state that it began with.
    fn snapshot(&self) -> Result<Option<Snapshot>, StepError> {
        if self.barrier > 0 {
            return Ok(None);
        }
        let rows = self
            .batches
            .iter()
            .flatten()
            .map(|(first_row, tile)| Ok((*first_row, snapshot::save(&self.step, tile)?)));
        Ok(Some(Snapshot {
            shared: saved::encode(&self.course)?,
            rows: rows.collect::<Result<_, StepError>>()?,
        }))
    }

    fn finish(self: Box<Self>) -> Result<Vec<Completion>, StepError> {
        let rounds = self.course.tallies.iter().zip(self.step.totallers().into_iter().cycle());
        let history: History =
            rounds.map(|(tallies, totaller)| totaller.merge(tallies)).collect::<Result<_, _>>()?;
        let completion = |tiles: Vec<(u64, Tile)>| -> Completion {
            let step = self.step.clone();
            let history = history.clone();
            if step.emits_each {
                return Box::new(move |batch, demand| step.each(history, batch, demand));
            }
            Box::new(move |batch, demand| {
                let mut outcome = Outcome::new(&step, |name| demand.columns.contains(name));
                tiles.into_iter().try_for_each(|(_, tile)| outcome.push(tile))?;
                let batch =
                    batch.retain(|name| !step.variables.has(name))?.append(&step.adds, outcome.columns()?)?;
                Ok(Box::new(std::iter::once(Ok(Batch { faults: outcome.faults, ..batch }))))
            })
        };
        Ok(self.batches.into_iter().map(completion).collect())
    }
}
