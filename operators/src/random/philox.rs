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
    vectorized!(simd => encrypt_with(simd, key, blocks));
}

#[inline(always)]
fn encrypt_with<S: Simd>(simd: S, key: u64, blocks: &mut [Block]) {
    let mut key = [key as u32, (key >> 32) as u32];
    let mut round_keys = [[0; 2]; 10];
    for round_key in &mut round_keys {
        *round_key = key.map(u64::from);
        key = [0, 1].map(|half| key[half].wrapping_add(KEY_INCREMENTS[half]));
    }
    let (groups, rest) = blocks.as_chunks_mut::<LANES>();
    for group in groups {
        encrypt_lanes(simd, &round_keys, group);
    }
    if !rest.is_empty() {
        let mut group = [[0; 2]; LANES];
        group[..rest.len()].copy_from_slice(rest);
        encrypt_lanes(simd, &round_keys, &mut group);
        rest.copy_from_slice(&group[..rest.len()]);
    }
}

/// Each word sits in a 64-bit lane whose upper half is ignored, so a round needs no shuffle.
#[inline(always)]
fn encrypt_lanes<S: Simd>(simd: S, round_keys: &[[u64; 2]; 10], blocks: &mut [Block; LANES]) {
    let (front, back) = blocks.as_flattened_mut().split_at_mut(LANES);
    let (low, high) = u64x8::from_slice(simd, front).deinterleave(u64x8::from_slice(simd, back));
    let mut words = [low, low >> 32, high, high >> 32];
    for key in round_keys {
        let first = (words[0] & WORD) * MULTIPLIERS[0];
        let second = (words[2] & WORD) * MULTIPLIERS[1];
        words = [(second >> 32) ^ (words[1] ^ key[0]), second, (first >> 32) ^ (words[3] ^ key[1]), first];
    }
    let low = (words[0] & WORD) | (words[1] << 32);
    let (front_blocks, back_blocks) = low.interleave((words[2] & WORD) | (words[3] << 32));
    front_blocks.store_slice(front);
    back_blocks.store_slice(back);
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
