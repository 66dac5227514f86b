//! The elements of vectors as they are stored, and what is done to them on their way to a kernel.

use arrow::array::{Array, AsArray, Float32Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Float16Type, Float32Type, Float64Type, UInt8Type, UInt16Type};
use arrow::util::bit_chunk_iterator::BitChunks;
use fearless_simd::{f32x16, i32x16, prelude::*};

use super::Encoding;
use crate::kernels::Real;
use crate::offload::Element;
use crate::simd::{Lookahead, vectorized};

#[derive(Debug, Clone)]
pub(super) enum Elements {
    Float64(ScalarBuffer<f64>),
    Float32(ScalarBuffer<f32>),
    Float16(ScalarBuffer<u16>),
    Bfloat16(ScalarBuffer<u16>),
    /// With the value of each code.
    Float8(ScalarBuffer<u8>, &'static [f32; 256]),
}

#[inline(always)]
fn from_bfloat16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// It has no branch, so a loop of it becomes vector code on every instruction set.
#[inline(always)]
fn from_float16(bits: u16) -> f32 {
    const SPECIAL: u32 = 0x7C00 << 13;
    let size = u32::from(bits & 0x7FFF) << 13;
    // The product corrects the exponent's bias, and makes a subnormal number normal.
    let finite = (f32::from_bits(size) * f32::from_bits((127 + 112) << 23)).to_bits();
    let exponent = if size as i32 >= SPECIAL as i32 { 0xFF << 23 } else { 0 };
    f32::from_bits(finite | exponent | u32::from(bits & 0x8000) << 16)
}

impl Encoding {
    /// The floats that codes stand for. They must be of the type that [holds](Self::storage) them.
    pub fn decode(self, codes: &dyn Array) -> Float32Array {
        let mut floats = vec![0.0; codes.len()];
        Elements::of(codes, Some(self)).widen(0, None, &mut floats);
        Float32Array::new(floats.into(), codes.nulls().cloned())
    }
}

impl Elements {
    /// `values` are floats, or the codes of `encoding`.
    pub(super) fn of(values: &dyn Array, encoding: Option<Encoding>) -> Self {
        match (encoding, values.data_type()) {
            (Some(Encoding::Bfloat16), _) => {
                Self::Bfloat16(values.as_primitive::<UInt16Type>().values().clone())
            }
            (Some(Encoding::Float8(table)), _) => {
                Self::Float8(values.as_primitive::<UInt8Type>().values().clone(), table)
            }
            (None, DataType::Float16) => {
                Self::Float16(values.as_primitive::<Float16Type>().values().inner().clone().into())
            }
            (None, DataType::Float32) => Self::Float32(values.as_primitive::<Float32Type>().values().clone()),
            (None, _) => Self::Float64(values.as_primitive::<Float64Type>().values().clone()),
        }
    }

    /// `None` for a type that devices do not read.
    pub(super) fn bytes(&self) -> Option<(Element, &[u8])> {
        match self {
            Self::Float64(values) => Some((Element::Float64, values.inner())),
            Self::Float32(values) => Some((Element::Float32, values.inner())),
            Self::Float16(values) => Some((Element::Float16, values.inner())),
            Self::Bfloat16(values) => Some((Element::Bfloat16, values.inner())),
            Self::Float8(..) => None,
        }
    }

