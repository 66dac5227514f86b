//! What the processes of a run settle before it starts.

use serde::{Deserialize, Serialize};

use crate::cluster::Peers;
use crate::plan::Identity;
use crate::{Error, Result, RunOptions};

/// The options that decide how the input is cut, and so must be the same everywhere.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Shape([usize; 3]);

impl Shape {
    fn of(options: &RunOptions) -> Self {
        Self([options.workers, options.batch_rows, options.memory])
    }

    pub(super) fn apply(self, options: &mut RunOptions) {
        [options.workers, options.batch_rows, options.memory] = self.0;
    }
}

/// What a process was asked to do.
#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    identity: Identity,
    seed: Option<u64>,
    checkpointed: bool,
    shape: Shape,
}

impl Offer {
    pub(super) fn new(identity: Identity, seed: Option<u64>, options: &RunOptions) -> Self {
        Self { identity, seed, checkpointed: options.checkpoint.is_some(), shape: Shape::of(options) }
    }

    /// For the leader: checks the others' offers against its own, and takes the least of each option.
    pub(super) fn settle(&self, peers: &Peers) -> Result<Shape> {
        let mut least = self.shape.0;
        for process in 1..peers.count() {
            let other: Self = peers.hear(process)?;
            let seed = (other.seed != self.seed).then_some("the seed");
            let checkpoint =
                (other.checkpointed != self.checkpointed).then_some("whether there is a checkpoint");
            if let Some(what) = self.identity.difference(&other.identity).or(seed).or(checkpoint) {
                return Err(Error::invalid(
                    peers.name(process),
                    format!("{what} is not the same as in process 0"),
                ));
            }
            least = std::array::from_fn(|at| least[at].min(other.shape.0[at]));
        }
        Ok(Shape(least))
    }
}
