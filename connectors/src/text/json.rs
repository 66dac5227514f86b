//! Reads JSON Lines: one object on each line.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::json::ReaderBuilder;
use serde_json::Value;
use sortilege_engine::Source;
use sortilege_operators::columns::batch_of;
use sortilege_operators::step::TYPE_NOTE;

use super::blocks::{Blocks, MAX_RECORD_BYTES, TextFile};
use super::reading::{Guess, Reading};
use crate::Failure;
use crate::files::InputFile;

const MAX_KEYS: usize = 1 << 14;

/// What all of a column's values so far are.
#[derive(Default)]
enum Shape {
    #[default]
    Null,
    Boolean,
    Integer {
        negative: bool,
        beyond_int64: bool,
    },
    Float,
    Text(Guess),
    /// Scalars of several kinds, the first odd one on this line.
    Mixed(u64),
    List(Box<Shape>),
    Object(HashMap<String, (usize, Shape)>),
}

impl Shape {
    fn see(&mut self, line: u64, value: &Value) -> Result<(), String> {
        match (&mut *self, value) {
            (_, Value::Null) | (Self::Boolean, Value::Bool(_)) | (Self::Float, Value::Number(_)) => {}
            (Self::Null, _) => {
                *self = match value {
                    Value::Number(_) => Self::Integer { negative: false, beyond_int64: false },
                    Value::String(_) => Self::Text(Guess::iso_times()),
                    Value::Array(_) => Self::List(Box::default()),
                    Value::Object(_) => Self::Object(HashMap::new()),
                    _ => Self::Boolean,
                };
                return self.see(line, value);
            }
            (Self::Integer { .. }, Value::Number(number)) if number.is_f64() => *self = Self::Float,
            (Self::Integer { negative, beyond_int64 }, Value::Number(number)) => {
                (*negative, *beyond_int64) =
                    (*negative || !number.is_u64(), *beyond_int64 || !number.is_i64());
            }
            (Self::Text(guess), Value::String(text)) => guess.see(line, text),
            (Self::List(item), Value::Array(items)) => {
                items.iter().try_for_each(|value| item.see(line, value))?
            }
            (Self::Object(fields), Value::Object(members)) => {
                for (name, value) in members {
                    if !fields.contains_key(name) {
                        fields.insert(name.clone(), (fields.len(), Self::Null));
                    }
                    fields
                        .get_mut(name)
                        .map_or(Ok(()), |(_, shape)| shape.see(line, value))
                        .map_err(|problem| format!("`{name}` {problem}"))?;
                }
                if fields.len() > MAX_KEYS {
                    return Err(format!("has more than {MAX_KEYS} different keys"));
                }
            }
            (Self::List(_) | Self::Object(_), _) | (_, Value::Array(_) | Value::Object(_)) => {
                return Err("mixes lists, objects and plain values".into());
            }
            (Self::Mixed(_), _) => {}
            _ => *self = Self::Mixed(line),
        }
        Ok(())
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Integer { beyond_int64: false, .. } => DataType::Int64,
            Self::Integer { negative: false, .. } => DataType::UInt64,
            Self::Float => DataType::Float64,
            Self::Integer { .. } | Self::Text(_) | Self::Mixed(_) => DataType::Utf8,
            Self::List(item) => DataType::new_list(item.data_type(), true),
            Self::Object(_) => DataType::Struct(
                self.members().map(|(name, shape)| Field::new(name, shape.data_type(), true)).collect(),
            ),
        }
    }

    fn mixed_at(&self) -> Option<u64> {
        match self {
            Self::Mixed(line) => Some(*line),
            Self::List(item) => item.mixed_at(),
            _ => None,
        }
    }

    /// An object's members, in the order in which they first came.
    fn members(&self) -> impl Iterator<Item = (&String, &Self)> {
        let mut members: Vec<_> =
            if let Self::Object(fields) = self { fields.iter().collect() } else { Vec::new() };
        members.sort_by_key(|(_, (position, _))| *position);
        members.into_iter().map(|(name, (_, shape))| (name, shape))
    }
}

