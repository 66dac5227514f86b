//! An IPC file, or an IPC stream that is stored in a file.

use std::io::{BufReader, Seek};
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::reader::read_footer_length;
use sortilege_engine::{Result, Source, Split, Splits};
use sortilege_operators::step::BatchSize;

use super::decode::Decoder;
use super::message::{self, Frame, Header, MAGIC, UNFINISHED, next_frame};
use crate::Failure;
use crate::codec::{InputFile, Opened};

pub(crate) struct IpcFile {
    file: InputFile,
    schema: SchemaRef,
    /// Where each message starts, in the order to decode them.
    messages: Arc<[u64]>,
    rows: u64,
}

impl IpcFile {
    /// Reads every header, to count the rows and to find a truncation before any data flows.
    pub(crate) fn open(file: InputFile) -> Result<Self, Failure> {
        let opened = file.open()?;
        let has_footer = opened.copy(0, MAGIC.len() as u64).is_ok_and(|start| *start == *MAGIC);
        let (schema, messages) = if has_footer { from_footer(&opened) } else { from_stream(&opened) }?;
        let mut rows = 0u64;
        for &start in &messages {
            let (header, _) = header_at(&opened, start)?.ok_or("it is damaged: a listed batch is missing")?;
            rows = rows.saturating_add(header.rows.unwrap_or(0));
        }
        Ok(Self { file, schema: Arc::new(schema), messages: messages.into(), rows })
    }
}

/// The header at `start` and the start of its body, or `None` at the end marker.
fn header_at(opened: &Opened, start: u64) -> Result<Option<(Header, u64)>, Failure> {
    let mut reader = BufReader::with_capacity(1024, opened.reader(start));
    match next_frame(&mut reader)? {
        Frame::Message(header) => {
            let body = reader.stream_position()?;
            opened.check(body, header.body_bytes)?;
            Ok(Some((header, body)))
        }
        Frame::EndMarker => Ok(None),
        Frame::Closed => Err(UNFINISHED.into()),
    }
}

fn from_footer(opened: &Opened) -> Result<(Schema, Vec<u64>), Failure> {
    const TAIL: u64 = 10;
    const NO_FOOTER: &str = "it is truncated or damaged: the footer is missing";
    let tail_start = opened.length.checked_sub(TAIL).ok_or(NO_FOOTER)?;
    let length =
        read_footer_length(opened.copy(tail_start, TAIL)?[..].try_into()?).map_err(|_| NO_FOOTER)? as u64;
    let bytes = opened.copy(tail_start.checked_sub(length).ok_or(NO_FOOTER)?, length)?;
    let footer = arrow::ipc::root_as_footer(&bytes).map_err(|_| NO_FOOTER)?;
    let blocks = footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten();
    Ok((message::schema(footer.schema())?, blocks.map(|block| block.offset() as u64).collect()))
}

fn from_stream(opened: &Opened) -> Result<(Schema, Vec<u64>), Failure> {
    let mut reader = opened.reader(0);
    let schema = message::read_schema(&mut reader)?;
    let mut start = reader.stream_position()?;
    let mut messages = Vec::new();
    while let Some((header, body)) = header_at(opened, start)? {
        messages.push(start);
        start = body + header.body_bytes;
    }
    if opened.length > start + 8 {
        return Err(message::TRAILING.into());
    }
    Ok((schema, messages))
}

impl Source for IpcFile {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn rows(&self) -> Option<u64> {
        Some(self.rows)
    }

    fn splits(&self, wanted: &SchemaRef, size: BatchSize) -> Result<Splits> {
        let file = self.file.clone();
        let messages = self.messages.clone();
        let opened = file.guard(|| file.open())?;
        let mut decoder = Decoder::new(file.name.clone(), self.schema(), wanted, size);
        Ok(Split::chain((0..messages.len()).map(move |index| {
            file.guard(|| {
                let (header, body) =
                    header_at(&opened, messages[index])?.ok_or("it changed during the run")?;
                let opened = opened.clone();
                let length = header.body_bytes;
                match header.rows.filter(|_| opened.is_remote()) {
                    Some(rows) => Ok(decoder.deferred(header, rows, move || opened.region(body, length))),
                    None => decoder.splits(header, opened.region(body, length)?),
                }
            })
        })))
    }
}
