//! What flows between the operators of one worker.

use std::sync::Arc;

use sortilege_operators::step::Batch;
use timely::dataflow::Stream;

use super::credit::Lease;
use super::position::Position;
use crate::Error;

/// Chunks in the order of their positions, with gaps where other workers' belong.
pub(super) type Chunks<'scope> = Stream<'scope, u64, Vec<Chunk>>;

#[derive(Clone)]
pub(super) struct Chunk {
    pub(super) position: Position,
    pub(super) content: Content,
    /// Its producer's credit, which comes back when every holder has let go.
    pub(super) lease: Arc<Lease>,
}

#[derive(Clone)]
pub(super) enum Content {
    Rows(Batch),
    /// Only fills its position.
    Nothing,
    /// Comes after all rows.
    End,
    /// Failures keep their place in the order, so that the one reported is the input's first.
    Failed(Error),
}
