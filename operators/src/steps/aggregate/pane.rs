//! The accumulators of all groups over some rows.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array, new_empty_array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::{filter, take_arrays};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use super::function::{Functions, Kept, ordered};
use super::values::Values;
use crate::columns::{KeptGroups, nested};
use crate::kernels::exact_sum::{self, Term};

/// Rows to add: their keys, their functions' arguments, and which of them count.
pub(super) struct Rows {
    pub(super) keys: Vec<ArrayRef>,
    pub(super) arguments: Vec<ArrayRef>,
    /// Null for a row that only stands for an empty period, which `count()` leaves out.
    pub(super) counted: Option<NullBuffer>,
    pub(super) len: usize,
}

impl Rows {
    pub(super) fn slice(&self, rows: Range<usize>) -> Self {
        let slice = |columns: &[ArrayRef]| {
            columns.iter().map(|column| column.slice(rows.start, rows.len())).collect()
        };
        let counted = self.counted.as_ref().map(|counted| counted.slice(rows.start, rows.len()));
        Self { keys: slice(&self.keys), arguments: slice(&self.arguments), counted, len: rows.len() }
    }

    pub(super) fn take(&self, rows: Vec<u32>) -> Result<Self, ArrowError> {
        let counted = self.counted.as_ref().and_then(|counted| nested::take_nulls(counted, &rows));
        let rows = UInt32Array::from(rows);
        Ok(Self {
            keys: take_arrays(&self.keys, &rows, None)?,
            arguments: take_arrays(&self.arguments, &rows, None)?,
            counted,
            len: rows.len(),
        })
    }
}

/// Each holds one entry for each group, apart from `Values`.
#[derive(Serialize, Deserialize)]
enum Accumulator {
    Count(Vec<u64>),
    Sum(Sums),
    /// The least tag, or with `true` the least of the tags' complements.
    Extreme(Vec<Option<i64>>, bool),
    Values(Values),
}

/// Exact sums. Nearly all terms fit one fixed-point number for each group.
#[derive(Default, Serialize, Deserialize)]
struct Sums {
    exponent: Option<i64>,
    amounts: Vec<i128>,
    /// The terms that are too large or too small for that, by group and exponent.
    outliers: BTreeMap<(u32, i64), i128>,
}

impl Sums {
    #[inline(always)]
    fn add<T: Copy>(
        &mut self,
        groups: &[u32],
        values: &[T],
        nulls: Option<&NullBuffer>,
        term: impl Fn(T) -> (i64, i64),
    ) {
        let Some(&first) = groups.first() else { return };
        let (base, Self { amounts, outliers, .. }) = (self.exponent.unwrap_or(i32::MIN.into()), self);
        let mut add = |sum: &mut i128, group, value| {
            let (exponent, amount) = term(value);
            let shift = (exponent - base) as u64;
            match sum.checked_add(i128::from(amount) * i128::from(1i64 << (shift % 64))) {
                Some(total) if shift < 63 || amount == 0 => *sum = total,
                _ => add_outlier(outliers, (group, exponent), amount),
            }
        };
        if groups.windows(2).take(64).filter(|pair| pair[0] != pair[1]).count() > 2 {
            return each_valid(
                groups,
                values,
                nulls,
                #[inline(always)]
                |group, value| add(&mut amounts[group as usize], group, value),
            );
        }
        // Neighbours are of one group, so its sum stays in a register until the group changes.
        let (mut current, mut sum) = (first as usize, amounts[first as usize]);
        each_valid(
            groups,
            values,
            nulls,
            #[inline(always)]
            |group, value| {
                if group as usize != current {
                    amounts[current] = sum;
                    (current, sum) = (group as usize, amounts[group as usize]);
                }
                add(&mut sum, group, value);
            },
        );
        amounts[current] = sum;
    }

    fn extend(&mut self, groups: &[u32], values: &dyn Array) {
        if let Some(integers) = values.as_primitive_opt::<Int64Type>() {
            self.exponent = Some(0);
            return self.add(groups, integers.values(), values.nulls(), |value| (0, value));
        }
        let floats = values.as_primitive::<Float64Type>();
        let usual = floats
            .iter()
            .flatten()
            .filter(|value| value.is_normal())
            .take(64)
            .map(|value| exact_sum::term(value).0);
        self.exponent = self.exponent.or_else(|| usual.max().map(|largest| (largest - 48).max(-1074)));
        self.add(groups, floats.values(), values.nulls(), exact_sum::term);
    }
}

#[cold]
fn add_outlier(outliers: &mut BTreeMap<(u32, i64), i128>, place: (u32, i64), amount: i64) {
    *outliers.entry(place).or_default() += i128::from(amount);
}

#[inline(always)]
fn each_valid<T: Copy>(
    groups: &[u32],
    values: &[T],
    nulls: Option<&NullBuffer>,
    mut visit: impl FnMut(u32, T),
) {
    for (row, (&group, &value)) in groups.iter().zip(values).enumerate() {
        if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            visit(group, value);
        }
    }
}

fn tally(groups: &[u32], nulls: Option<&NullBuffer>, counts: &mut [u64]) {
    each_valid(groups, groups, nulls, |group, _| counts[group as usize] += 1);
}

/// The values as integers of the same order, and the group of each. Nulls are left out.
fn tags<'a>(groups: &'a [u32], values: &dyn Array) -> Result<(Cow<'a, [u32]>, Tags), ArrowError> {
    let Some(nulls) = values.nulls().filter(|nulls| nulls.null_count() > 0) else {
        return Ok((groups.into(), Tags::of(values)));
    };
    let valid = filter(values, &BooleanArray::new(nulls.inner().clone(), None))?;
    Ok((nulls.valid_indices().map(|row| groups[row]).collect(), Tags::of(&valid)))
}

