//! Reads JSON Lines: one object on each line.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::json::ReaderBuilder;
use serde_json::Value;
use sortilege_operators::columns::batch_of;
use sortilege_operators::step::TYPE_NOTE;

use super::blocks::{BLOCK_BYTES, BLOCK_CELLS, Blocks, MAX_RECORD_BYTES, TextFile};
use super::flatten::{self, Flattened};
use super::guess::Doubts;
use super::reading::Reading;
use super::shape::{NO_OBJECT, Shape};
use super::skim::skim;
use super::types::{ColumnTypes, DECLARE};
use crate::codec::{InputFile, Opened};
use crate::{Failure, ReadOptions};

/// Python writes `NaN` and `Infinity`, which JSON lacks.
fn names_non_finite(text: &str) -> bool {
    memchr::memchr2(b'N', b'I', text.as_bytes()).is_some()
        && (text.contains("NaN") || text.contains("Infinity"))
}

/// Replaces those words outside strings.
fn replace_non_finite(text: &str, replacement: fn(&str) -> String) -> Cow<'_, str> {
    if !names_non_finite(text) {
        return text.into();
    }
    let mut result = String::new();
    let mut rest = text;
    let mut quoted = false;
    while let Some(next) = rest.chars().next() {
        let word =
            ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| !quoted && rest.starts_with(word));
        let length = word.map_or(
            next.len_utf8() + usize::from(rest.starts_with("\\\"") || rest.starts_with("\\\\")),
            str::len,
        );
        result.push_str(word.map(replacement).as_deref().unwrap_or(&rest[..length]));
        rest = &rest[length..];
        quoted ^= next == '"';
    }
    result.into()
}

fn trimmed(line: &str) -> &str {
    line.trim_start_matches(['\u{feff}', ' ', '\t', '\r', '\n'])
}

/// The record as valid JSON with the same types.
fn typical(record: &str) -> Cow<'_, str> {
    replace_non_finite(trimmed(record), |_| "0.5".into())
}

/// The objects in a record, or more if its strings have braces.
fn objects(record: &[u8]) -> usize {
    memchr::memchr_iter(b'{', record).count()
}

/// The lines of some text, each with its end.
fn lines(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let line;
        (line, text) =
            text.split_at(memchr::memchr(b'\n', text.as_bytes()).map_or(text.len(), |end| end + 1));
        Some(line).filter(|line| !line.is_empty())
    })
}

/// Cuts the file into blocks, and returns them with its length. `see` adds a [`typical`] record and its
/// line to what is `known`, and gives its cells.
fn survey<K: Clone + PartialEq + Sync>(
    (opened, threads): (&Opened, usize),
    known: &mut K,
    see: impl Fn(&mut K, u64, &str) -> Result<usize, String> + Sync,
) -> Result<(Blocks, u64), Failure> {
    let see_block = |known: &mut K, block: &[u8]| {
        let mut records = Vec::new();
        let mut end = 0;
        let mut count = 0;
        let block = str::from_utf8(block).ok()?;
        let is_typical = !names_non_finite(block);
        for line in lines(block) {
            end += line.len();
            count += 1;
            if let Some(record) = Some(trimmed(line)).filter(|record| !record.is_empty()) {
                let cells = if is_typical { see(known, 0, record) } else { see(known, 0, &typical(record)) };
                records.push(((end - record.len()) as u64, cells.ok()?));
            }
        }
        Some((count, records))
    };
    let mut reader = BufReader::new(opened.reader(0));
    let mut blocks = Blocks::default();
    let mut text = String::new();
    let mut line = 0;
    let mut end = 0;
    let mut skimmed = 0;
    loop {
        if end >= skimmed + BLOCK_BYTES {
            skimmed = skim((opened, threads), end, known, see_block, |start, (count, records)| {
                line += count;
                records.into_iter().for_each(|(offset, cells)| blocks.note(start + offset, cells));
            })?;
            if std::mem::replace(&mut end, skimmed) < skimmed {
                reader = BufReader::new(opened.reader(end));
            }
        }
        text.clear();
        line += 1;
        let read = (&mut reader).take(MAX_RECORD_BYTES).read_line(&mut text);
        match read.map_err(|cause| format!("line {line}: {cause}"))? as u64 {
            0 => return Ok((blocks, end)),
            MAX_RECORD_BYTES => return Err(format!("line {line}: a record may have at most 256 MiB").into()),
            length => end += length,
        }
        let record = trimmed(&text);
        if !record.is_empty() {
            blocks.note(end - record.len() as u64, see(known, line, &typical(record))?);
        }
    }
}

