//! An exact sum for each slot.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, i256};
use serde::{Deserialize, Serialize};

use super::limbs::{self, Floats, Integers, MOST_ROWS, Reach};
use super::rows::{each_state, each_valid};
use super::spans::Spans;
use crate::bits::set_rows;
use crate::columns::nested;
use crate::kernels::exact_sum::{self, Term};

/// The fixed point lies at most this many bits below the last bit of the largest of the first values.
const HEADROOM: i64 = 48;
/// Limbs have fewer bits than the fixed-point numbers. They leave out this many of the lowest, which
/// keeps room for values that are 256 times as large as the first.
const LIMB_SHIFT: i64 = 10;
/// Limbs pay once there are this many rows for each slot.
const ROWS_FOR_LIMBS: usize = 4;

/// Nearly all terms fit one fixed-point number for each slot.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sums {
    /// That of the fixed-point numbers, once there has been a term.
    exponent: Option<i64>,
    pub(super) amounts: Vec<i128>,
    /// The terms that are too large or too small for those, by slot and exponent.
    outliers: BTreeMap<(u32, i64), i128>,
}

impl Sums {
    pub(super) fn resize(&mut self, slots: usize) {
        self.amounts.resize(slots, 0);
    }

    /// Adds a column of int64, float64, 128-bit decimals or truth values.
    pub(super) fn add(&mut self, slots: &[u32], values: &ArrayRef) {
        if values.data_type() == &DataType::Boolean {
            return self.add_truths(slots, &nested::rows_that_are(true, values));
        }
        // The rows from here on are left for one call, which can then look further ahead.
        let mut pending = 0;
        for (first, own) in (0..).step_by(MOST_ROWS).zip(slots.chunks(MOST_ROWS)) {
            if self.add_limbs(own, &values.slice(first, own.len())).is_some() {
                self.add_each(&slots[pending..first], &values.slice(pending, first - pending));
                pending = first + own.len();
            }
        }
        self.add_each(&slots[pending..], &values.slice(pending, slots.len() - pending));
    }

    /// Only the rows that are true take any time.
    fn add_truths(&mut self, slots: &[u32], truths: &BooleanBuffer) {
        self.exponent.get_or_insert(0);
        if self.amounts.len() == 1 {
            return self.add_term(0, (0, truths.count_set_bits() as i128));
        }
        let slots: Vec<_> = set_rows(truths).into_iter().map(|row| slots[row as usize]).collect();
        self.add_whole(&slots, std::iter::repeat(1i64), None, 0);
    }

    /// Adds all values or none.
    fn add_limbs(&mut self, slots: &[u32], values: &dyn Array) -> Option<()> {
        (values.null_count() == 0).then_some(())?;
        let reach = Some(Reach::of(slots, self.amounts.len()))
            .filter(|reach| reach.count * ROWS_FOR_LIMBS <= slots.len())?;
        let totals: Vec<_> = match values.as_primitive_opt::<Float64Type>() {
            Some(floats) => {
                self.choose_exponent(floats.values().iter().map(|&value| exact_sum::term(value)), None);
                limbs::totals(Floats::new(self.exponent? + LIMB_SHIFT)?, &reach, slots, floats.values())?
                    .collect()
            }
            None => limbs::totals(Integers, &reach, slots, values.as_primitive_opt::<Int64Type>()?.values())?
                .collect(),
        };
        (reach.first..).zip(totals).for_each(|(slot, total)| self.add_term(slot, total));
        Some(())
    }

    fn add_each(&mut self, slots: &[u32], values: &dyn Array) {
        match values.data_type() {
            DataType::Float64 => {
                let floats = values.as_primitive::<Float64Type>().values().iter();
                self.add_floats(slots, floats.map(|&value| exact_sum::term(value)), values.nulls());
            }
            DataType::Int64 => {
                let integers = values.as_primitive::<Int64Type>().values().iter();
                self.add_whole(slots, integers.copied(), values.nulls(), 0);
            }
            _ => {
                let units = values.as_primitive::<Decimal128Type>().values().iter();
                self.exponent = Some(0);
                each_valid(slots, units, values.nulls(), |slot, &units| self.add_term(slot, (0, units)));
            }
        }
    }

