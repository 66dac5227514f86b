//! Finds the separator and the header line of a delimited file.

use csv::{ByteRecord, ReaderBuilder};

use super::header::{self, filled, is_number};

const SEPARATORS: [u8; 4] = [b',', b'\t', b';', b'|'];
/// How many records are looked at.
const SAMPLE: usize = 100;

/// What splits text into records and cells.
#[derive(Debug, Clone, Copy)]
pub(super) struct Marks {
    pub(super) separator: u8,
    /// What starts a line that is left out.
    pub(super) comment: Option<u8>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Dialect {
    pub(super) marks: Marks,
    /// Whether a space follows each separator, and is no part of the text.
    pub(super) spaced: bool,
    /// The byte and the line, from 1, at which the header starts.
    pub(super) header: (u64, u64),
}

pub(super) fn builder(marks: Marks) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(marks.separator).comment(marks.comment).has_headers(false).flexible(true);
    builder
}

fn sample(start: &[u8], marks: Marks) -> Vec<ByteRecord> {
    builder(marks)
        .from_reader(start)
        .into_byte_records()
        .flatten()
        .filter(|record| filled(record) > 0)
        .take(SAMPLE)
        .collect()
}

/// The dialect of a file that begins with `start`, or `None` if it has no records.
pub(super) fn sniff(start: &[u8], usual: Marks) -> Option<Dialect> {
    // The best separator gives the header several cells, and the most lines as many.
    let candidates = SEPARATORS.map(|separator| {
        let marks = Marks { separator, ..usual };
        let records = Some(sample(start, marks)).filter(|records| !records.is_empty())?;
        let records = &records[header::index(start, &records)..];
        let width = records[0].len();
        let position = records[0].position()?;
        let count = |fits: &dyn Fn(usize) -> bool| records.iter().filter(|record| fits(record.len())).count();
        let agreeing = count(&|cells| cells == width);
        // Rows may leave out their last cells.
        let fitting = count(&|cells| (2..=width).contains(&cells));
        let likely = 2 * agreeing > records.len() || (fitting > 1 && fitting == count(&|cells| cells > 1));
        let is_usual = separator == usual.separator;
        let fits = width > 1 && !records[0].iter().all(is_number) && (is_usual || likely);
        let spaced = width > 1 && records[0].iter().skip(1).all(|name| name.starts_with(b" "));
        let dialect = Dialect { marks, spaced, header: (position.byte(), position.line()) };
        Some(((fits.then_some((agreeing, width)), is_usual), dialect))
    });
    candidates.into_iter().flatten().max_by_key(|(score, _)| *score).map(|(_, dialect)| dialect)
}
