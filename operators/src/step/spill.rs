//! Room on disk for rows that do not fit in memory.

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

use super::StepError;

/// Where a batch lies in a [`Spill`]. It stays valid in a checkpoint.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Block {
    /// Its first byte.
    pub offset: u64,
    /// Its bytes.
    pub length: usize,
    /// Their hash.
    pub checksum: u64,
}

/// One step's rows on disk. The engine removes them when the job ends.
pub trait Spill: Send + Sync {
    /// The bytes of rows that the step may hold in memory.
    fn budget(&self) -> usize;

    /// Stores a batch.
    fn write(&self, batch: RecordBatch) -> Result<Block, StepError>;

    /// The batch that was stored.
    fn read(&self, block: Block) -> Result<RecordBatch, StepError>;
}
