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
use sortilege_operators::step::{Kernel, Scan, Serial, StepError};

use crate::plan::Node;
use crate::{Error, Result, differential};

pub(crate) enum State {
    None,
    Scan(Box<dyn Scan>),
    Serial(Box<dyn Serial>),
}

/// It outlasts the dataflow of a round. Only its worker locks it.
pub(crate) type Slot = Arc<Mutex<State>>;

/// A piece of the state of the `step`-th step that has any.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Saved {
    step: usize,
    piece: Piece,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Piece {
    /// Key columns, and then the state of each key.
    Scan(Stored),
    Serial(ByteBuf),
}

impl State {
    /// The state before the first row.
    pub(crate) fn start(node: &Node) -> Self {
        match &node.kernel {
            Kernel::Row(_) | Kernel::Expand(_) => Self::None,
            Kernel::Scan(step) => Self::Scan(step.clone().start()),
            Kernel::Serial(step) => Self::Serial(step.clone().start(differential::start)),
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
                State::Scan(scan) => {
                    let SavedScan { keys: mut columns, states } = scan.save()?;
                    let rows = arrow::array::Array::len(&states);
                    columns.push(Arc::new(states));
                    (rows > 0).then(|| Stored::columns(columns, rows)).transpose()?.map(Piece::Scan)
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
            for Saved { piece, .. } in saved.iter().filter(|saved| saved.step == step) {
                match (&mut *state, piece) {
                    (State::Serial(serial), Piece::Serial(bytes)) => serial.load(bytes)?,
                    (State::Scan(scan), Piece::Scan(Stored(all))) => {
                        let own = match all.columns() {
                            [] | [_] => all.clone(),
                            [keys @ .., _] => take_record_batch(all, &routes(keys, self.count)?[self.index])?,
                        };
                        let (states, keys) = own.columns().split_last().ok_or_else(mismatch)?;
                        let states = states.as_binary_opt().ok_or_else(mismatch)?.clone();
                        scan.load(&SavedScan { keys: keys.to_vec(), states })?;
                    }
                    _ => return Err(mismatch().into()),
                }
            }
            Ok(())
        })
    }
}
