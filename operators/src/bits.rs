//! Makes masks from tests of values, and lists the bits that are set in them.

use arrow::buffer::BooleanBuffer;
use fearless_simd::prelude::*;

use crate::kernels::padded;
use crate::simd::{prefetch_ahead, vectorized};

/// The rows that are true.
pub(crate) fn set_rows(mask: &BooleanBuffer) -> Vec<u32> {
    let words = mask.bit_chunks();
    set_bits(|| words.iter_padded())
}

/// The positions of the bits that are set in some words.
#[inline(always)]
pub(crate) fn set_bits<W: Iterator<Item = u64>>(words: impl Fn() -> W) -> Vec<u32> {
    let total: usize = vectorized!(_ => words().map(|word| word.count_ones() as usize).sum());
    let mut places = vec![0; total + 8];
    let mut count = 0;
    vectorized!(_ => for (first, mut word) in (0..).step_by(64).zip(words()) {
        // Eight at a time, so that the number of turns is easier to predict than that of bits.
        let mut next = count;
        count += word.count_ones() as usize;
        while word != 0 {
            for place in &mut places[next..next + 8] {
                *place = first + word.trailing_zeros();
                word &= word.wrapping_sub(1);
            }
            next += 8;
        }
    });
    places.truncate(count);
    places
}

/// A test of each row's two values, on vectors of eight. An operand with one value stands for all rows.
#[inline(always)]
pub(crate) fn test_pairs<S: Simd, T: Copy + Default, V: SimdBase<S, Element = T>>(
    simd: S,
    operands: [&[T]; 2],
    test: impl Fn(V, V) -> V::Mask,
) -> BooleanBuffer {
    let rows = if operands[0].len() == 1 { operands[1].len() } else { operands[0].len() };
    let blocks = operands.map(|values| Blocks::new(values, rows));
    let mut words = vec![0u64; rows.div_ceil(64)];
    for (at, word) in words.iter_mut().enumerate() {
        let a = blocks[0].get(at).as_chunks::<8>().0;
        let b = blocks[1].get(at).as_chunks::<8>().0;
        blocks.iter().filter_map(|blocks| blocks.whole.get(at)).for_each(prefetch_ahead);
        for byte in 0..8 {
            *word |=
                test(V::from_slice(simd, &a[byte]), V::from_slice(simd, &b[byte])).to_bitmask() << (8 * byte);
        }
        *word = word.to_le();
    }
    BooleanBuffer::new(words.into(), 0, rows)
}

/// An operand in blocks of 64 rows, which go with the words of a bitmap.
pub(crate) struct Blocks<'a, T> {
    whole: &'a [[T; 64]],
    /// The operand's one value, or the end of a longer one.
    last: [T; 64],
}

impl<'a, T: Copy + Default> Blocks<'a, T> {
    pub(crate) fn new(values: &'a [T], rows: usize) -> Self {
        let (whole, rest) = values.as_chunks();
        let fill = if values.len() == rows { T::default() } else { values[0] };
        Self { whole, last: padded(rest, fill) }
    }

    #[inline(always)]
    pub(crate) fn get(&self, at: usize) -> &[T; 64] {
        // The compiler would otherwise make this choice again for each vector of the block.
        std::hint::black_box(self.whole.get(at).unwrap_or(&self.last))
    }
}
