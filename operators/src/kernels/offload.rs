//! What steps may ask of a GPU, which a connector supplies.
//!
//! A device does the float64 arithmetic that defines each result, in the same order. It leaves bad
//! rows to the CPU, which says what is wrong with them.

use std::fmt::Debug;
use std::ops::Range;

use crate::kernels::{Bounds, Draws, PerRow, Real, Rows, exp, exp2};

/// Why a device cannot work.
pub type DeviceError = Box<dyn std::error::Error + Send + Sync>;

/// One or more devices. Several threads may give it tasks at once.
pub trait Offload: Debug + Send + Sync {
    /// What `--device` calls it.
    fn name(&self) -> &str;

    /// Finds the devices and gets them ready, unless that has been done.
    fn open(&self) -> Result<(), DeviceError>;

    /// Does a task, and returns its bad rows in order. Their results are unspecified.
    fn run(&self, task: &Task, results: &mut Results) -> Result<Vec<usize>, DeviceError>;
}

/// What to make of each row.
#[derive(Debug, Clone, Copy, PartialEq)]
#[allow(missing_docs, reason = "the fields are the steps' settings")]
pub enum Work {
    /// Draws from logits, and perhaps the float64 probability of each.
    Sample { probabilities: bool },
    /// The CDF of logits, in float32 if `single` and else in float64.
    Cdf { normalize: bool, single: bool },
    /// Draws from a CDF.
    Multinomial,
    /// Draws for all rows from one CDF, which is known to be good.
    SharedCdf,
}

/// How values are stored.
#[derive(Debug, Clone, Copy, PartialEq)]
#[allow(missing_docs, reason = "named after their types")]
pub enum Element {
    Float32,
    Float64,
    Float16,
    Bfloat16,
}

impl Element {
    /// The size of one value.
    pub fn bytes(self) -> usize {
        match self {
            Self::Float64 => 8,
            Self::Float32 => 4,
            Self::Float16 | Self::Bfloat16 => 2,
        }
    }
}

/// The values of a range of rows, as they are stored.
#[derive(Debug, Clone)]
pub struct Values<'a> {
    /// Their type.
    pub element: Element,
    /// They begin with the first row of `rows`.
    pub bytes: &'a [u8],
    /// Where all rows lie.
    pub bounds: &'a Bounds,
    /// The rows held.
    pub rows: Range<usize>,
}

impl<'a, T: Real> From<&Rows<'a, T>> for Values<'a> {
    fn from(rows: &Rows<'a, T>) -> Self {
        let element = if T::DOUBLE { Element::Float64 } else { Element::Float32 };
        let range = rows.range();
        Self {
            element,
            bytes: bytemuck::cast_slice(rows.onward(range.start)),
            bounds: rows.bounds(),
            rows: range,
        }
    }
}

/// Some rows, and what to make of them.
#[derive(Debug, Clone)]
pub struct Task<'a> {
    /// What to make.
    pub work: Work,
    /// The rows; or for [`Work::SharedCdf`] the one CDF, with rows of no values.
    pub values: Values<'a>,
    /// Divides logits.
    pub temperature: PerRow<'a>,
    /// Unless the work is [`Work::Cdf`].
    pub draws: Option<Draws<'a>>,
}

/// Where the results for all rows of a batch go. What the work does not make is empty.
#[derive(Debug)]
pub struct Results<'a> {
    /// One for each slot.
    pub classes: &'a mut [i32],
    /// The bytes of a probability for each slot, or of a CDF entry for each value.
    pub floats: &'a mut [u8],
}

/// The numbers that define the float32 pass, by the names that kernels know them by.
pub const EXP2_CONSTANTS: [(&str, &[f32]); 4] = [
    ("EXP2_SERIES", &exp2::SERIES),
    ("EXP2_OFFSET", &[exp2::OFFSET]),
    ("MOST_BASE", &[exp2::MOST_BASE]),
    ("BASE_MARGIN", &[exp2::BASE_MARGIN]),
];

/// The numbers that define the exponential, by the names that kernels know them by.
pub const EXP_CONSTANTS: [(&str, &[f64]); 4] = [
    ("EXP_DOUBLE", exp::DOUBLE),
    ("EXP_SINGLE", exp::SINGLE),
    ("LN_2", &exp::LN_2),
    ("EXP_LOWEST", &[exp::LOWEST]),
];
