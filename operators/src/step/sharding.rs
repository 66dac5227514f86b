//! How the work of a [`SerialStep`](super::SerialStep) is spread over workers.
//!
//! However it is spread, the step gives the rows that one worker would, in the same order.

use arrow::array::ArrayRef;
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Batch, BatchSize, Parcel, RowStatus, StepError};
use crate::columns::keys;

/// Where a step's state is kept.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sharding {
    /// One worker gets all rows, in order.
    Gathered,
    /// One worker in each process gets a [range](super::SerialStep::ranges) of the rows, in order. The results
    /// of one range follow those of another. With a checkpoint it is `Gathered`, as only one process has that.
    Ranged,
    /// Each worker takes in its own rows, and the states are merged at the end. See [`Reducer`].
    Reduced,
    /// Rows stay where they are, and send requests to the state. See [`Router`].
    Routed {
        /// Whether the state is divided by key. If not, the first worker has it.
        keyed: bool,
    },
    /// Rows wait where they are, until all workers are done. See [`CollectiveStep`](super::CollectiveStep).
    Collective,
}

/// One of the parts that a state is divided into.
#[derive(Debug, Clone, Copy)]
pub struct Shard {
    /// Its number, from 0.
    pub index: usize,
    /// The number of parts.
    pub count: usize,
}

impl Shard {
    /// An undivided state.
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// Which of `rows` rows belong to each of `count` shards, by their keys.
    pub fn routes(keys: &[ArrayRef], rows: usize, count: usize) -> Result<Vec<Vec<u32>>, ArrowError> {
        let mut routes: Vec<_> = (0..count).map(|_| Vec::with_capacity(2 * rows / count)).collect();
        if count == 1 || keys.is_empty() {
            routes[0].extend(0..rows as u32);
            return Ok(routes);
        }
        for (row, id) in (0..).zip(keys::identities(keys)?) {
            let hash = id.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
            routes[((hash * count as u64) >> 32) as usize].push(row);
        }
        Ok(routes)
    }

    /// The rows that belong to this shard.
    pub fn own_rows(self, keys: &[ArrayRef], rows: usize) -> Result<Vec<u32>, ArrowError> {
        Ok(Self::routes(keys, rows, self.count)?.swap_remove(self.index))
    }
}

/// A key that stands for some of a state.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeySample {
    /// Bytes that sort as the results do.
    pub key: ByteBuf,
    /// The work that it stands for, counted in groups.
    pub weight: u64,
}

/// What a worker tells all others about its state, before they divide theirs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Survey {
    /// Keys from which to choose ranges of equal work.
    pub keys: Vec<KeySample>,
    /// Anything else, for the step alone to read.
    pub note: ByteBuf,
}

/// A state that does not depend on the order of its rows, and whose results are sorted by key.
///
/// When the input ends, the keys are cut into ranges. A new state absorbs each worker's part of one
/// range, and gives that range's results.
pub trait Reducer {
    /// Ends the input of one of this many `workers`.
    fn survey(&mut self, workers: usize) -> Result<Survey, StepError>;

    /// Gives up the state, in one part for the keys below each of `splitters` and one for the rest.
    /// `notes` are from the surveys of all workers.
    fn divide(&mut self, splitters: &[ByteBuf], notes: &[ByteBuf]) -> Result<Vec<Parcel>, StepError>;

    /// Takes in such a part.
    fn absorb(&mut self, part: Parcel) -> Result<(), StepError>;
}

/// Makes a batch's results from the answers of all shards. Rows that it adds before a
/// [fatal row](StepError::Fatal) still count.
pub type Join = Box<dyn FnOnce(Vec<Parcel>, &mut RowStatus, &mut Vec<Batch>) -> Result<(), StepError>>;

/// A state that is asked about each batch. Every shard answers in the order of the input.
pub trait Router {
    /// Says which shard this is, before any state is loaded. A load then keeps only what belongs here.
    fn assign(&mut self, shard: Shard);

    /// A request for each of `shards`, about a batch or else about the end of the input.
    fn ask(
        &self,
        batch: Option<&Batch>,
        status: &mut RowStatus,
        shards: usize,
        size: BatchSize,
    ) -> Result<(Vec<Parcel>, Join), StepError>;

    /// Moves the state on by one request.
    fn answer(&mut self, request: Parcel) -> Result<Parcel, StepError>;
}
