//! What is kept of the rows of each slot.

use std::cell::OnceCell;
use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::buffer::NullBuffer;
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use super::moments::Products;
use super::picks::{Picks, Prefer};
use super::rows::{Rows, Tags, each_state, wide_tags};
use super::sketch::Sketch;
use super::sums::Sums;
use super::values::Values;
use crate::bits::set_rows;
use crate::simd::prefetch_all;

/// What an accumulator keeps.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Count,
    Sum,
    Products,
    /// `wide` is for decimals.
    Extreme {
        greatest: bool,
        wide: bool,
    },
    Values,
    Sketch,
    Picks(Prefer),
}

/// An accumulator, and the positions of the arguments that it reads.
#[derive(Debug, PartialEq)]
pub(super) struct Recipe {
    pub(super) kind: Kind,
    pub(super) arguments: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Accumulator {
    Count(Vec<u64>),
    Sum(Sums),
    Products(Products),
    /// The least tag. A maximum is kept as the least of the tags' complements.
    Extreme(Vec<Option<i64>>),
    WideExtreme(Vec<Option<i128>>),
    Values(Values),
    Sketch(Sketch),
    Picks(Picks),
}

/// All of a step's accumulators, which have the same slots.
#[derive(Serialize, Deserialize)]
pub(super) struct Accumulators {
    pub(super) all: Vec<Accumulator>,
    slots: usize,
}

impl Accumulators {
    pub(super) fn new(recipes: &[Recipe]) -> Self {
        let all = recipes.iter().map(|recipe| match recipe.kind {
            Kind::Count => Accumulator::Count(Vec::new()),
            Kind::Sum => Accumulator::Sum(Sums::default()),
            Kind::Products => Accumulator::Products(Products::default()),
            Kind::Extreme { wide: false, .. } => Accumulator::Extreme(Vec::new()),
            Kind::Extreme { wide: true, .. } => Accumulator::WideExtreme(Vec::new()),
            Kind::Values => Accumulator::Values(Values::default()),
            Kind::Sketch => Accumulator::Sketch(Sketch::default()),
            Kind::Picks(_) => Accumulator::Picks(Picks::default()),
        });
        Self { all: all.collect(), slots: 0 }
    }

    /// Adds empty slots until there are this many.
    pub(super) fn resize(&mut self, slots: usize) {
        self.slots = slots;
        for accumulator in &mut self.all {
            match accumulator {
                Accumulator::Count(counts) => counts.resize(slots, 0),
                Accumulator::Sum(sums) => sums.resize(slots),
                Accumulator::Products(products) => products.0.iter_mut().for_each(|sums| sums.resize(slots)),
                Accumulator::Extreme(least) => least.resize(slots, None),
                Accumulator::WideExtreme(least) => least.resize(slots, None),
                Accumulator::Values(_) => {}
                Accumulator::Sketch(sketch) => sketch.0.resize_with(slots, Default::default),
                Accumulator::Picks(picks) => picks.resize(slots),
            }
        }
    }

    /// Counts rows that will be added later, with [`Rows::are_counted`]. There is a size for each slot.
    pub(super) fn expect(&mut self, sizes: &[u64]) {
        self.resize(sizes.len());
        for accumulator in &mut self.all {
            if let Accumulator::Count(counts) = accumulator {
                counts.copy_from_slice(sizes);
            }
        }
    }

