//! Tells the header of a delimited file from the titles and notes above it.

use std::collections::HashMap;

use csv::ByteRecord;

use super::cells::{DateOrder, days};
use super::lines::{empty_lines, line_ends};

pub(super) fn filled(record: &ByteRecord) -> usize {
    record.iter().filter(|cell| !cell.trim_ascii().is_empty()).count()
}

/// The most common number of cells.
fn usual_width(records: &[ByteRecord]) -> usize {
    let mut counts = HashMap::<_, usize>::new();
    records.iter().for_each(|record| *counts.entry(record.len()).or_default() += 1);
    counts.into_iter().max_by_key(|&(width, count)| (count, width)).map_or(0, |(width, _)| width)
}

/// The index of the header among the records, which are those of `start` that are not empty. Titles and
/// notes come before it: lines with one cell, comments, and a few narrow lines that an empty line sets apart.
pub(super) fn index(start: &[u8], records: &[ByteRecord]) -> usize {
    let width = usual_width(records);
    let full = records.iter().map(filled).max().unwrap_or(0);
    let line = |at: usize| {
        let byte = records[at].position().map_or(0, |position| position.byte() as usize);
        line_ends(&start[..byte + empty_lines(&start[byte..], None).len()])
    };
    let follows_gap = |at: usize| at < records.len() && line(at) > line(at - 1) + 1;
    let is_note = |at: usize| {
        let record = &records[at];
        let below = &records[at + 1..];
        let names_follow =
            below.len() > 1 && !below[0].iter().any(is_number) && below[1].iter().any(is_number);
        let comment = record[0].starts_with(b"#")
            && (record.len() != width || (record[0].starts_with(b"# ") && names_follow));
        let alone = width > 1 && full > 1 && filled(record) == 1 && !record[0].trim_ascii().is_empty();
        // A spreadsheet pads a title to the table's width, so only the line below tells it from a header
        // that leaves its other columns unnamed.
        let heads_data = record.len() > 1 && !follows_gap(at + 1) && starts_with_data(below);
        comment || record[0].starts_with(b"sep=") || (alone && !heads_data)
    };
    let narrow = records
        .iter()
        .take_while(|record| filled(record) < full && filled(record) <= 2)
        .count()
        .min(records.len() - 1);
    let apart = (1..=narrow.min(10))
        .rev()
        .find(|&at| follows_gap(at) && !records[at].iter().any(is_number))
        .unwrap_or(0);
    (apart..records.len()).find(|&at| !is_note(at)).unwrap_or(0)
}

/// Whether the first record holds values and not names. Years may be either, and pandas numbers the
/// columns of a matrix after an unnamed one.
fn starts_with_data(records: &[ByteRecord]) -> bool {
    let Some((first, rest)) = records.split_first() else { return false };
    let is_year = |cell: &[u8]| number(cell).is_some_and(|year| (1800.0..2200.0).contains(&year));
    let is_date =
        |cell: &[u8]| str::from_utf8(cell).is_ok_and(|cell| days(cell.trim(), DateOrder::Plain).is_some());
    let is_value = |(at, cell): (usize, &[u8])| {
        let mut column = rest.iter().filter_map(|record| record.get(at));
        match cell {
            [] => false,
            _ if is_year(cell) => column.all(is_year),
            _ if is_date(cell) => column.all(is_date),
            _ => is_number(cell) || column.any(|other| other == cell),
        }
    };
    !first[0].is_empty() && first.iter().enumerate().any(is_value)
}

fn number(cell: &[u8]) -> Option<f64> {
    str::from_utf8(cell).ok()?.trim().replace(',', ".").parse().ok()
}

pub(super) fn is_number(cell: &[u8]) -> bool {
    number(cell).is_some()
}
