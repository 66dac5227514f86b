//! The connection that timely gets.
//!
//! timely panics if a connection breaks, and can abort the process while it unwinds. So this one
//! never fails: it gives only whole messages, and after a break the one that says there are no more.

use std::io::{self, BufReader, Cursor, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;

use timely::communication::allocator::zero_copy::stream::Stream;

use super::Peers;

/// timely's header is six numbers, of which the fifth is the length. A length of 0 ends the stream.
const HEADER_BYTES: usize = 48;
const LENGTH_AT: usize = 32;

pub(crate) struct Data {
    peers: Arc<Peers>,
    process: usize,
    socket: BufReader<TcpStream>,
    message: Cursor<Vec<u8>>,
    ended: bool,
}

impl Data {
    pub(super) fn new(peers: Arc<Peers>, process: usize, socket: &TcpStream) -> io::Result<Self> {
        Ok(Self {
            peers,
            process,
            socket: BufReader::new(socket.try_clone()?),
            message: Cursor::default(),
            ended: false,
        })
    }

    fn receive(&mut self, message: &mut Vec<u8>) -> io::Result<()> {
        message.resize(HEADER_BYTES, 0);
        self.socket.read_exact(message)?;
        let length = message[LENGTH_AT..].first_chunk().map_or(0, |&length| u64::from_be_bytes(length));
        self.ended = length == 0;
        match (&mut self.socket).take(length).read_to_end(message)? as u64 == length {
            true => Ok(()),
            false => Err(ErrorKind::UnexpectedEof.into()),
        }
    }
}

impl Read for Data {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.message.position() == self.message.get_ref().len() as u64 && !self.ended {
            let mut message = std::mem::take(&mut self.message).into_inner();
            if let Err(cause) = self.receive(&mut message) {
                self.peers.lose(self.process, &cause);
                message = vec![0; HEADER_BYTES];
                self.ended = true;
            }
            self.message = Cursor::new(message);
        }
        self.message.read(buffer)
    }
}

/// A break shows at the reading end.
impl Write for Data {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.ended = self.ended || self.socket.get_ref().write_all(bytes).is_err();
        self.peers.count_sent(bytes.len());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Data {
    fn try_clone(&self) -> io::Result<Self> {
        Self::new(self.peers.clone(), self.process, self.socket.get_ref())
    }

    fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.socket.get_ref().set_nonblocking(nonblocking)
    }

    fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.socket.get_ref().shutdown(how).or(Ok(()))
    }
}
