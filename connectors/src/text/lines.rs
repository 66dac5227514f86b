//! Where the lines of some text end.

pub(super) fn line_ends(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

/// The lines at the start of `text` that have their ends.
pub(super) fn whole_lines(text: &[u8]) -> &[u8] {
    &text[..memchr::memrchr(b'\n', text).map_or(0, |last| last + 1)]
}

/// The empty lines and comments at the start of `text`, which the parser counts to the record after them.
#[inline]
pub(super) fn empty_lines(text: &[u8], comment: Option<u8>) -> &[u8] {
    let mut end = 0;
    loop {
        end += match text.get(end) {
            Some(b'\r' | b'\n') => 1,
            Some(&byte) if Some(byte) == comment => {
                memchr::memchr(b'\n', &text[end..]).unwrap_or(text.len() - end)
            }
            _ => return &text[..end],
        };
    }
}