    /// Adds amounts of at most 64 bits, which all have one exponent.
    pub(super) fn add_whole<A: Into<i128>>(
        &mut self,
        slots: &[u32],
        amounts: impl Iterator<Item = A>,
        nulls: Option<&NullBuffer>,
        exponent: i64,
    ) {
        let terms = amounts.map(|amount| (exponent, amount));
        match *self.exponent.get_or_insert(exponent) == exponent {
            true => self.add_small::<true, A>(slots, terms, nulls),
            false => self.add_small::<false, A>(slots, terms, nulls),
        }
    }

    /// Adds terms whose exponents vary.
    #[inline(always)]
    pub(super) fn add_floats(
        &mut self,
        slots: &[u32],
        terms: impl Iterator<Item = (i64, i64)> + Clone,
        nulls: Option<&NullBuffer>,
    ) {
        self.choose_exponent(terms.clone(), nulls);
        self.add_small::<false, _>(slots, terms, nulls);
    }

    /// Places the fixed point by the first values, unless it has its place.
    fn choose_exponent(&mut self, terms: impl Iterator<Item = (i64, i64)>, nulls: Option<&NullBuffer>) {
        if self.exponent.is_none() {
            let valid = terms.enumerate().filter(|&(row, _)| nulls.is_none_or(|nulls| nulls.is_valid(row)));
            let usual = valid
                .map(|(_, term)| term)
                .filter(|&(exponent, amount)| amount != 0 && exact_sum::is_finite(exponent));
            // A multiple of 8 is likely to be the one that other workers take, which makes merging quick.
            self.exponent = usual.take(64).map(|(exponent, _)| (exponent - HEADROOM + 7) & !7).max();
        }
    }

    /// `ALIGNED` says that all terms have the exponent of the fixed-point numbers.
    #[inline(always)]
    fn add_small<const ALIGNED: bool, A: Into<i128>>(
        &mut self,
        slots: &[u32],
        terms: impl Iterator<Item = (i64, A)>,
        nulls: Option<&NullBuffer>,
    ) {
        let Some(&first) = slots.first() else { return };
        let base = self.exponent.unwrap_or(i32::MIN.into());
        let amounts = &mut self.amounts[..];
        let outliers = &mut self.outliers;
        let mut add = |sum: &mut i128, slot, (exponent, amount): (i64, A)| {
            let amount = amount.into();
            let shift = if ALIGNED { 0 } else { (exponent - base) as u64 };
            match sum.checked_add(amount * i128::from(1i64 << (shift % 64))) {
                Some(total) if (shift < 63) | (amount == 0) => *sum = total,
                _ => *sum = set_aside(outliers, slot, (base, *sum), (exponent, amount)),
            }
        };
        if slots.windows(2).take(64).filter(|pair| pair[0] != pair[1]).count() > 2 {
            return each_state(amounts, slots, terms, nulls, add);
        }
        // Neighbours are of one slot, so its sum stays in a register until the slot changes.
        let mut current = first as usize;
        let mut sum = amounts[current];
        each_valid(
            slots,
            terms,
            nulls,
            #[inline(always)]
            |slot, term| {
                if slot as usize != current {
                    amounts[current] = sum;
                    current = slot as usize;
                    sum = amounts[current];
                }
                add(&mut sum, slot, term);
            },
        );
        amounts[current] = sum;
    }

    /// Adds a term of any size.
    #[inline]
    pub(super) fn add_term(&mut self, slot: u32, (exponent, amount): Term) {
        if amount == 0 {
            return;
        }
        if self.exponent.is_none() && exact_sum::is_finite(exponent) {
            self.exponent = Some(exponent);
        }
        let base = self.exponent.unwrap_or(i32::MIN.into());
        let aligned = match exponent - base {
            0 => Some(amount),
            shift @ 1..127 => Some(amount << shift).filter(|shifted| shifted >> shift == amount),
            shift @ -127..0 => (i64::from(amount.trailing_zeros()) >= -shift).then(|| amount >> -shift),
            _ => None,
        };
        let sum = &mut self.amounts[slot as usize];
        *sum = aligned
            .and_then(|aligned| sum.checked_add(aligned))
            .unwrap_or_else(|| set_aside(&mut self.outliers, slot, (base, *sum), (exponent, amount)));
    }

