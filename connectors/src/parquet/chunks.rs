//! Gives the decoder the bytes of a row group's column chunks.
//!
//! It asks for each page and each page's header. From an object store that would be two requests a
//! page, one after another, so each chunk is read through a window.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::errors::Result;
use parquet::file::reader::{ChunkReader, Length};

use crate::codec::{Cursor, Opened};

impl Length for Opened {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for Opened {
    type T = BufReader<Cursor>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(BufReader::new(self.reader(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Ok(self.copy(start, length as u64)?.into())
    }
}

struct Window {
    chunk: Range<u64>,
    start: u64,
    bytes: Bytes,
}

#[derive(Clone)]
pub(super) struct Windowed {
    opened: Opened,
    windows: Arc<Mutex<Vec<Window>>>,
    window_bytes: u64,
}

impl Windowed {
    /// With `from_start`, the first windows of all chunks are fetched at once.
    pub(super) fn new(
        opened: Opened,
        chunks: Vec<Range<u64>>,
        window_bytes: u64,
        from_start: bool,
    ) -> io::Result<Self> {
        let first = |chunk: &Range<u64>| {
            chunk.start..chunk.end.min(chunk.start + if from_start { window_bytes } else { 0 })
        };
        let fetched = opened.copy_all(&chunks.iter().map(first).collect::<Vec<_>>())?;
        let mut windows: Vec<_> = chunks
            .into_iter()
            .zip(fetched)
            .map(|(chunk, bytes)| Window { start: chunk.start, chunk, bytes })
            .collect();
        windows.sort_by_key(|window| window.start);
        Ok(Self { opened, windows: Arc::new(windows.into()), window_bytes })
    }

    /// At least `length` bytes from `start` on.
    fn bytes_from(&self, start: u64, length: u64) -> io::Result<Bytes> {
        let end = start.saturating_add(length);
        let mut windows = self.windows.lock();
        let at = windows.partition_point(|window| window.chunk.end <= start);
        let Some(window) =
            windows.get_mut(at).filter(|window| window.chunk.start <= start && end <= window.chunk.end)
        else {
            return Ok(self.opened.copy(start, length)?.into());
        };
        if start < window.start || end > window.start + window.bytes.len() as u64 {
            window.bytes = self
                .opened
                .copy(start, (window.chunk.end - start).min(length.max(self.window_bytes)))?
                .into();
            window.start = start;
        }
        Ok(window.bytes.slice((start - window.start) as usize..))
    }
}

impl Length for Windowed {
    fn len(&self) -> u64 {
        self.opened.length
    }
}

impl ChunkReader for Windowed {
    type T = Onward;

    fn get_read(&self, start: u64) -> Result<Onward> {
        Ok(Onward { source: self.clone(), position: start, ahead: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Ok(self.bytes_from(start, length as u64)?.slice(..length))
    }
}

pub(super) struct Onward {
    source: Windowed,
    position: u64,
    ahead: Bytes,
}

impl Read for Onward {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ahead.is_empty() {
            self.ahead = self.source.bytes_from(self.position, 1)?;
            self.position += self.ahead.len() as u64;
        }
        bytes::Buf::reader(&mut self.ahead).read(buffer)
    }
}
