//! The first rows of an output, as a table for a terminal.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow::util::pretty::pretty_format_batches;
use parking_lot::Mutex;
use sortilege_engine::{Error, Result, Sink, Write, Writer};
use sortilege_operators::columns::nested;

const ROWS: usize = 10;
const LIST_ELEMENTS: usize = 5;
const CELL_CHARACTERS: usize = 120;

/// A sink that keeps only the text of the first rows. Clones share it.
#[derive(Debug, Clone, Default)]
pub struct Preview(Arc<Mutex<Cells>>);

#[derive(Debug, Default)]
struct Cells {
    rows: usize,
    columns: Vec<(String, Vec<String>)>,
}

impl Preview {
    /// The rows received, drawn as a table.
    pub fn table(&self) -> Result<String> {
        let cells = self.0.lock();
        let columns = cells
            .columns
            .iter()
            .map(|(name, texts)| (name, Arc::new(StringArray::from(texts.clone())) as ArrayRef));
        let table = RecordBatch::try_from_iter(columns)
            .and_then(|batch| Ok(pretty_format_batches(&[batch])?.to_string()));
        table.map_err(|cause| Error::write("the preview", cause))
    }

    fn push(&self, batch: &RecordBatch) -> Result<(), ArrowError> {
        let mut cells = self.0.lock();
        let rows = batch.num_rows().min(ROWS - cells.rows);
        cells.rows += rows;
        for ((_, texts), column) in cells.columns.iter_mut().zip(batch.columns()) {
            for row in 0..rows {
                texts.push(printable(&cell(column, row)?));
            }
        }
        Ok(())
    }
}

fn cell(column: &dyn Array, row: usize) -> Result<String, ArrowError> {
    let Some((elements, _)) = nested::unwrap(&column.slice(row, 1)).filter(|_| column.is_valid(row)) else {
        return ArrayFormatter::try_new(column, &FormatOptions::new().with_null("null"))?
            .value(row)
            .try_to_string();
    };
    let shown = (0..elements.len().min(LIST_ELEMENTS)).map(|at| cell(&elements, at));
    let shown = shown.collect::<Result<Vec<_>, _>>()?.join(", ");
    Ok(match elements.len() {
        0..=LIST_ELEMENTS => format!("[{shown}]"),
        count => format!("[{shown}, ... {count} in all]"),
    })
}

/// Short, and with nothing that a terminal would take for a command.
pub fn printable(text: &str) -> String {
    let escaped = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    let more = if text.chars().nth(CELL_CHARACTERS).is_some() { "..." } else { "" };
    text.chars().take(CELL_CHARACTERS).map(escaped).collect::<String>() + more
}

impl Sink for Preview {
    fn open(&self, schema: &SchemaRef) -> Result<Arc<dyn Writer>> {
        let columns = schema.fields().iter().map(|field| (printable(field.name()), Vec::new())).collect();
        *self.0.lock() = Cells { rows: 0, columns };
        Ok(Arc::new(self.clone()))
    }
}

impl Writer for Preview {
    fn encode(self: Arc<Self>, piece: Vec<RecordBatch>) -> Result<Write> {
        Ok(Box::new(move || {
            piece
                .iter()
                .try_for_each(|batch| self.push(batch))
                .map_err(|cause| Error::write("the preview", cause))
        }))
    }
}
