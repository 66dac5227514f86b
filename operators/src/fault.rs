//! Why a row cannot be computed.

use serde::{Deserialize, Serialize};

/// The most values that a step makes for one row.
pub const MAX_ROW_VALUES: usize = 1 << 28;

/// What is wrong with a bad row.
#[derive(Debug, Clone, PartialEq, thiserror::Error, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the messages say it")]
#[non_exhaustive]
pub enum Fault {
    #[error("the logit of class {class} is {value}")]
    Logit { class: usize, value: f64 },
    #[error("the weight of class {class} is {value:?}, but must be finite and not negative")]
    Weight { class: usize, value: f64 },
    #[error("entry {class} is {value:?}, but a CDF is finite, not negative and never decreases")]
    Cdf { class: usize, value: f64 },
    #[error("no class is possible")]
    NoPossibleClass,
    #[error("{wanted} draws are wanted, but only {possible} classes are possible; `at_most` allows fewer")]
    TooFewClasses { wanted: usize, possible: usize },
    #[error("it has {found} elements, but must have {expected}")]
    Length { found: usize, expected: usize },
    #[error("the choice `{0}` is not one of the classes")]
    UnknownChoice(String),
    #[error("table `{table}` has nothing for `{value}`")]
    Unmatched { table: String, value: String },
    #[error("this group came before; the rows of a group must be consecutive")]
    GroupReturns,
    #[error("its window has closed, as a row with a later time came before")]
    Late,
    #[error("its windows do not fit the range of its type")]
    WindowRange,
    #[error("{0}")]
    Expression(String),
    #[error("the sum overflows")]
    SumOverflow,
    #[error("the index outgrows int32; set `dtype` to int64")]
    IndexOverflow,
    #[error("it has {found} values across the axis, where earlier ones have {expected}")]
    Ragged { found: usize, expected: usize },
    #[error("[{low:?}, {high:?}) holds no value of this `dtype`, or is beyond its range")]
    EmptyInterval { low: f64, high: f64 },
    #[error("the shape has more than {} values", MAX_ROW_VALUES)]
    ShapeTooLarge,
    #[error("`diag` needs {needed} values, but the shape has {size}")]
    DiagTooLong { needed: u64, size: usize },
    #[error("`end` - `start` is {length:?}, but must be finite and not negative")]
    Period { length: f64 },
    #[error("the key is null")]
    NullKey,
    #[error("`{setting}` is null")]
    NullSetting { setting: String },
    #[error("`{setting}` is {value:?}, but must be {expected}")]
    OutOfRange { setting: String, value: f64, expected: String },
    #[error(
        "its key is also that of row {row} of {input}, so the two would share their random numbers; add a column to `key`, or give the step `per` if they are meant to"
    )]
    RepeatedKey { row: u64, input: String },
    #[error(
        "it is null for the empty periods, of which the first is {period}, so they would drop out; give the aggregate that made it `if_empty = 0`, or filter or coalesce it"
    )]
    EmptyPeriod { period: String },
    #[error("`choice` varies within its group; if the column flags the chosen row, give it as `chosen`")]
    ChoiceVaries,
    #[error("`per` varies within its group")]
    PerVaries,
    #[error("`chosen` must flag one class, but flags {0}")]
    Chosen(usize),
    #[error("several classes have the label `{0}`, so without replacement it does not say which was taken")]
    AmbiguousChoice(String),
    #[error(
        "{draws} draws for each of its {vectors} vectors are more than the {} that a row may have",
        MAX_ROW_VALUES
    )]
    TooManyDraws { draws: usize, vectors: usize },
    #[error("{0}")]
    Parameters(String),
    #[error("in pass {pass}, {fault}")]
    InPass { pass: u64, fault: Box<Fault> },
    #[error("it lists class {class}, but the row has {count} classes, which are numbered from 0")]
    NoSuchClass { class: String, count: usize },
}

/// The bad rows that a kernel found, by their position in its input.
pub type RowFaults = Vec<(usize, Fault)>;

impl Fault {
    /// The class whose value is at fault.
    pub fn class(&self) -> Option<usize> {
        match self {
            Self::Logit { class, .. } | Self::Weight { class, .. } | Self::Cdf { class, .. } => Some(*class),
            _ => None,
        }
    }
}
