//! The framing of one IPC message.

use std::io::Read;

use arrow::datatypes::Schema;
use arrow::ipc::convert::try_fb_to_schema;
use arrow::ipc::{self, Endianness};

use crate::Failure;

const CONTINUATION: [u8; 4] = [0xFF; 4];
/// Far above the header of any real schema or batch.
const MAX_HEADER_BYTES: u32 = 1 << 28;

/// Neither LZ4 nor Zstandard can shrink data by more than this.
const MAX_COMPRESSION: usize = 1 << 16;

pub(super) const MAGIC: &[u8] = b"ARROW1";
pub(super) const TRUNCATED: &str = "it is truncated: the stream ends in the middle of a message";
pub(super) const UNFINISHED: &str = "it is truncated: the stream lacks its end marker";
pub(super) const TRAILING: &str =
    "data follows the end of its stream; give each stream as an input of its own";
const NOT_IPC: &str = "it is damaged, or is not Arrow IPC";

/// What comes next in a stream.
pub(super) enum Frame {
    Message(Header),
    EndMarker,
    /// The bytes end where a message could start.
    Closed,
}

/// A message without its body.
#[derive(Debug, Clone)]
pub(super) struct Header {
    pub(super) bytes: Vec<u8>,
    pub(super) body_bytes: u64,
    /// For a record batch.
    pub(super) rows: Option<u64>,
}

pub(super) fn next_frame(reader: &mut impl Read) -> Result<Frame, Failure> {
    let mut read = |count: u32| -> Result<Vec<u8>, Failure> {
        let mut bytes = Vec::new();
        reader.take(count.into()).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let word = match read(4)? {
        word if word.is_empty() => return Ok(Frame::Closed),
        word if word == CONTINUATION => read(4)?,
        word if word == MAGIC[..4] => {
            return Err("it is an Arrow IPC file, not a stream; give its format as `arrow`".into());
        }
        word if word == b"FEA1" => return Err("it is Feather version 1; save it as version 2".into()),
        // No header is as long as text would say, and waiting for one would hang.
        word if word.iter().all(|&byte| byte >= b'\t') => {
            return Err("it is not Arrow IPC; name its format with its extension or --input-format".into());
        }
        word => word,
    };
    let length = match u32::from_le_bytes(word.try_into().map_err(|_| TRUNCATED)?) {
        0 => return Ok(Frame::EndMarker),
        MAX_HEADER_BYTES.. => return Err(NOT_IPC.into()),
        length => length,
    };
    let bytes = Some(read(length)?).filter(|bytes| bytes.len() == length as usize).ok_or(TRUNCATED)?;
    Header::parse(bytes).map(Frame::Message)
}

impl Header {
    pub(super) fn parse(bytes: Vec<u8>) -> Result<Self, Failure> {
        let message = ipc::root_as_message(&bytes).map_err(|_| NOT_IPC)?;
        let body_bytes = message.bodyLength().try_into().map_err(|_| NOT_IPC)?;
        let rows = message
            .header_as_record_batch()
            .map(|batch| batch.length().try_into())
            .transpose()
            .map_err(|_| NOT_IPC)?;
        Ok(Self { bytes, body_bytes, rows })
    }

    /// The bytes that a batch or dictionary takes once any compression is undone.
    pub(super) fn decoded_bytes(&self, body: &[u8]) -> Result<usize, Failure> {
        let message = self.message()?;
        let batch = message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data());
        let Some(batch) = batch.filter(|batch| batch.compression().is_some()) else { return Ok(body.len()) };
        // Each compressed buffer starts with its full length.
        let lengths =
            batch.buffers().into_iter().flatten().filter(|buffer| buffer.length() >= 8).map(|buffer| {
                let prefix = body.get(buffer.offset() as usize..).and_then(|bytes| bytes.first_chunk());
                prefix.map_or(0, |&prefix| i64::from_le_bytes(prefix).max(buffer.length()) as usize)
            });
        let bytes = lengths.fold(0, usize::saturating_add);
        if bytes / MAX_COMPRESSION > body.len() {
            return Err("it is damaged: a buffer states an impossible length".into());
        }
        Ok(bytes)
    }

    pub(super) fn message(&self) -> Result<ipc::Message<'_>, Failure> {
        Ok(ipc::root_as_message(&self.bytes).map_err(|_| NOT_IPC)?)
    }
}

/// Reads the message that starts a stream.
pub(super) fn read_schema(reader: &mut impl Read) -> Result<Schema, Failure> {
    match next_frame(reader)? {
        Frame::Message(header) => schema(header.message()?.header_as_schema()),
        _ => Err("it is empty".into()),
    }
}

pub(super) fn schema(encoded: Option<ipc::Schema>) -> Result<Schema, Failure> {
    let encoded = encoded.ok_or(NOT_IPC)?;
    if encoded.endianness() != Endianness::Little {
        return Err("big-endian Arrow data is not supported".into());
    }
    Ok(try_fb_to_schema(encoded)?)
}
