//! Messages to and from one other process, with heartbeats between them.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The first two must keep their form, so that any versions can tell each other that they differ.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Message {
    /// Always the first.
    Version(String),
    /// The last, if the run has failed.
    Failed {
        peer: String,
        problem: String,
    },
    /// Otherwise the last.
    Goodbye,
    Heartbeat,
    /// Gives back the credit that was lent under this number.
    Release(u64),
    /// For the run, which knows what comes next.
    Note(ByteBuf),
}

/// Sends messages up to a last one, and a heartbeat after each `pause` without any.
pub(super) fn send_all(
    mut socket: &TcpStream,
    messages: &Receiver<Message>,
    pause: Duration,
) -> io::Result<()> {
    loop {
        let message = match messages.recv_timeout(pause) {
            Err(RecvTimeoutError::Disconnected) => break,
            received => received.unwrap_or(Message::Heartbeat),
        };
        let mut frame = postcard::to_extend(&message, vec![0; 8]).map_err(io::Error::other)?;
        let length = frame.len() as u64 - 8;
        frame[..8].copy_from_slice(&length.to_le_bytes());
        socket.write_all(&frame)?;
        if matches!(message, Message::Goodbye | Message::Failed { .. }) {
            break;
        }
    }
    socket.shutdown(Shutdown::Write)
}

pub(super) fn receive(socket: &mut BufReader<&TcpStream>) -> io::Result<Message> {
    let mut length = [0; 8];
    let mut frame = Vec::new();
    socket.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    if (socket.take(length).read_to_end(&mut frame)? as u64) < length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    postcard::from_bytes(&frame).map_err(io::Error::other)
}
