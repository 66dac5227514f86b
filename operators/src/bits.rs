//! Lists the bits that are set in a mask.

use arrow::buffer::BooleanBuffer;

use crate::simd::vectorized;

/// The rows that are true.
pub(crate) fn set_rows(mask: &BooleanBuffer) -> Vec<u32> {
    set_bits(mask.bit_chunks().iter_padded(), mask.count_set_bits())
}

/// The positions of the bits that are set in some words, of which there are at `most` this many.
#[inline(always)]
pub(crate) fn set_bits(words: impl Iterator<Item = u64>, most: usize) -> Vec<u32> {
    let mut places = vec![0; most + 8];
    let mut count = 0;
    vectorized!(_ => for (first, mut word) in (0..).step_by(64).zip(words) {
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
