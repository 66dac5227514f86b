//! Finds rows that have one key, and so would share their random numbers by accident.
//!
//! Every row up to [`EXACT_ROWS`] is kept. A later row is kept if the hash of its identity is below a
//! limit that halves whenever the row number doubles. Both depend on the row alone, and a row that is
//! kept has all earlier rows with its key kept too. So whether a job is refused does not depend on
//! how it is run.

use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sortilege_operators::Fault;
use sortilege_operators::random::RowNumbers;
use sortilege_operators::step::Batch;

use crate::cutoff::Cutoff;
use crate::error::{Error, Result};

const EXACT_ROWS: u64 = 1 << 20;
/// About this many rows are kept for each doubling of the input.
const SAMPLE_BITS: u32 = 16;
const PARTITION_ROWS: usize = 4096;
/// Shorter runs are joined, as each has an overhead.
const SHORT_RUN: usize = 256;

/// What the check's message names.
#[derive(Debug, Clone)]
pub(crate) struct KeyUse {
    /// The first step that draws by identity.
    pub(crate) step: String,
    pub(crate) columns: String,
    /// Whether a `limit` decides which rows count, so that there is no verdict before the end.
    pub(crate) waits_for_cutoff: bool,
}

/// The identities that have been kept.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct KeySample(Vec<Run>);

/// Rows of one input.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Run {
    origin: Arc<str>,
    origin_start: u64,
    len: usize,
    ids: RowNumbers,
    rows: RowNumbers,
}

/// The check of one run or request.
pub(crate) struct KeyCheck {
    key: KeyUse,
    cutoff: Option<Arc<Cutoff>>,
    state: Mutex<State>,
}

struct State {
    sample: KeySample,
    /// Whether nothing has been added since it was found free of repeats.
    passed: bool,
    /// The row from which it is next searched, so that a long job fails early.
    next_search: u64,
}

