//! Makes masks from tests of values, and lists the bits that are set in them.

use arrow::buffer::BooleanBuffer;
use fearless_simd::prelude::*;

use crate::kernels::padded;
use crate::simd::{prefetch_ahead, vectorized};

/// The rows that are true.
pub(crate) fn set_rows(mask: &BooleanBuffer) -> Vec<u32> {
    let words = words(mask);
    set_bits(|| words.iter().copied())
}

/// Arrow's own iterator takes a call for each.
fn words(mask: &BooleanBuffer) -> Vec<u64> {
    let chunks = mask.bit_chunks();
    let mut words = Vec::with_capacity(chunks.chunk_len() + 1);
    words.extend(chunks.iter());
    words.push(chunks.remainder_bits());
    words
}

/// The values of the rows that are true. There must be one for each row.
pub(crate) fn set_values<T: Copy>(mask: &BooleanBuffer, values: &[T]) -> Vec<T> {
    let Some(&any) = values.first() else { return Vec::new() };
    let blocks = Blocks::padded(values, any);
    let words = words(mask);
    at_set_bits(
        || words.iter().copied(),
        |word| {
            let block = blocks.get(word);
            prefetch_ahead(block);
            move |bit| block[bit as usize % 64]
        },
    )
}

/// The positions of the bits that are set in some words.
#[inline(always)]
pub(crate) fn set_bits<W: Iterator<Item = u64>>(words: impl Fn() -> W) -> Vec<u32> {
    at_set_bits(words, |word| move |bit| 64 * word as u32 + bit)
}

/// A value for each bit that is set. `values_of` gives the function from bits to values for a word, and that is
/// also asked for bit 64.
#[inline(always)]
fn at_set_bits<T: Copy, W: Iterator<Item = u64>, V: Fn(u32) -> T>(
    words: impl Fn() -> W,
    values_of: impl Fn(usize) -> V,
) -> Vec<T> {
    vectorized!(_ => {
        let total: usize = words().map(|word| word.count_ones() as usize).sum();
        let mut found = Vec::with_capacity(total + 8);
        let room = found.spare_capacity_mut();
        let mut count = 0;
        for (at, mut word) in words().enumerate().filter(|&(_, word)| word != 0) {
            let value = values_of(at);
            let mut next = count;
            count += word.count_ones() as usize;
            // Eight at a time, so that the number of turns is easier to predict than that of bits.
            while word != 0 {
                for place in &mut room[next..next + 8] {
                    place.write(value(word.trailing_zeros()));
                    word &= word.wrapping_sub(1);
                }
                next += 8;
            }
        }
        // SAFETY: each word has written at least as many values as it has added to the count.
        unsafe { found.set_len(count) };
        found
    })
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

/// The first row, and each that passes a test together with the row before it. There must be a row.
#[inline(always)]
pub(crate) fn breaks<S: Simd, T: Copy + Default, V: SimdBase<S, Element = T>>(
    simd: S,
    values: &[T],
    test: impl Fn(V, V) -> V::Mask,
) -> Vec<u32> {
    let later = set_rows(&test_pairs(simd, [&values[..values.len() - 1], &values[1..]], test));
    let mut rows = Vec::with_capacity(later.len() + 1);
    rows.push(0);
    rows.extend(later.iter().map(|before| before + 1));
    rows
}

/// An operand in blocks of 64 rows, which go with the words of a bitmap.
pub(crate) struct Blocks<'a, T> {
    whole: &'a [[T; 64]],
    /// The operand's one value, or the end of a longer one.
    last: [T; 64],
}

impl<'a, T: Copy> Blocks<'a, T> {
    pub(crate) fn new(values: &'a [T], rows: usize) -> Self
    where
        T: Default,
    {
        Self::padded(values, if values.len() == rows { T::default() } else { values[0] })
    }

    fn padded(values: &'a [T], fill: T) -> Self {
        let (whole, rest) = values.as_chunks();
        Self { whole, last: padded(rest, fill) }
    }

    #[inline(always)]
    pub(crate) fn get(&self, at: usize) -> &[T; 64] {
        // The compiler would otherwise make this choice again for each vector of the block.
        std::hint::black_box(self.whole.get(at).unwrap_or(&self.last))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_mask_keeps_the_rows_that_are_true(truths in prop::collection::vec(any::<bool>(), 9..400), skipped in 0..9usize) {
            let mask = BooleanBuffer::from(truths.clone()).slice(skipped, truths.len() - skipped);
            let rows = 0..mask.len() as u32;
            let expected: Vec<_> = rows.clone().filter(|&row| truths[skipped + row as usize]).collect();
            prop_assert_eq!(&set_values(&mask, &rows.collect::<Vec<_>>()), &expected);
            prop_assert_eq!(set_rows(&mask), expected);
        }
    }
}
