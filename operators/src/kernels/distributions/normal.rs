//! The standard normal distribution.
//!
//! Quantiles are by Wichura's algorithm AS 241 (Applied Statistics 37, 1988): three rational
//! functions, each good to about 1e-16.

#![allow(clippy::excessive_precision, reason = "the coefficients are as published")]

use fearless_simd::f64x8;
use fearless_simd::prelude::*;

use crate::bits::set_bits;
use crate::kernels::log::ln_each;
use crate::kernels::real::{map_lanes, zip_lanes};
use crate::simd::vectorized;

/// A numerator and a denominator, highest power first.
type Rational = [[f64; 8]; 2];

/// Probabilities this near to a half take `CENTRE`, in 0.425² - (p - 0.5)².
const CENTRAL: f64 = 0.425;
const CENTRE: Rational = [
    [
        2509.0809287301226727,
        33430.575583588128105,
        67265.770927008700853,
        45921.953931549871457,
        13731.693765509461125,
        1971.5909503065514427,
        133.14166789178437745,
        3.387132872796366608,
    ],
    [
        5226.495278852854561,
        28729.085735721942674,
        39307.89580009271061,
        21213.794301586595867,
        5394.1960214247511077,
        687.1870074920579083,
        42.313330701600911252,
        1.0,
    ],
];
/// With r the root of -ln(p), these are in r - 1.6 up to r = 5, and then in r - 5.
const TAIL: Rational = [
    [
        7.7454501427834140764e-4,
        0.0227238449892691845833,
        0.24178072517745061177,
        1.27045825245236838258,
        3.64784832476320460504,
        5.7694972214606914055,
        4.6303378461565452959,
        1.42343711074968357734,
    ],
    [
        1.05075007164441684324e-9,
        5.475938084995344946e-4,
        0.0151986665636164571966,
        0.14810397642748007459,
        0.68976733498510000455,
        1.6763848301838038494,
        2.05319162663775882187,
        1.0,
    ],
];
const FAR_TAIL: Rational = [
    [
        2.01033439929228813265e-7,
        2.71155556874348757815e-5,
        0.0012426609473880784386,
        0.026532189526576123093,
        0.29656057182850489123,
        1.7848265399172913358,
        5.4637849111641143699,
        6.6579046435011037772,
    ],
    [
        2.04426310338993978564e-15,
        1.4215117583164458887e-7,
        1.8463183175100546818e-5,
        7.868691311456132591e-4,
        0.0148753612908506148525,
        0.13692988092273580531,
        0.59983220655588793769,
        1.0,
    ],
];

#[inline(always)]
fn evaluate<S: Simd>([top, bottom]: &Rational, x: f64x8<S>) -> f64x8<S> {
    // Terms are summed in pairs, so that few operations wait for each other.
    let square = x * x;
    let fourth = square * square;
    let [numerator, denominator] = [
        ((x * top[0] + top[1]) * square + (x * top[2] + top[3])) * fourth
            + ((x * top[4] + top[5]) * square + (x * top[6] + top[7])),
        ((x * bottom[0] + bottom[1]) * square + (x * bottom[2] + bottom[3])) * fourth
            + ((x * bottom[4] + bottom[5]) * square + (x * bottom[6] + bottom[7])),
    ];
    numerator / denominator
}

/// The quantiles of probabilities in (0, 1), each given with its complement.
pub(crate) fn quantiles(below: &[f64], above: &[f64], out: &mut [f64]) {
    // Only 15% are in the tails, so those are set apart and pay for their logarithms alone.
    let mut outer = vec![0u8; out.len().next_multiple_of(64) / 8];
    let mut masks = outer.iter_mut();
    vectorized!(simd => zip_lanes(simd, [below, above], out, #[inline(always)] |below, _| {
        let centred = below - 0.5;
        if let Some(mask) = masks.next() {
            *mask = centred.abs().simd_gt(CENTRAL).to_bitmask() as u8;
        }
        centred * evaluate(&CENTRE, -(centred * centred) + CENTRAL * CENTRAL)
    }));
    let places = set_bits(|| outer.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)));
    // Whole vectors are quicker to work on than a remainder.
    let mut sizes = vec![0.5; places.len().next_multiple_of(8)];
    for (size, &at) in sizes.iter_mut().zip(&places) {
        let [below, above] = [below[at as usize], above[at as usize]];
        *size = if above < below { above } else { below };
    }
    ln_each(&mut sizes);
    vectorized!(simd => {
        map_lanes(simd, &mut sizes, #[inline(always)] |log| log.abs().sqrt());
        map_lanes(simd, &mut sizes, #[inline(always)] |root| {
            let is_far = root.simd_gt(5.0);
            let near = evaluate(&TAIL, root - 1.6);
            if is_far.any_true() { is_far.select(evaluate(&FAR_TAIL, root - 5.0), near) } else { near }
        });
    });
    for (at, size) in places.into_iter().zip(sizes) {
        out[at as usize] = size.copysign(below[at as usize] - 0.5);
    }
}

/// Replaces any numbers by their quantiles. Those outside [0, 1] give NaN.
pub(crate) fn quantile_each(values: &mut [f64]) {
    let below = values.to_vec();
    quantiles(&below, &below.iter().map(|below| 1.0 - below).collect::<Vec<_>>(), values);
    for (value, below) in values.iter_mut().zip(below) {
        if !(below > 0.0 && below < 1.0) {
            *value =
                if below == 0.0 || below == 1.0 { f64::INFINITY.copysign(below - 0.5) } else { f64::NAN };
        }
    }
}

/// The distribution function.
pub(crate) fn cdf(x: f64) -> f64 {
    0.5 * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2)
}
