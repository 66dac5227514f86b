//! Text that trickles in through a pipe.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use parking_lot::Mutex;
use sortilege_engine::{Error, Result, Source, Split, Splits};
use sortilege_operators::step::BatchSize;

use super::blocks::{BLOCK_BYTES, MAX_RECORD_BYTES, TextFile};
use super::dialect::Marks;
use super::flatten;
use super::lines::{line_ends, whole_lines};
use super::records::whole_records;
use super::{dialect, open_text};
use crate::codec::{InputFile, guard};
use crate::{Failure, Format, ReadOptions};

/// A pipe is a trickle if, this long after its first record, it has neither ended nor brought
/// [`FLOOD_BYTES`].
const TRICKLE: Duration = Duration::from_millis(100);
const FLOOD_BYTES: usize = 1 << 20;

/// What a thread reads from the pipe, so that others can wait for it with a time limit.
struct Arrivals {
    chunks: Receiver<io::Result<Vec<u8>>>,
    unread: Vec<u8>,
}

impl Arrivals {
    fn start(mut pipe: Box<dyn Read + Send>) -> io::Result<Self> {
        let (sender, chunks) = crossbeam_channel::bounded(8);
        std::thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            let chunks =
                std::iter::repeat_with(|| pipe.read(&mut buffer).map(|count| buffer[..count].to_vec()))
                    .filter(|chunk| {
                        chunk.as_ref().err().is_none_or(|error| error.kind() != ErrorKind::Interrupted)
                    });
            chunks
                .take_while(|chunk| !chunk.as_ref().is_ok_and(Vec::is_empty))
                .try_for_each(|chunk| sender.send(chunk))
                .is_ok()
        })?;
        Ok(Self { chunks, unread: Vec::new() })
    }

    /// Waits for more, and takes what else is there. `false` is the end.
    fn receive(&mut self) -> Result<bool, Failure> {
        // Records are looked for from the start again, so a long one is taken in ever larger steps.
        let wanted = (BLOCK_BYTES as usize).max(2 * self.unread.len());
        let Ok(chunk) = self.chunks.recv() else { return Ok(false) };
        self.unread.extend(chunk?);
        let patience = Duration::from_millis(self.unread.len() as u64 / BLOCK_BYTES);
        while self.unread.len() < wanted
            && let Ok(chunk) = self.chunks.recv_timeout(patience)
        {
            self.unread.extend(chunk?);
        }
        match self.unread.len() as u64 > 2 * MAX_RECORD_BYTES {
            true => Err("a record may have at most 256 MiB; is a quote not closed?".into()),
            false => Ok(true),
        }
    }
}

impl Read for Arrivals {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            self.unread = self.chunks.recv().unwrap_or(Ok(Vec::new()))?;
        }
        let count = self.unread.as_slice().read(buffer)?;
        self.unread.drain(..count);
        Ok(count)
    }
}

/// The length of the whole records that `start` begins with, if there is one besides any header.
fn first_records(start: &[u8], format: Format, comment: Option<u8>) -> Option<usize> {
    let lines = whole_lines(start);
    if format == Format::JsonLines {
        return Some(lines.len()).filter(|_| !lines.trim_ascii().is_empty());
    }
    let dialect = dialect::sniff(
        lines,
        Marks { separator: if format == Format::Tsv { b'\t' } else { b',' }, comment },
    )?;
    let whole = whole_records(lines, dialect.marks);
    let records = dialect::builder(dialect.marks).from_reader(lines.get(dialect.header.0 as usize..whole)?);
    records.into_byte_records().nth(1).map(|_| whole)
}

pub(crate) struct TextPipe {
    start: Arc<TextFile>,
    /// Whether the user has said that it is a stream.
    endless: bool,
    /// With the number of its first line.
    rest: Mutex<Option<(Arrivals, u64)>>,
}

impl TextPipe {
    /// The stream, or else all of the pipe as a file.
    pub(crate) fn open(
        name: Arc<str>,
        pipe: Box<dyn Read + Send>,
        format: Format,
        options: &ReadOptions,
    ) -> Result<Result<Self, InputFile>, Failure> {
        let mut arrivals = Arrivals::start(pipe)?;
        let forced = options.stream == Some(true);
        let comment = options.text.comment();
        let mut going = true;
        while going && first_records(&arrivals.unread, format, comment).is_none() {
            // JSON that is not one object to a line is no stream.
            going = arrivals.receive()?
                && !(format == Format::JsonLines && flatten::is_needed(&arrivals.unread, comment));
        }
        let deadline = Instant::now() + TRICKLE;
        while going && !forced {
            match arrivals.chunks.recv_deadline(deadline) {
                Ok(chunk) => arrivals.unread.extend(chunk?),
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => going = false,
            }
            going &= arrivals.unread.len() < FLOOD_BYTES;
        }
        let Some(length) = first_records(&arrivals.unread, format, comment).filter(|_| going) else {
            let read = std::mem::take(&mut arrivals.unread);
            return Ok(Err(InputFile::spool(name, read.chain(arrivals))?));
        };
        let first: Vec<_> = arrivals.unread.drain(..length).collect();
        let start = Arc::new(open_text(InputFile::spool(name, &first[..])?, format, options, false)?);
        Ok(Ok(Self { start, endless: forced, rest: Mutex::new(Some((arrivals, 1 + line_ends(&first)))) }))
    }
}

impl Source for TextPipe {
    fn schema(&self) -> SchemaRef {
        self.start.schema()
    }

    fn is_live(&self) -> bool {
        true
    }

    fn is_endless(&self) -> bool {
        self.endless
    }

    fn splits(&self, wanted: &SchemaRef, size: BatchSize) -> Result<Splits> {
        let start = self.start.clone();
        let wanted = wanted.clone();
        let name = self.start.file.name.clone();
        let (mut arrivals, mut line) =
            self.rest.lock().take().ok_or_else(|| Error::read(&name, "it can be read only once"))?;
        let first = start.splits(&wanted, size);
        let mut going = true;
        let mut next = move || -> Result<Option<Splits>, Failure> {
            loop {
                let (length, rows) = (start.admit)(&arrivals.unread, line)?;
                let block: Vec<_> = arrivals.unread.drain(..length).collect();
                line += line_ends(&block);
                if rows > 0 {
                    let decode = start.decode.clone();
                    let wanted = wanted.clone();
                    let name = start.file.name.clone();
                    let split = Split::decoded_whole(name.clone(), rows, size, move || {
                        guard(&name, || decode(&block, &wanted))
                    });
                    return Ok(Some(Box::new(std::iter::once(Ok(split)))));
                }
                if !going {
                    return if arrivals.unread.is_empty() {
                        Ok(None)
                    } else {
                        Err(format!("line {line} has a quote that is not closed").into())
                    };
                }
                going = arrivals.receive()?;
                // The last line may lack its end.
                arrivals.unread.extend((!going).then_some(b'\n'));
            }
        };
        Ok(Split::chain(
            std::iter::once(first).chain(std::iter::from_fn(move || guard(&name, &mut next).transpose())),
        ))
    }
}
