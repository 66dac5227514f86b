//! The state that one worker holds for a step, and its form in a checkpoint.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::compute::{take, take_arrays};
use arrow::error::ArrowError;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use sortilege_operators::columns::Stored;
use sortilege_operators::columns::join_batches;
use sortilege_operators::step::saved::SavedScan;
use sortilege_operators::step::{Batch, RowStatus, ScanStep};
use sortilege_operators::step::{Kernel, Scan, Serial, StepError};
use sortilege_operators::step::{Shard, Sharding};

use crate::RunOptions;
use crate::collective::Alone;
use crate::plan::Node;
use crate::spill::SpillFile;
use crate::{Error, Result};

pub(crate) enum State {
    None,
    Scan(Scanner),
    Serial(Box<dyn Serial>),
}

/// The state of a scan within one replication.
pub(crate) struct Scanner {
    scan: Box<dyn Scan>,
    replication: u64,
    /// Its step, if it starts anew in each replication.
    restart: Option<Arc<dyn ScanStep>>,
    /// What a scan that cannot undo its own changes was at the last mark.
    snapshot: Option<SavedScan>,
}

impl Scanner {
    pub(crate) fn advance(
        &mut self,
        batch: &Batch,
        status: &mut RowStatus,
    ) -> Result<Vec<ArrayRef>, StepError> {
        if let Some(step) = self.restart.as_ref().filter(|_| batch.replication != self.replication) {
            self.scan = step.clone().start();
            self.replication = batch.replication;
        }
        self.scan.advance(batch, status)
    }

    fn save(&self) -> Result<Option<Piece>, StepError> {
        let SavedScan { keys: mut columns, states } = self.scan.save()?;
        let count = states.len();
        columns.push(Arc::new(states));
        let rows = (count > 0).then(|| Stored::columns(columns, count)).transpose()?;
        Ok(rows.map(|rows| Piece::Scan { replication: self.replication, rows }))
    }

    fn load(&mut self, replication: u64, all: &RecordBatch, shard: Shard) -> Result<(), StepError> {
        self.replication = replication;
        let (states, keys) = all.columns().split_last().ok_or_else(mismatch)?;
        let own = UInt32Array::from(shard.own_rows(keys, all.num_rows())?);
        let states = take(states, &own, None)?.as_binary_opt().ok_or_else(mismatch)?.clone();
        self.scan.load(&SavedScan { keys: take_arrays(keys, &own, None)?, states })
    }
}

/// The operators of one worker share it.
pub(crate) type Slot = Arc<Mutex<State>>;

/// A piece of the state of the `step`-th step that has any.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Saved {
    pub(crate) step: usize,
    pub(crate) piece: Piece,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Piece {
    Scan {
        replication: u64,
        /// Key columns, and then the state of each key.
        rows: Stored,
    },
    Serial(ByteBuf),
    SerialOfFormat1(ByteBuf),
}

/// How far a collective step had come with one replication.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SavedPopulation {
    pub(crate) step: usize,
    pub(crate) replication: u64,
    pub(crate) shared: ByteBuf,
    /// In order, each with the number of its first row.
    pub(crate) rows: Vec<(u64, Stored)>,
}

impl SavedPopulation {
    pub(crate) fn rows(&self, wanted: Range<u64>) -> Result<RecordBatch, ArrowError> {
        let first = self.rows.partition_point(|(first, _)| *first <= wanted.start).saturating_sub(1);
        let pieces = self.rows[first..].iter().take_while(|(first, _)| *first < wanted.end).map(
            |(first, Stored(rows))| {
                let [start, end] = [wanted.start, wanted.end]
                    .map(|row| (row.saturating_sub(*first) as usize).min(rows.num_rows()));
                rows.slice(start, end - start)
            },
        );
        let pieces: Vec<_> = pieces.collect();
        let rows = join_batches(pieces.first().ok_or_else(mismatch)?.schema_ref(), &pieces)?;
        if rows.num_rows() as u64 == wanted.end - wanted.start { Ok(rows) } else { Err(mismatch()) }
    }
}

impl State {
    /// The state before the first row.
    pub(crate) fn start(node: &Node) -> Self {
        match &node.kernel {
            Kernel::Row(_) | Kernel::Expand(_) => Self::None,
            Kernel::Scan(step) => Self::Scan(Scanner {
                scan: step.clone().start(),
                replication: 0,
                restart: node.restarts().then(|| step.clone()),
                snapshot: None,
            }),
            Kernel::Serial(step) => Self::Serial(step.clone().start()),
            Kernel::Collective(step) => Self::Serial(Box::new(Alone::new(step.clone(), node.keeps.clone()))),
        }
    }

