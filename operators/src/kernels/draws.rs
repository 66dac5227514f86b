//! The draws that a batch asks for, and their uniform numbers.

use std::ops::Range;

use super::Bounds;
use crate::random::{DIGITS, RowNumbers, Stream};

/// Where uniform numbers come from.
#[derive(Debug, Clone, Copy)]
pub enum Uniforms<'a> {
    /// The keyed generator, for rows with these identities.
    Keyed(Stream, &'a RowNumbers),
    /// The same, with a stream for each row.
    Seeded(RowStreams<'a>, &'a RowNumbers),
    /// One number in [0, 1] for each draw, row after row.
    Given(&'a [f64]),
}

/// The streams of rows that have seeds of their own.
#[derive(Debug, Clone, Copy)]
pub struct RowStreams<'a> {
    streams: &'a [Stream],
    /// The auxiliary streams that lead from those to the ones meant, with 0 for none. No method goes deeper.
    auxiliaries: [u64; 2],
}

impl<'a> RowStreams<'a> {
    /// One for each row.
    pub fn new(streams: &'a [Stream]) -> Self {
        Self { streams, auxiliaries: [0; 2] }
    }

    fn get(&self, row: usize) -> Stream {
        self.auxiliaries.into_iter().filter(|&number| number > 0).fold(self.streams[row], Stream::auxiliary)
    }
}

/// How many draws each row takes, and their uniform numbers. A draw's *slot* is its position
/// among all draws, row after row.
#[derive(Debug, Clone, Copy)]
pub struct Draws<'a> {
    /// The slots of each row.
    pub bounds: &'a Bounds,
    /// The source of their uniform numbers.
    pub uniforms: Uniforms<'a>,
}

/// Rows with fewer draws than this do not fill the generator's vectors on their own.
const LONG_ROW: usize = 48;
/// A loop shuffles no more rows than this among each other.
pub(crate) const MOST_SHUFFLED: usize = 1 << 15;

