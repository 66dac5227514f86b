//! The cells of a block of delimited text, by column.

use std::borrow::Cow;

use memchr::memchr_iter;
use sortilege_operators::kernels::bytes::positions_after;

use super::dialect::Marks;
use super::lines::line_ends;
use super::records::Records;

pub(super) struct Grid<'a> {
    /// One byte follows each cell, and in the last column `return_bytes` more.
    text: Cow<'a, str>,
    /// Where each cell starts, row after row, and then the end of the text.
    starts: Vec<u32>,
    width: usize,
    return_bytes: u32,
}

impl<'a> Grid<'a> {
    /// The rows that are not empty, cut or filled to `width`.
    pub(super) fn new(block: &'a [u8], marks: Marks, width: usize) -> Result<Self, String> {
        if let Some(grid) = Self::plain(block, marks, width) {
            return Ok(grid);
        }
        let mut text = String::with_capacity(block.len());
        let mut starts = vec![0];
        let mut records = Records::new(block, marks, 1);
        while let Some(record) = records.next() {
            let Some(cells) = record.cells()? else { continue };
            for cell in cells.iter().chain(std::iter::repeat("")).take(width) {
                text.push_str(cell);
                text.push(',');
                starts.push(text.len() as u32);
            }
        }
        Ok(Self { text: text.into(), starts, width, return_bytes: 0 })
    }

    /// The cells in place, if there is no quote and each line is a full row. Most files of numbers
    /// are so, and splitting them is several times as fast as parsing.
    pub(super) fn plain(block: &'a [u8], marks: Marks, width: usize) -> Option<Self> {
        let Marks { separator, comment } = marks;
        if !block.ends_with(b"\n") || memchr::memchr2(b'"', comment.unwrap_or(b'"'), block).is_some() {
            return None;
        }
        let rows = line_ends(block) as usize;
        let returns = memchr_iter(b'\r', block).count();
        let mut starts = Vec::with_capacity(32 + block.len().min(rows * width));
        starts.push(0);
        positions_after(block, [separator, b'\n'], &mut starts);
        let is_row = |row: usize| {
            let line = &block[starts[row * width] as usize..starts[(row + 1) * width] as usize];
            line.ends_with(b"\n")
                && (returns == 0 || line.ends_with(b"\r\n"))
                && line.iter().any(|&byte| byte > b' ' && byte != separator)
        };
        let regular =
            starts.len() == rows * width + 1 && [0, rows].contains(&returns) && (0..rows).all(is_row);
        let text = str::from_utf8(regular.then_some(block)?).ok()?.into();
        Some(Self { text, starts, width, return_bytes: (returns > 0).into() })
    }

    pub(super) fn rows(&self) -> usize {
        (self.starts.len() - 1) / self.width
    }

    pub(super) fn column(&self, at: usize) -> impl ExactSizeIterator<Item = &str> + DoubleEndedIterator {
        let text = &*self.text;
        let gap = 1 + if at + 1 == self.width { self.return_bytes } else { 0 };
        (0..self.rows()).map(move |row| {
            let cell = row * self.width + at;
            &text[self.starts[cell] as usize..(self.starts[cell + 1] - gap) as usize]
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every text of up to seven of the bytes that matter.
    #[test]
    fn what_is_plain_has_the_cells_that_the_parser_gives() {
        let columns = |grid: &Grid| -> Vec<Vec<String>> {
            (0..grid.width).map(|at| grid.column(at).map(String::from).collect()).collect()
        };
        let mut plain = 0;
        for (length, width) in (1..=7).flat_map(|length| [(length, 1), (length, 2)]) {
            for code in 0..5usize.pow(length) {
                let text: Vec<u8> = (0..length).map(|at| b"a, \r\n"[code / 5usize.pow(at) % 5]).collect();
                if let Some(grid) = Grid::plain(&text, Marks { separator: b',', comment: None }, width) {
                    let after_an_empty_line = [b"\n", &text[..]].concat();
                    assert_eq!(
                        columns(&grid),
                        columns(
                            &Grid::new(&after_an_empty_line, Marks { separator: b',', comment: None }, width)
                                .unwrap()
                        )
                    );
                    plain += 1;
                }
            }
        }
        assert!(plain > 500, "{plain}");
    }
}
