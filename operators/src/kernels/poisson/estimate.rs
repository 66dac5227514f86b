//! Estimates Poisson counts for a rate per draw, and says which are not certain.

use arrow::util::bit_iterator::BitIndexIterator;
use fearless_simd::{f32x8, f64x8, i32x8, i64x8, prelude::*, u32x8};

use crate::kernels::Real;
use crate::kernels::exp::Exp2Estimate;

/// Below this rate the probabilities are summed; from it on, the quantile is expanded.
const EXPANDED_FROM: f64 = 10.0;

/// In vectors of eight.
const TILE: usize = 32;
const DRAWS: usize = 8 * TILE;

/// With v = 2u - 1 and t = (1 - v²)^(1/4) from 0.17 to 1, the normal quantile is v times this
/// polynomial in (t - 0.585) / 0.415, to within 6e-10. Highest power first.
const NORMAL_QUANTILE: [f64; 22] = [
    -0.0005539191163394804,
    0.0008123307444519352,
    0.0018533497550259654,
    -0.0027121005072473386,
    -0.003261284070742444,
    0.004778449592928985,
    0.0026983834222415377,
    -0.003932119194257069,
    -0.0023583741968050197,
    0.0034991487582414237,
    -0.0008754036882942155,
    0.0014290538618347243,
    -0.0038833465679944303,
    0.006370880814132157,
    -0.010398233911973776,
    0.017198217290233058,
    -0.026530623348710647,
    0.04148891316502073,
    -0.09547769501089297,
    0.32410603588513337,
    -0.9996157939965151,
    1.9986782675288852,
];

/// Writes a count for each rate, given the two leading digits of its uniform number, and calls
/// `open` with the index of each that is only a guess. All lengths are one multiple of eight.
#[inline(always)]
pub(super) fn estimate<S: Simd>(
    simd: S,
    rates: &[f64],
    digits: &[Vec<u16>; 2],
    out: &mut [i64],
    mut open: impl FnMut(usize),
) {
    let mut uniforms = [0.0; DRAWS];
    let mut scratch = [[f64x8::splat(simd, 0.0); TILE]; 2];
    let mut order = [0u8; DRAWS];
    let mut sorted = [[0.0; DRAWS]; 2];
    let mut counts = [0; DRAWS];
    // Short passes over a tile overlap far better in the processor than one long chain does.
    for (first, (rates, out)) in (0..).step_by(DRAWS).zip(rates.chunks(DRAWS).zip(out.chunks_mut(DRAWS))) {
        let digits = digits[0][first..].iter().zip(&digits[1][first..]);
        for (uniform, (&high, &low)) in uniforms.iter_mut().zip(digits) {
            // The middle of the interval that the digits leave open.
            *uniform = (f64::from(high) * 65536.0 + f64::from(low) + 0.5) / 4_294_967_296.0;
        }
        let mut are_small = [0; TILE];
        for (lanes, rates) in are_small.iter_mut().zip(rates.as_chunks::<8>().0) {
            *lanes = f64x8::from_slice(simd, rates).simd_lt(EXPANDED_FROM).to_bitmask() as u8;
        }
        let words: [u64; TILE / 8] = bytemuck::cast(are_small);
        let small = words.iter().map(|word| word.count_ones() as usize).sum();
        let mixed = small > 0 && small < rates.len();
        if mixed {
            // With the small rates first, only one vector needs both methods.
            let mut to = 0u8;
            for lanes in [are_small, are_small.map(|lanes| !lanes)] {
                for at in BitIndexIterator::new(&lanes, 0, rates.len()) {
                    let place = usize::from(to);
                    order[place] = at as u8;
                    sorted[0][place] = rates[at];
                    sorted[1][place] = uniforms[at];
                    to = to.wrapping_add(1);
                }
            }
        }
        let (rates, uniforms, counted) = match mixed {
            true => (&sorted[0][..rates.len()], &sorted[1], &mut counts[..rates.len()]),
            false => (rates, &uniforms, &mut *out),
        };
        let proven = in_order(
            simd,
            rates.as_chunks().0,
            uniforms.as_chunks().0,
            small,
            &mut scratch,
            counted.as_chunks_mut().0,
        );
        if mixed {
            counts[..out.len()].iter().zip(&order).for_each(|(&count, &at)| out[usize::from(at)] = count);
        }
        for (vector, &proven) in
            proven[..rates.len() / 8].iter().enumerate().filter(|&(_, &proven)| proven != 0xFF)
        {
            for at in (0..8).filter(|lane| proven >> lane & 1 == 0).map(|lane| 8 * vector + lane) {
                open(first + if mixed { order[at].into() } else { at });
            }
        }
    }
}

/// Estimates a tile whose first `small` rates are summed. Returns the lanes that are certain.
#[inline(always)]
fn in_order<S: Simd>(
    simd: S,
    rates: &[[f64; 8]],
    uniforms: &[[f64; 8]],
    small: usize,
    scratch: &mut [[f64x8<S>; TILE]; 2],
    out: &mut [[i64; 8]],
) -> [u64; TILE] {
    let mut proven = [0; TILE];
    let large = small / 8;
    expand(simd, &rates[large..], &uniforms[large..], scratch, &mut out[large..], &mut proven[large..]);
    for (at, (rates, out)) in rates[..small.div_ceil(8)].iter().zip(out).enumerate() {
        let rate = f64x8::from_slice(simd, rates);
        let small = rate.simd_lt(EXPANDED_FROM);
        let rate = f64::singles8(simd, &small.select(rate, f64x8::splat(simd, 0.0)).to_array());
        let (counts, certain) = sum(rate, f64::singles8(simd, &uniforms[at]));
        let (low, high) = counts.widen();
        small.select(low.combine(high), i64x8::from_slice(simd, out)).store_slice(out);
        proven[at] = (certain & small.to_bitmask()) | (proven[at] & !small.to_bitmask());
    }
    proven
}

