//! Parquet's hybrid of run lengths and packed bits, read as runs. The library gives it only value by value.

/// Visits `count` values of `width` bits as (value, times). `None` if they are damaged, or if `visit` says so.
pub(super) fn each_run(
    mut bytes: &[u8],
    width: usize,
    mut count: usize,
    mut visit: impl FnMut(u32, usize) -> Option<()>,
) -> Option<()> {
    (width <= 32).then_some(())?;
    while count > 0 {
        let header_bytes = 1 + bytes.iter().take(5).position(|byte| byte & 0x80 == 0)?;
        let header = bytes
            .split_off(..header_bytes)?
            .iter()
            .rev()
            .fold(0, |header, &byte| header << 7 | usize::from(byte & 0x7F));
        let is_packed = header & 1 == 1;
        let length = count.min(if is_packed { 8 * (header >> 1) } else { header >> 1 });
        if is_packed {
            let packed = bytes.split_off(..bytes.len().min((header >> 1) * width))?;
            (packed.len() * 8 >= length * width).then_some(())?;
            (0..length).try_for_each(|at| visit(bits_at(packed, at * width, width), 1))?;
        } else {
            visit(bits_at(bytes.split_off(..width.div_ceil(8))?, 0, width), length)?;
        }
        count -= length;
    }
    Some(())
}

#[inline(always)]
fn bits_at(bytes: &[u8], first: usize, width: usize) -> u32 {
    let rest = &bytes[first / 8..];
    let word = match rest.first_chunk() {
        Some(&word) => u64::from_le_bytes(word),
        None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    (word >> (first % 8) & ((1 << width) - 1)) as u32
}
