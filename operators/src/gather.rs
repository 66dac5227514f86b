//! Looks up many values in one table.

use std::ops::BitOr;

use arrow::datatypes::ArrowNativeType;
use fearless_simd::{prelude::*, u8x64};

use crate::kernels::padded;
use crate::simd::vectorized;

/// The table's value at the `place` of each index, or `None` if one is past its end.
#[inline(always)]
pub(crate) fn gather<T: Copy, I: Copy>(
    table: &[T],
    indices: &[I],
    place: impl Fn(I) -> usize,
) -> Option<Vec<T>> {
    let mut found = Vec::with_capacity(indices.len());
    let room = &mut found.spare_capacity_mut()[..indices.len()];
    let (room_eights, room_rest) = room.as_chunks_mut::<8>();
    let (eights, rest) = indices.as_chunks::<8>();
    // The compiler does not unroll a loop that may end early.
    for (room, indices) in room_eights.iter_mut().zip(eights) {
        for at in 0..8 {
            room[at].write(*table.get(place(indices[at]))?);
        }
    }
    for (room, &index) in room_rest.iter_mut().zip(rest) {
        room.write(*table.get(place(index))?);
    }
    // SAFETY: the two loops have written a value for each index.
    unsafe { found.set_len(indices.len()) };
    Some(found)
}

/// The number that each key has in a table, or `None` if a key is past its end or has `u32::MAX` there.
pub(crate) fn renumber<K: ArrowNativeType + BitOr<Output = K>>(
    table: &[u32],
    keys: &[K],
) -> Option<Vec<u32>> {
    const LANES: usize = 64;
    let is_byte = |&number: &u32| number < u8::MAX.into() || number == u32::MAX;
    if table.len() > LANES || keys.len() < LANES || !table.iter().all(is_byte) {
        let found = gather(table, keys, K::as_usize)?;
        return (vectorized!(_ => found.iter().fold(0, |most, &number| number.max(most))) < u32::MAX)
            .then_some(found);
    }
    // So small a table fits a vector of bytes, and one shuffle looks up 64 keys.
    let bytes = padded::<u32, LANES>(table, u32::MAX).map(|number| number as u8);
    let (whole, rest) = keys.as_chunks::<LANES>();
    let last = padded(rest, keys[0]);
    vectorized!(simd => {
        let bytes = u8x64::load_array(simd, bytes);
        let mut found = Vec::with_capacity(keys.len() + LANES);
        let mut greatest = u8x64::splat(simd, 0);
        for keys in whole.iter().chain([&last]) {
            let mut places = [0; LANES];
            places.iter_mut().zip(keys).for_each(|(place, key)| *place = key.as_usize() as u8);
            let numbers = bytes.swizzle_dyn(u8x64::load_array(simd, places));
            greatest = greatest.max(numbers);
            found.extend(numbers.to_array().iter().map(|&number| u32::from(number)));
        }
        found.truncate(keys.len());
        let are_within = keys.iter().fold(K::default(), |bits, &key| bits | key).as_usize() < LANES;
        (are_within && !greatest.simd_eq(u8::MAX).any_true()).then_some(found)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn keys_get_the_numbers_that_indexing_gives(
            mut table in prop::collection::vec(0..255u32, 1..80),
            odd_number in prop::option::of(prop::sample::select(vec![255, 256, u32::MAX])),
            keys in prop::collection::vec(0..80i32, 1..300),
            odd_key in prop::option::weighted(0.3, prop::sample::select(vec![-1, -256, 63, 64, 256])),
        ) {
            table[0] = odd_number.unwrap_or(7);
            let keys: Vec<_> = keys.iter().map(|key| key % table.len() as i32).chain(odd_key).collect();
            let number = |&key: &i32| table.get(key as usize).copied().filter(|&number| number < u32::MAX);
            prop_assert_eq!(renumber(&table, &keys), keys.iter().map(number).collect::<Option<Vec<_>>>());
        }
    }
}
