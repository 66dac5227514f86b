//! How row identities and draw numbers map to Philox counters.

use fearless_simd::{prelude::*, u64x8};
use twox_hash::XxHash3_64;

use super::RowNumbers;
use super::fractions::{Octet, fractions};
use super::philox::{self, Block};
use crate::bits::breaks;
use crate::simd::vectorized;

/// The 16-bit digits in a uniform number.
pub const PLACES: u32 = 4;
/// The digits in a block.
pub(crate) const DIGITS: u64 = 8;
/// The scattered draws that are made at a time.
const GATHERED: usize = 256;

/// The random numbers of one seed, stream name and replication.
///
/// Each draw of each row has a uniform number, written as four 16-bit digits. A block holds the
/// digit at one place for eight neighbouring rows or draws, so a kernel that can decide from the
/// leading digit pays for an eighth of a block.
///
/// ```
/// use sortilege_operators::random::Stream;
///
/// let stream = Stream::new(42, "token", 0);
/// let (row, draw) = (7, 0);
/// assert!(stream.uniforms([(row, draw)].into_iter())[0] < 1.0);
/// ```
#[derive(Debug, Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Stream {
    key: u64,
}

impl Stream {
    /// Derives the Philox key.
    pub fn new(seed: u64, name: &str, replication: u64) -> Self {
        let bytes = [&seed.to_le_bytes(), &replication.to_le_bytes(), name.as_bytes()].concat();
        Self { key: XxHash3_64::oneshot(&bytes) }
    }

    /// An independent stream, for a method that needs more than one uniform number for a draw.
    pub fn auxiliary(self, number: u64) -> Self {
        Self { key: super::child(self.key, number) }
    }

    /// The stream of one pass of a loop.
    pub fn in_pass(self, pass: u64) -> Self {
        Self { key: XxHash3_64::oneshot([self.key.to_le_bytes(), pass.to_le_bytes()].as_flattened()) }
    }

    /// The Philox key, low word first.
    pub fn key(self) -> u64 {
        self.key
    }

    /// Writes the digit at `place` of draw 0 of each row from `first_row` on.
    pub fn digits_down_rows(self, place: u32, ids: &RowNumbers, first_row: usize, out: &mut [u16]) {
        ids.fill(
            first_row,
            out,
            |first, out| self.digit_run(first, out, |id| shared(id, place)),
            |ids, out| {
                in_runs(place, ids, out, |counters, digits: &mut [[u16; 8]]| {
                    let mut blocks = counters.to_vec();
                    philox::encrypt(self.key, &mut blocks);
                    digits.copy_from_slice(bytemuck::cast_slice(&blocks));
                })
            },
        );
    }

    /// Writes the digit at `place` of each of one row's draws from `first_draw` on.
    pub fn digits_along_draws(self, place: u32, id: u64, first_draw: u64, out: &mut [u16]) {
        self.digit_run(first_draw, out, |draw| own(id, draw, place));
        if first_draw == 0 && !out.is_empty() {
            self.digit_run(id, &mut out[..1], |id| shared(id, place));
        }
    }

    /// Writes the digit at `place` of each (row identity, draw number).
    pub fn digits_at(self, place: u32, draws: impl Iterator<Item = (u64, u64)>, out: &mut [u16]) {
        let mut blocks = [[0; 2]; GATHERED];
        in_stretches(place, draws, out, |counters, sources, out| {
            let blocks = &mut blocks[..counters.len()];
            blocks.copy_from_slice(counters);
            philox::encrypt(self.key, blocks);
            pick(bytemuck::cast_slice(blocks), sources, out);
        });
    }

    /// The uniform number in [0, 1) of each (row identity, draw number).
    pub fn uniforms(self, draws: impl ExactSizeIterator<Item = (u64, u64)>) -> Vec<f64> {
        let mut uniforms = vec![0.0; draws.len()];
        self.uniforms_at(draws, &mut uniforms);
        uniforms
    }

    /// As [`uniforms`](Self::uniforms), into a slice.
    pub fn uniforms_at(self, draws: impl Iterator<Item = (u64, u64)>, out: &mut [f64]) {
        let mut octets = Vec::new();
        in_stretches(0, draws, out, |counters, sources, out| {
            octets.resize(counters.len(), Octet::default());
            fractions(self.key, counters, &mut octets);
            pick(octets.as_flattened(), sources, out);
        });
    }

