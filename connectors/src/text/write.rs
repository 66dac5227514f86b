//! Writes CSV, TSV and JSON Lines. A list is written as JSON in all of them.

use std::fmt::Write as _;
use std::io::Write as _;

use arrow::array::{Array, AsArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int32Type, Int64Type, SchemaRef};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use sortilege_operators::columns::nested;
use sortilege_operators::kernels::Bounds;

use super::cells::looks_like_formula;
use crate::Failure;
use crate::codec::{Encoding, Out, convert, retype_dictionaries};
use crate::codec::{retype_all, unify};

pub(crate) struct TextEncoding {
    schema: SchemaRef,
    /// JSON Lines has none.
    separator: Option<char>,
    escape_formulas: bool,
}

impl TextEncoding {
    pub(crate) fn new(schema: &SchemaRef, separator: Option<char>) -> Self {
        Self {
            schema: retype_dictionaries(&retype_all(schema, unify::without_list_views), DataType::clone),
            separator,
            escape_formulas: true,
        }
    }

    pub(crate) fn escape_formulas(self, escape_formulas: bool) -> Self {
        Self { escape_formulas, ..self }
    }
}

type Cell<'a> = Box<dyn Fn(usize, &mut String) -> Result<(), Failure> + 'a>;

/// Writes a row's value as Arrow displays it, but with quicker libraries for the usual numbers.
fn plain(array: &dyn Array) -> Result<Cell<'_>, Failure> {
    fn float(values: &[impl zmij::Float]) -> Cell<'_> {
        Box::new(|row, out| Ok(out.write_str(zmij::Buffer::new().format(values[row]))?))
    }
    fn integer(values: &[impl itoa::Integer]) -> Cell<'_> {
        Box::new(|row, out| Ok(out.write_str(itoa::Buffer::new().format(values[row]))?))
    }
    Ok(match array.data_type() {
        DataType::Float32 => float(array.as_primitive::<Float32Type>().values()),
        DataType::Float64 => float(array.as_primitive::<Float64Type>().values()),
        DataType::Int32 => integer(array.as_primitive::<Int32Type>().values()),
        DataType::Int64 => integer(array.as_primitive::<Int64Type>().values()),
        _ => {
            let formatter = ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false))?;
            Box::new(move |row, out| Ok(formatter.value(row).write(out)?))
        }
    })
}

/// Writes a row's value as JSON. Numbers that are not finite are spelled as in Python.
fn json(array: &dyn Array) -> Result<Cell<'_>, Failure> {
    let value: Cell = match array.data_type() {
        DataType::List(_) => list(array.as_list::<i32>().values(), array)?,
        DataType::LargeList(_) => list(array.as_list::<i64>().values(), array)?,
        DataType::FixedSizeList(..) => list(array.as_fixed_size_list().values(), array)?,
        scalar if scalar.is_integer() || is_finite(array) => plain(array)?,
        DataType::Struct(fields) => {
            let names = fields
                .iter()
                .zip(std::iter::once("").chain(std::iter::repeat(",")))
                .map(|(field, comma)| {
                    serde_json::to_string(field.name()).map(|name| format!("{comma}{name}:"))
                })
                .collect::<Result<Vec<_>, _>>()?;
            let members = array
                .as_struct()
                .columns()
                .iter()
                .map(|column| json(column))
                .collect::<Result<Vec<_>, _>>()?;
            Box::new(move |row, out| {
                out.push('{');
                for (name, member) in names.iter().zip(&members) {
                    out.push_str(name);
                    member(row, out)?;
                }
                out.push('}');
                Ok(())
            })
        }
        scalar => {
            let plain = plain(array)?;
            let bare = scalar.is_numeric() || *scalar == DataType::Boolean;
            Box::new(move |row, out| {
                let start = out.len();
                plain(row, out)?;
                if !bare {
                    let text = serde_json::to_string(&out.split_off(start))?;
                    out.push_str(&text);
                } else if out.ends_with("inf") {
                    out.replace_range(out.len() - 3.., "Infinity");
                }
                Ok(())
            })
        }
    };
    let Some(nulls) = array.logical_nulls() else { return Ok(value) };
    Ok(Box::new(move |row, out| match nulls.is_null(row) {
        true => Ok(out.write_str("null")?),
        false => value(row, out),
    }))
}

