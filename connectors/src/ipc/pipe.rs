//! An IPC stream that arrives through a pipe.

use std::io::{BufReader, ErrorKind, Read};
use std::sync::Arc;

use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use sortilege_engine::{Error, Result, SEED_KEY, Source, Split, Splits};
use sortilege_operators::step::BatchSize;

use super::decode::Decoder;
use super::message::{Frame, TRAILING, TRUNCATED, UNFINISHED, next_frame, read_schema};
use crate::Failure;
use crate::codec::{InputFile, Region, guard};

/// A body of more than this many batches' size goes to a temporary file, not into memory.
const SPOOL_FROM: usize = 8;

type Pipe = BufReader<Box<dyn Read + Send>>;

pub(crate) struct IpcPipe {
    name: Arc<str>,
    schema: SchemaRef,
    pipe: Mutex<Option<Pipe>>,
}

impl IpcPipe {
    pub(crate) fn open(name: Arc<str>, pipe: Box<dyn Read + Send>) -> Result<Self, Failure> {
        let mut pipe = BufReader::new(pipe);
        Ok(Self { name, schema: Arc::new(read_schema(&mut pipe)?), pipe: Mutex::new(Some(pipe)) })
    }
}

impl Source for IpcPipe {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn is_live(&self) -> bool {
        true
    }

    fn splits(&self, wanted: &SchemaRef, size: BatchSize) -> Result<Splits> {
        let name = self.name.clone();
        let mut pipe =
            self.pipe.lock().take().ok_or_else(|| Error::read(&name, "it can be read only once"))?;
        let mut decoder = Decoder::new(name.clone(), self.schema(), wanted, size);
        // Arrow lets a writer just close the pipe. Ours does that only when its run has failed.
        let needs_marker = self.schema.metadata().contains_key(SEED_KEY);
        let mut next = move || match next_frame(&mut pipe)? {
            Frame::Message(header) => {
                let body = read_body(&mut pipe, header.body_bytes, SPOOL_FROM * size.bytes)?;
                decoder.splits(header, body).map(Some)
            }
            Frame::Closed if needs_marker => Err(UNFINISHED.into()),
            Frame::EndMarker if pipe.read(&mut [0])? > 0 => Err(TRAILING.into()),
            Frame::Closed | Frame::EndMarker => Ok(None),
        };
        Ok(Split::chain(std::iter::from_fn(move || guard(&name, &mut next).transpose())))
    }
}

fn read_body(pipe: &mut Pipe, length: u64, most_in_memory: usize) -> Result<Region, Failure> {
    if length > most_in_memory as u64 {
        let spooled = InputFile::spool(Arc::default(), pipe.take(length))?.open()?;
        return if spooled.length < length { Err(TRUNCATED.into()) } else { Ok(spooled.region(0, length)?) };
    }
    let mut body = MutableBuffer::from_len_zeroed(length as usize);
    match pipe.read_exact(&mut body) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(TRUNCATED.into()),
        read => Ok(read.map(|()| Buffer::from(body).into())?),
    }
}
