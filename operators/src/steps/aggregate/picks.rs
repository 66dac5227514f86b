//! One row's value for each slot: the first, the last, or that where another column is at its extreme.

use arrow::array::{Array, ArrayRef, UInt32Array, new_empty_array};
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use super::rows::{each_valid, wide_tags};
use super::spans::Spans;
use crate::columns::{Stored, memory};
use crate::step::Order;

/// Which row is picked.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Prefer {
    /// The first of those with the least rank.
    Least,
    /// The first of those with the greatest rank.
    Greatest,
    /// The last that has a rank.
    Last,
}

/// The least candidate wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Candidate {
    rank: i128,
    /// Its row's order, or the complement of that if the last row is preferred.
    position: [u64; 3],
    /// Its place among the values that are kept.
    value: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Picks {
    best: Vec<Option<Candidate>>,
    /// In pieces of one column. Some have been beaten since.
    values: Vec<Stored>,
    kept: u32,
}

impl Picks {
    pub(super) fn resize(&mut self, slots: usize) {
        self.best.resize(slots, None);
    }

    /// A row whose rank is null is no candidate.
    pub(super) fn add(
        &mut self,
        slots: &[u32],
        values: &ArrayRef,
        ranks: &dyn Array,
        prefer: Prefer,
        order: Order,
    ) -> Result<(), ArrowError> {
        let mut winners = Vec::new();
        each_valid(slots, (0..).zip(wide_tags(ranks).iter()), ranks.nulls(), |slot, (row, &rank)| {
            let position = [order.split, order.piece, order.row + u64::from(row)];
            let candidate = match prefer {
                Prefer::Least => Candidate { rank, position, value: row },
                Prefer::Greatest => Candidate { rank: !rank, position, value: row },
                Prefer::Last => Candidate { rank: 0, position: position.map(|number| !number), value: row },
            };
            self.enter(slot, candidate, &mut winners);
        });
        self.keep_winners(values, winners)
    }

    /// Adds each slot of `other` to the one of these that `slots` gives for it.
    pub(super) fn merge(&mut self, other: Self, slots: &[u32]) -> Result<(), ArrowError> {
        let mut winners = Vec::new();
        for (&slot, &best) in slots.iter().zip(&other.best) {
            best.into_iter().for_each(|best| self.enter(slot, best, &mut winners));
        }
        self.keep_winners(&other.all_values(&DataType::Null)?, winners)
    }

    /// If the candidate is the best so far, its value is listed among `winners`.
    #[inline]
    fn enter(&mut self, slot: u32, candidate: Candidate, winners: &mut Vec<u32>) {
        let best = &mut self.best[slot as usize];
        if best.is_none_or(|best| candidate < best) {
            // A slot that has already changed in this batch uses its place again.
            let value =
                best.map(|best| best.value).filter(|&value| value >= self.kept).unwrap_or_else(|| {
                    winners.push(0);
                    self.kept + winners.len() as u32 - 1
                });
            winners[(value - self.kept) as usize] = candidate.value;
            *best = Some(Candidate { value, ..candidate });
        }
    }

    fn keep_winners(&mut self, values: &ArrayRef, winners: Vec<u32>) -> Result<(), ArrowError> {
        if !winners.is_empty() {
            self.keep(&take(values, &UInt32Array::from(winners), None)?)?;
        }
        // Beaten values are dropped once they are the most, as are the overheads of many small pieces.
        if self.kept as usize + 64 * self.values.len() > 2 * self.best.len() + 4096 {
            *self = self.select(&(0..self.best.len() as u32).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn keep(&mut self, values: &ArrayRef) -> Result<(), ArrowError> {
        self.kept += values.len() as u32;
        self.values.push(Stored::columns(vec![memory::detach(values)?], values.len())?);
        Ok(())
    }

    /// Joins the pieces, so that [`values`](Self::values) need not do so each time.
    pub(super) fn seal(&mut self) -> Result<(), ArrowError> {
        if self.values.len() > 1 {
            self.values = vec![Stored::columns(vec![self.all_values(&DataType::Null)?], self.kept as usize)?];
        }
        Ok(())
    }

    fn all_values(&self, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
        let pieces: Vec<_> = self.values.iter().map(|piece| piece.0.column(0).as_ref()).collect();
        if pieces.is_empty() { Ok(new_empty_array(data_type)) } else { concat(&pieces) }
    }

    /// These slots alone, numbered anew.
    pub(super) fn select(&self, slots: &[u32]) -> Result<Self, ArrowError> {
        let mut places = Vec::new();
        let renumber = |&slot: &u32| {
            let best = self.best[slot as usize]?;
            places.push(best.value);
            Some(Candidate { value: places.len() as u32 - 1, ..best })
        };
        let mut selected = Self { best: slots.iter().map(renumber).collect(), ..Self::default() };
        if !places.is_empty() {
            selected.keep(&take(&self.all_values(&DataType::Null)?, &UInt32Array::from(places), None)?)?;
        }
        Ok(selected)
    }

    /// The pick of each span.
    pub(super) fn values(&self, spans: Spans, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
        let best = spans.fold(None, |slot| self.best[slot], |a, b| a.into_iter().chain(b).min());
        if self.kept == 0 {
            return Ok(arrow::array::new_null_array(data_type, best.len()));
        }
        let places: UInt32Array = best.into_iter().map(|best| Some(best?.value)).collect();
        take(&self.all_values(data_type)?, &places, None)
    }
}
