//! What a stage works on at a time.

use std::sync::Arc;

use super::chunk::Content;
use super::credit::Lease;
use super::position::Position;
use crate::plan::Input;

/// A split or a chunk, from which a stage makes one chunk or more.
pub(super) struct Task {
    pub(super) position: Position,
    pub(super) input: TaskInput,
    pub(super) lease: Option<Arc<Lease>>,
}

#[allow(clippy::large_enum_variant, reason = "nearly all hold a batch, which a box would only slow")]
pub(super) enum TaskInput {
    Batches(Input),
    Content(Content),
}
