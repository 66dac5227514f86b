//! Writes the leading 32 bits of uniform numbers to standard output, for `scripts/dieharder`.

use std::io::{self, Write};

use sortilege::random::{Stream, child};

/// Rows, draws or seeds from `first` on.
fn uniforms(across: &str, first: u64) -> Option<Vec<f64>> {
    let stream = Stream::new(1, "random", 0);
    let numbers = (0..4096u32).map(|at| first + u64::from(at));
    Some(match across {
        "rows" => stream.uniforms(numbers.map(|row| (row, 0))),
        // A key of two small numbers, such as a person and a year.
        "keys" => stream.uniforms(numbers.map(|row| (child(row / 30, row % 30), 0))),
        "draws" => stream.uniforms(numbers.map(|draw| (draw >> 28, draw % (1 << 28)))),
        "seeds" => {
            numbers.flat_map(|seed| Stream::new(seed, "random", 0).uniforms([(0, 0)].into_iter())).collect()
        }
        _ => return None,
    })
}

fn main() -> io::Result<()> {
    let across = std::env::args().nth(1).unwrap_or_default();
    for first in (0..).step_by(4096) {
        let uniforms =
            uniforms(&across, first).ok_or_else(|| io::Error::other("name rows, keys, draws or seeds"))?;
        let words = uniforms.iter().map(|uniform| (uniform * (1u64 << 32) as f64) as u32);
        io::stdout().write_all(&words.flat_map(u32::to_ne_bytes).collect::<Vec<_>>())?;
    }
    Ok(())
}