pub(super) fn open(file: InputFile, options: &ReadOptions) -> Result<TextFile, Failure> {
    let start = file.open().and_then(|opened| Ok(opened.copy(0, opened.length.min(BLOCK_BYTES))?))?;
    let Flattened { file, lines } = match flatten::is_needed(&start, options.text.comment()) {
        true => flatten::flatten(&file, options.text.comment())?,
        false => Flattened { file, lines: Vec::new() },
    };
    let opened = file.open()?;
    let mut known = (Shape::Null, 0);
    let (mut blocks, end) =
        survey((&opened, options.threads), &mut known, |(shape, densest), line, record| {
            let line = lines.get((line as usize).wrapping_sub(1)).copied().unwrap_or(line);
            let seen = shape.see(line, record);
            let objects = seen.map_err(|problem| match problem.starts_with(NO_OBJECT) {
                true => format!("line {line} {problem}"),
                false => format!("line {line}: {problem}"),
            })?;
            *densest = (objects * BLOCK_BYTES as usize / record.len()).max(*densest);
            Ok(0)
        })?;
    let (shape, densest) = known;
    let types = &options.types;
    let columns = Arc::new(JsonColumns::settle(shape, types)?);
    // An object gives a cell for each key that any has, and only now are those known.
    let width = columns.schema.flattened_fields().len();
    if densest * width > 4 * BLOCK_CELLS {
        (blocks, _) = survey((&opened, options.threads), &mut (), |(), _, record| {
            Ok(objects(record.as_bytes()) * width)
        })?;
    }
    let schema = columns.schema.clone();
    let admitting = columns.clone();
    let admit = Box::new(move |text: &[u8], first_line: u64| {
        let mut whole = 0;
        let mut rows = 0;
        let mut cells = 0;
        for (line, bytes) in (first_line..)
            .zip(text.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")))
        {
            let record = str::from_utf8(bytes).map(trimmed).map_err(|_| "is not UTF-8".into());
            match record.and_then(|record| {
                if record.is_empty() { Ok(0) } else { admitting.admit(record, false).map(|()| 1) }
            }) {
                Ok(_) if cells >= BLOCK_CELLS => break,
                Ok(count) => {
                    (whole, rows, cells) = (whole + bytes.len(), rows + count, cells + objects(bytes) * width)
                }
                Err(_) if rows > 0 => break,
                Err(problem) => return Err(format!("line {line} {problem}").into()),
            }
        }
        Ok((whole, rows))
    });
    let decode = Arc::new(move |block: &[u8], wanted: &SchemaRef| columns.decode(block, wanted));
    Ok(TextFile { file, schema, blocks: Arc::new(blocks), end, decode, admit })
}

/// The columns of JSON records.
pub(crate) struct JsonColumns {
    pub(crate) schema: SchemaRef,
    shape: Shape,
    /// The columns that are read as strings first.
    times: HashMap<String, Reading>,
}

impl JsonColumns {
    /// From the declared types, and any first record of a stream.
    #[cfg(feature = "kafka")]
    pub(crate) fn of(first: Option<&str>, types: &ColumnTypes) -> Result<Self, Failure> {
        let mut shape = Shape::Null;
        first.iter().try_for_each(|record| shape.see(1, &typical(record)).map(drop))?;
        Self::settle(shape, types)
    }

    fn settle(mut shape: Shape, types: &ColumnTypes) -> Result<Self, Failure> {
        let examples: Value =
            types.examples().map(|(name, example)| (name.clone(), example.clone())).collect();
        shape
            .see(0, &examples.to_string())
            .map_err(|problem| format!("with its declared type, {problem}"))?;
        let mut fields = Vec::new();
        let mut times = HashMap::new();
        for (name, shape) in shape.members() {
            let note = shape.why_text();
            let mut field = Field::new(name, shape.data_type(), true)
                .with_metadata([(TYPE_NOTE, note.unwrap_or_default())]);
            if let Shape::Text(guess) = shape
                && let (time, timed) = guess.decide(name, Doubts::default())
                && time != Reading::Empty
            {
                times.extend((time != Reading::Text).then(|| (name.clone(), time)));
                field = timed;
            }
            fields.push(field);
        }
        let schema = Arc::new(Schema::new(fields));
        types.check(&schema).map(|()| Self { schema, shape, times })
    }

    /// Checks a later record, which with `others` may have keys that are no columns.
    pub(crate) fn admit(&self, record: &str, others: bool) -> Result<(), String> {
        let mut value =
            serde_json::from_str(&typical(record)).ok().filter(Value::is_object).ok_or(NO_OBJECT)?;
        if let (true, Some(members)) = (others, value.as_object_mut()) {
            members.retain(|name, _| self.schema.fields().find(name).is_some());
        }
        let fits = |(name, time): (&String, &Reading)| match &value[name] {
            Value::Null => Ok(()),
            Value::String(text) if time.admits(text) => Ok(()),
            other => Err(format!("`{name}` has {:.40}", other.to_string())),
        };
        self.shape
            .admits(&value)
            .and_then(|()| self.times.iter().try_for_each(fits))
            .map_err(|problem| format!("does not fit: {problem}, {DECLARE}"))
    }

    /// The wanted columns of whole lines.
    pub(crate) fn decode(&self, block: &[u8], wanted: &SchemaRef) -> Result<RecordBatch, Failure> {
        let mut text = Cow::from(str::from_utf8(block)?);
        // Files that have been joined keep their byte order marks.
        if memchr::memmem::find(block, "\u{feff}".as_bytes()).is_some() {
            text = lines(&text).map(trimmed).collect::<String>().into();
        }
        let text = replace_non_finite(&text, |word| format!("\"{word}\""));
        // Nearly all lines begin an object, which spares trimming them.
        let rows = lines(&text).filter(|line| line.starts_with('{') || !line.trim().is_empty()).count();
        let stored = wanted.fields().iter().map(|field| match self.times.contains_key(field.name()) {
            true => Arc::new(Field::new(field.name(), DataType::Utf8, true)),
            false => field.clone(),
        });
        let mut columns = Vec::new();
        if !wanted.fields().is_empty() {
            let builder = ReaderBuilder::new(Arc::new(Schema::new(stored.collect::<Vec<_>>())))
                .with_coerce_primitive(true);
            let batch = builder
                .with_batch_size(rows)
                .build(text.as_bytes())?
                .next()
                .ok_or("it changed during the run")??;
            columns.extend(wanted.fields().iter().zip(batch.columns()).map(|(field, column)| {
                match self.times.get(field.name()) {
                    Some(time) => {
                        time.column(column.as_string::<i32>().iter().map(Option::unwrap_or_default))
                    }
                    None => column.clone(),
                }
            }));
        }
        Ok(batch_of(wanted.clone(), columns, rows)?)
    }
}