impl Draws<'_> {
    /// Writes the 16-bit digit at `place` of the uniform number of each slot from `first` on.
    pub fn digits(&self, place: u32, first: usize, out: &mut [u16]) {
        let slots = first..first + out.len();
        match self.uniforms {
            Uniforms::Given(given) => {
                out.iter_mut()
                    .zip(&given[slots])
                    .for_each(|(digit, &uniform)| *digit = digit_of(uniform, place));
            }
            Uniforms::Seeded(streams, ids) => {
                let draws = self.pieces(slots).flat_map(|(row, draws)| {
                    draws.map(move |draw| (streams.get(row), ids.get(row), draw as u64))
                });
                Stream::digits_of_each(place, draws, out);
            }
            Uniforms::Keyed(stream, ids) if matches!(self.bounds, Bounds::Fixed { width: 1, .. }) => {
                stream.digits_down_rows(place, ids, first, out);
            }
            Uniforms::Keyed(stream, ids) if self.has_short_rows() => {
                stream.digits_at(place, self.each(ids, slots), out)
            }
            Uniforms::Keyed(stream, ids) => {
                for (row, draws) in self.pieces(slots) {
                    let out = &mut out[self.bounds.start(row) + draws.start - first..];
                    let first_draw = draws.start as u64;
                    stream.digits_along_draws(place, ids.get(row), first_draw, &mut out[..draws.len()]);
                }
            }
        }
    }

    /// The uniform numbers of a range of slots.
    pub fn uniforms(&self, slots: Range<usize>) -> Vec<f64> {
        let mut uniforms = vec![0.0; slots.len()];
        self.write_uniforms(slots.start, &mut uniforms);
        uniforms
    }

    /// Writes the uniform number of each slot from `first` on.
    pub(crate) fn write_uniforms(&self, first: usize, out: &mut [f64]) {
        let slots = first..first + out.len();
        let single = matches!(self.bounds, Bounds::Fixed { width: 1, .. });
        match self.uniforms {
            Uniforms::Given(given) => out.copy_from_slice(&given[slots]),
            Uniforms::Seeded(..) => {
                out.copy_from_slice(&Stream::assemble(slots.len(), |place, out| {
                    self.digits(place, first, out)
                }));
            }
            Uniforms::Keyed(stream, ids) if single => stream.uniforms_down_rows(ids, first, out),
            Uniforms::Keyed(stream, ids) if slots.len() < LONG_ROW || self.has_short_rows() => {
                stream.uniforms_at(self.each(ids, slots), out);
            }
            Uniforms::Keyed(stream, ids) => {
                for (row, draws) in self.pieces(slots) {
                    let out = &mut out[self.bounds.start(row) + draws.start - first..];
                    stream.uniforms_along_draws(ids.get(row), draws.start as u64, &mut out[..draws.len()]);
                }
            }
        }
    }

    /// The same draws from an [auxiliary](Stream::auxiliary) stream. Given numbers have none.
    pub(crate) fn auxiliary(&self, number: u64) -> Self {
        match self.uniforms {
            Uniforms::Keyed(stream, ids) => {
                Self { uniforms: Uniforms::Keyed(stream.auxiliary(number), ids), ..*self }
            }
            Uniforms::Seeded(streams, ids) => {
                let streams = RowStreams { auxiliaries: [streams.auxiliaries[1], number], ..streams };
                Self { uniforms: Uniforms::Seeded(streams, ids), ..*self }
            }
            Uniforms::Given(_) => *self,
        }
    }

    /// Cuts the slots into tiles of `size`. Rows that have changed places stay in one, as only together do
    /// they use most of the random blocks that they need.
    pub(crate) fn tiles(&self, size: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let total = self.bounds.total();
        let is_shuffled = total > size
            && total == self.bounds.rows()
            && matches!(self.uniforms, Uniforms::Keyed(_, ids) if ids.is_shuffled());
        let size = if is_shuffled { MOST_SHUFFLED } else { size };
        // Tiles that begin where a block does waste none of its numbers.
        let skipped = match self.uniforms {
            Uniforms::Keyed(_, RowNumbers::From(first)) if total > size && total == self.bounds.rows() => {
                (first % DIGITS) as usize
            }
            _ => 0,
        };
        (0..skipped + total)
            .step_by(size)
            .map(move |first| first.saturating_sub(skipped)..total.min(first + size - skipped))
    }

    fn has_short_rows(&self) -> bool {
        self.bounds.total() < LONG_ROW * self.bounds.rows()
    }

    /// The row identity and draw number of each slot.
    fn each(&self, ids: &RowNumbers, slots: Range<usize>) -> impl Iterator<Item = (u64, u64)> {
        self.pieces(slots).flat_map(|(row, draws)| {
            let id = ids.get(row);
            draws.map(move |draw| (id, draw as u64))
        })
    }

    /// The uniform numbers of scattered slots.
    pub fn uniforms_at(&self, slots: &[usize]) -> Vec<f64> {
        match self.uniforms {
            Uniforms::Given(given) => slots.iter().map(|&slot| given[slot]).collect(),
            _ if slots.is_empty() => Vec::new(),
            Uniforms::Seeded(..) => {
                Stream::assemble(slots.len(), |place, out| self.digits_at(place, slots, out))
            }
            Uniforms::Keyed(stream, ids) => stream.uniforms(self.each_of(ids, slots)),
        }
    }

    /// Writes their digits at `place`.
    pub(crate) fn digits_at(&self, place: u32, slots: &[usize], out: &mut [u16]) {
        match self.uniforms {
            Uniforms::Given(given) => {
                out.iter_mut().zip(slots).for_each(|(digit, &slot)| *digit = digit_of(given[slot], place));
            }
            Uniforms::Seeded(streams, ids) => {
                let draws = slots.iter().map(|&slot| self.locate(slot));
                let draws = draws.map(|(row, draw)| (streams.get(row), ids.get(row), draw as u64));
                Stream::digits_of_each(place, draws, out);
            }
            Uniforms::Keyed(stream, ids) => stream.digits_at(place, self.each_of(ids, slots), out),
        }
    }

    /// As [`each`](Self::each), for scattered slots.
    fn each_of(&self, ids: &RowNumbers, slots: &[usize]) -> impl ExactSizeIterator<Item = (u64, u64)> {
        slots.iter().map(|&slot| self.locate(slot)).map(|(row, draw)| (ids.get(row), draw as u64))
    }

    /// The row and draw number of a slot.
    #[inline]
    pub fn locate(&self, slot: usize) -> (usize, usize) {
        let row = self.bounds.row_at(slot);
        (row, slot - self.bounds.start(row))
    }

    /// The rows that `slots` touches, each with its draw numbers among them.
    pub fn pieces(&self, slots: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        (self.locate(slots.start).0..self.bounds.rows())
            .map(|row| (row, self.bounds.range(row)))
            .take_while(move |(_, own)| own.start < slots.end)
            .map(move |(row, own)| {
                (row, slots.start.saturating_sub(own.start)..own.end.min(slots.end) - own.start)
            })
    }
}

/// A digit of a given uniform number.
#[inline]
fn digit_of(uniform: f64, place: u32) -> u16 {
    (uniform.min(1f64.next_down()) * 65536f64.powi(place as i32 + 1)) as u128 as u16
}
