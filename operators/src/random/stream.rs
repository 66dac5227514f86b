//! How row identities and draw numbers map to Philox counters.

use twox_hash::XxHash3_64;

use super::RowNumbers;
use super::covering;
use super::fractions::{Octet, fractions};
use super::philox::{self, Block};

/// The 16-bit digits in a uniform number.
pub const PLACES: u32 = 4;
/// The digits in a block.
const DIGITS: u64 = 8;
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
        match ids {
            RowNumbers::From(_) => self.digit_run(ids.get(first_row), out, |id| shared(id, place)),
            RowNumbers::Listed(ids) => {
                let ids = &ids[first_row..][..out.len()];
                let Some((first, count)) = covering(ids) else {
                    return self.digits_at(place, ids.iter().map(|&id| (id, 0)), out);
                };
                // With a length that is a power of two, a mask takes the place of a test for each row.
                let mut all = vec![0; count.next_power_of_two()];
                self.digit_run(first, &mut all[..count], |id| shared(id, place));
                let mask = all.len() - 1;
                out.iter_mut()
                    .zip(ids)
                    .for_each(|(digit, id)| *digit = all[..=mask][(id - first) as usize & mask]);
            }
        }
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
        let mut octets = vec![Octet::default(); out.len().min(GATHERED)];
        in_stretches(0, draws, out, |counters, sources, out| {
            fractions(self.key, counters, &mut octets[..counters.len()]);
            pick(octets.as_flattened(), sources, out);
        });
    }

    /// Writes the uniform number of draw 0 of each row, for consecutive identities.
    pub(crate) fn uniforms_down_rows(self, first_id: u64, out: &mut [f64]) {
        self.uniform_run(first_id, out, |id| shared(id, 0));
    }

    /// Writes the uniform number of each of one row's draws from `first_draw` on.
    pub(crate) fn uniforms_along_draws(self, id: u64, first_draw: u64, out: &mut [f64]) {
        self.uniform_run(first_draw, out, |draw| own(id, draw, 0));
        if first_draw == 0 && !out.is_empty() {
            self.uniforms_down_rows(id, &mut out[..1]);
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
        crate::simd::vectorized!(_ => uniforms.extend(all.map(|(((&a, &b), &c), &d)| {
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

        #[test]
        fn uniform_numbers_are_made_of_their_digits(id: u64, first in 0..20u64, count in 0..1200usize) {
            let stream = Stream::new(1, "s", 2);
            let id = if id % 2 == 0 { id } else { u64::MAX - id % 100 };
            let rows: Vec<_> = (0..count as u64).map(|row| (id.wrapping_add(row), 0)).collect();
            let draws: Vec<_> = (first..).take(count).map(|draw| (id, draw)).collect();
            let mut runs = [vec![0.0; count], vec![0.0; count]];
            stream.uniforms_down_rows(id, &mut runs[0]);
            stream.uniforms_along_draws(id, first, &mut runs[1]);
            for (run, draws) in runs.into_iter().zip([rows, draws]) {
                let expected = Stream::assemble(count, |place, out| stream.digits_at(place, draws.iter().copied(), out));
                prop_assert_eq!(&run, &expected);
                prop_assert_eq!(&stream.uniforms(draws.into_iter()), &expected);
            }
        }
    }
}
