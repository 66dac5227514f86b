//! The first pass over a delimited file.

use std::io::{self, Read};

use csv::StringRecord;

use super::blocks::{BLOCK_BYTES, Blocks, MAX_RECORD_BYTES};
use super::cells::unguarded;
use super::dialect::Dialect;
use super::dialect::Marks;
use super::grid::Grid;
use super::guess::Guess;
use super::hashes::Hashes;
use super::lines::{line_ends, whole_lines};
use super::options::{Comments, TextOptions};
use super::records::{Records, whole_records};
use super::skim::skim;
use super::totals;
use crate::Failure;
use crate::codec::Opened;

const MAX_COLUMNS: usize = 1 << 14;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A file's column names, what their values allow, and its blocks.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) names: Vec<String>,
    pub(super) known: Known,
    pub(super) blocks: Blocks,
    /// The line of the last row, if its first cell calls it a total.
    pub(super) total: Option<u64>,
    options: TextOptions,
}

/// What the rows so far have shown.
#[derive(Default, Clone, PartialEq)]
pub(super) struct Known {
    pub(super) guesses: Vec<Guess>,
    /// `None` if the user has said what a comment is.
    pub(super) hashes: Option<Hashes>,
}

/// The text that is in hand.
struct Window {
    text: Vec<u8>,
    /// The byte and the line of the file at which it starts.
    offset: u64,
    line: u64,
    is_last: bool,
}

impl Survey {
    pub(super) fn of(
        opened: &Opened,
        Dialect { marks, header, .. }: Dialect,
        options: TextOptions,
        threads: usize,
    ) -> Result<Self, Failure> {
        let mut window = Window { text: Vec::new(), offset: header.0, line: header.1, is_last: false };
        let mut survey = Self { options, ..Self::default() };
        survey.known.hashes = (options.comments == Comments::Unstated).then(Hashes::default);
        let mut reader = opened.reader(window.offset);
        while !(window.is_last && window.text.is_empty()) {
            let held = window.text.len() as u64;
            let line = window.line;
            // A long record is parsed from its start again, so it is taken in ever larger steps.
            let wanted =
                if held < BLOCK_BYTES { BLOCK_BYTES - held } else { held.min(MAX_RECORD_BYTES + 1 - held) };
            window.text.reserve(wanted.min(opened.length) as usize);
            window.is_last = (reader.by_ref().take(wanted).read_to_end(&mut window.text)? as u64) < wanted;
            let marked = window.offset == 0 && window.text.starts_with(BYTE_ORDER_MARK);
            let plain = (!marked).then(|| survey.take_plain(&window, marks)).flatten();
            let used = match plain {
                _ if marked => BYTE_ORDER_MARK.len(),
                Some(used) => used,
                None => survey.take_records(&window, marks)?,
            };
            if used == 0 && window.text.len() as u64 > MAX_RECORD_BYTES {
                return Err(format!(
                    "line {line}: a record may have at most 256 MiB; is a quote not closed?"
                )
                .into());
            }
            window.line += line_ends(&window.text[..used]);
            window.offset += used as u64;
            window.text.drain(..used);
            if plain.is_some() && survey.skim((opened, threads), marks, &mut window)? {
                reader = opened.reader(window.offset);
            }
        }
        survey.known.hashes.iter().try_for_each(Hashes::check)?;
        Ok(survey)
    }

    /// Takes in the whole lines if they are plain rows, and returns their length.
    fn take_plain(&mut self, window: &Window, marks: Marks) -> Option<usize> {
        let lines = whole_lines(&window.text[..window.text.len().min(BLOCK_BYTES as usize)]);
        let (rows, is_total) = see_plain(&mut self.known, lines, marks, window.line)?;
        self.total = is_total.then_some(window.line + rows - 1);
        self.blocks.note_whole(window.offset, rows);
        Some(lines.len())
    }

