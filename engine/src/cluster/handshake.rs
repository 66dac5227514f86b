//! Both ends of a connection prove that they have the token, without sending it.
//!
//! Each proof is an HMAC-SHA256 of both ends' nonces. The caller goes first, so a stranger who
//! calls gets nothing to guess the token from.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

const MAGIC: &[u8; 16] = b"sortilege peer 1";
/// How long either end waits for the other's next bytes.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);

/// What a caller wants: (its process, the process called, how many there are, which connection).
pub(super) type Call = [u16; 4];

fn read<const N: usize>(mut socket: &TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    socket.read_exact(&mut bytes).map(|()| bytes)
}

fn nonce() -> io::Result<[u8; 32]> {
    let mut nonce = [0; 32];
    getrandom::fill(&mut nonce).map(|()| nonce).map_err(|cause| io::Error::other(cause.to_string()))
}

fn proof(token: &str, role: &[u8], transcript: &[u8]) -> io::Result<Hmac<Sha256>> {
    let mac = Hmac::new_from_slice(token.as_bytes()).map_err(|cause| io::Error::other(cause.to_string()))?;
    Ok(Mac::chain_update(mac, role).chain_update(transcript))
}

/// A wrong token is [`ErrorKind::PermissionDenied`].
fn verify(socket: &TcpStream, proof: Hmac<Sha256>) -> io::Result<()> {
    proof.verify_slice(&read::<32>(socket)?).map_err(|_| ErrorKind::PermissionDenied.into())
}

fn prepare(socket: &TcpStream) -> io::Result<()> {
    socket.set_nonblocking(false)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))
}

fn expect_magic(socket: &TcpStream) -> io::Result<()> {
    (read(socket)? == *MAGIC).then_some(()).ok_or_else(|| io::Error::other("another program has the port"))
}

pub(super) fn call(mut socket: &TcpStream, token: &str, call: Call) -> io::Result<()> {
    prepare(socket)?;
    expect_magic(socket)?;
    let challenge = read::<32>(socket)?;
    let request = [&nonce()?[..], call.map(u16::to_le_bytes).as_flattened()].concat();
    let transcript = [&challenge[..], &request].concat();
    socket.write_all(
        &[&MAGIC[..], &request, &proof(token, b"caller", &transcript)?.finalize().into_bytes()].concat(),
    )?;
    verify(socket, proof(token, b"called", &transcript)?)?;
    socket.set_read_timeout(None)
}

pub(super) fn answer(mut socket: &TcpStream, token: &str) -> io::Result<Call> {
    prepare(socket)?;
    let challenge = nonce()?;
    socket.write_all(&[&MAGIC[..], &challenge].concat())?;
    expect_magic(socket)?;
    let request = read::<40>(socket)?;
    let transcript = [&challenge[..], &request].concat();
    if let Err(refusal) = verify(socket, proof(token, b"caller", &transcript)?) {
        // No proof is zeros, so the caller learns that the tokens differ.
        return socket.write_all(&[0; 32]).and(Err(refusal));
    }
    socket.write_all(&proof(token, b"called", &transcript)?.finalize().into_bytes())?;
    socket.set_read_timeout(None)?;
    Ok(std::array::from_fn(|at| u16::from_le_bytes([request[32 + 2 * at], request[33 + 2 * at]])))
}
