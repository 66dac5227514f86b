//! Finds the separator and the header line of a delimited file.

use std::collections::HashMap;

use csv::{ByteRecord, ReaderBuilder};

use super::lines::{empty_lines, line_ends};

const SEPARATORS: [u8; 4] = [b',', b'\t', b';', b'|'];
/// How many records are looked at.
const SAMPLE: usize = 100;

#[derive(Debug, Clone, Copy)]
pub(super) struct Dialect {
    pub(super) separator: u8,
    /// Whether a space follows each separator, and is no part of the text.
    pub(super) spaced: bool,
    /// The byte and the line, from 1, at which the header starts.
    pub(super) header: (u64, u64),
}

pub(super) fn builder(separator: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    builder
}

fn filled(record: &ByteRecord) -> usize {
    record.iter().filter(|cell| !cell.trim_ascii().is_empty()).count()
}

fn sample(start: &[u8], separator: u8) -> Vec<ByteRecord> {
    builder(separator)
        .from_reader(start)
        .into_byte_records()
        .flatten()
        .filter(|record| filled(record) > 0)
        .take(SAMPLE)
        .collect()
}

/// The most common number of cells.
fn usual_width(records: &[ByteRecord]) -> usize {
    let mut counts = HashMap::<_, usize>::new();
    records.iter().for_each(|record| *counts.entry(record.len()).or_default() += 1);
    counts.into_iter().max_by_key(|&(width, count)| (count, width)).map_or(0, |(width, _)| width)
}

/// The index of the header among the records. Titles and notes come before it: lines with one
/// cell, comments, and a few narrow lines that an empty line sets apart.
fn header_index(start: &[u8], records: &[ByteRecord]) -> usize {
    let width = usual_width(records);
    let full = records.iter().map(filled).max().unwrap_or(0);
    let is_note = |record: &ByteRecord| {
        let comment = record[0].starts_with(b"#") && record.len() != width;
        comment
            || record[0].starts_with(b"sep=")
            || (width > 1 && full > 1 && filled(record) == 1 && !record[0].trim_ascii().is_empty())
    };
    let line = |at: usize| {
        let byte = records[at].position().map_or(0, |position| position.byte() as usize);
        line_ends(&start[..byte + empty_lines(&start[byte..]).len()])
    };
    let narrow = records
        .iter()
        .take_while(|record| filled(record) < full && filled(record) <= 2)
        .count()
        .min(records.len() - 1);
    let apart = (1..=narrow.min(10))
        .rev()
        .find(|&at| line(at) > line(at - 1) + 1 && !records[at].iter().any(is_number))
        .unwrap_or(0);
    (apart..records.len()).find(|&at| !is_note(&records[at])).unwrap_or(0)
}

fn is_number(cell: &[u8]) -> bool {
    str::from_utf8(cell).is_ok_and(|cell| cell.trim().replace(',', ".").parse::<f64>().is_ok())
}

/// The dialect of a file that begins with `start`, or `None` if it has no records.
pub(super) fn sniff(start: &[u8], usual: u8) -> Option<Dialect> {
    // The best separator gives the header several cells, and the most lines as many.
    let candidates = SEPARATORS.map(|separator| {
        let records = Some(sample(start, separator)).filter(|records| !records.is_empty())?;
        let records = &records[header_index(start, &records)..];
        let (width, position) = (records[0].len(), records[0].position()?);
        let agreeing = records.iter().filter(|record| record.len() == width).count();
        let plausible = width > 1 && !records[0].iter().all(is_number);
        let fits = plausible && (separator == usual || 2 * agreeing > records.len());
        let score = (fits.then_some((agreeing, width)), separator == usual);
        Some((
            score,
            Dialect {
                separator,
                spaced: width > 1 && records[0].iter().skip(1).all(|name| name.starts_with(b" ")),
                header: (position.byte(), position.line()),
            },
        ))
    });
    candidates.into_iter().flatten().max_by_key(|(score, _)| *score).map(|(_, dialect)| dialect)
}
