//! Variances and covariances, from exact sums of values and of their products.
//!
//! n Σxy - Σx Σy loses all its digits in floats when the mean is large. Here it is worked out in
//! integers of any size, and rounded only at the end.

use std::ops::{Mul, Sub};

use arrow::array::{Array, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{Float64Type, Int64Type};
use num_bigint::{BigInt, Sign};
use serde::{Deserialize, Serialize};

use super::spans::Spans;
use super::sums::Sums;
use crate::kernels::exact_sum::{self, Term};

/// The sum of products for each slot. A product has twice the bits of a term, so it is added in halves.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Products(pub(super) [Sums; 2]);

impl Products {
    /// Adds the products of two columns, both of int64 or both of float64.
    pub(super) fn add(&mut self, slots: &[u32], a: &dyn Array, b: &dyn Array) {
        const HALF: i64 = 53;
        let [low, high] = &mut self.0;
        let nulls = NullBuffer::union(a.nulls(), b.nulls());
        if let Some(a) = a.as_primitive_opt::<Int64Type>() {
            let pairs = a.values().iter().zip(b.as_primitive::<Int64Type>().values());
            let products = pairs.map(|(&a, &b)| i128::from(a) * i128::from(b));
            low.add_whole(slots, products.clone().map(|product| product as u64), nulls.as_ref(), 0);
            high.add_whole(slots, products.map(|product| (product >> 64) as i64), nulls.as_ref(), 64);
            return;
        }
        let pairs =
            a.as_primitive::<Float64Type>().values().iter().zip(b.as_primitive::<Float64Type>().values());
        // A value that is not finite shows in its own sum, which spoils the result.
        let finite = |value: f64| exact_sum::term(if value.is_finite() { value } else { 0.0 });
        let products = pairs.map(move |(&a, &b)| {
            let (a_exponent, a) = finite(a);
            let (b_exponent, b) = finite(b);
            (a_exponent + b_exponent, i128::from(a) * i128::from(b))
        });
        low.add_floats(
            slots,
            products.clone().map(|(exponent, product)| (exponent, product as i64 & ((1 << HALF) - 1))),
            nulls.as_ref(),
        );
        high.add_floats(
            slots,
            products.map(|(exponent, product)| (exponent + HALF, (product >> HALF) as i64)),
            nulls.as_ref(),
        );
    }

    pub(super) fn totals(&self, spans: Spans) -> Vec<Option<Exact>> {
        let low = self.0[0].map(spans, |_, terms| terms.to_vec());
        self.0[1].map(spans, |number, high| Exact::of(&[&low[number], high].concat()))
    }
}

/// mantissa x 2^exponent.
#[derive(Clone)]
pub(super) struct Exact {
    mantissa: BigInt,
    exponent: i64,
}

impl Exact {
    /// `None` if a term is not finite.
    pub(super) fn of(terms: &[Term]) -> Option<Self> {
        let terms = || terms.iter().filter(|term| term.1 != 0);
        let least = terms().map(|term| term.0).min().unwrap_or(0);
        let shifted = terms().map(|&(exponent, amount)| {
            exact_sum::is_finite(exponent).then(|| BigInt::from(amount) << (exponent - least))
        });
        Some(Self { mantissa: shifted.sum::<Option<_>>()?, exponent: least })
    }

    pub(super) fn whole(number: u128) -> Self {
        Self { mantissa: number.into(), exponent: 0 }
    }

    /// The float nearest to the quotient.
    pub(super) fn over(&self, divisor: &Self) -> f64 {
        let (digits, exponent) = self.divide(divisor);
        libm::scalbn(digits, exponent)
    }

    /// The square root of the quotient, which may be a float where the quotient is too large for one.
    pub(super) fn root_over(&self, divisor: &Self) -> f64 {
        let (digits, exponent) = self.divide(divisor);
        libm::scalbn(libm::scalbn(digits, exponent & 1).sqrt(), exponent >> 1)
    }

    /// The quotient as digits x 2^exponent, or NaN if the divisor is 0.
    fn divide(&self, divisor: &Self) -> (f64, i32) {
        if divisor.mantissa.sign() == Sign::NoSign {
            return (f64::NAN, 0);
        }
        // The quotient gets about 100 bits, of which the last says whether anything is left over.
        let shift = 100 + divisor.mantissa.bits() as i64 - self.mantissa.bits() as i64;
        let top = self.mantissa.magnitude() << shift.max(0);
        let bottom = divisor.mantissa.magnitude() << (-shift).max(0);
        let quotient = &top / &bottom;
        let inexact = &quotient * bottom != top;
        let digits = u128::try_from(quotient).unwrap_or(0) | u128::from(inexact);
        (self.signum() * digits as f64, (self.exponent - divisor.exponent - shift) as i32)
    }

    pub(super) fn signum(&self) -> f64 {
        if self.mantissa.sign() == Sign::Minus { -1.0 } else { 1.0 }
    }
}

impl Mul for &Exact {
    type Output = Exact;

    #[allow(clippy::suspicious_arithmetic_impl, reason = "exponents add up in a product")]
    fn mul(self, other: Self) -> Exact {
        Exact { mantissa: &self.mantissa * &other.mantissa, exponent: self.exponent + other.exponent }
    }
}

impl Sub for Exact {
    type Output = Self;

    #[allow(clippy::suspicious_arithmetic_impl, reason = "the shifts align the exponents")]
    fn sub(self, other: Self) -> Self {
        let exponent = self.exponent.min(other.exponent);
        let [a, b] = [self, other].map(|number| number.mantissa << number.exponent.abs_diff(exponent));
        Self { mantissa: a - b, exponent }
    }
}
