//! What flows between operators.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sortilege_operators::step::Batch;
use sortilege_operators::step::Parcel;
use timely::dataflow::Stream;

use super::credit::Lease;
use super::position::Position;
use super::wire;
use crate::Control;
use crate::Error;
use crate::plan::Input;
use crate::plan::Outcome;

/// Chunks in the order of their positions, with gaps where other workers' belong.
pub(super) type Chunks<'scope> = Stream<'scope, u64, Vec<Chunk>>;

/// Makes a chunk's rows from the answers of all of a step's shards.
pub(super) type Finish = Box<dyn FnOnce(Vec<Parcel>, &Control) -> crate::Result<Outcome>>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Chunk {
    pub(super) position: Position,
    pub(super) content: Content,
    /// Its producer's credit, which comes back when every holder has let go.
    #[serde(skip)]
    pub(super) lease: Option<Arc<Lease>>,
}

impl Chunk {
    /// The chunks that take its place: one for each batch and for any failure, and then `closing`.
    pub(super) fn replace(self, outcome: Outcome, closing: Option<Content>) -> Vec<Self> {
        let rows = outcome.batches.into_iter().filter(|batch| batch.rows() > 0).map(Content::Rows);
        let mut contents: Vec<_> = rows.chain(outcome.failure.map(Content::Failed)).chain(closing).collect();
        if contents.is_empty() {
            contents.push(Content::Nothing);
        }
        let last = contents.len() - 1;
        let child = |(at, content)| Self {
            position: self.position.child(at as u64, at == last),
            content,
            lease: self.lease.clone(),
        };
        contents.into_iter().enumerate().map(child).collect()
    }

    pub(super) fn rows(&self) -> usize {
        if let Content::Rows(batch) = &self.content { batch.rows() } else { 0 }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "nearly all of them are rows")]
pub(super) enum Content {
    Rows(Batch),
    /// A turn for the step that generates rows once the input has ended: its place in the plan.
    Turn(usize),
    /// Only fills its position.
    Nothing,
    /// Ends a stripe, and with it the sinks' parts.
    Cut,
    /// Comes after all rows.
    End,
    /// Failures keep their place in the order, so that the one reported is the input's first.
    Failed(#[serde(with = "wire::error")] Error),
    /// Rows that the next stage makes when it has credit for them. They stay on their worker.
    #[serde(skip)]
    Deferred(Arc<Mutex<Option<Input>>>),
}