    /// Writes the uniform number of draw 0 of each row from `first_row` on.
    pub(crate) fn uniforms_down_rows(self, ids: &RowNumbers, first_row: usize, out: &mut [f64]) {
        ids.fill(
            first_row,
            out,
            |first, out| self.uniform_run(first, out, |id| shared(id, 0)),
            |ids, out| in_runs(0, ids, out, |counters, octets| fractions(self.key, counters, octets)),
        );
    }

    /// Writes the uniform number of each of one row's draws from `first_draw` on.
    pub(crate) fn uniforms_along_draws(self, id: u64, first_draw: u64, out: &mut [f64]) {
        self.uniform_run(first_draw, out, |draw| own(id, draw, 0));
        if first_draw == 0 && !out.is_empty() {
            self.uniforms_down_rows(&RowNumbers::From(id), 0, &mut out[..1]);
        }
    }

    /// Writes the uniform numbers with indices from `first` on, which lie in order in their octets.
    fn uniform_run(self, mut first: u64, mut out: &mut [f64], counter: impl Fn(u64) -> Block) {
        const OCTETS: usize = 64;
        let mut counters = [[0; 2]; OCTETS];
        while !out.is_empty() {
            let skipped = (first % DIGITS) as usize;
            let count = out.len().min(OCTETS * DIGITS as usize - skipped);
            let counters = &mut counters[..(skipped + count).div_ceil(DIGITS as usize)];
            (0..).zip(&mut *counters).for_each(|(at, own)| *own = counter(first.wrapping_add(at * DIGITS)));
            let now;
            (now, out) = out.split_at_mut(count);
            if let (0, (octets, [])) = (skipped, now.as_chunks_mut()) {
                fractions(self.key, counters, octets);
            } else {
                let octets = &mut [Octet::default(); OCTETS][..counters.len()];
                fractions(self.key, counters, octets);
                now.copy_from_slice(&octets.as_flattened()[skipped..][..count]);
            }
            first = first.wrapping_add(count as u64);
        }
    }

    /// The counter of a block that belongs to one draw alone, for methods that need more than one
    /// uniform number. A draw's blocks are numbered from 0.
    #[inline]
    pub fn private_counter(id: u64, draw: u64, block: u32) -> Block {
        [id, u64::from(block.saturating_add(PLACES)) << 32 | draw]
    }

    /// Replaces each counter by its random block.
    pub fn encrypt(self, counters: &mut [Block]) {
        philox::encrypt(self.key, counters);
    }

    /// As [`encrypt`](Self::encrypt), with a stream for each counter.
    pub fn encrypt_each(streams: &[Self], counters: &mut [Block]) {
        philox::encrypt_each(|at| streams[at].key, counters);
    }

    /// Writes the digit at `place` of each (stream, row identity, draw number).
    pub(crate) fn digits_of_each(place: u32, draws: impl Iterator<Item = (Self, u64, u64)>, out: &mut [u16]) {
        let mut streams: Vec<Self> = Vec::new();
        let mut blocks = Vec::new();
        let mut sources = Vec::with_capacity(out.len());
        for (stream, id, draw) in draws {
            let (counter, index) = locate(id, draw, place);
            if blocks.last() != Some(&counter) || streams.last().map(|last| last.key) != Some(stream.key) {
                streams.push(stream);
                blocks.push(counter);
            }
            sources.push((blocks.len() - 1) * DIGITS as usize + index);
        }
        Self::encrypt_each(&streams, &mut blocks);
        let digits: &[u16] = bytemuck::cast_slice(&blocks);
        out.iter_mut().zip(sources).for_each(|(digit, source)| *digit = digits[source]);
    }

    /// Joins the digits that `fill` writes for each place into numbers of 53 bits.
    pub fn assemble(count: usize, mut fill: impl FnMut(u32, &mut [u16])) -> Vec<f64> {
        let mut digits = vec![0; PLACES as usize * count];
        (0..).zip(digits.chunks_mut(count.max(1))).for_each(|(place, digits)| fill(place, digits));
        let [first, second, third, fourth] = [0, 1, 2, 3].map(|place| &digits[place * count..][..count]);
        let mut uniforms = Vec::with_capacity(count);
        let all = first.iter().zip(second).zip(third).zip(fourth);
        // Each half fits an int32, which every instruction set can turn into floats.
        vectorized!(_ => uniforms.extend(all.map(|(((&a, &b), &c), &d)| {
            let high = i32::from(a) << 10 | i32::from(b >> 6);
            let low = i32::from(b & 63) << 21 | i32::from(c) << 5 | i32::from(d >> 11);
            f64::from(high) / (1u64 << 26) as f64 + f64::from(low) / (1u64 << 53) as f64
        })));
        uniforms
    }

