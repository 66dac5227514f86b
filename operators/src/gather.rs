//! Looks up many values in one table.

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
