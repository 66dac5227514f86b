//! Reads delimited text as people save it.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use sortilege_operators::columns::{batch_of, positions};
use sortilege_operators::step::Unknown;

use super::blocks::{BLOCK_CELLS, TextFile};
use super::dialect::Marks;
use super::dialect::sniff;
use super::grid::Grid;
use super::guess::Doubts;
use super::hashes::Hashes;
use super::reading::Reading;
use super::records::{Records, whole_records};
use super::survey::Known;
use super::survey::Survey;
use super::totals::last_row_adds_up;
use super::types::{DECLARE, find_column};
use crate::codec::InputFile;
use crate::{Failure, ReadOptions};

const NO_HEADER: &str = "it has no header line";
const SNIFFED_BYTES: u64 = 4 << 20;

pub(super) fn open(
    file: InputFile,
    usual_separator: u8,
    options: &ReadOptions,
    whole: bool,
) -> Result<TextFile, Failure> {
    let opened = file.open()?;
    let types = &options.types;
    let usual = Marks { separator: usual_separator, comment: options.text.comment() };
    let dialect = sniff(&opened.copy(0, opened.length.min(SNIFFED_BYTES))?, usual).ok_or(NO_HEADER)?;
    let Survey { names, known, blocks, mut total, .. } =
        Survey::of(&opened, dialect, options.text, options.threads)?;
    let Known { mut guesses, hashes } = known;
    let has_commas = dialect.marks.separator == b',';
    let doubts = Doubts {
        points: !has_commas && guesses.iter().any(|guess| guess.has_decimal_commas()),
        commas: has_commas && options.text.decimal.is_none(),
    };
    let mut doubts = vec![doubts; names.len()];
    if names.is_empty() {
        return Err(NO_HEADER.into());
    }
    for (name, example) in types.examples() {
        let at = find_column(names.iter(), name);
        total = total.filter(|_| at != Some(0));
        let at = at.ok_or_else(|| format!("in `types`: {}", Unknown::new("column", name, &names)))?;
        // A float with no mark leaves open which one the column has.
        let example = if example.is_f64() {
            "1e0".into()
        } else {
            example.as_str().map_or_else(|| example.to_string(), String::from)
        };
        guesses[at].see(0, &example);
        doubts[at] = Doubts::default();
    }
    let mut columns = Vec::new();
    for (at, (name, guess)) in names.iter().zip(&guesses).enumerate() {
        let (reading, field) =
            guess.decide(&if name.is_empty() { format!("column{at}") } else { name.clone() }, doubts[at]);
        columns.extend((!name.is_empty() || reading != Reading::Empty).then_some((at, reading, field)));
    }
    let schema = Arc::new(Schema::new(columns.iter().map(|(.., field)| field.clone()).collect::<Vec<_>>()));
    types.check(&schema)?;
    let own = schema.clone();
    let header = names.clone();
    let mut readings = vec![Reading::Empty; names.len()];
    columns.iter().for_each(|&(at, reading, _)| readings[at] = reading);
    if let Some(line) = total.filter(|_| whole)
        && last_row_adds_up(&opened, &blocks, dialect.marks, &readings)?
    {
        return Err(format!(
            "line {line} is a total of the rows above it; delete it, or rename it if it is data"
        )
        .into());
    }
    let admit =
        Box::new(move |text: &[u8], line| admit(text, line, dialect.marks, &header, &readings, &hashes));
    let decode = move |block: &[u8], wanted: &SchemaRef| {
        let grid = Grid::new(block, dialect.marks, names.len())?;
        let column = |position: usize| {
            let (at, reading, _) = &columns[position];
            let cells = grid.column(*at);
            reading.column(cells.map(|cell| if dialect.spaced { cell.trim_start_matches(' ') } else { cell }))
        };
        let positions = positions(&own, wanted.fields().iter().map(|field| field.name()))?;
        Ok(batch_of(wanted.clone(), positions.into_iter().map(column).collect(), grid.rows())?)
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

fn admit(
    text: &[u8],
    first_line: u64,
    marks: Marks,
    names: &[String],
    readings: &[Reading],
    hashes: &Option<Hashes>,
) -> Result<(usize, u64), Failure> {
    let text = &text[..whole_records(text, marks)];
    let mut records = Records::new(text, marks, first_line);
    let mut rows = 0;
    while let Some(record) = records.next() {
        let check = || -> Result<u64, String> {
            if let Some(mut hashes) = hashes.clone().filter(|_| record.cells() != Ok(None)) {
                hashes.see(record.line, record.raw);
                hashes.check()?;
            }
            let Some(cells) = record.cells_under(names)? else { return Ok(0) };
            let misfit = names
                .iter()
                .zip(readings.iter().zip(cells))
                .find(|(_, (reading, cell))| !reading.admits(cell));
            misfit.map_or(Ok(1), |(name, (_, cell))| {
                Err(format!("line {} does not fit: `{name}` has {cell:.40}, {DECLARE}", record.line))
            })
        };
        match check() {
            Ok(count) if (rows as usize * names.len()) < BLOCK_CELLS => rows += count,
            Err(problem) if rows == 0 => return Err(problem.into()),
            _ => return Ok((record.span.start, rows)),
        }
    }
    Ok((text.len(), rows))
}
