//! The values of numeric settings, and their limits.

use arrow::array::{Array, AsArray, Float64Array, Int64Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use fearless_simd::{f64x8, prelude::*};

use crate::fault::{Fault, MAX_ROW_VALUES};
use crate::kernels::{Bounds, PerRow};
use crate::simd::vectorized;

/// Whether a column of this type can be read as numbers.
pub fn is_number(data_type: &DataType) -> bool {
    data_type.is_numeric() || data_type.is_null()
}

/// A column of numbers as float64.
pub fn doubles(array: &dyn Array) -> Result<Float64Array, ArrowError> {
    Ok(cast(array, &DataType::Float64)?.as_primitive().clone())
}

/// As [`doubles`], with each narrow float as the shortest decimal that rounds to it.
pub(crate) fn shortest_decimals(array: &dyn Array) -> Result<Float64Array, ArrowError> {
    let shortest: fn(f64) -> Option<f64> = match array.data_type() {
        DataType::Float32 => |value| (value as f32).to_string().parse().ok(),
        DataType::Float16 => |value| {
            let mut rounded = (0..5).filter_map(|digits| format!("{value:.digits$e}").parse().ok());
            rounded.find(|&rounded| half::f16::from_f64(rounded).to_f64() == value)
        },
        _ => return doubles(array),
    };
    // Columns of settings hold few different values, and printing each is slow.
    let mut known = hashbrown::HashMap::new();
    let (_, values, nulls) = doubles(array)?.into_parts();
    let values = values
        .iter()
        .map(|&value| *known.entry(value.to_bits()).or_insert_with(|| shortest(value).unwrap_or(value)));
    Ok(Float64Array::new(values.collect(), nulls))
}

/// The least value that is not null. Arrow's own kernel is built for the baseline instruction set alone.
pub(crate) fn least(integers: &Int64Array) -> Option<i64> {
    match (integers.null_count(), integers.values()) {
        (0, values) => values
            .first()
            .map(|&first| vectorized!(_ => values.iter().fold(first, |least, &value| least.min(value)))),
        _ => arrow::compute::min(integers),
    }
}

/// The values that a numeric setting may take.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Completes "must be".
    pub expected: &'static str,
    /// The test: for an interval, or for the whole numbers in one. NaN must fail it.
    pub accepts: fn(f64) -> bool,
    /// The value when the setting is absent. Kernels also see it in place of a bad one.
    pub default: f64,
}

impl Limits {
    /// A finite number that is not negative.
    pub const fn not_negative(default: f64) -> Self {
        Self { expected: "finite and not negative", accepts: |x| (0.0..f64::INFINITY).contains(&x), default }
    }

    /// A number from 0 to 1.
    pub const fn probability(default: f64) -> Self {
        Self { expected: "from 0 to 1", accepts: |x| (0.0..=1.0).contains(&x), default }
    }

    /// Any finite number.
    pub const fn finite(default: f64) -> Self {
        Self { expected: "finite", accepts: f64::is_finite, default }
    }

    /// A number of values for one row.
    pub const fn count(default: f64) -> Self {
        let accepts = |x: f64| (0.0..=MAX_ROW_VALUES as f64).contains(&x) && x == f64::from(x as u32);
        Self { expected: "a whole number from 0 to 268435456", accepts, default }
    }

    /// Whether every value passes. Limits are an interval, perhaps of whole numbers only, so its
    /// ends and one fraction stand for all values.
    pub fn accepts_all(&self, values: &[f64]) -> bool {
        let Some(&first) = values.first() else { return true };
        let (chunks, rest) = values.as_chunks::<8>();
        let witnesses = vectorized!(simd => {
            let [mut least, mut greatest, mut fraction, mut nan] = [f64x8::splat(simd, first); 4];
            for chunk in chunks {
                let values = f64x8::from_slice(simd, chunk);
                least = least.min(values);
                greatest = greatest.max(values);
                fraction = values.simd_eq(values.floor()).select(fraction, values);
                nan = values.is_nan().select(values, nan);
            }
            [least.to_array(), greatest.to_array(), fraction.to_array(), nan.to_array()]
        });
        witnesses.as_flattened().iter().chain(rest).all(|&value| (self.accepts)(value))
    }

    /// The fault of a row whose `setting` has this value.
    pub fn fault(&self, setting: &str, value: f64) -> Fault {
        Fault::OutOfRange { setting: setting.into(), value, expected: self.expected.into() }
    }
}

/// A numeric setting's values for one batch, all within its limits.
#[derive(Debug, Clone)]
pub enum Numbers {
    /// From a constant.
    Same(f64),
    /// From a column.
    Each(ScalarBuffer<f64>),
}

impl Numbers {
    /// The values as kernels take them.
    #[inline]
    pub fn per_row(&self) -> PerRow<'_> {
        match self {
            Self::Same(value) => PerRow::Same(*value),
            Self::Each(values) => PerRow::Each(values),
        }
    }

    /// One row's value.
    #[inline]
    pub fn get(&self, row: usize) -> f64 {
        self.per_row().get(row)
    }

    /// Rows with these lengths.
    pub fn as_lengths(&self, rows: usize) -> Bounds {
        match self {
            Self::Same(width) => Bounds::Fixed { rows, width: *width as usize },
            Self::Each(lengths) => Bounds::from_lengths(lengths.iter().map(|&length| length as usize)),
        }
    }
}
