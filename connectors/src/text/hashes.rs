//! Notices lines that have been switched off with `#`, which as data would be used in silence.

/// Which rows start with `#`. If all do, as in a column of colours, they are data.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Hashes {
    /// The line of the first that does.
    first: Option<u64>,
    /// Whether any does not.
    others: bool,
}

impl Hashes {
    /// `start` is a row as it stands in the file, or its beginning.
    #[inline]
    pub(super) fn see(&mut self, line: u64, start: &[u8]) {
        // A spreadsheet writes #N/A for a missing value.
        if start.starts_with(b"#") && !start.starts_with(b"#N/A") {
            self.first.get_or_insert(line);
        } else {
            self.others = true;
        }
    }

    pub(super) fn check(&self) -> Result<(), String> {
        match self.first.filter(|_| self.others) {
            Some(line) => Err(format!(
                "line {line} starts with #, and other lines do not; set `comment = \"#\"` (--comment '#') to leave such lines out, or `comment = \"\"` to read them as data"
            )),
            None => Ok(()),
        }
    }
}