/// The Cornish-Fisher expansion of the quantile, with the bound on its error that Giles gives
/// (Algorithm 955, 2016), widened by a quarter. A count is certain if no integer is within reach.
#[inline(always)]
fn expand<S: Simd>(
    simd: S,
    rates: &[[f64; 8]],
    uniforms: &[[f64; 8]],
    [normals, inverses]: &mut [[f64x8<S>; TILE]; 2],
    out: &mut [[i64; 8]],
    proven: &mut [u64],
) {
    const TO_INTEGER: f64 = (1u64 << 52) as f64;
    for (at, rates) in rates.iter().enumerate() {
        normals[at] = (tails(f64x8::from_slice(simd, &uniforms[at])).sqrt().sqrt() - 0.585) * (1.0 / 0.415);
        let (low, high) = f64::singles8(simd, rates).sqrt().recip().widen();
        inverses[at] = low.combine(high);
    }
    for (normal, uniforms) in normals[..rates.len()].iter_mut().zip(uniforms) {
        let square = *normal * *normal;
        let mut halves = [f64x8::splat(simd, NORMAL_QUANTILE[0]), f64x8::splat(simd, NORMAL_QUANTILE[1])];
        for pair in NORMAL_QUANTILE[2..].as_chunks::<2>().0 {
            halves = [halves[0].mul_add(square, pair[0]), halves[1].mul_add(square, pair[1])];
        }
        *normal =
            halves[0].mul_add(*normal, halves[1]) * f64x8::from_slice(simd, uniforms).mul_add(2.0, -1.0);
    }
    for (at, (rates, out)) in rates.iter().zip(out).enumerate() {
        let rate = f64x8::from_slice(simd, rates);
        let tails = tails(f64x8::from_slice(simd, &uniforms[at]));
        let normal = normals[at];
        let inverse = inverses[at];
        // One step of Newton's method is quicker than a float64 square root.
        let rough = rate * inverse;
        let deviation = rough.mul_add(-rough, rate).mul_add(inverse * 0.5, rough);
        let whole = rate.floor();
        let square = normal * normal;
        let slope = square.mul_add(-1.0 / 72.0, -1.0 / 36.0).mul_add(inverse, deviation);
        let offset = slope.mul_add(normal, square.mul_add(1.0 / 6.0, (rate - whole) + 1.0 / 3.0));
        let truncation =
            square.mul_add(square.mul_add(1.0 / 128.0, 1.0 / 64.0), 1.0 / 32.0) * (inverse * inverse);
        // What is left of the distance to an integer must cover the unknown digits of the uniform.
        let distance = (offset - offset.round_ties_even()).abs() - deviation.mul_add(3.5e-9, truncation);
        proven[at] =
            ((distance * tails).simd_gt(deviation * 5e-10) & tails.simd_ge(0.17f64.powi(4))).to_bitmask();
        let counts: i64x8<S> = (whole + offset.floor() + TO_INTEGER).bitcast();
        (counts & ((1 << 52) - 1)).store_slice(out);
    }
}

/// 1 - v², for v = 2u - 1.
#[inline(always)]
fn tails<S: Simd>(uniform: f64x8<S>) -> f64x8<S> {
    uniform * uniform.mul_add(-4.0, 4.0)
}

/// Sums probabilities in float32 until every lane has passed its uniform number.
#[inline(always)]
fn sum<S: Simd>(rate: f32x8<S>, uniform: f32x8<S>) -> (i32x8<S>, u64) {
    /// More than 40 terms' roundings, at four each, and those of the first.
    const MARGIN: f32 = 1.5e-5;
    let simd = rate.simd;
    let zero = f32x8::splat(simd, 0.0);
    let mut probability =
        Exp2Estimate::new(f32x8::splat(simd, std::f32::consts::LOG2_E), 0.0).add_to(zero, -rate);
    let mut excess = -uniform;
    let mut counts = i32x8::splat(simd, 0);
    let mut closest = u32x8::splat(simd, u32::MAX);
    for reciprocals in &RECIPROCALS {
        for &reciprocal in reciprocals {
            excess += probability;
            counts -= excess.to_bits().cast_signed() >> 31;
            closest = closest.min(excess.to_bits() << 1);
            // The addend keeps a tiny rate from making subnormal numbers, which are slow.
            probability = probability.mul_add(rate * reciprocal, 1e-15);
        }
        if excess.simd_gt(0.0).all_true() {
            break;
        }
    }
    (counts, (f32x8::from_bits(closest >> 1).simd_gt(MARGIN) & excess.simd_gt(0.0)).to_bitmask())
}

/// 1, 1/2, ..., 1/40, in the groups between checks for the end.
static RECIPROCALS: [[f32; 8]; 5] = {
    let mut table = [[0.0; 8]; 5];
    let mut index = 0;
    while index < 40 {
        table[index / 8][index % 8] = 1.0 / (index + 1) as f32;
        index += 1;
    }
    table
};
