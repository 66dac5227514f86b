//! What flows between operators.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sortilege_operators::step::Batch;
use timely::dataflow::Stream;

use super::credit::Lease;
use super::position::Position;
use super::wire;
use crate::Error;

/// Chunks in the order of their positions, with gaps where other workers' belong.
pub(super) type Chunks<'scope> = Stream<'scope, u64, Vec<Chunk>>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Chunk {
    pub(super) position: Position,
    pub(super) content: Content,
    /// Its producer's credit, which comes back when every holder has let go.
    #[serde(skip)]
    pub(super) lease: Option<Arc<Lease>>,
}

impl Chunk {
    pub(super) fn rows(&self) -> usize {
        if let Content::Rows(batch) = &self.content { batch.rows() } else { 0 }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Content {
    Rows(Batch),
    /// Only fills its position.
    Nothing,
    /// Ends a stripe, and with it the sinks' parts.
    Cut,
    /// Comes after all rows.
    End,
    /// Failures keep their place in the order, so that the one reported is the input's first.
    Failed(#[serde(with = "wire::error")] Error),
}
