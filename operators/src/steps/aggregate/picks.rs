//! One row's value for each slot: the first, the last, or that where another column is at its extreme.

use arrow::array::{Array, ArrayRef, UInt32Array, new_empty_array};
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use super::rows::{each_valid, wide_tags};
use super::spans::Spans;
use crate::columns::{Stored, memory};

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
    position: u64,
    /// Its place among the values that are kept.
    value: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Picks {
    best: Vec<Option<Candidate>>,
    /// In pieces of one column. Some have been beaten since.
    values: Vec<Stored>,
    kept: u32,
    /// The rows so far.
    seen: u64,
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
    ) -> Result<(), ArrowError> {
        let mut winners = Vec::new();
        each_valid(slots, (0..).zip(wide_tags(ranks).iter()), ranks.nulls(), |slot, (row, &rank)| {
            let position = self.seen + u64::from(row);
            let rank = match prefer {
                Prefer::Least => rank,
                Prefer::Greatest => !rank,
                Prefer::Last => -i128::from(position),
            };
            let best = &mut self.best[slot as usize];
            if best.is_none_or(|best| rank < best.rank) {
                // A slot that has already changed in this batch uses its place again.
                let value =
                    best.map(|best| best.value).filter(|&value| value >= self.kept).unwrap_or_else(|| {
                        winners.push(row);
                        self.kept + winners.len() as u32 - 1
                    });
                winners[(value - self.kept) as usize] = row;
                *best = Some(Candidate { rank, position, value });
            }
        });
        self.seen += slots.len() as u64;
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
        let mut selected =
            Self { best: slots.iter().map(renumber).collect(), seen: self.seen, ..Self::default() };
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
