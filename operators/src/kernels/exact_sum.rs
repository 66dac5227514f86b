//! Sums of floats without rounding, so that they do not depend on order or batching.
//!
//! A sum is a list of terms (exponent, amount), each worth amount x 2^exponent. Terms with equal
//! exponents add and subtract as integers.

/// The exponents that stand for values which are not finite. Their amounts count them.
const NAN: i64 = 10_000;
const INFINITY: i64 = 10_001;
const NEG_INFINITY: i64 = 10_002;
const LOWEST: i64 = -1200;

/// One term of a sum.
pub type Term = (i64, i128);

/// The term that equals a float.
#[inline(always)]
pub fn term(value: f64) -> (i64, i64) {
    let bits = value.to_bits();
    let negative = value.is_sign_negative();
    let biased = (bits >> 52 & 0x7FF) as i64;
    let fraction = (bits & ((1 << 52) - 1)) as i64;
    match biased {
        0x7FF if fraction != 0 => (NAN, 1),
        0x7FF => (if negative { NEG_INFINITY } else { INFINITY }, 1),
        _ => (biased.max(1) - 1075, (fraction | i64::from(biased > 0) << 52) * if negative { -1 } else { 1 }),
    }
}

/// The same worth as two terms, whose amounts leave room for 2^63 more of their size.
#[inline]
pub fn split((exponent, amount): Term) -> [Term; 2] {
    [(exponent, i128::from(amount as u64)), (exponent + 64, amount >> 64)]
}

/// The sum as an integer, if no exponent is negative and it fits.
pub fn integer(terms: &[Term]) -> Option<i128> {
    terms.iter().try_fold(0i128, |sum, &(exponent, amount)| {
        sum.checked_add(amount.checked_mul(2i128.checked_pow(exponent.try_into().ok()?)?)?)
    })
}

/// Whether a term is a number, and not a count of NaNs or infinities.
#[inline(always)]
pub(crate) fn is_finite(exponent: i64) -> bool {
    exponent < NAN
}

/// The sum over `divisor`, which is finite if the quotient is, even where the sum is not.
pub(crate) fn quotient(terms: &[Term], divisor: f64) -> f64 {
    const SHIFT: i64 = 80;
    let sum = round(terms);
    if sum.is_finite() || terms.iter().any(|&(exponent, amount)| !is_finite(exponent) && amount != 0) {
        return sum / divisor;
    }
    let smaller = terms.iter().map(|&(exponent, amount)| (exponent - SHIFT, amount));
    let smaller: Vec<_> = smaller.filter(|&(exponent, _)| exponent >= LOWEST).collect();
    libm::scalbn(round(&smaller) / divisor, SHIFT as i32)
}

/// The float nearest to the sum of these.
pub fn sum(values: &[f64]) -> f64 {
    let terms = values.iter().map(|&value| term(value));
    round(&terms.map(|(exponent, amount)| (exponent, amount.into())).collect::<Vec<_>>())
}

/// The float nearest to the sum.
pub fn round(terms: &[Term]) -> f64 {
    let scaled = |amount: f64, exponent: i64| libm::scalbn(amount, exponent as i32);
    match *terms {
        [] => return 0.0,
        [(exponent @ ..NAN, amount)] => {
            // Processors convert only 64 bits. The last of those says whether anything follows.
            let size = amount.unsigned_abs();
            let shift = (u128::BITS - size.leading_zeros()).saturating_sub(63);
            let leading = (size >> shift) as i64 | i64::from(size.trailing_zeros() < shift);
            return scaled((leading * amount.signum() as i64) as f64, exponent + i64::from(shift));
        }
        _ => {}
    }
    let has = |special| terms.iter().any(|&(exponent, amount)| exponent == special && amount != 0);
    match (has(NAN), has(INFINITY), has(NEG_INFINITY)) {
        (false, false, false) => {}
        (false, true, false) => return f64::INFINITY,
        (false, false, true) => return f64::NEG_INFINITY,
        _ => return f64::NAN,
    }
    // Digits of 32 bits, with room above them for carries.
    let mut digits = [0i64; 80];
    for &(exponent, amount) in terms.iter().filter(|term| term.0 < NAN) {
        let first = (exponent - LOWEST) as usize / 32;
        let shift = (exponent - LOWEST) % 32;
        for part in 0..4 {
            let shifted = (amount.unsigned_abs() >> (32 * part) & 0xFFFF_FFFF) << shift;
            digits[first + part] += amount.signum() as i64 * i64::from(shifted as u32);
            digits[first + part + 1] += amount.signum() as i64 * (shifted >> 32) as i64;
        }
    }
    let carried = |sign: i64| {
        let mut carry = 0;
        let digits = digits.map(|digit| {
            let sum = sign * digit + carry;
            carry = sum >> 32;
            sum as u32
        });
        (carry == 0).then_some((sign as f64, digits))
    };
    let (sign, digits) = carried(1).or_else(|| carried(-1)).unwrap_or((0.0, [0; 80]));
    let low = digits.iter().rposition(|&digit| digit != 0).unwrap_or(0).saturating_sub(3);
    let leading = digits[low..low + 4].iter().rev().fold(0, |bits, &digit| bits << 32 | u128::from(digit));
    // The last bit says whether anything follows, which decides a tie.
    let inexact = digits[..low].iter().any(|&digit| digit != 0);
    scaled(sign * (leading | u128::from(inexact)) as f64, LOWEST + 32 * low as i64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn nothing_is_lost_before_the_one_rounding() {
        assert_eq!(sum(&[1e308, 1e308, 5e-324, -1e308, -1e308]), 5e-324);
        assert_eq!(sum(&[1.0, f64::EPSILON / 2.0, 1e-300]), 1.0 + f64::EPSILON);
        assert_eq!(sum(&[0.1; 10]), 1.0);
        assert!(sum(&[f64::INFINITY, f64::NEG_INFINITY]).is_nan());
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn one_term_rounds_as_the_compiler_converts_it(high: i64, low in 0..3i128, shift in 0..65u32) {
            let amount = (i128::from(high & !511) << shift) + low;
            prop_assert_eq!(round(&[(0, amount)]), amount as f64);
        }

        /// One addition in hardware is correctly rounded.
        #[test]
        fn two_values_add_as_in_hardware(a: u64, near in -60..60i32, ratio in -2.0..2.0, noise: f64) {
            let a = f64::from_bits(a);
            let b = libm::scalbn(a * ratio, near);
            prop_assume!(a.is_finite() && noise.is_finite());
            prop_assert_eq!(sum(&[noise, a, -noise, b]), a + b);
        }
    }
}
