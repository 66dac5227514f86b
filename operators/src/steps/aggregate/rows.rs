//! Rows as accumulators take them.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::take_arrays;
use arrow::datatypes::{Decimal128Type, Float64Type, Int64Type};
use arrow::error::ArrowError;

use crate::bits::set_rows;
use crate::columns::nested;
use crate::simd::{LOOKAHEAD, UNCACHED_BYTES, prefetch};
use crate::step::Order;

/// Rows to add: their keys, their functions' arguments, and which of them count.
pub(super) struct Rows {
    pub(super) keys: Vec<ArrayRef>,
    pub(super) arguments: Vec<ArrayRef>,
    /// Null for a row that `count()` leaves out.
    pub(super) counted: Option<NullBuffer>,
    /// Whether the counts already hold all these rows, null or not.
    pub(super) are_counted: bool,
    pub(super) len: usize,
    /// That of the first row.
    pub(super) order: Order,
}

impl Rows {
    /// The rows that are valid in `kept`, or all.
    pub(super) fn only(self, kept: Option<NullBuffer>) -> Result<Self, ArrowError> {
        let Some(kept) = kept else { return Ok(self) };
        let rows = set_rows(kept.inner());
        let counted = self.counted.and_then(|counted| nested::take_nulls(&counted, &rows));
        let rows = UInt32Array::from(rows);
        Ok(Self {
            keys: take_arrays(&self.keys, &rows, None)?,
            arguments: take_arrays(&self.arguments, &rows, None)?,
            counted,
            len: rows.len(),
            ..self
        })
    }
}

/// Visits the slot and the value of each row that is not null.
#[inline(always)]
pub(super) fn each_valid<T>(
    slots: &[u32],
    values: impl Iterator<Item = T>,
    nulls: Option<&NullBuffer>,
    mut visit: impl FnMut(u32, T),
) {
    for (row, (&slot, value)) in slots.iter().zip(values).enumerate() {
        if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            visit(slot, value);
        }
    }
}

/// As [`each_valid`], with the state of each row's slot. If the states are too many for the cache, each is
/// asked for some rows before its turn.
#[inline(always)]
pub(super) fn each_state<S, T>(
    states: &mut [S],
    slots: &[u32],
    values: impl Iterator<Item = T>,
    nulls: Option<&NullBuffer>,
    mut visit: impl FnMut(&mut S, u32, T),
) {
    let Some(ahead) = slots.get(LOOKAHEAD..).filter(|_| size_of_val(states) > UNCACHED_BYTES) else {
        return each_valid(
            slots,
            values,
            nulls,
            #[inline(always)]
            |slot, value| visit(&mut states[slot as usize], slot, value),
        );
    };
    each_valid(
        slots,
        values.enumerate(),
        nulls,
        #[inline(always)]
        |slot, (row, value)| {
            prefetch(states.as_ptr().wrapping_add(*ahead.get(row).unwrap_or(&slot) as usize));
            visit(&mut states[slot as usize], slot, value);
        },
    );
}

/// An int64 or float64 column as *tags*: integers that have the order of its values. NaN is the greatest.
pub(super) struct Tags {
    bits: ScalarBuffer<i64>,
    float: bool,
}

impl Tags {
    pub(super) fn of(values: &dyn Array) -> Self {
        match values.as_primitive_opt::<Float64Type>() {
            Some(floats) => Self { bits: floats.values().inner().clone().into(), float: true },
            None => Self { bits: values.as_primitive::<Int64Type>().values().clone(), float: false },
        }
    }

    #[inline(always)]
    pub(super) fn iter(&self) -> impl Iterator<Item = i64> {
        let float = self.float;
        self.bits.iter().map(move |&bits| if float { float_tag(f64::from_bits(bits as u64)) } else { bits })
    }
}

/// As [`Tags`], for decimals too.
pub(super) fn wide_tags(values: &dyn Array) -> ScalarBuffer<i128> {
    match values.as_primitive_opt::<Decimal128Type>() {
        Some(decimals) => decimals.values().clone(),
        None => Tags::of(values).iter().map(i128::from).collect(),
    }
}

#[inline(always)]
pub(crate) fn float_tag(value: f64) -> i64 {
    flip_negative(if value.is_nan() { f64::NAN } else { value }.to_bits() as i64)
}

#[inline(always)]
pub(crate) fn tagged_float(tag: i64) -> f64 {
    f64::from_bits(flip_negative(tag) as u64)
}

/// The bits of negative floats run backwards. This turns them around, and back again.
#[inline(always)]
fn flip_negative(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}