    /// `None` unless they are of this type.
    pub(super) fn as_slice<T: Real>(&self) -> Option<&[T]> {
        match self {
            Self::Float64(values) if T::DOUBLE => Some(bytemuck::cast_slice(&values[..])),
            Self::Float32(values) if !T::DOUBLE => Some(bytemuck::cast_slice(&values[..])),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn get(&self, at: usize) -> f64 {
        match self {
            Self::Float64(values) => values[at],
            Self::Float32(values) => values[at].into(),
            Self::Float16(values) => from_float16(values[at]).into(),
            Self::Bfloat16(values) => from_bfloat16(values[at]).into(),
            Self::Float8(codes, table) => table[usize::from(codes[at])].into(),
        }
    }

    pub(super) fn lookahead(&self) -> Lookahead {
        match self {
            Self::Float64(values) => Lookahead::of(values),
            Self::Float32(values) => Lookahead::of(values),
            Self::Float16(values) | Self::Bfloat16(values) => Lookahead::of(values),
            Self::Float8(codes, _) => Lookahead::of(codes),
        }
    }

    /// Writes those from a position on.
    pub(super) fn widen<T: Real>(&self, first: usize, mask: Option<Mask<T>>, out: &mut [T]) {
        match self {
            Self::Float64(values) => convert(&values[first..], mask, out, |value: f64| value),
            Self::Float32(values) => convert(&values[first..], mask, out, |value: f32| f64::from(value)),
            Self::Float16(values) => convert(&values[first..], mask, out, Halves),
            Self::Bfloat16(values) => {
                convert(&values[first..], mask, out, |bits| f64::from(from_bfloat16(bits)))
            }
            Self::Float8(codes, table) => {
                convert(&codes[first..], mask, out, |code: u8| f64::from(table[usize::from(code)]))
            }
        }
    }
}

/// Gives the numbers that elements stand for.
pub(super) trait Decode<E: Copy> {
    fn one(&self, element: E) -> f64;

    #[inline(always)]
    fn sixteen<S: Simd>(&self, simd: S, elements: &[E; 16]) -> f32x16<S> {
        one_by_one(self, simd, elements)
    }
}

#[inline(always)]
fn one_by_one<S: Simd, E: Copy>(
    decode: &(impl Decode<E> + ?Sized),
    simd: S,
    elements: &[E; 16],
) -> f32x16<S> {
    let mut values = [0.0; 16];
    values.iter_mut().zip(elements).for_each(|(value, &element)| *value = decode.one(element) as f32);
    f32x16::load_array(simd, values)
}

impl<E: Copy, F: Fn(E) -> f64> Decode<E> for F {
    #[inline(always)]
    fn one(&self, element: E) -> f64 {
        self(element)
    }
}

/// Float16, for which x86 has an instruction that the compiler does not find.
struct Halves;

impl Decode<u16> for Halves {
    #[inline(always)]
    fn one(&self, bits: u16) -> f64 {
        from_float16(bits).into()
    }

    #[inline(always)]
    fn sixteen<S: Simd>(&self, simd: S, bits: &[u16; 16]) -> f32x16<S> {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = simd.level().as_avx2() {
            return f32x16::load_array(simd, widen_halves(avx2, bits));
        }
        one_by_one(self, simd, bits)
    }
}

#[cfg(target_arch = "x86_64")]
fearless_simd::kernel!(
    #[inline(always)]
    fn widen_halves(avx2: Avx2, bits: &[u16; 16]) -> [f32; 16] {
        use std::arch::x86_64::{__m128i, _mm256_cvtph_ps};
        let [low, high]: [__m128i; 2] = bytemuck::cast(*bits);
        bytemuck::cast([_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)])
    }
);

/// Which values are available, and what the others read as.
pub(super) struct Mask<'a, T> {
    pub(super) available: BitChunks<'a>,
    pub(super) fill: T,
}

/// The mask is applied on the way. In place it would compile to masked stores, which are slow on AMD's cores.
pub(super) fn convert<E: Copy, T: Real>(
    elements: &[E],
    mask: Option<Mask<T>>,
    out: &mut [T],
    decode: impl Decode<E>,
) {
    let (runs, rest) = elements[..out.len()].as_chunks::<64>();
    let (out_runs, out_rest) = out.as_chunks_mut::<64>();
    let runs = out_runs.iter_mut().zip(runs);
    let Some(Mask { available, fill }) = mask else {
        vectorized!(simd => for (out, run) in runs {
            convert_run(simd, &decode, run, None, out);
        });
        return convert_each(&decode, rest, None, out_rest);
    };
    vectorized!(simd => for ((out, run), word) in runs.zip(available.iter()) {
        convert_run(simd, &decode, run, Some((word, fill)), out);
    });
    convert_each(&decode, rest, Some((available.remainder_bits(), fill)), out_rest);
}

/// `mask` has a bit for each element, and the value of those whose bit is not set.
#[inline(always)]
fn convert_each<E: Copy, T: Real>(
    decode: &impl Decode<E>,
    elements: &[E],
    mask: Option<(u64, T)>,
    out: &mut [T],
) {
    for (bit, (out, &element)) in out.iter_mut().zip(elements).enumerate() {
        let value = T::rounded(decode.one(element));
        *out = mask
            .map_or(value, |(word, fill)| std::hint::select_unpredictable(word >> bit & 1 != 0, value, fill));
    }
}

/// As [`convert_each`], for a whole word of the mask.
#[inline(always)]
fn convert_run<S: Simd, E: Copy, T: Real>(
    simd: S,
    decode: &impl Decode<E>,
    elements: &[E; 64],
    mask: Option<(u64, T)>,
    out: &mut [T; 64],
) {
    if T::DOUBLE {
        return convert_each(decode, elements, mask, out);
    }
    let out: &mut [[f32; 16]] = bytemuck::cast_slice_mut(out);
    for (at, (out, elements)) in out.iter_mut().zip(elements.as_chunks().0).enumerate() {
        let mut values = decode.sixteen(simd, elements);
        if let Some((word, fill)) = mask {
            // Each lane shifts its own bit of the word into its sign.
            let shifts =
                i32x16::load_array(simd, std::array::from_fn(|lane| 31 - (16 * (at % 2) + lane) as i32));
            let signs = i32x16::splat(simd, (word >> (32 * (at / 2))) as i32) << shifts;
            values = signs.simd_lt(0).select(values, f32x16::splat(simd, fill.into() as f32));
        }
        values.store_slice(out);
    }
}

/// A change to one logit.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Edit {
    /// Its position among all rows' elements.
    pub(crate) at: usize,
    /// These apply in order: one is added, one divides a positive logit and multiplies a negative
    /// one, and one is subtracted.
    pub(crate) bias: f64,
    pub(crate) repetition: f64,
    pub(crate) penalty: f64,
}

impl Edit {
    #[inline]
    pub(super) fn apply(&self, logit: f64) -> f64 {
        let logit = logit + self.bias;
        (if logit > 0.0 { logit / self.repetition } else { logit * self.repetition }) - self.penalty
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_float16_widens_as_the_library_has_it() {
        let mut widened = vec![0f32; 1 << 16];
        super::Elements::Float16((0..=u16::MAX).collect()).widen(0, None, &mut widened);
        for (bits, widened) in (0..=u16::MAX).zip(widened) {
            let expected = half::f16::from_bits(bits).to_f32();
            for found in [widened, super::from_float16(bits)] {
                assert!(
                    found.to_bits() == expected.to_bits() || (found.is_nan() && expected.is_nan()),
                    "{bits}"
                );
            }
        }
    }
}
