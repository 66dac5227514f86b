//! What is known of a step's rows before any flow, beyond their columns.
//!
//! The planner hands each step the lineage of its input, and the step updates it for its output.

/// The column that numbers the replications.
pub const REPLICATION: &str = "replication";

/// Where a step's rows come from.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Lineage {
    /// How the replications are told apart.
    pub replications: Replications,
    /// What the rows' identities are made from.
    pub generation: Generation,
    /// Whether rows without an identity may stand for periods that had no events.
    pub placeholders: bool,
    /// The columns that count the passes of the loops around a step, from the outermost. Each has one
    /// value throughout a batch, and no name if the loop has no `index`.
    pub(crate) loops: Vec<Option<String>>,
    /// Whether the rows come only once the whole input has been read.
    pub follows_whole_input: bool,
    /// The columns that `softmax_cdf` has made, which need no check.
    pub(crate) cdfs: Vec<String>,
    /// The columns that are null where an aggregate summed up such a period.
    pub(crate) gaps: Vec<Gap>,
}

/// How the rows of one replication are told from those of another.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Replications {
    /// There is one, or an aggregate has pooled them.
    #[default]
    One,
    /// Each batch belongs to one, and they come in order.
    ByBatch,
    /// An aggregate has left one row of each, so a scan runs across them.
    OneRowEach,
    /// An aggregate has left several rows of each, which only their column tells apart.
    ByColumn,
    /// The rows of all have been put in another order, so only their column says how each draws.
    Mixed,
}

/// What identifies the rows.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Generation {
    /// They are the source's rows.
    #[default]
    Source,
    /// They descend from the source's rows, whose identities theirs are made from.
    Children,
    /// They descend from an aggregate's results, and owe nothing to the source's identities.
    Results,
}

/// A column that may be null because a period had no events.
#[derive(Debug, Clone)]
pub(crate) struct Gap {
    pub(crate) column: String,
    /// The aggregate's own column, from which this one may have been derived.
    pub(crate) origin: String,
    /// The aggregate's keys, which name a period.
    pub(crate) period: Vec<String>,
    /// Whether it is a minimum, so that the least of them is right without the empty periods.
    pub(crate) is_minimum: bool,
}

impl Lineage {
    /// Notes that the step gives several rows for one.
    pub fn multiply_rows(&mut self) {
        if self.generation == Generation::Source {
            self.generation = Generation::Children;
        }
        if self.replications == Replications::OneRowEach {
            self.replications = Replications::ByColumn;
        }
    }

    /// Notes that the step gives its rows in another order, once it has them all.
    pub fn reorder_rows(&mut self) {
        self.follows_whole_input = true;
        if self.generation == Generation::Source {
            self.generation = Generation::Children;
        }
        if self.replications == Replications::ByBatch {
            self.replications = Replications::Mixed;
        }
    }

    /// Inside a loop, text with few values is kept as a dictionary.
    pub(crate) fn is_in_loop(&self) -> bool {
        !self.loops.is_empty()
    }

    /// The first gap among these columns.
    pub(crate) fn gap_in(&self, columns: &[String]) -> Option<&Gap> {
        self.gaps.iter().find(|gap| columns.contains(&gap.column))
    }
}
