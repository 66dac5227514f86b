//! Looks up many values in one table.

/// The table's value at the `place` of each index, or `None` if one is past its end.
#[inline(always)]
pub(crate) fn gather<T: Copy + Default, I: Copy>(
    table: &[T],
    indices: &[I],
    place: impl Fn(I) -> usize,
) -> Option<Vec<T>> {
    let mut found = vec![T::default(); indices.len()];
    let (eights, rest) = indices.as_chunks::<8>();
    let (found_eights, found_rest) = found.as_chunks_mut::<8>();
    // The compiler does not unroll a loop that may end early.
    for (found, indices) in found_eights.iter_mut().zip(eights) {
        for at in 0..8 {
            found[at] = *table.get(place(indices[at]))?;
        }
    }
    for (found, &index) in found_rest.iter_mut().zip(rest) {
        *found = *table.get(place(index))?;
    }
    Some(found)
}
