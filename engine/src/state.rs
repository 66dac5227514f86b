//! The state that one worker holds for a step, and its form in a checkpoint.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::error::ArrowError;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use sortilege_operators::columns::{Stored, keys};
use sortilege_operators::step::saved::SavedScan;
use sortilege_operators::step::{Batch, RowStatus, ScanStep};
use sortilege_operators::step::{Kernel, Scan, Serial, StepError};

use crate::plan::Node;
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
}

/// It outlasts the dataflow of a round. Only its worker locks it.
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
        }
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

/// The rows that belong to each of `shards` workers, by their keys.
pub(crate) fn routes(keys: &[ArrayRef], shards: usize) -> Result<Vec<UInt32Array>, ArrowError> {
    let ids = keys::identities(keys)?;
    let mut routes: Vec<_> = (0..shards).map(|_| Vec::with_capacity(2 * ids.len() / shards)).collect();
    for (row, id) in ids.into_iter().enumerate() {
        let hash = id.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
        routes[((hash * shards as u64) >> 32) as usize].push(row as u32);
    }
    Ok(routes.into_iter().map(UInt32Array::from).collect())
}

/// One worker's states. Those that have no keys are with the first worker.
pub(crate) struct Shard {
    nodes: Vec<Arc<Node>>,
    pub(crate) slots: Vec<Slot>,
    index: usize,
    count: usize,
}

impl Shard {
    pub(crate) fn new(nodes: &[Arc<Node>], index: usize, count: usize) -> Self {
        Self { nodes: nodes.to_vec(), slots: slots(nodes), index, count }
    }

    /// Visits the states that this worker has a share of, each with its number.
    fn each(&self, mut visit: impl FnMut(usize, &mut State) -> Result<(), StepError>) -> Result<()> {
        let stateful = self.nodes.iter().zip(&self.slots).filter(|(node, _)| node.has_state());
        for (step, (node, slot)) in stateful.enumerate() {
            if self.index == 0 || matches!(&node.kernel, Kernel::Scan(scan) if !scan.by().is_empty()) {
                visit(step, &mut slot.lock()).map_err(|cause| Error::step(&node.label, cause))?;
            }
        }
        Ok(())
    }

    pub(crate) fn save(&self) -> Result<Vec<Saved>> {
        let mut saved = Vec::new();
        self.each(|step, state| {
            let piece = match state {
                State::None => None,
                State::Serial(serial) => Some(Piece::Serial(serial.save()?.into())),
                State::Scan(Scanner { scan, replication, .. }) => {
                    let SavedScan { keys: mut columns, states } = scan.save()?;
                    let rows = arrow::array::Array::len(&states);
                    columns.push(Arc::new(states));
                    (rows > 0)
                        .then(|| Stored::columns(columns, rows))
                        .transpose()?
                        .map(|rows| Piece::Scan { replication: *replication, rows })
                }
            };
            saved.extend(piece.map(|piece| Saved { step, piece }));
            Ok(())
        })?;
        Ok(saved)
    }

    /// Takes this worker's share of what any number of workers saved.
    pub(crate) fn load(&self, saved: &[Saved]) -> Result<()> {
        let mismatch = || ArrowError::SchemaError("the saved state is of another kind".into());
        self.each(|step, state| {
            let pieces = saved.iter().filter(|saved| saved.step == step).map(|saved| &saved.piece);
            // A worker that has had no rows of the current replication still holds those of an earlier one.
            let current = pieces
                .clone()
                .filter_map(|piece| {
                    if let Piece::Scan { replication, .. } = piece { Some(*replication) } else { None }
                })
                .max();
            for piece in pieces {
                match (&mut *state, piece) {
                    (State::Serial(serial), Piece::Serial(bytes)) => serial.load(bytes)?,
                    (State::Serial(serial), Piece::SerialOfFormat1(bytes)) => serial.load_format_1(bytes)?,
                    (State::Scan(_), Piece::Scan { replication, .. }) if Some(*replication) != current => {}
                    (State::Scan(scanner), Piece::Scan { replication, rows: Stored(all) }) => {
                        scanner.replication = *replication;
                        let own = match all.columns() {
                            [] | [_] => all.clone(),
                            [keys @ .., _] => take_record_batch(all, &routes(keys, self.count)?[self.index])?,
                        };
                        let (states, keys) = own.columns().split_last().ok_or_else(mismatch)?;
                        let states = states.as_binary_opt().ok_or_else(mismatch)?.clone();
                        scanner.scan.load(&SavedScan { keys: keys.to_vec(), states })?;
                    }
                    _ => return Err(mismatch().into()),
                }
            }
            Ok(())
        })
    }
}
