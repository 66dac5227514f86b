//! What a step may ask of differential dataflow, which the engine supplies.

use std::sync::Arc;

use super::StepError;

/// Says what an amount counts: the accumulator that it belongs to, and a tag within that.
pub type Item = (u32, i64);

/// A group's results, as the bits of each.
pub type Results = Vec<Option<u64>>;

/// Computes a group's results from the amount of each of its items, in ascending order of item.
pub type Reduce = Arc<dyn Fn(&[(Item, i128)]) -> Results + Send + Sync>;

/// From a time on, a group has `amount` more of an item: ((group, item), time, amount).
pub type Update = ((Vec<u8>, Item), u64, i128);

/// From a time on, a group has these results (1) or has them no longer (-1).
pub type Change = ((Vec<u8>, Results), u64, isize);

/// Keeps each group's results up to date as amounts are added and retracted.
pub trait Differential: Send {
    /// Takes in updates, none earlier than the last `end`, and returns the changes before `end`.
    fn advance(&mut self, updates: Vec<Update>, end: u64) -> Result<Vec<Change>, StepError>;
}

/// Starts a computation.
pub type StartDifferential = fn(Reduce) -> Box<dyn Differential>;
