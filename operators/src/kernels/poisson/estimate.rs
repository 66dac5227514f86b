//! Estimates Poisson counts for a rate per draw, and says which are not certain.

use fearless_simd::{f32x8, f64x8, i32x8, i64x8, prelude::*, u32x8};

use crate::kernels::Real;
use crate::kernels::exp::Exp2Estimate;

/// Below this rate the probabilities are summed; from it on, the quantile is expanded.
const EXPANDED_FROM: f64 = 10.0;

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
    let mut uniforms = vec![0.0; rates.len()];
    for (uniform, (&high, &low)) in uniforms.iter_mut().zip(digits[0].iter().zip(&digits[1])) {
        // The middle of the interval that the digits leave open.
        *uniform = (f64::from(high) * 65536.0 + f64::from(low) + 0.5) / 4_294_967_296.0;
    }
    let inputs = rates.as_chunks::<8>().0.iter().zip(uniforms.as_chunks::<8>().0);
    for (index, ((rates, uniforms), out)) in inputs.zip(out.as_chunks_mut::<8>().0).enumerate() {
        let rate = f64x8::from_slice(simd, rates);
        let large = rate.simd_ge(EXPANDED_FROM);
        let (mut counts, mut proven) = (i64x8::splat(simd, 0), 0);
        if large.any_true() {
            (counts, proven) = expand(rate, f64x8::from_slice(simd, uniforms));
            proven &= large.to_bitmask();
        }
        if large.any_false() {
            let small = f64::singles8(simd, &large.select(f64x8::splat(simd, 0.0), rate).to_array());
            let (sums, certain) = sum(small, f64::singles8(simd, uniforms));
            let (low, high) = sums.widen();
            counts = large.select(counts, low.combine(high));
            proven |= certain & !large.to_bitmask();
        }
        counts.store_slice(out);
        if proven != 0xFF {
            (0..8).filter(|lane| proven >> lane & 1 == 0).for_each(|lane| open(8 * index + lane));
        }
    }
}

/// The Cornish-Fisher expansion of the quantile, with the bound on its error that Giles gives
/// (Algorithm 955, 2016), widened by a quarter. A count is certain if no integer is within reach.
#[inline(always)]
fn expand<S: Simd>(rate: f64x8<S>, uniform: f64x8<S>) -> (i64x8<S>, u64) {
    const TO_INTEGER: f64 = (1u64 << 52) as f64;
    let simd = rate.simd;
    let centred = uniform * 2.0 - 1.0;
    let tails = (uniform - uniform * uniform) * 4.0;
    let root = tails.sqrt().sqrt();
    let at = (root - 0.585) * (1.0 / 0.415);
    let square = at * at;
    let mut halves = [f64x8::splat(simd, NORMAL_QUANTILE[0]), f64x8::splat(simd, NORMAL_QUANTILE[1])];
    for pair in NORMAL_QUANTILE[2..].as_chunks::<2>().0 {
        halves = [halves[0].mul_add(square, pair[0]), halves[1].mul_add(square, pair[1])];
    }
    let normal = halves[0].mul_add(at, halves[1]) * centred;

    let (deviation, whole, square) = (rate.sqrt(), rate.floor(), normal * normal);
    let inverse = deviation.recip();
    let slope = deviation - square.mul_add(1.0 / 72.0, 1.0 / 36.0) * inverse;
    let offset = slope.mul_add(normal, square.mul_add(1.0 / 6.0, (rate - whole) + 1.0 / 3.0));
    let truncation =
        square.mul_add(square.mul_add(1.0 / 128.0, 1.0 / 64.0), 1.0 / 32.0) * (inverse * inverse);
    // What is left of the distance to an integer must cover the unknown digits of the uniform.
    let distance = (offset - offset.round_ties_even()).abs() - deviation.mul_add(3.5e-9, truncation);
    let certain = (distance * tails).simd_gt(deviation * 5e-10) & root.simd_ge(0.17);
    let counts: i64x8<S> = (whole + offset.floor() + TO_INTEGER).bitcast();
    (counts & ((1 << 52) - 1), certain.to_bitmask())
}

/// Sums probabilities in float32 until every lane has passed its uniform number.
#[inline(always)]
fn sum<S: Simd>(rate: f32x8<S>, uniform: f32x8<S>) -> (i32x8<S>, u64) {
    /// More than 40 terms' roundings, at four each, and those of the first.
    const MARGIN: f32 = 1.5e-5;
    let simd = rate.simd;
    let zero = f32x8::splat(simd, 0.0);
    let (mut probability, _) =
        Exp2Estimate::new(f32x8::splat(simd, std::f32::consts::LOG2_E), 0.0).add_to(zero, -rate);
    let (low, high, mut total) = (uniform - MARGIN, uniform + MARGIN, zero);
    let (mut counts, mut unsure) = (i32x8::splat(simd, 0), u32x8::splat(simd, 0).simd_gt(0));
    for reciprocals in &RECIPROCALS {
        for &reciprocal in reciprocals {
            total += probability;
            let passed = total.simd_le(low);
            counts -= passed.to_vector();
            unsure |= passed ^ total.simd_le(high);
            // The floor keeps a tiny rate from making subnormal numbers, which are slow.
            probability = (probability * (rate * reciprocal)).max(1e-15);
        }
        if total.simd_gt(high).all_true() {
            break;
        }
    }
    (counts, (!unsure & total.simd_gt(high)).to_bitmask())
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
