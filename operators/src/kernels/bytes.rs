//! Searches text for bytes that are too frequent to find one at a time.

use fearless_simd::{prelude::*, u8x64};

use super::real::padded;
use crate::simd::vectorized;

/// Appends the position after each byte that is one of two. The text must be shorter than 4 GiB.
///
/// ```
/// let mut starts = vec![0];
/// sortilege_operators::kernels::bytes::positions_after(b"a,bc\n", [b',', b'\n'], &mut starts);
/// assert_eq!(starts, [0, 2, 5]);
/// ```
pub fn positions_after(text: &[u8], [one, other]: [u8; 2], out: &mut Vec<u32>) {
    let (chunks, rest) = text.as_chunks::<64>();
    let last = padded(rest, 0);
    vectorized!(simd => for (at, chunk) in chunks.iter().chain([&last]).enumerate() {
        let bytes = u8x64::from_slice(simd, chunk);
        let within = if at < chunks.len() { u64::MAX } else { (1 << rest.len()) - 1 };
        let mut found = (bytes.simd_eq(one) | bytes.simd_eq(other)).to_bitmask() & within;
        // Writing too many is quicker than a loop whose end cannot be predicted.
        let end = out.len() + found.count_ones() as usize;
        while out.len() < end {
            out.extend((0..16).map(|_| {
                let position = 64 * at as u32 + found.trailing_zeros() + 1;
                found &= found.wrapping_sub(1);
                position
            }));
        }
        out.truncate(end);
    });
}