struct Tags {
    bits: ScalarBuffer<i64>,
    float: bool,
}

impl Tags {
    fn of(values: &dyn Array) -> Self {
        match values.as_primitive_opt::<Float64Type>() {
            Some(floats) => Self { bits: floats.values().inner().clone().into(), float: true },
            None => Self { bits: values.as_primitive::<Int64Type>().values().clone(), float: false },
        }
    }

    #[inline(always)]
    fn iter(&self) -> impl Iterator<Item = i64> {
        let float = self.float;
        self.bits.iter().map(move |&bits| match float {
            true if f64::from_bits(bits as u64).is_nan() => f64::NAN.to_bits() as i64,
            true => ordered(bits),
            false => bits,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Pane {
    groups: KeptGroups,
    accumulators: Vec<Accumulator>,
}

impl Pane {
    pub(super) fn new(functions: &Functions) -> Self {
        let accumulators = functions.accumulators.iter().map(|(kept, _)| match kept {
            Kept::Count => Accumulator::Count(Vec::new()),
            Kept::Sum => Accumulator::Sum(Sums::default()),
            Kept::Min | Kept::Max => Accumulator::Extreme(Vec::new(), *kept == Kept::Max),
            Kept::Values => Accumulator::Values(Values::default()),
        });
        Self { groups: KeptGroups::default(), accumulators: accumulators.collect() }
    }

    pub(super) fn groups(&self) -> usize {
        self.groups.count()
    }

    pub(super) fn add(&mut self, functions: &Functions, rows: &Rows) -> Result<(), ArrowError> {
        let groups = self.groups.assign(&rows.keys, rows.len)?;
        let (count, sizes) = (self.groups(), OnceCell::new());
        for (accumulator, (_, argument)) in self.accumulators.iter_mut().zip(&functions.accumulators) {
            match (accumulator, argument.map(|argument| rows.arguments[argument].as_ref())) {
                (Accumulator::Count(counts), values) => {
                    counts.resize(count, 0);
                    let nulls = values.map_or_else(|| rows.counted.clone(), Array::logical_nulls);
                    match (&mut counts[..], nulls) {
                        ([only], nulls) => {
                            *only += (rows.len - nulls.map_or(0, |nulls| nulls.null_count())) as u64
                        }
                        // Several counts of few groups share one pass over the rows.
                        (counts, None) if count < rows.len / 4 => {
                            let sizes = sizes.get_or_init(|| {
                                let mut sizes = vec![0; count];
                                tally(&groups, None, &mut sizes);
                                sizes
                            });
                            counts.iter_mut().zip(sizes).for_each(|(count, size)| *count += size);
                        }
                        (counts, nulls) => tally(&groups, nulls.as_ref(), counts),
                    }
                }
                (Accumulator::Sum(sums), Some(values)) => {
                    sums.amounts.resize(count, 0);
                    sums.extend(&groups, values);
                }
                (Accumulator::Extreme(least, greatest), Some(values)) => {
                    least.resize(count, None);
                    let (groups, tags) = tags(&groups, values)?;
                    for (&group, tag) in groups.iter().zip(tags.iter()) {
                        let (least, tag) = (&mut least[group as usize], if *greatest { !tag } else { tag });
                        *least = Some(least.map_or(tag, |least| least.min(tag)));
                    }
                }
                (Accumulator::Values(all), Some(values)) => {
                    let (groups, tags) = tags(&groups, values)?;
                    all.extend(&groups, tags.iter());
                }
                (_, None) => {}
            }
        }
        Ok(())
    }

    /// Makes the pane ready for [`terms`](Self::terms), and returns its groups' keys. An
    /// accumulator's terms will give only the quantiles between its `levels`.
    pub(super) fn seal(
        &mut self,
        key_types: &[DataType],
        levels: impl Fn(usize) -> (f64, f64),
    ) -> Result<Vec<ArrayRef>, ArrowError> {
        for (at, accumulator) in self.accumulators.iter_mut().enumerate() {
            if let Accumulator::Values(all) = accumulator {
                all.seal(self.groups.count(), levels(at));
            }
        }
        match self.groups() {
            0 => Ok(key_types.iter().map(new_empty_array).collect()),
            _ => self.groups.keys(),
        }
    }

    /// Sets `out` to the terms of each of a group's accumulators.
    #[inline]
    pub(super) fn terms(&self, group: u32, out: &mut [Vec<Term>]) {
        for (accumulator, out) in self.accumulators.iter().zip(out) {
            out.clear();
            match accumulator {
                Accumulator::Count(counts) => out.push((0, counts[group as usize].into())),
                Accumulator::Sum(sums) => {
                    out.extend(sums.exponent.map(|exponent| (exponent, sums.amounts[group as usize])));
                    if !sums.outliers.is_empty() {
                        out.extend(
                            sums.outliers
                                .range((group, i64::MIN)..=(group, i64::MAX))
                                .map(|(&(_, exponent), &amount)| (exponent, amount)),
                        );
                    }
                }
                Accumulator::Extreme(least, greatest) => {
                    out.extend(least[group as usize].map(|tag| (if *greatest { !tag } else { tag }, 1)))
                }
                Accumulator::Values(all) => out.extend(all.terms(group as usize)),
            }
        }
    }
}