    /// Moves the window past plain rows that tell nothing new, and says whether there were any.
    fn skim(&mut self, file: (&Opened, usize), marks: Marks, window: &mut Window) -> io::Result<bool> {
        let see = |known: &mut Known, lines: &[u8]| see_plain(known, lines, marks, 0);
        let end = skim(file, window.offset, &self.known, see, |start, (rows, is_total)| {
            self.blocks.note_whole(start, rows);
            window.line += rows;
            self.total = is_total.then_some(window.line - 1);
        })?;
        let moved = end > window.offset;
        if moved {
            *window = Window { text: Vec::new(), offset: end, line: window.line, is_last: false };
        }
        Ok(moved)
    }

    /// Takes in the header, or else the whole records, and returns where the next one starts.
    fn take_records(&mut self, window: &Window, marks: Marks) -> Result<usize, String> {
        let text = &window.text;
        let has_header = !self.names.is_empty();
        let mut records = Records::new(text, marks, window.line);
        while let Some(record) = records.next() {
            let line = record.line;
            let at_end = record.span.end == text.len();
            if (at_end && !window.is_last) || (!has_header && !self.names.is_empty()) {
                return Ok(record.span.start);
            }
            // A quote that is never closed takes in the rest of the file.
            if at_end
                && !record.span.is_empty()
                && whole_records(&[b"\n", &text[record.span.clone()], b"\n"].concat(), marks) <= 1
            {
                return Err(format!("line {line} has a quote that is not closed"));
            }
            if !has_header {
                let names = record.cells()?.map_or(Ok(Vec::new()), header);
                self.names = names.map_err(|problem| format!("line {line}: {problem}"))?;
                self.known.guesses = vec![Guess::anything(&self.options); self.names.len()];
                continue;
            }
            if let Some(hashes) = self.known.hashes.as_mut().filter(|_| record.cells() != Ok(None)) {
                hashes.see(line, record.raw);
                // A comment need not fit the header, so this is the likelier cause.
                hashes.check()?;
            }
            if let Some(cells) = record.cells_under(&self.names)? {
                self.known.guesses.iter_mut().zip(cells).for_each(|(guess, cell)| guess.see(line, cell));
                self.total = totals::is_label(&cells[0]).then_some(line);
                self.blocks.note(window.offset + record.span.start as u64, self.names.len());
            }
        }
        Ok(text.len())
    }
}

/// If the lines are plain rows: how many, and whether the last is called a total.
fn see_plain(known: &mut Known, lines: &[u8], marks: Marks, first_line: u64) -> Option<(u64, bool)> {
    let Known { guesses, hashes } = known;
    let grid = Grid::plain(lines, marks, Some(guesses.len()).filter(|&width| width > 0)?)?;
    for (at, guess) in guesses.iter_mut().enumerate() {
        (first_line..).zip(grid.column(at)).for_each(|(line, cell)| guess.see(line, cell));
    }
    if let Some(hashes) = hashes {
        let telling = if memchr::memchr(b'#', lines).is_some() { grid.rows() } else { 1 };
        (first_line..)
            .zip(grid.column(0).take(telling))
            .for_each(|(line, cell)| hashes.see(line, cell.as_bytes()));
    }
    Some((grid.rows() as u64, grid.column(0).next_back().is_some_and(totals::is_label)))
}

fn header(record: &StringRecord) -> Result<Vec<String>, String> {
    let names: Vec<_> = record.iter().map(|name| unguarded(name.trim()).to_string()).collect();
    // pandas numbers the columns of a matrix.
    let numbered =
        names.iter().filter(|name| !name.is_empty()).enumerate().all(|(at, name)| *name == at.to_string());
    match names.len() {
        count if count > MAX_COLUMNS => {
            Err(format!("a file may have at most {MAX_COLUMNS} columns; put long rows in a list column"))
        }
        _ if !numbered && names.iter().all(|name| name.is_empty() || name.parse::<f64>().is_ok()) => {
            Err("it holds numbers, but must name the columns".into())
        }
        _ => Ok(names),
    }
}