/// Fibonacci hashing, whose top bits are good.
#[inline(always)]
fn hash(id: u64) -> u64 {
    id.wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// 32 bits of an identity's hash, below the number of one of `partitions`, which is a power of two.
#[inline(always)]
fn fingerprint(id: u64, partitions: usize) -> u64 {
    hash(hash(id ^ id >> 29).rotate_left(32)) >> (32 - partitions.ilog2())
}

/// The greatest hash that is kept at a row.
fn limit(row: u64) -> u64 {
    if row < EXACT_ROWS { u64::MAX } else { u64::MAX >> (row.ilog2() - SAMPLE_BITS) }
}

impl KeyCheck {
    /// Unless `early`, only [`verdict`](Self::verdict) fails, which an endless input never reaches.
    pub(crate) fn new(key: KeyUse, early: bool, cutoff: Option<Arc<Cutoff>>) -> Arc<Self> {
        let next_search = if early && !key.waits_for_cutoff { 0 } else { u64::MAX };
        Arc::new(Self {
            key,
            cutoff,
            state: Mutex::new(State { sample: KeySample::default(), passed: true, next_search }),
        })
    }

    /// Whether a repeat may end the run before the end of its input.
    pub(crate) fn is_early(&self) -> bool {
        self.state.lock().next_search < u64::MAX
    }

    /// Notes the identities of rows. Later replications only repeat the first.
    pub(crate) fn observe(&self, batch: &Batch) -> Result<()> {
        if batch.replication > 0 || batch.rows() == 0 {
            return Ok(());
        }
        let first = batch.source_row(0);
        let run = Run::sampled(batch);
        let mut state = self.state.lock();
        state.passed &= run.len == 0;
        state.sample.push(run);
        if first < state.next_search {
            return Ok(());
        }
        state.next_search = first.saturating_mul(16).clamp(64 * EXACT_ROWS, u64::MAX - 1);
        drop(state);
        self.verdict()
    }

    /// Fails at the first row so far that repeats a key.
    pub(crate) fn verdict(&self) -> Result<()> {
        let state = &mut *self.state.lock();
        let source_rows = self.cutoff.as_ref().map_or(u64::MAX, |cutoff| cutoff.source_rows());
        let repeat = (!state.passed).then(|| state.sample.first_repeat(source_rows)).flatten();
        let Some([(first, first_at), (second, second_at)]) = repeat else {
            state.passed = true;
            return Ok(());
        };
        Err(Error::BadRow {
            step: self.key.step.clone(),
            column: self.key.columns.clone(),
            input: second.origin.clone(),
            row: second.rows.get(second_at),
            fault: Box::new(Fault::RepeatedKey {
                row: first.rows.get(first_at),
                input: first.origin.to_string(),
            }),
        })
    }

    /// Takes in what a checkpoint or another process has kept.
    pub(crate) fn merge(&self, other: KeySample) {
        let mut state = self.state.lock();
        state.passed &= other.0.is_empty();
        state.sample.0.extend(other.0);
    }

    pub(crate) fn sample(&self) -> KeySample {
        self.state.lock().sample.clone()
    }

    /// Gives up what has been kept, and starts again.
    pub(crate) fn take(&self) -> KeySample {
        std::mem::take(&mut self.state.lock().sample)
    }
}

impl Run {
    fn sampled(batch: &Batch) -> Self {
        let number = |row: usize| batch.source_row(row);
        let run = |len, ids, rows| Self {
            origin: batch.origin.clone(),
            origin_start: batch.origin_start,
            len,
            ids,
            rows,
        };
        if number(batch.rows() - 1) < EXACT_ROWS && batch.identified.is_none() {
            return run(batch.rows(), batch.ids.clone(), batch.origin_rows.clone());
        }
        let loosest = limit(number(0));
        let candidates = batch.ids.matching(batch.rows(), |id| hash(id) <= loosest);
        let is_kept = |&row: &u32| {
            let row = row as usize;
            hash(batch.ids.get(row)) <= limit(number(row))
                && batch.identified.as_ref().is_none_or(|valid| valid.is_valid(row))
        };
        let kept: ScalarBuffer<_> = candidates.set_indices_u32().filter(is_kept).collect();
        run(kept.len(), batch.ids.take(&kept), batch.origin_rows.take(&kept))
    }

    fn ids(&self) -> impl Iterator<Item = u64> {
        (0..self.len).map(|at| self.ids.get(at))
    }

    fn is_ascending(&self) -> bool {
        match &self.ids {
            RowNumbers::From(first) => first.checked_add(self.len as u64).is_some(),
            ids => ids.list(0..self.len).is_sorted_by(|a, b| a < b),
        }
    }
}

impl KeySample {
    fn push(&mut self, run: Run) {
        match self.0.last_mut() {
            _ if run.len == 0 => {}
            Some(last) if last.len + run.len <= SHORT_RUN && last.origin_start == run.origin_start => {
                for (all, more) in [(&mut last.ids, &run.ids), (&mut last.rows, &run.rows)] {
                    *all = RowNumbers::Listed(
                        (0..last.len)
                            .map(|at| all.get(at))
                            .chain((0..run.len).map(|at| more.get(at)))
                            .collect(),
                    );
                }
                last.len += run.len;
            }
            _ => self.0.push(run),
        }
    }

    /// Whether the runs line up in ascending order, as they do where the input is sorted by its key.
    fn is_ascending(&self) -> bool {
        let mut ends: Vec<_> = self.0.iter().map(|run| [run.ids.get(0), run.ids.get(run.len - 1)]).collect();
        ends.sort_unstable();
        ends.windows(2).all(|pair| pair[0][1] < pair[1][0]) && self.0.iter().all(Run::is_ascending)
    }

    /// The fingerprints that come more than once. Each partition is searched within the first-level cache.
    fn repeated_fingerprints(&self) -> Vec<u64> {
        let rows: usize = self.0.iter().map(|run| run.len).sum();
        let count = (rows / PARTITION_ROWS).next_power_of_two();
        let mut partitions: Vec<_> = (0..count).map(|_| Vec::with_capacity(rows / count * 9 / 8)).collect();
        for print in self.0.iter().flat_map(Run::ids).map(|id| fingerprint(id, count)) {
            partitions[(print >> 32) as usize].push(print as u32);
        }
        let mut repeated = Vec::new();
        let mut marks = vec![0u64; (rows / count).next_power_of_two()];
        let mut collided = Vec::new();
        for (partition, prints) in (0u64..).zip(&mut partitions) {
            // Only the few that fall on a bit with another one need to be compared.
            let mask = marks.len() - 1;
            let place = |print: u32| ((print >> 6) as usize & mask, 1u64 << (print % 64));
            marks.fill(0);
            collided.clear();
            for (word, bit) in prints.iter().copied().map(place) {
                collided.extend((marks[word] & bit != 0).then_some((word, bit)));
                marks[word] |= bit;
            }
            marks.fill(0);
            collided.iter().for_each(|&(word, bit)| marks[word] |= bit);
            prints.retain(|&print| marks[place(print).0] & place(print).1 != 0);
            prints.sort_unstable();
            repeated.extend(
                prints
                    .array_windows()
                    .filter(|[a, b]| a == b)
                    .map(|&[print, _]| partition << 32 | u64::from(print)),
            );
        }
        repeated.dedup();
        repeated
    }

    /// The earliest of the first `source_rows` rows that repeats a key, after the first row with that
    /// key. Each is a run and a place in it.
    fn first_repeat(&self, source_rows: u64) -> Option<[(&Run, usize); 2]> {
        let repeated = Some(self).filter(|sample| !sample.is_ascending())?.repeated_fingerprints();
        let count = (self.0.iter().map(|run| run.len).sum::<usize>() / PARTITION_ROWS).next_power_of_two();
        // Most rows are ruled out by their partition alone.
        let mut suspected = vec![false; count];
        repeated.iter().for_each(|print| suspected[(print >> 32) as usize] = true);
        let mut suspects = Vec::new();
        for (number, run) in self.0.iter().enumerate().take_while(|_| !repeated.is_empty()) {
            for (at, id) in run.ids().enumerate() {
                let print = fingerprint(id, count);
                if suspected[(print >> 32) as usize] && repeated.binary_search(&print).is_ok() {
                    suspects.push(Suspect {
                        id,
                        row: run.origin_start.wrapping_add(run.rows.get(at)),
                        run: number,
                        at,
                    });
                }
            }
        }
        suspects.retain(|suspect| suspect.row < source_rows);
        suspects.sort_unstable_by_key(|suspect| (suspect.id, suspect.row));
        // A checkpoint may hold rows that came after it, which a resume sees again.
        suspects.dedup_by_key(|suspect| (suspect.id, suspect.row));
        let repeats = suspects.array_windows().filter(|[first, second]| first.id == second.id);
        let pair = repeats.min_by_key(|[_, second]| second.row)?;
        Some(pair.each_ref().map(|suspect| (&self.0[suspect.run], suspect.at)))
    }
}

struct Suspect {
    id: u64,
    /// Its number in the whole input.
    row: u64,
    run: usize,
    at: usize,
}
