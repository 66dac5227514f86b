//! Whole uniform numbers, made from their four digits while those are still in registers.

use fearless_simd::{f64x4, f64x8, prelude::*, u64x8};

use super::philox::{self, Block, LANES, ORDER, RoundKeys, Words};
use crate::simd::vectorized;

/// The uniform numbers that share their blocks.
pub(super) type Octet = [f64; 8];

/// Writes the octet of each counter. The counters are those of the leading digits.
pub(super) fn fractions(key: u64, counters: &[Block], out: &mut [Octet]) {
    vectorized!(simd => {
        let keys = philox::round_keys(simd, key);
        let mut spare = [[0.0; 8]; LANES];
        for (counters, out) in counters.chunks(LANES).zip(out.chunks_mut(LANES)) {
            let counters = match counters.first_chunk() {
                Some(all) => all,
                None => &std::array::from_fn(|lane| counters[lane.min(counters.len() - 1)]),
            };
            let whole = out.first_chunk_mut().unwrap_or(&mut spare);
            write_group(simd, &keys, philox::load(simd, counters), whole);
            if out.len() < LANES {
                out.copy_from_slice(&spare[..out.len()]);
            }
        }
    });
}

#[inline(always)]
fn write_group<S: Simd>(
    simd: S,
    keys: &RoundKeys<S>,
    [w0, w1, w2, place]: Words<S>,
    out: &mut [Octet; LANES],
) {
    let places = [
        philox::rounds(keys, [w0, w1, w2, place]),
        philox::rounds(keys, [w0, w1, w2, place + 1]),
        philox::rounds(keys, [w0, w1, w2, place + 2]),
        philox::rounds(keys, [w0, w1, w2, place + 3]),
    ];
    write_half(simd, [of_word(&places, 0), of_word(&places, 1)], 0, out);
    write_half(simd, [of_word(&places, 2), of_word(&places, 3)], 4, out);
}

/// Turns four vectors, which have a lane for each octet, into half of each octet.
#[inline(always)]
fn write_half<S: Simd>(
    simd: S,
    [[a, b], [c, d]]: [[[f64; LANES]; 2]; 2],
    first: usize,
    out: &mut [Octet; LANES],
) {
    for lane in 0..LANES {
        let half = f64x4::load_array(simd, [a[lane], b[lane], c[lane], d[lane]]);
        half.store_slice(&mut out[ORDER[lane]][first..][..4]);
    }
}

/// The numbers whose digits are the low halves of one word of the blocks, and those of the high halves.
#[inline(always)]
fn of_word<S: Simd>([a, b, c, d]: &[Words<S>; 4], word: usize) -> [[f64; LANES]; 2] {
    [
        fraction(join(a[word] << 16, b[word]), join(c[word] << 16, d[word])),
        fraction(join(a[word], b[word] >> 16), join(c[word], d[word] >> 16)),
    ]
}

/// The high half of one word and the low half of another.
#[inline(always)]
fn join<S: Simd>(high: u64x8<S>, low: u64x8<S>) -> u64x8<S> {
    (high & 0xFFFF_0000) | (low & 0xFFFF)
}

/// The binary fraction of two words, cut to 53 bits.
#[inline(always)]
fn fraction<S: Simd>(leading: u64x8<S>, trailing: u64x8<S>) -> [f64; LANES] {
    // The last bits of these floats are worth 2^-32 and 2^-64, so a word can be put there as it is.
    const LEADING: f64 = (1 << 20) as f64;
    const TRAILING: f64 = 1.0 / (1 << 12) as f64;
    let leading = f64x8::from_bits(leading | LEADING.to_bits());
    let trailing = f64x8::from_bits((trailing & !0x7FF) | TRAILING.to_bits());
    ((leading - (LEADING + TRAILING)) + trailing).to_array()
}
