//! Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), many blocks at a time.

use fearless_simd::{prelude::*, u32x4, u64x2, u64x8};

use crate::simd::vectorized;

/// A counter or its output: words 0 and 1 in the first number, low word first, then 2 and 3.
pub type Block = [u64; 2];

const MULTIPLIERS: [u64; 2] = [0xD251_1F53, 0xCD9E_8D57];
const KEY_INCREMENTS: [u32; 2] = [0x9E37_79B9, 0xBB67_AE85];
const WORD: u64 = 0xFFFF_FFFF;
pub(super) const LANES: usize = 8;
/// The block in each lane. In this order no word crosses the middle of a 256-bit vector, which is slow.
pub(super) const ORDER: [usize; LANES] = [0, 2, 1, 3, 4, 6, 5, 7];

/// Replaces each counter by its random block.
///
/// ```
/// let mut blocks = [[0, 0]];
/// sortilege_operators::random::philox::encrypt(0, &mut blocks);
/// assert_eq!(blocks, [[0xe169c58d_6627e8d5, 0x9b00dbd8_bc57ac4c]]);
/// ```
pub fn encrypt(key: u64, blocks: &mut [Block]) {
    vectorized!(simd => fill(simd, key, blocks, #[inline(always)] |_, group| load(simd, group)));
}

/// As [`encrypt`], with a key for each counter's place.
pub fn encrypt_each(key: impl Fn(usize) -> u64, blocks: &mut [Block]) {
    vectorized!(simd => for (first, own) in (0..).step_by(LANES).zip(blocks.chunks_mut(LANES)) {
        let mut group = [[0; 2]; LANES];
        group[..own.len()].copy_from_slice(own);
        let keys = u64x8::from_fn(simd, |lane| key(first + ORDER[lane].min(own.len() - 1)));
        let mut key = [keys, keys >> 32];
        let mut words = load(simd, &group);
        for _ in 0..10 {
            words = round(words, &key);
            key = [key[0] + u64::from(KEY_INCREMENTS[0]), key[1] + u64::from(KEY_INCREMENTS[1])];
        }
        store(words, &mut group);
        own.copy_from_slice(&group[..own.len()]);
    });
}

#[inline(always)]
pub(super) fn load<S: Simd>(simd: S, group: &[Block; LANES]) -> Words<S> {
    let mut low = [u64x2::splat(simd, 0); 4];
    let mut high = low;
    for (pair, blocks) in ORDER.as_chunks::<2>().0.iter().enumerate() {
        let first = u64x2::load_array(simd, group[blocks[0]]);
        let second = u64x2::load_array(simd, group[blocks[1]]);
        low[pair] = first.zip_low(second);
        high[pair] = first.zip_high(second);
    }
    words(joined(low), joined(high))
}

/// Writes the random blocks of the counters `first`, `first + step`, and so on.
pub fn generate(key: u64, first: Block, step: Block, blocks: &mut [Block]) {
    let stays_in_word = |half: u64| (half & WORD) + blocks.len() as u64 <= WORD;
    // If only one word counts up, much of the first three rounds is the same for all blocks.
    match step {
        [1, 0] if stays_in_word(first[0]) => count_up::<0>(key, first, blocks),
        [0, 1] if stays_in_word(first[1]) => count_up::<2>(key, first, blocks),
        _ => {
            for (index, block) in (0..).zip(&mut *blocks) {
                *block = [0, 1].map(|half| first[half].wrapping_add(step[half].wrapping_mul(index)));
            }
            encrypt(key, blocks);
        }
    }
}

fn count_up<const COUNTING: usize>(key: u64, [low, high]: Block, blocks: &mut [Block]) {
    vectorized!(simd => {
        let first = words(u64x8::splat(simd, low), u64x8::splat(simd, high));
        let lanes = first[COUNTING] + u64x8::load_array(simd, ORDER.map(|block| block as u64));
        fill(simd, key, blocks, #[inline(always)] |index, _| {
            let mut words = first;
            words[COUNTING] = lanes + index;
            words
        });
    });
}

/// `counters` gives the words of a group's counters, from its first index and present content.
#[inline(always)]
fn fill<S: Simd>(
    simd: S,
    key: u64,
    blocks: &mut [Block],
    counters: impl Fn(u64, &[Block; LANES]) -> Words<S>,
) {
    let round_keys = round_keys(simd, key);
    let (groups, rest) = blocks.as_chunks_mut::<LANES>();
    let mut index = 0;
    for group in groups {
        store(rounds(&round_keys, counters(index, group)), group);
        index += LANES as u64;
    }
    if !rest.is_empty() {
        let mut group = [[0; 2]; LANES];
        group[..rest.len()].copy_from_slice(rest);
        store(rounds(&round_keys, counters(index, &group)), &mut group);
        rest.copy_from_slice(&group[..rest.len()]);
    }
}

/// The words of eight blocks. Each sits in a 64-bit lane whose upper half is ignored, so a round
/// needs no shuffle.
pub(crate) type Words<S> = [u64x8<S>; 4];

/// From the blocks' two numbers.
#[inline(always)]
pub(crate) fn words<S: Simd>(low: u64x8<S>, high: u64x8<S>) -> Words<S> {
    [low, low >> 32, high, high >> 32]
}

/// The keys of the ten rounds, in every lane.
pub(crate) type RoundKeys<S> = [[u64x8<S>; 2]; 10];

#[inline(always)]
pub(crate) fn round_keys<S: Simd>(simd: S, key: u64) -> RoundKeys<S> {
    let mut key = [key as u32, (key >> 32) as u32];
    let mut round_keys = [[u64x8::splat(simd, 0); 2]; 10];
    for round_key in &mut round_keys {
        *round_key = [u64x8::splat(simd, key[0].into()), u64x8::splat(simd, key[1].into())];
        key = [0, 1].map(|half| key[half].wrapping_add(KEY_INCREMENTS[half]));
    }
    round_keys
}

/// Eight blocks, from their counters.
#[inline(always)]
pub(crate) fn rounds<S: Simd>(round_keys: &RoundKeys<S>, words: Words<S>) -> Words<S> {
    // Written out, as the compiler keeps a loop, which is a fifth slower.
    let [k0, k1, k2, k3, k4, k5, k6, k7, k8, k9] = round_keys;
    let words = round(round(round(round(round(words, k0), k1), k2), k3), k4);
    round(round(round(round(round(words, k5), k6), k7), k8), k9)
}

#[inline(always)]
fn round<S: Simd>(words: Words<S>, key: &[u64x8<S>; 2]) -> Words<S> {
    let first = (words[0] & WORD) * MULTIPLIERS[0];
    let second = (words[2] & WORD) * MULTIPLIERS[1];
    [(second >> 32) ^ (words[1] ^ key[0]), second, (first >> 32) ^ (words[3] ^ key[1]), first]
}

#[inline(always)]
fn store<S: Simd>(words: Words<S>, out: &mut [Block; LANES]) {
    let [w0, w1, w2, w3] = [pairs(words[0]), pairs(words[1]), pairs(words[2]), pairs(words[3])];
    let mut blocks = [w0[0].bitcast::<u64x2<S>>(); LANES];
    for pair in 0..4 {
        let low = w0[pair].unzip_low(w1[pair]);
        let high = w2[pair].unzip_low(w3[pair]);
        blocks[ORDER[2 * pair]] = low.unzip_low(high).bitcast();
        blocks[ORDER[2 * pair + 1]] = low.unzip_high(high).bitcast();
    }
    for (out, &blocks) in out.as_chunks_mut::<4>().0.iter_mut().zip(blocks.as_chunks().0) {
        joined(blocks).store_slice(out.as_flattened_mut());
    }
}

#[inline(always)]
fn pairs<S: Simd>(lanes: u64x8<S>) -> [u32x4<S>; 4] {
    let (front, back) = lanes.split();
    let (a, b) = front.split();
    let (c, d) = back.split();
    [a.bitcast(), b.bitcast(), c.bitcast(), d.bitcast()]
}

#[inline(always)]
fn joined<S: Simd>([a, b, c, d]: [u64x2<S>; 4]) -> u64x8<S> {
    a.combine(b).combine(c.combine(d))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Some of these counters carry into the next word.
    #[test]
    fn counting_gives_the_blocks_of_each_counter_alone() {
        for step in [[1, 0], [0, 1], [3, 1 << 32]] {
            for first in [[5, 7 << 32], [WORD - 19, WORD - 19], [WORD - 9, u64::MAX - 9]] {
                let mut blocks = [[0; 2]; 19];
                generate(9, first, step, &mut blocks);
                for (index, block) in (0..).zip(blocks) {
                    let mut alone = [[0, 1].map(|half| first[half].wrapping_add(index * step[half]))];
                    encrypt(9, &mut alone);
                    assert_eq!([block], alone);
                }
            }
        }
    }

    #[test]
    fn gives_the_published_answers_in_every_lane() {
        let answers = [
            (u64::MAX, [u64::MAX; 2], [0x41c83b0e_408f276d, 0x6d5451fd_a20bc7c6]),
            (
                0x299f31d0_a4093822,
                [0x85a308d3_243f6a88, 0x03707344_13198a2e],
                [0x94fdcceb_d16cfe09, 0x24126ea1_5001e420],
            ),
        ];
        for (key, counter, answer) in answers {
            let mut blocks = [counter; 19];
            encrypt(key, &mut blocks);
            assert_eq!(blocks, [answer; 19]);
        }
    }
}