    /// Copies out the digits with indices from `first` on, which lie in order in their blocks.
    fn digit_run(self, mut first: u64, mut out: &mut [u16], counter: impl Fn(u64) -> Block) {
        let start = counter(0);
        let next = counter(DIGITS);
        let step = [next[0] - start[0], next[1] - start[1]];
        while !out.is_empty() {
            let skipped = (first % DIGITS) as usize;
            // An identity may wrap around to 0.
            let count = (out.len() - 1).min(!first as usize).min(1023) + 1;
            let (now, later) = out.split_at_mut(count);
            if let (0, Ok(blocks)) = (skipped, bytemuck::try_cast_slice_mut(now)) {
                philox::generate(self.key, counter(first), step, blocks);
            } else {
                let blocks = &mut [[0; 2]; 136][..(skipped + count).div_ceil(DIGITS as usize)];
                philox::generate(self.key, counter(first), step, blocks);
                now.copy_from_slice(&bytemuck::cast_slice(blocks)[skipped..][..count]);
            }
            first = first.wrapping_add(count as u64);
            out = later;
        }
    }
}

/// Finds the counters of some draws, once for neighbours that share one. `make` gets a stretch of
/// them, and where each draw stands among the eight values of each.
fn in_stretches<T>(
    place: u32,
    mut draws: impl Iterator<Item = (u64, u64)>,
    out: &mut [T],
    mut make: impl FnMut(&[Block], &[u16], &mut [T]),
) {
    let mut counters = [[0; 2]; GATHERED];
    let mut sources = [0; GATHERED];
    for out in out.chunks_mut(GATHERED) {
        let mut used = 0;
        let mut previous = [u64::MAX; 2];
        for (source, (id, draw)) in sources[..out.len()].iter_mut().zip(&mut draws) {
            let (counter, index) = locate(id, draw, place);
            counters[used % GATHERED] = counter;
            used += usize::from((counter[0] ^ previous[0]) | (counter[1] ^ previous[1]) != 0);
            previous = counter;
            *source = ((used - 1) * DIGITS as usize + index) as u16;
        }
        make(&counters[..used], &sources, out);
    }
}

/// Writes a value for draw 0 of each row. Children of one parent have consecutive identities, so those
/// in one block are copied together. `make` writes the eight values of each counter.
fn in_runs<T: Copy + Default>(
    place: u32,
    ids: &[u64],
    out: &mut [T],
    make: impl Fn(&[Block], &mut [[T; 8]]),
) {
    let mut counters = Vec::new();
    let mut sources = Vec::new();
    let mut values = Vec::new();
    for (ids, out) in ids.chunks(2 * GATHERED).zip(out.chunks_mut(2 * GATHERED)) {
        let starts = vectorized!(simd => breaks(simd, ids, #[inline(always)] |before: u64x8<_>, id| {
            !id.simd_eq(before + 1) | (id & (DIGITS - 1)).simd_eq(0)
        }));
        counters.resize(starts.len(), [0; 2]);
        sources.resize(starts.len(), 0);
        let mut used = 0;
        let mut previous = u64::MAX;
        for (source, &start) in sources.iter_mut().zip(&starts) {
            let id = ids[start as usize];
            counters[used] = shared(id, place);
            used += usize::from(std::mem::replace(&mut previous, id / DIGITS) != id / DIGITS);
            *source = (used - 1) * 8 + (id % DIGITS) as usize;
        }
        values.resize(values.len().max(used + 1), [T::default(); 8]);
        make(&counters[..used], &mut values[..used]);
        let values = values.as_flattened();
        vectorized!(_ => for (&start, &source) in starts.iter().zip(&sources) {
            // Copying too much is quicker than counting, and the next run overwrites it.
            match &mut out[start as usize..] {
                room if room.len() >= 8 => room[..8].copy_from_slice(&values[source..][..8]),
                room => room.copy_from_slice(&values[source..][..room.len()]),
            }
        });
    }
}

fn pick<T: Copy>(values: &[T], sources: &[u16], out: &mut [T]) {
    out.iter_mut().zip(sources).for_each(|(out, &source)| *out = values[usize::from(source)]);
}

/// The counter of a draw's block, and which of its digits is the draw's.
#[inline]
fn locate(id: u64, draw: u64, place: u32) -> (Block, usize) {
    match draw {
        0 => (shared(id, place), (id % DIGITS) as usize),
        _ => (own(id, draw, place), (draw % DIGITS) as usize),
    }
}