    pub(crate) fn serial(&mut self) -> Result<&mut dyn Serial, ArrowError> {
        if let Self::Serial(serial) = self { Ok(serial.as_mut()) } else { Err(mismatch()) }
    }

    /// Notes where it stands, before a request that may fail.
    pub(crate) fn mark(&mut self) {
        if let Self::Scan(Scanner { scan, snapshot, .. }) = self {
            *snapshot = if scan.mark() { None } else { scan.save().ok() };
        }
    }

    /// Drops the rows that it holds, and goes back to the last mark if there is one.
    pub(crate) fn undo(&mut self, node: &Node) {
        match (&mut *self, &node.kernel) {
            (Self::Scan(Scanner { scan, snapshot, .. }), Kernel::Scan(step)) => match snapshot.take() {
                None => scan.undo(),
                Some(saved) => {
                    let mut restored = step.clone().start();
                    if restored.load(&saved).is_ok() {
                        *scan = restored;
                    }
                }
            },
            _ => *self = Self::start(node),
        }
    }
}

pub(crate) fn slots(nodes: &[Arc<Node>]) -> Vec<Slot> {
    nodes.iter().map(|node| Arc::new(State::start(node).into())).collect()
}

/// One worker's part of the state of a node.
#[derive(Clone)]
pub(crate) struct Holder {
    pub(crate) node: Arc<Node>,
    pub(crate) slot: Slot,
    /// A worker whose index is not below the count holds nothing.
    pub(crate) shard: Shard,
    spill: Option<Arc<SpillFile>>,
}

impl Holder {
    /// The state before the first row, for one of all `workers`.
    pub(crate) fn new(node: &Arc<Node>, worker: usize, workers: usize, options: &RunOptions) -> Self {
        let shard = Shard { index: worker, count: node.shards(workers) };
        // The rows of a collective step are with its operator, which holds none between epochs.
        let mut state =
            if node.sharding() == Some(Sharding::Collective) { State::None } else { State::start(node) };
        let mut spill = None;
        if let State::Serial(serial) = &mut state {
            serial.router().into_iter().for_each(|router| router.assign(shard));
            if worker.is_multiple_of(options.workers) {
                serial.use_threads(options.workers);
                let file =
                    SpillFile::new(options.checkpoint.as_deref(), node.state_index, options.memory / 4);
                serial.spill_to(spill.insert(Arc::new(file)).clone());
            }
        }
        Self { node: node.clone(), slot: Arc::new(state.into()), shard, spill }
    }

    pub(crate) fn save(&self) -> Result<Option<Saved>> {
        let save = || -> Result<_, StepError> {
            self.spill.iter().try_for_each(|spill| spill.sync())?;
            Ok(match &*self.slot.lock() {
                State::Serial(serial) if self.shard.index < self.shard.count => {
                    Some(Piece::Serial(serial.save()?.into()))
                }
                State::Scan(scanner) if self.shard.index < self.shard.count => scanner.save()?,
                _ => None,
            })
        };
        let piece = save().map_err(|cause| Error::step(&self.node.label, cause))?;
        Ok(piece.map(|piece| Saved { step: self.node.state_index, piece }))
    }

    /// Takes this worker's share of what any number of workers saved.
    pub(crate) fn load(&self, saved: &[Saved]) -> Result<()> {
        if self.shard.index >= self.shard.count {
            return Ok(());
        }
        let pieces =
            saved.iter().filter(|saved| saved.step == self.node.state_index).map(|saved| &saved.piece);
        let replication = |piece: &Piece| {
            if let Piece::Scan { replication, .. } = piece { Some(*replication) } else { None }
        };
        // A worker that has had no rows of the current replication still holds those of an earlier one.
        let current = pieces.clone().filter_map(replication).max();
        // Any worker may go on with a piece that is merged at the end.
        let is_own = |at: usize| {
            self.node.sharding() != Some(Sharding::Reduced) || at % self.shard.count == self.shard.index
        };
        let mut pieces =
            pieces.enumerate().filter(|&(at, piece)| is_own(at) && replication(piece) == current);
        let loaded = pieces.try_for_each(|(_, piece)| match (&mut *self.slot.lock(), piece) {
            (State::Serial(serial), Piece::Serial(bytes)) => serial.load(bytes),
            (State::Serial(serial), Piece::SerialOfFormat1(bytes)) => serial.load_format_1(bytes),
            (State::Scan(scanner), Piece::Scan { replication, rows }) => {
                scanner.load(*replication, &rows.0, self.shard)
            }
            _ => Err(mismatch().into()),
        });
        loaded.map_err(|cause| Error::step(&self.node.label, cause))
    }
}

pub(crate) fn mismatch() -> ArrowError {
    ArrowError::SchemaError("the step's state is of another kind".into())
}