    /// Adds each row to its slot.
    pub(super) fn add(&mut self, recipes: &[Recipe], rows: &Rows, slots: &[u32]) -> Result<(), ArrowError> {
        let sizes = OnceCell::new();
        for (accumulator, recipe) in self.all.iter_mut().zip(recipes) {
            let argument = |at: usize| &rows.arguments[recipe.arguments[at]];
            let greatest = matches!(recipe.kind, Kind::Extreme { greatest: true, .. });
            match accumulator {
                Accumulator::Count(counts) => {
                    let nulls = if recipe.arguments.is_empty() {
                        rows.counted.clone()
                    } else {
                        argument(0).logical_nulls()
                    };
                    if rows.are_counted {
                        let left_out = nulls.iter().flat_map(|nulls| set_rows(&!nulls.inner()));
                        left_out.for_each(|row| counts[slots[row as usize] as usize] -= 1);
                    } else {
                        count(counts, slots, nulls, &sizes);
                    }
                }
                Accumulator::Sum(sums) => sums.add(slots, argument(0)),
                Accumulator::Products(products) => products.add(slots, argument(0), argument(1)),
                Accumulator::Extreme(least) => {
                    lower(least, slots, Tags::of(argument(0)).iter(), argument(0).nulls(), greatest)
                }
                Accumulator::WideExtreme(least) => {
                    lower(least, slots, wide_tags(argument(0)).iter().copied(), argument(0).nulls(), greatest)
                }
                Accumulator::Values(values) => {
                    match argument(0).nulls().filter(|nulls| nulls.null_count() > 0) {
                        None => values.extend(slots, Tags::of(argument(0)).iter()),
                        Some(nulls) => {
                            let slots: Vec<_> = nulls.valid_indices().map(|row| slots[row]).collect();
                            values.extend(
                                &slots,
                                Tags::of(argument(0))
                                    .iter()
                                    .zip(nulls)
                                    .filter_map(|(tag, valid)| valid.then_some(tag)),
                            );
                        }
                    }
                }
                Accumulator::Sketch(sketch) => sketch.add(slots, argument(0).as_primitive()),
                Accumulator::Picks(picks) => {
                    if let Kind::Picks(prefer) = recipe.kind {
                        picks.add(slots, argument(0), argument(1), prefer, rows.order)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Adds each slot of `other`, which is not sealed, to the one of these that `slots` gives for it.
    pub(super) fn merge(&mut self, other: Self, slots: &[u32]) -> Result<(), ArrowError> {
        fn combine<T: Copy>(own: &mut [T], other: Vec<T>, slots: &[u32], join: impl Fn(T, T) -> T) {
            slots
                .iter()
                .zip(other)
                .for_each(|(&slot, state)| own[slot as usize] = join(own[slot as usize], state));
        }
        for pair in self.all.iter_mut().zip(other.all) {
            match pair {
                (Accumulator::Count(own), Accumulator::Count(other)) => {
                    combine(own, other, slots, |a, b| a + b)
                }
                (Accumulator::Sum(own), Accumulator::Sum(other)) => own.merge(other, slots),
                (Accumulator::Products(own), Accumulator::Products(other)) => {
                    own.0.iter_mut().zip(other.0).for_each(|(own, other)| own.merge(other, slots))
                }
                (Accumulator::Extreme(own), Accumulator::Extreme(other)) => {
                    combine(own, other, slots, lesser)
                }
                (Accumulator::WideExtreme(own), Accumulator::WideExtreme(other)) => {
                    combine(own, other, slots, lesser)
                }
                (Accumulator::Values(own), Accumulator::Values(other)) => own.merge(other, slots),
                (Accumulator::Sketch(own), Accumulator::Sketch(other)) => own.merge(other, slots),
                (Accumulator::Picks(own), Accumulator::Picks(other)) => own.merge(other, slots)?,
                _ => return Err(ArrowError::SchemaError("the saved state is of another kind".into())),
            }
        }
        Ok(())
    }

    /// The values that are kept for quantiles.
    pub(super) fn values(&self) -> usize {
        let kept = |accumulator: &Accumulator| {
            if let Accumulator::Values(values) = accumulator { values.len() } else { 0 }
        };
        self.all.iter().map(kept).sum()
    }

    /// Makes them ready to be read or selected from. No more may be added.
    pub(super) fn seal(&mut self) -> Result<(), ArrowError> {
        for accumulator in &mut self.all {
            match accumulator {
                Accumulator::Values(values) => values.seal(self.slots),
                Accumulator::Picks(picks) => picks.seal()?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Brings some slots into the cache, where the kind of accumulator has them side by side.
    pub(super) fn prefetch(&self, slots: Range<usize>) {
        for accumulator in &self.all {
            match accumulator {
                Accumulator::Count(counts) => prefetch_all(&counts[slots.clone()]),
                Accumulator::Sum(sums) => prefetch_all(&sums.amounts[slots.clone()]),
                Accumulator::Extreme(least) => prefetch_all(&least[slots.clone()]),
                _ => {}
            }
        }
    }

    /// These slots alone, numbered anew and open to more rows.
    pub(super) fn select(&self, slots: &[u32]) -> Result<Self, ArrowError> {
        fn select<T: Clone>(states: &[T], slots: &[u32]) -> Vec<T> {
            slots.iter().map(|&slot| states[slot as usize].clone()).collect()
        }
        let all = self.all.iter().map(|accumulator| {
            Ok(match accumulator {
                Accumulator::Count(counts) => Accumulator::Count(select(counts, slots)),
                Accumulator::Sum(sums) => Accumulator::Sum(sums.select(slots)),
                Accumulator::Products(products) => {
                    Accumulator::Products(Products(products.0.each_ref().map(|sums| sums.select(slots))))
                }
                Accumulator::Extreme(least) => Accumulator::Extreme(select(least, slots)),
                Accumulator::WideExtreme(least) => Accumulator::WideExtreme(select(least, slots)),
                Accumulator::Values(values) => Accumulator::Values(values.select(slots)),
                Accumulator::Sketch(sketch) => Accumulator::Sketch(Sketch(select(&sketch.0, slots))),
                Accumulator::Picks(picks) => Accumulator::Picks(picks.select(slots)?),
            })
        });
        Ok(Self { all: all.collect::<Result<_, ArrowError>>()?, slots: slots.len() })
    }
}

/// The lesser of two values, either of which may be missing.
#[inline]
pub(super) fn lesser<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}

/// `sizes` keeps the rows of each slot, so that several counts of few slots share one pass.
fn count(counts: &mut [u64], slots: &[u32], nulls: Option<NullBuffer>, sizes: &OnceCell<Vec<u64>>) {
    let tally = |counts: &mut [u64], nulls| {
        each_state(counts, slots, 0..slots.len(), nulls, |count, _, _| *count += 1)
    };
    match (counts, &nulls) {
        ([only], nulls) => *only += (slots.len() - nulls.as_ref().map_or(0, NullBuffer::null_count)) as u64,
        (counts, None) if counts.len() < slots.len() / 4 => {
            let sizes = sizes.get_or_init(|| {
                let mut sizes = vec![0; counts.len()];
                tally(&mut sizes, None);
                sizes
            });
            counts.iter_mut().zip(sizes).for_each(|(count, size)| *count += size);
        }
        (counts, nulls) => tally(counts, nulls.as_ref()),
    }
}

#[inline(always)]
pub(super) fn lower<T: Copy + Ord + std::ops::Not<Output = T>>(
    least: &mut [Option<T>],
    slots: &[u32],
    tags: impl Iterator<Item = T>,
    nulls: Option<&NullBuffer>,
    greatest: bool,
) {
    each_state(least, slots, tags, nulls, |least, _, tag| {
        let tag = if greatest { !tag } else { tag };
        *least = Some(least.map_or(tag, |least| least.min(tag)));
    });
}
