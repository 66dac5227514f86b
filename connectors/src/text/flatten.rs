//! Turns a JSON array, or objects that span lines, into one object to a line.

use std::io::{BufRead, BufReader, BufWriter, Write};

use crate::Failure;
use crate::codec::InputFile;

/// The records of a file, one to a line, and the line of the original at which each starts.
pub(super) struct Flattened {
    pub(super) file: InputFile,
    pub(super) lines: Vec<u64>,
}

/// Whether JSON that begins so cannot be read line by line.
pub(super) fn is_needed(start: &[u8], comment: Option<u8>) -> bool {
    let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    let first_line = memchr::memchr(b'\n', start).map(|end| start[..end].trim_ascii());
    comment.is_some() || start.starts_with(b"[") || first_line == Some(b"{")
}

/// Only the brackets and strings are followed here. The records are parsed afterwards.
pub(super) fn flatten(file: &InputFile, comment: Option<u8>) -> Result<Flattened, Failure> {
    let mut input = BufReader::with_capacity(1 << 16, file.open()?.reader(0));
    if input.fill_buf()?.starts_with("\u{feff}".as_bytes()) {
        input.consume(3);
    }
    let mut out = BufWriter::with_capacity(1 << 16, tempfile::tempfile()?);
    let mut scanner = Scanner { comment, line: 1, ..Scanner::default() };
    let mut kept = Vec::new();
    while let text @ [_, ..] = input.fill_buf()? {
        kept.clear();
        text.iter().try_for_each(|&byte| scanner.take(byte, &mut kept))?;
        out.write_all(&kept)?;
        let length = text.len();
        input.consume(length);
    }
    if scanner.in_array || scanner.depth > 0 {
        return Err(format!("it is truncated: a bracket is still open at line {}", scanner.line).into());
    }
    Ok(Flattened { file: InputFile::temporary(file.name.clone(), out.into_inner()?), lines: scanner.starts })
}

#[derive(Default)]
struct Scanner {
    comment: Option<u8>,
    line: u64,
    starts: Vec<u64>,
    /// Whether it is inside an array of records, and how deep inside a record.
    in_array: bool,
    depth: usize,
    state: State,
    /// The line of a comma after which there has been only spacing.
    comma: Option<u64>,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum State {
    #[default]
    Plain,
    Quoted,
    Escaped,
    Comment,
}

impl Scanner {
    #[inline]
    fn take(&mut self, byte: u8, out: &mut Vec<u8>) -> Result<(), String> {
        let line = self.line;
        self.line += u64::from(byte == b'\n');
        self.state = match (self.state, byte) {
            (State::Comment, b'\n') => State::Plain,
            (State::Comment, _) => State::Comment,
            (State::Quoted | State::Escaped, b'\n') => {
                return Err(format!("line {line} has a quote that is not closed"));
            }
            (State::Plain, _) if Some(byte) == self.comment => State::Comment,
            (State::Plain, _) => return self.outside_strings(byte, out),
            (state, _) => {
                out.push(byte);
                match (state, byte) {
                    (State::Quoted, b'\\') => State::Escaped,
                    (State::Quoted, b'"') => State::Plain,
                    _ => State::Quoted,
                }
            }
        };
        Ok(())
    }

    fn outside_strings(&mut self, byte: u8, out: &mut Vec<u8>) -> Result<(), String> {
        if byte.is_ascii_whitespace() {
            out.extend((self.depth > 0 && out.last() != Some(&b' ')).then_some(b' '));
            return Ok(());
        }
        if let (Some(line), b']' | b'}') = (self.comma, byte) {
            return Err(format!("line {line} has a trailing comma, which JSON does not allow"));
        }
        self.comma = (byte == b',').then_some(self.line);
        match (self.depth, byte) {
            (0, b'[') if !self.in_array => self.in_array = true,
            (0, b']') if self.in_array => self.in_array = false,
            (0, b',') if self.in_array => {}
            (0, b'{') => {
                self.starts.push(self.line);
                self.depth = 1;
                out.push(byte);
            }
            (0, _) => return Err(format!("line {} is not one JSON object, or an array of them", self.line)),
            (_, _) => {
                out.push(byte);
                match byte {
                    b'"' => self.state = State::Quoted,
                    b'{' | b'[' => self.depth += 1,
                    b'}' | b']' => self.depth -= 1,
                    _ => {}
                }
                out.extend((self.depth == 0).then_some(b'\n'));
            }
        }
        Ok(())
    }
}
