//! The records of some delimited text, one at a time and with their places.

use std::io::{Chain, Read};
use std::ops::Range;

use csv::{Reader, StringRecord};

use super::dialect::Marks;
use super::dialect::builder;
use super::lines::{empty_lines, line_ends, whole_lines};

pub(super) struct Records<'a> {
    text: &'a [u8],
    reader: Reader<Chain<&'a [u8], &'a [u8]>>,
    first_line: u64,
    comment: Option<u8>,
    cells: StringRecord,
}

pub(super) struct Record<'a> {
    /// Its bytes, without the empty lines before it.
    pub(super) span: Range<usize>,
    pub(super) line: u64,
    pub(super) raw: &'a [u8],
    /// Whether an empty line comes before it.
    set_apart: bool,
    cells: Option<&'a StringRecord>,
}

impl<'a> Records<'a> {
    pub(super) fn new(text: &'a [u8], marks: Marks, first_line: u64) -> Self {
        // After an empty line, the reader takes nothing for a byte order mark.
        let reader = builder(marks).from_reader((&b"\n"[..]).chain(text));
        Self { text, reader, first_line, comment: marks.comment, cells: StringRecord::new() }
    }

    #[inline]
    pub(super) fn next(&mut self) -> Option<Record<'_>> {
        let before = self.reader.position();
        let from = before.byte().max(1) as usize - 1;
        let line = before.line() - u64::from(before.byte() > 0);
        let read = self.reader.read_record(&mut self.cells);
        if let Ok(false) = read {
            return None;
        }
        let empty = empty_lines(&self.text[from..], self.comment);
        // After a carriage return, the line feed is still to come.
        let set_apart = line_ends(empty) > u64::from(self.text[..from].ends_with(b"\r"));
        let span = from + empty.len()..self.reader.position().byte() as usize - 1;
        let line = line + line_ends(empty);
        let cells = read.is_ok().then_some(&self.cells);
        Some(Record {
            raw: &self.text[span.clone()],
            span,
            line: self.first_line + line - 1,
            set_apart,
            cells,
        })
    }
}

impl Record<'_> {
    /// Its cells, unless it is a spreadsheet's empty row, which is only separators. A row whose first
    /// cell is `""` is one of nulls.
    #[inline]
    pub(super) fn cells(&self) -> Result<Option<&StringRecord>, String> {
        let line = self.line;
        let cells =
            self.cells.ok_or_else(|| format!("line {line} is not UTF-8; save the text in that encoding"))?;
        let nulls = || {
            self.raw.trim_ascii_start().starts_with(b"\"\"")
                && memchr::memchr_iter(b'"', self.raw).count() == 2
        };
        Ok((!cells.as_slice().trim_ascii().is_empty() || nulls()).then_some(cells))
    }

    /// As [`cells`](Self::cells), which must fit a header. Those that are missing at the end are null.
    #[inline]
    pub(super) fn cells_under(&self, names: &[String]) -> Result<Option<&StringRecord>, String> {
        let Some(cells) = self.cells()? else { return Ok(None) };
        let line = self.line;
        if cells.len() > names.len() && cells.iter().skip(names.len()).any(|cell| !cell.trim().is_empty()) {
            return Err(format!("line {line} has {} cells, but the header has {}", cells.len(), names.len()));
        }
        if cells.len() == 1 && names.len() > 1 && cells[0].trim() == "```" {
            return Err(format!("line {line} closes a Markdown code block; delete it"));
        }
        if self.set_apart && cells.len() == 1 && names.len() > 1 && cells[0].trim().contains(' ') {
            return Err(format!(
                "line {line} looks like a note below the table; delete it, or give it all its cells"
            ));
        }
        Ok(Some(cells))
    }
}

/// How many bytes at the start of `text` are whole records.
pub(super) fn whole_records(text: &[u8], marks: Marks) -> usize {
    // A further line starts a record of its own, unless a quote is open.
    let lines = whole_lines(text);
    let last = builder(marks).from_reader(lines.chain(&b"end"[..])).into_byte_records().flatten().last();
    let start = last.and_then(|record| Some(record.position()?.byte() as usize)).unwrap_or(0);
    start + empty_lines(&lines[start..], marks.comment).len()
}
