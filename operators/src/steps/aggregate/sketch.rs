//! Approximate quantiles, from counts of values that are rounded to ten significant bits.
//!
//! That moves a value by at most 2^-10 of itself, which is under 0.1%. Memory grows with the range
//! of the values, by 512 counts for each doubling, and not with their number.

use std::collections::HashMap;

use arrow::array::Float64Array;
use hashbrown::DefaultHashBuilder;
use serde::{Deserialize, Serialize};

use super::rows::{each_valid, float_tag, tagged_float};
use super::spans::Spans;

const SIGNIFICANT_BITS: u32 = 10;

/// For each slot, how often each rounded value has come, by its tag.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sketch(pub(super) Vec<HashMap<i64, u64, DefaultHashBuilder>>);

impl Sketch {
    pub(super) fn add(&mut self, slots: &[u32], values: &Float64Array) {
        each_valid(slots, values.values().iter(), arrow::array::Array::nulls(values), |slot, &value| {
            *self.0[slot as usize].entry(float_tag(rounded(value))).or_default() += 1;
        });
    }

    /// Adds each slot of `other` to the one of these that `slots` gives for it.
    pub(super) fn merge(&mut self, other: Self, slots: &[u32]) {
        for (&slot, counts) in slots.iter().zip(other.0) {
            counts
                .into_iter()
                .for_each(|(tag, count)| *self.0[slot as usize].entry(tag).or_default() += count);
        }
    }

    /// The quantiles of each span in turn: for each level, the least value that has that share at or below it.
    pub(super) fn quantiles(&self, spans: Spans, levels: &[f64]) -> Float64Array {
        let mut counts = Vec::new();
        let mut quantiles = Vec::with_capacity(spans.len() * levels.len());
        for result in 0..spans.len() {
            counts.clear();
            let slots = spans.slots[spans.range(result)].iter();
            counts.extend(slots.flat_map(|&slot| &self.0[slot as usize]).map(|(&tag, &count)| (tag, count)));
            counts.sort_unstable();
            let mut total = 0;
            for (_, count) in &mut counts {
                total += *count;
                *count = total;
            }
            quantiles.extend(levels.iter().map(|level| {
                let at = counts.partition_point(|&(_, so_far)| (so_far as f64) < level * total as f64);
                counts.get(at).map(|&(tag, _)| tagged_float(tag))
            }));
        }
        quantiles.into()
    }
}

fn rounded(value: f64) -> f64 {
    let size = value.abs().to_bits();
    let dropped =
        (u64::BITS - size.leading_zeros()).min(f64::MANTISSA_DIGITS).saturating_sub(SIGNIFICANT_BITS);
    let nearest = f64::from_bits((size + (1 << dropped >> 1)) >> dropped << dropped);
    if value.is_finite() { nearest.min(f64::MAX).copysign(value) } else { value }
}
