//! Uniform values in a half-open interval, in four float types.

use arrow::datatypes::ArrowNativeType;
use half::{bf16, f16};

use super::{Draws, PerRow, Uniforms};
use crate::simd::vectorized;

/// Values are made in runs that stay in the first-level cache.
const RUN: usize = 1024;

/// A float type that uniform values can have.
pub trait Float: Copy + PartialOrd + Send + Sync + 'static {
    /// How Arrow stores it.
    type Stored: ArrowNativeType;
    /// Whether it is float64.
    const DOUBLE: bool = false;

    /// The nearest value.
    fn nearest(value: f64) -> Self;
    /// The same number.
    fn widened(self) -> f64;
    /// The next lower value.
    fn below(self) -> Self;
    /// Its storage.
    fn stored(self) -> Self::Stored;

    /// The largest value that is not above `value`.
    #[inline(always)]
    fn floor(value: f64) -> Self {
        let nearest = Self::nearest(value);
        std::hint::select_unpredictable(nearest.widened() > value, nearest.below(), nearest)
    }

    /// The value that stands for `value`.
    #[inline(always)]
    fn representing(value: f64) -> Self {
        Self::nearest(value)
    }
}

macro_rules! native_float {
    ($type:ty, $double:literal) => {
        impl Float for $type {
            type Stored = Self;
            const DOUBLE: bool = $double;

            #[inline(always)]
            fn nearest(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn widened(self) -> f64 {
                self.into()
            }

            #[inline(always)]
            fn below(self) -> Self {
                self.next_down()
            }

            #[inline(always)]
            fn stored(self) -> Self {
                self
            }
        }
    };
}
native_float!(f32, false);
native_float!(f64, true);

macro_rules! half_float {
    ($type:ty, $stored:ty) => {
        impl Float for $type {
            type Stored = $stored;

            #[inline(always)]
            fn nearest(value: f64) -> Self {
                Self::from_f32_const(value as f32)
            }

            #[inline(always)]
            fn widened(self) -> f64 {
                self.to_f32_const().into()
            }

            #[inline(always)]
            fn below(self) -> Self {
                Self::from_bits(match self.to_bits() {
                    0 => 0x8001,
                    positive @ ..0x8000 => positive - 1,
                    negative => negative.saturating_add(1),
                })
            }

            #[inline(always)]
            fn stored(self) -> $stored {
                bytemuck::cast(self)
            }

            /// With so few values, each must get the share of the interval that starts at it.
            #[inline(always)]
            fn representing(value: f64) -> Self {
                Self::floor(value)
            }
        }
    };
}
half_float!(f16, f16);
half_float!(bf16, u16);

/// The least and the greatest value of a type in [low, high), if there are any and both bounds are
/// within its range.
#[inline(always)]
pub fn extremes<F: Float>(low: f64, high: f64) -> Option<(f64, f64)> {
    let least = -F::floor(-low).widened();
    let greatest = F::floor(high.next_down()).widened();
    let in_range = F::nearest(low).widened().is_finite() && F::nearest(high).widened().is_finite();
    let width = if F::DOUBLE { high - low } else { (high as f32 - low as f32).into() };
    (in_range && least <= greatest && width.is_finite()).then_some((least + 0.0, greatest))
}

/// One value in [low, high) for each slot. A row whose interval has no [`extremes`] gets zeros.
pub fn uniform<F: Float>(low: PerRow, high: PerRow, draws: &Draws) -> Vec<F::Stored> {
    let total = draws.bounds.total();
    let mut out = Vec::with_capacity(total);
    let mut digits = [[0; RUN]; 2];
    let mut uniforms = Vec::new();
    let given = matches!(draws.uniforms, Uniforms::Given(_));
    for first in (0..total).step_by(RUN) {
        let slots = first..total.min(first + RUN);
        if F::DOUBLE || given {
            uniforms.resize(slots.len(), 0.0);
            draws.write_uniforms(first, &mut uniforms);
        } else {
            (0..)
                .zip(&mut digits)
                .for_each(|(place, digits)| draws.digits(place, first, &mut digits[..slots.len()]));
        }
        let mut append = inlined(
            #[inline(always)]
            |row: usize, count: usize| {
                let low = low.get(row);
                let high = high.get(row);
                let run = out.len() - first..out.len() - first + count;
                let (least, greatest) = extremes::<F>(low, high).unwrap_or_default();
                if F::DOUBLE {
                    // Paddle rounds the bounds to float32 even here.
                    let (low, high) =
                        if given { (f64::from(low as f32), f64::from(high as f32)) } else { (low, high) };
                    let finish =
                        |u: &f64| F::nearest(clamp(u * (high - low) + low, least, greatest)).stored();
                    return out.extend(uniforms[run].iter().map(finish));
                }
                let [low, high, least, greatest] = [low, high, least, greatest].map(|bound| bound as f32);
                let finish = move |u: f32| {
                    F::representing(clamp(u * (high - low) + low, least, greatest).into()).stored()
                };
                match given {
                    true => out.extend(uniforms[run].iter().map(|&u| finish(u as f32))),
                    false => {
                        let bits = digits[0][run.clone()].iter().zip(&digits[1][run]);
                        out.extend(bits.map(|(&a, &b)| {
                            finish((i32::from(a) << 8 | i32::from(b >> 8)) as f32 / 16_777_216.0)
                        }));
                    }
                }
            },
        );
        match (low, high) {
            (PerRow::Same(_), PerRow::Same(_)) => vectorized!(_ => append(0, slots.len())),
            _ => draws.pieces(slots).for_each(|(row, own)| append(row, own.len())),
        }
    }
    out
}

/// A closure may carry an attribute only as an argument.
fn inlined<F: FnMut(usize, usize)>(closure: F) -> F {
    closure
}

/// Unlike the standard `clamp`, it cannot panic.
#[inline(always)]
fn clamp<T: PartialOrd>(value: T, least: T, greatest: T) -> T {
    let value = if value > least { value } else { least };
    if value < greatest { value } else { greatest }
}