    /// Adds each slot of `other` to the one of these that `slots` gives for it.
    pub(super) fn merge(&mut self, other: Self, slots: &[u32]) {
        if let Some(exponent) = other.exponent {
            self.exponent.get_or_insert(exponent);
            let is_aligned = self.exponent == other.exponent;
            for (&slot, amount) in slots.iter().zip(other.amounts) {
                match self.amounts[slot as usize].checked_add(amount).filter(|_| is_aligned) {
                    Some(total) => self.amounts[slot as usize] = total,
                    None => self.add_term(slot, (exponent, amount)),
                }
            }
        }
        for ((slot, exponent), amount) in other.outliers {
            self.add_term(slots[slot as usize], (exponent, amount));
        }
    }

    /// The terms of one slot.
    pub(super) fn terms(&self, slot: u32) -> impl Iterator<Item = Term> {
        let fixed = self.exponent.map(|exponent| (exponent, self.amounts[slot as usize]));
        fixed.into_iter().chain(self.outliers_of(slot))
    }

    fn outliers_of(&self, slot: u32) -> impl Iterator<Item = Term> {
        self.outliers
            .range((slot, i64::MIN)..=(slot, i64::MAX))
            .map(|(&(_, exponent), &amount)| (exponent, amount))
    }

    /// These slots alone, numbered anew.
    pub(super) fn select(&self, slots: &[u32]) -> Self {
        let amounts = slots.iter().map(|&slot| self.amounts[slot as usize]).collect();
        let outliers = self
            .outliers_among(slots)
            .into_iter()
            .map(|(at, (exponent, amount))| ((at as u32, exponent), amount));
        Self { exponent: self.exponent, amounts, outliers: outliers.collect() }
    }

    /// Each with the position of its slot.
    fn outliers_among(&self, slots: &[u32]) -> Vec<(usize, Term)> {
        let slots = slots.iter().enumerate().take_while(|_| !self.outliers.is_empty());
        slots.flat_map(|(at, &slot)| self.outliers_of(slot).map(move |term| (at, term))).collect()
    }

    /// What `result` makes of each span's number and terms.
    #[inline]
    pub(super) fn map<T>(&self, spans: Spans, mut result: impl FnMut(usize, &[Term]) -> T) -> Vec<T> {
        let base = self.exponent.unwrap_or(0);
        let totals = spans.fold(i256::ZERO, |slot| i256::from_i128(self.amounts[slot]), i256::wrapping_add);
        let outliers = self.outliers_among(spans.slots);
        // The outliers of the current span, which are those from `left` up to `entered`.
        let mut current = BTreeMap::<i64, i128>::new();
        let mut left = 0usize;
        let mut entered = 0usize;
        let mut terms = Vec::<Term>::new();
        let results = totals.into_iter().enumerate().map(|(number, total)| {
            let range = spans.range(number);
            for (cursor, limit, sign) in [(&mut entered, range.end, 1i128), (&mut left, range.start, -1)] {
                while let Some(&(_, (exponent, amount))) = outliers.get(*cursor).filter(|(at, _)| *at < limit)
                {
                    *current.entry(exponent).or_default() += sign * amount;
                    current.retain(|_, amount: &mut i128| *amount != 0);
                    *cursor += 1;
                }
            }
            terms.clear();
            match total.to_i128() {
                Some(amount) if current.is_empty() => return result(number, &[(base, amount)]),
                Some(amount) => terms.push((base, amount)),
                None => terms.extend([
                    (base, i128::from(total.as_i128() as u64)),
                    (base + 64, (total >> 64u8).as_i128()),
                ]),
            }
            terms.extend(&mut current.iter().map(|(&exponent, &amount)| (exponent, amount)));
            result(number, &terms)
        });
        results.collect()
    }
}

/// Keeps a term that its slot's fixed-point `sum` cannot take, and returns what is left of that.
#[cold]
fn set_aside(outliers: &mut BTreeMap<(u32, i64), i128>, slot: u32, sum: Term, term: Term) -> i128 {
    let mut keep = |term: Term| {
        let parts = if exact_sum::is_finite(term.0) && term.1.unsigned_abs() >> 64 != 0 {
            exact_sum::split(term)
        } else {
            [term, (0, 0)]
        };
        for (exponent, amount) in parts.into_iter().filter(|part| part.1 != 0) {
            *outliers.entry((slot, exponent)).or_default() += amount;
        }
    };
    keep(term);
    // A sum that is nearly full is emptied, or every later term would come this way.
    if sum.1.unsigned_abs() >> 126 == 0 {
        return sum.1;
    }
    keep(sum);
    0
}
