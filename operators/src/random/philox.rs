//! Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), many blocks at a time.

use fearless_simd::{prelude::*, u64x8};

use crate::simd::vectorized;

/// A counter or its output: words 0 and 1 in the first number, low word first, then 2 and 3.
pub type Block = [u64; 2];

const MULTIPLIERS: [u64; 2] = [0xD251_1F53, 0xCD9E_8D57];
const KEY_INCREMENTS: [u32; 2] = [0x9E37_79B9, 0xBB67_AE85];
const WORD: u64 = 0xFFFF_FFFF;
const LANES: usize = 8;

/// Replaces each counter by its random block.
///
/// ```
/// let mut blocks = [[0, 0]];
/// sortilege_operators::random::philox::encrypt(0, &mut blocks);
/// assert_eq!(blocks, [[0xe169c58d_6627e8d5, 0x9b00dbd8_bc57ac4c]]);
/// ```
pub fn encrypt(key: u64, blocks: &mut [Block]) {
    vectorized!(simd => fill(simd, key, blocks, #[inline(always)] |_, group| {
        let (front, back) = group.as_flattened().split_at(LANES);
        u64x8::from_slice(simd, front).deinterleave(u64x8::from_slice(simd, back))
    }));
}

/// Writes the random blocks of the counters `first`, `first + step`, and so on.
pub fn generate(key: u64, first: Block, step: Block, blocks: &mut [Block]) {
    vectorized!(simd => {
        let lanes = |half: usize| u64x8::from_fn(simd, |lane| first[half].wrapping_add(lane as u64 * step[half]));
        let (low, high) = (lanes(0), lanes(1));
        fill(simd, key, blocks, #[inline(always)] |index, _| (low + index * step[0], high + index * step[1]));
    });
}

/// `counters` gives the halves of a group's counters, from its first index and present content.
#[inline(always)]
fn fill<S: Simd>(
    simd: S,
    key: u64,
    blocks: &mut [Block],
    counters: impl Fn(u64, &[Block; LANES]) -> (u64x8<S>, u64x8<S>),
) {
    let round_keys = round_keys(simd, key);
    let (groups, rest) = blocks.as_chunks_mut::<LANES>();
    let mut index = 0;
    for group in groups {
        encrypt_lanes(&round_keys, counters(index, group), group);
        index += LANES as u64;
    }
    if !rest.is_empty() {
        let mut group = [[0; 2]; LANES];
        group[..rest.len()].copy_from_slice(rest);
        encrypt_lanes(&round_keys, counters(index, &group), &mut group);
        rest.copy_from_slice(&group[..rest.len()]);
    }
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

/// The halves of eight blocks, from those of their counters. Each word sits in a 64-bit lane whose
/// upper half is ignored, so a round needs no shuffle.
#[inline(always)]
pub(crate) fn rounds<S: Simd>(
    round_keys: &RoundKeys<S>,
    (low, high): (u64x8<S>, u64x8<S>),
) -> (u64x8<S>, u64x8<S>) {
    let mut words = [low, low >> 32, high, high >> 32];
    // Written out, as the compiler keeps a loop, which is a fifth slower.
    let [k0, k1, k2, k3, k4, k5, k6, k7, k8, k9] = round_keys;
    words = round(round(round(round(round(words, k0), k1), k2), k3), k4);
    words = round(round(round(round(round(words, k5), k6), k7), k8), k9);
    ((words[0] & WORD) | (words[1] << 32), (words[2] & WORD) | (words[3] << 32))
}

#[inline(always)]
fn round<S: Simd>(words: [u64x8<S>; 4], key: &[u64x8<S>; 2]) -> [u64x8<S>; 4] {
    let first = (words[0] & WORD) * MULTIPLIERS[0];
    let second = (words[2] & WORD) * MULTIPLIERS[1];
    [(second >> 32) ^ (words[1] ^ key[0]), second, (first >> 32) ^ (words[3] ^ key[1]), first]
}

#[inline(always)]
fn encrypt_lanes<S: Simd>(
    round_keys: &RoundKeys<S>,
    counters: (u64x8<S>, u64x8<S>),
    out: &mut [Block; LANES],
) {
    let (low, high) = rounds(round_keys, counters);
    let (front, back) = low.interleave(high);
    let (out_front, out_back) = out.as_flattened_mut().split_at_mut(LANES);
    front.store_slice(out_front);
    back.store_slice(out_back);
}

#[cfg(test)]
mod tests {
    use super::*;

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