/// Python writes `NaN` and `Infinity`, which JSON lacks. This replaces them outside strings.
fn replace_non_finite(text: &str, replacement: fn(&str) -> String) -> Cow<'_, str> {
    if !text.contains("NaN") && !text.contains("Infinity") {
        return text.into();
    }
    let (mut result, mut rest, mut quoted) = (String::new(), text, false);
    while let Some(next) = rest.chars().next() {
        let word =
            ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| !quoted && rest.starts_with(word));
        let length = word.map_or(
            next.len_utf8() + usize::from(rest.starts_with("\\\"") || rest.starts_with("\\\\")),
            str::len,
        );
        result.push_str(word.map(replacement).as_deref().unwrap_or(&rest[..length]));
        (rest, quoted) = (&rest[length..], quoted ^ (next == '"'));
    }
    result.into()
}

pub(crate) fn open_json_lines(file: InputFile) -> Result<Arc<dyn Source>, Failure> {
    let mut reader = BufReader::new(file.open()?.reader(0));
    let (mut shape, mut blocks, mut text, mut end) = (Shape::Null, Blocks::default(), String::new(), 0);
    for line in 1.. {
        text.clear();
        let length = (&mut reader)
            .take(MAX_RECORD_BYTES)
            .read_line(&mut text)
            .map_err(|cause| format!("line {line}: {cause}"))?;
        if length == 0 {
            break;
        }
        end += length as u64;
        let record = text.trim_start_matches(['\u{feff}', ' ', '\t', '\r', '\n']);
        if !record.is_empty() {
            let value = serde_json::from_str::<Value>(&replace_non_finite(record, |_| "0.5".into()));
            let value = value
                .ok()
                .filter(Value::is_object)
                .ok_or_else(|| format!("line {line} is not one JSON object"))?;
            shape.see(line, &value).map_err(|problem| format!("line {line}: {problem}"))?;
            blocks.note(end - record.len() as u64);
        }
    }
    let (mut fields, mut readings) = (Vec::new(), HashMap::new());
    for (name, shape) in shape.members() {
        let note =
            shape.mixed_at().map(|line| format!("line {line} has another kind of value")).unwrap_or_default();
        let mut field = Field::new(name, shape.data_type(), true).with_metadata([(TYPE_NOTE, note)]);
        if let Shape::Text(guess) = shape
            && let (time @ (Reading::Date(_) | Reading::Timestamp(_) | Reading::Instant), timed) =
                guess.decide(name, &[], 0)
        {
            readings.insert(name.clone(), time);
            field = timed;
        }
        fields.push(field);
    }
    let decode = Arc::new(move |block: &[u8], wanted: &SchemaRef| decode(block, wanted, &readings));
    Ok(Arc::new(TextFile {
        file,
        schema: Arc::new(Schema::new(fields)),
        blocks: Arc::new(blocks),
        end,
        decode,
    }))
}

/// `times` has the columns that are read as strings first.
fn decode(
    block: &[u8],
    wanted: &SchemaRef,
    times: &HashMap<String, Reading>,
) -> Result<RecordBatch, Failure> {
    let text = replace_non_finite(str::from_utf8(block)?, |word| format!("\"{word}\""));
    let rows = text.lines().filter(|line| !line.trim().is_empty()).count();
    let stored = wanted.fields().iter().map(|field| match times.contains_key(field.name()) {
        true => Arc::new(Field::new(field.name(), DataType::Utf8, true)),
        false => field.clone(),
    });
    let mut columns = Vec::new();
    if !wanted.fields().is_empty() {
        let builder =
            ReaderBuilder::new(Arc::new(Schema::new(stored.collect::<Vec<_>>()))).with_coerce_primitive(true);
        let batch = builder
            .with_batch_size(rows)
            .build(text.as_bytes())?
            .next()
            .ok_or("it changed during the run")??;
        columns.extend(wanted.fields().iter().zip(batch.columns()).map(|(field, column)| {
            match times.get(field.name()) {
                Some(time) => time.column(column.as_string::<i32>().iter().map(Option::unwrap_or_default)),
                None => column.clone(),
            }
        }));
    }
    Ok(batch_of(wanted.clone(), columns, rows)?)
}
