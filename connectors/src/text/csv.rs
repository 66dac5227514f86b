//! Reads delimited text as people save it.

use std::io::Read;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use csv::{ByteRecord, StringRecord};
use sortilege_operators::columns::{batch_of, positions};
use sortilege_operators::step::Unknown;

use super::blocks::{BLOCK_CELLS, Blocks, MAX_RECORD_BYTES, TextFile};
use super::cells::unguarded;
use super::dialect::{Dialect, builder, sniff};
use super::guess::Guess;
use super::reading::Reading;
use super::types::{ColumnTypes, DECLARE};
use crate::Failure;
use crate::codec::{InputFile, Opened};

const SNIFFED_BYTES: u64 = 4 << 20;
const MAX_COLUMNS: usize = 1 << 14;

/// A spreadsheet's empty row is only separators. A row whose first cell is `""` is one of nulls.
fn is_blank(record: &ByteRecord, raw: impl FnOnce() -> bool) -> bool {
    record.as_slice().trim_ascii().is_empty() && raw()
}

fn has_only_first_quoted(raw: &[u8]) -> bool {
    raw.trim_ascii_start().starts_with(b"\"\"") && raw.iter().filter(|&&byte| byte == b'"').count() == 2
}

pub(super) fn open(file: InputFile, usual_separator: u8, types: &ColumnTypes) -> Result<TextFile, Failure> {
    let opened = file.open()?;
    let dialect = sniff(&opened.copy(0, opened.length.min(SNIFFED_BYTES))?, usual_separator)
        .ok_or("it has no header line")?;
    let (names, mut guesses, blocks) = survey(&opened, dialect)?;
    for (name, example) in types.examples() {
        let at = names
            .iter()
            .position(|own| own == name)
            .or_else(|| names.iter().position(|own| own.eq_ignore_ascii_case(name)));
        let guess = &mut guesses
            [at.ok_or_else(|| format!("in `types`: {}", Unknown::new("column", name, &names)))?];
        guess.see(0, &example.as_str().map_or_else(|| example.to_string(), String::from));
    }
    let mut columns = Vec::new();
    for (at, (name, guess)) in names.iter().zip(&guesses).enumerate() {
        let (reading, field) = guess.decide(
            &if name.is_empty() { format!("column{at}") } else { name.clone() },
            &guesses,
            dialect.separator,
        );
        columns.extend((!name.is_empty() || reading != Reading::Empty).then_some((at, reading, field)));
    }
    let schema = Arc::new(Schema::new(columns.iter().map(|(.., field)| field.clone()).collect::<Vec<_>>()));
    types.check(&schema)?;
    let (own, header) = (schema.clone(), names.clone());
    let mut readings = vec![Reading::Empty; names.len()];
    columns.iter().for_each(|&(at, reading, _)| readings[at] = reading);
    let admit = Box::new(move |text: &[u8], line| admit(text, line, dialect.separator, &header, &readings));
    let decode = move |block: &[u8], wanted: &SchemaRef| {
        let width = names.len();
        let (text, ends) = cells(block, dialect.separator, width)?;
        let rows = (ends.len() - 1) / width;
        let column = |position: usize| {
            let (at, reading, _) = &columns[position];
            let cells = (0..rows).map(|row| &text[ends[row * width + at]..ends[row * width + at + 1]]);
            reading.column(cells.map(|cell| if dialect.spaced { cell.trim_start_matches(' ') } else { cell }))
        };
        let positions = positions(&own, wanted.fields().iter().map(|field| field.name()))?;
        Ok(batch_of(wanted.clone(), positions.into_iter().map(column).collect(), rows)?)
    };
    Ok(TextFile {
        file,
        schema,
        blocks: Arc::new(blocks),
        end: opened.length,
        decode: Arc::new(decode),
        admit,
    })
}

fn check_width(record: &StringRecord, names: &[String], line: u64) -> Result<(), String> {
    let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1);
    match record.len() < named || record.iter().skip(names.len()).any(|cell| !cell.trim().is_empty()) {
        true => Err(format!("line {line} has {} cells, but the header has {}", record.len(), names.len())),
        false => Ok(()),
    }
}

/// How many bytes at the start of `text` are whole records.
pub(super) fn whole_records(text: &[u8], separator: u8) -> usize {
    // A further line starts a record of its own, unless a quote is open.
    let lines = &text[..text.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1)];
    let last = builder(separator).from_reader(lines.chain(&b"end"[..])).into_byte_records().flatten().last();
    let start = last.and_then(|record| Some(record.position()?.byte() as usize)).unwrap_or(0);
    start + lines[start..].iter().take_while(|byte| b"\r\n".contains(byte)).count()
}