/// The counter of the block that eight neighbouring rows share for draw 0.
#[inline]
fn shared(id: u64, place: u32) -> Block {
    [id / DIGITS, u64::from(place) << 32]
}

/// The counter of the block that eight later draws of one row share.
#[inline]
fn own(id: u64, draw: u64, place: u32) -> Block {
    [id, (u64::from(place) << 32) | (1 + draw / DIGITS)]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn runs_equal_single_digits(id: u64, first in 0..20usize, count in 0..2500usize, place in 0..PLACES) {
            let stream = Stream::new(1, "s", 2);
            let id = if id % 2 == 0 { id } else { u64::MAX - id % 100 };
            let mut run = vec![0; count];
            let mut singles = vec![0; count];

            let ids = RowNumbers::From(id);
            stream.digits_down_rows(place, &ids, first, &mut run);
            stream.digits_at(place, (first..).map(|row| (ids.get(row), 0)), &mut singles);
            prop_assert_eq!(&run, &singles);

            stream.digits_along_draws(place, id, first as u64, &mut run);
            stream.digits_at(place, (first as u64..).map(|draw| (id, draw)), &mut singles);
            prop_assert_eq!(&run, &singles);
        }

        /// Some of the numbers wrap around to 0, and they are in order only if `stride` is 1.
        #[test]
        fn rows_draw_alike_however_their_numbers_are_kept(base: u64, gap in 1..12u32, stride in 1..3u32, count in 1..300u32) {
            let stream = Stream::new(1, "s", 2);
            let base = if base % 2 == 0 { base } else { u64::MAX - base % 500 };
            let offsets = RowNumbers::Offsets(base, (0..count).map(|row| 5 + row * stride % count * gap).collect());
            let listed = offsets.list(0..count as usize);
            let expected = stream.uniforms(listed[1..].iter().map(|&id| (id, 0)));
            for ids in [offsets, RowNumbers::Listed(listed)] {
                let mut uniforms = vec![0.0; expected.len()];
                let mut digits = vec![0; expected.len()];
                stream.uniforms_down_rows(&ids, 1, &mut uniforms);
                stream.digits_down_rows(0, &ids, 1, &mut digits);
                prop_assert_eq!(&uniforms, &expected);
                prop_assert!(digits.iter().zip(&expected).all(|(&digit, uniform)| digit == (uniform * 65536.0) as u16));
            }
        }

        #[test]
        fn runs_of_identities_draw_as_single_rows_do(runs in prop::collection::vec((any::<u64>(), 1..40u64, 0..2u64), 1..60)) {
            let stream = Stream::new(1, "s", 2);
            let ids = runs.iter().flat_map(|&(first, count, step)| (0..count).map(move |at| first.wrapping_add(at * step)));
            let expected = stream.uniforms(ids.clone().map(|id| (id, 0)).collect::<Vec<_>>().into_iter());
            let ids = RowNumbers::Listed(ids.collect());
            let mut uniforms = vec![0.0; expected.len()];
            stream.uniforms_down_rows(&ids, 0, &mut uniforms);
            prop_assert_eq!(&uniforms, &expected);
            prop_assert_eq!(Stream::assemble(expected.len(), |place, out| stream.digits_down_rows(place, &ids, 0, out)), expected);
        }

        #[test]
        fn uniform_numbers_are_made_of_their_digits(id: u64, first in 0..20u64, count in 0..1200usize) {
            let stream = Stream::new(1, "s", 2);
            let id = if id % 2 == 0 { id } else { u64::MAX - id % 100 };
            let rows: Vec<_> = (0..count as u64).map(|row| (id.wrapping_add(row), 0)).collect();
            let draws: Vec<_> = (first..).take(count).map(|draw| (id, draw)).collect();
            let mut runs = [vec![0.0; count], vec![0.0; count]];
            stream.uniforms_down_rows(&RowNumbers::From(id), 0, &mut runs[0]);
            stream.uniforms_along_draws(id, first, &mut runs[1]);
            for (run, draws) in runs.into_iter().zip([rows, draws]) {
                let expected = Stream::assemble(count, |place, out| stream.digits_at(place, draws.iter().copied(), out));
                prop_assert_eq!(&run, &expected);
                prop_assert_eq!(&stream.uniforms(draws.into_iter()), &expected);
            }
        }
    }
}