/// Whether it holds floats that are all finite.
fn is_finite(array: &dyn Array) -> bool {
    match array.data_type() {
        DataType::Float32 => {
            array.as_primitive::<Float32Type>().values().iter().all(|value| value.is_finite())
        }
        DataType::Float64 => {
            array.as_primitive::<Float64Type>().values().iter().all(|value| value.is_finite())
        }
        _ => false,
    }
}

fn list<'a>(elements: &'a dyn Array, lists: &dyn Array) -> Result<Cell<'a>, Failure> {
    let first = match lists.data_type() {
        DataType::List(_) => lists.as_list::<i32>().offsets()[0] as usize,
        DataType::LargeList(_) => lists.as_list::<i64>().offsets()[0] as usize,
        _ => 0,
    };
    let element = json(elements)?;
    let bounds = nested::unwrap(lists).map_or(Bounds::Ragged(vec![0]), |(_, bounds)| bounds);
    Ok(Box::new(move |row, out| {
        out.push('[');
        for (at, position) in bounds.range(row).enumerate() {
            out.push_str(if at > 0 { "," } else { "" });
            element(first + position, out)?;
        }
        Ok(out.write_str("]")?)
    }))
}

/// Makes the text from `start` on into one cell that is no comment, and with `escape_formulas` stays
/// text in a spreadsheet.
fn protect(out: &mut String, start: usize, escape_formulas: bool) {
    if escape_formulas && looks_like_formula(&out[start..]) {
        out.insert(start, '\'');
    }
    if out[start..].starts_with('#') || out[start..].contains([',', '\t', ';', '|', '"', '\n', '\r']) {
        let text = out.split_off(start).replace('"', "\"\"");
        out.extend(["\"", &text, "\""]);
    }
}

/// Writes a line for each row. The first lines show about how much room all need, which saves copying them.
fn write_lines(
    rows: usize,
    out: &mut String,
    line: impl Fn(usize, &mut String) -> Result<(), Failure>,
) -> Result<(), Failure> {
    const MOST_RESERVED: usize = 16 << 20;
    let start = out.len();
    for row in 0..rows {
        if row == rows / 16 {
            // That is room for the other 15 parts, and some to spare.
            out.reserve(((out.len() - start) * 17).min(MOST_RESERVED));
        }
        line(row, out)?;
        out.push('\n');
    }
    Ok(())
}

impl Encoding for TextEncoding {
    type Piece = String;
    type File = Out;

    fn encode(&self, batches: Vec<RecordBatch>) -> Result<String, Failure> {
        let mut out = String::new();
        for batch in batches {
            let rows = StructArray::from(convert(&batch, &self.schema)?);
            let Some(separator) = self.separator else {
                let object = json(&rows)?;
                write_lines(rows.len(), &mut out, object)?;
                continue;
            };
            let cells = rows
                .columns()
                .iter()
                .map(|column| if column.data_type().is_nested() { json(column) } else { plain(column) });
            let cells = cells.collect::<Result<Vec<_>, _>>()?;
            let textual: Vec<_> =
                rows.fields().iter().map(|field| !field.data_type().is_primitive()).collect();
            let nulls: Vec<_> = rows.columns().iter().map(|column| column.nulls()).collect();
            write_lines(rows.len(), &mut out, |row, out| {
                let line = out.len();
                for ((cell, nulls), &textual) in cells.iter().zip(&nulls).zip(&textual) {
                    let start = out.len();
                    if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                        cell(row, out)?;
                    }
                    if textual {
                        protect(out, start, self.escape_formulas);
                    }
                    out.push(separator);
                }
                out.pop();
                // Readers skip a line that is only separators and spaces.
                if out[line..].chars().all(|c| c == separator || c == ' ') {
                    out.replace_range(
                        line..,
                        &format!("\"\"{}", separator.to_string().repeat(cells.len().saturating_sub(1))),
                    );
                }
                Ok(())
            })?;
        }
        Ok(out)
    }

    fn begin(&self, mut out: Out) -> Result<Out, Failure> {
        if let Some(separator) = self.separator {
            let names = self.schema.fields().iter().map(|field| {
                let mut name = field.name().clone();
                protect(&mut name, 0, self.escape_formulas);
                name
            });
            writeln!(out, "{}", names.collect::<Vec<_>>().join(&separator.to_string()))?;
        }
        Ok(out)
    }

    fn append(&self, out: &mut Out, piece: String) -> Result<(), Failure> {
        out.write_all(piece.as_bytes())?;
        Ok(out.flush()?)
    }

    fn end(&self, mut out: Out) -> Result<(), Failure> {
        Ok(out.flush()?)
    }
}