fn admit(
    text: &[u8],
    first_line: u64,
    separator: u8,
    names: &[String],
    readings: &[Reading],
) -> Result<(usize, u64), Failure> {
    let text = &text[..whole_records(text, separator)];
    let (mut reader, mut record, mut rows) = (builder(separator).from_reader(text), StringRecord::new(), 0);
    loop {
        let (start, line) = (reader.position().byte() as usize, first_line + reader.position().line() - 1);
        let mut check = || -> Result<Option<u64>, String> {
            if !reader.read_record(&mut record).map_err(|_| format!("line {line} is not UTF-8"))? {
                return Ok(None);
            }
            if is_blank(record.as_byte_record(), || {
                !has_only_first_quoted(&text[start..reader.position().byte() as usize])
            }) {
                return Ok(Some(0));
            }
            check_width(&record, names, line)?;
            let misfit = names
                .iter()
                .zip(readings.iter().zip(&record))
                .find(|(_, (reading, cell))| !reading.admits(cell));
            misfit.map_or(Ok(Some(1)), |(name, (_, cell))| {
                Err(format!("line {line} does not fit: `{name}` has {cell:.40}, {DECLARE}"))
            })
        };
        match check() {
            Ok(Some(_)) if rows as usize * names.len() >= BLOCK_CELLS => return Ok((start, rows)),
            Ok(Some(count)) => rows += count,
            Ok(None) => return Ok((text.len(), rows)),
            Err(_) if rows > 0 => return Ok((start, rows)),
            Err(problem) => return Err(problem.into()),
        }
    }
}

/// Reads the whole file, for its column names, what their values allow, and its blocks.
fn survey(opened: &Opened, dialect: Dialect) -> Result<(Vec<String>, Vec<Guess>, Blocks), Failure> {
    let (offset, first_line) = dialect.header;
    let mut reader = builder(dialect.separator)
        .buffer_capacity(1 << 16)
        .from_reader(opened.reader(offset).take(MAX_RECORD_BYTES));
    let (mut record, mut blocks, mut names, mut guesses) =
        (StringRecord::new(), Blocks::default(), Vec::new(), Vec::<Guess>::new());
    let mut last = (offset, first_line);
    loop {
        let (start, line) = (offset + reader.position().byte(), first_line + reader.position().line() - 1);
        reader.get_mut().set_limit(MAX_RECORD_BYTES);
        match reader.read_record(&mut record) {
            Ok(true) if reader.get_ref().limit() > 0 => last = (start, line),
            Ok(true) => {
                return Err(format!(
                    "line {line}: a record may have at most 256 MiB; is a quote not closed?"
                )
                .into());
            }
            Ok(false) => break,
            Err(error) if error.is_io_error() => return Err(error.into()),
            Err(_) => return Err(format!("line {line} is not UTF-8; save the file in that encoding").into()),
        }
        let raw = || opened.copy(start, offset + reader.position().byte() - start);
        if names.is_empty() {
            names = header(&record).map_err(|problem| format!("line {line}: {problem}"))?;
            guesses = vec![Guess::anything(); names.len()];
        } else if !is_blank(record.as_byte_record(), || !raw().is_ok_and(|raw| has_only_first_quoted(&raw))) {
            check_width(&record, &names, line)?;
            guesses.iter_mut().zip(&record).for_each(|(guess, cell)| guess.see(line, cell));
            blocks.note(start, names.len());
        }
    }
    // A quote that is never closed takes in the rest of the file. Then so it would a further line.
    let tail = [&opened.copy(last.0, opened.length - last.0)?[..], b"\nend"].concat();
    if builder(dialect.separator).from_reader(&tail[..]).into_byte_records().count() < 2 {
        return Err(format!("line {} has a quote that is not closed", last.1).into());
    }
    Ok((names, guesses, blocks))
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

/// A block's cells laid end to end, `width` to a row, and where each ends.
fn cells(block: &[u8], separator: u8, width: usize) -> Result<(String, Vec<usize>), Failure> {
    let (mut reader, mut record) = (builder(separator).from_reader(block), ByteRecord::new());
    let (mut text, mut ends, mut start) = (Vec::with_capacity(block.len()), vec![0], 0);
    while reader.read_byte_record(&mut record)? {
        let raw = &block[start..reader.position().byte() as usize];
        start += raw.len();
        if !is_blank(&record, || !has_only_first_quoted(raw)) {
            let length = record.range(width - 1).map_or(record.as_slice().len(), |last| last.end);
            ends.extend((0..width).map(|at| text.len() + record.range(at).map_or(length, |cell| cell.end)));
            text.extend_from_slice(&record.as_slice()[..length]);
        }
    }
    Ok((String::from_utf8(text)?, ends))
}
