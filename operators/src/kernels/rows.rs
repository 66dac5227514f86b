//! Rows laid end to end in one slice.

use std::ops::Range;

/// Where each row starts and ends in a flat slice that begins with row 0.
#[derive(Debug, Clone, PartialEq)]
pub enum Bounds {
    /// Rows of one length.
    Fixed {
        /// The number of rows.
        rows: usize,
        /// Their length.
        width: usize,
    },
    /// The start of each row, and then the end of the last.
    Ragged(Vec<usize>),
}

impl Bounds {
    /// Rows of the given lengths.
    pub fn from_lengths(lengths: impl Iterator<Item = usize>) -> Self {
        let ends = lengths.scan(0, |end, length| {
            *end += length;
            Some(*end)
        });
        Self::from_offsets(std::iter::once(0).chain(ends).collect())
    }

    /// Rows between ascending offsets, the first of which is 0.
    pub fn from_offsets(offsets: Vec<usize>) -> Self {
        let width = offsets.get(1).copied().unwrap_or(0);
        match offsets.windows(2).all(|pair| pair[1] - pair[0] == width) {
            true => Self::Fixed { rows: offsets.len() - 1, width },
            false => Self::Ragged(offsets),
        }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        match self {
            Self::Fixed { rows, .. } => *rows,
            Self::Ragged(offsets) => offsets.len() - 1,
        }
    }

    /// Where a row starts. One past the last row gives the total.
    #[inline(always)]
    pub fn start(&self, row: usize) -> usize {
        match self {
            Self::Fixed { width, .. } => row * width,
            Self::Ragged(offsets) => offsets[row],
        }
    }

    /// The positions of one row.
    #[inline(always)]
    pub fn range(&self, row: usize) -> Range<usize> {
        self.start(row)..self.start(row + 1)
    }

    /// The positions of several rows.
    pub fn span(&self, rows: &Range<usize>) -> Range<usize> {
        self.start(rows.start)..self.start(rows.end)
    }

    /// The row that holds a position.
    #[inline]
    pub fn row_at(&self, position: usize) -> usize {
        match self {
            Self::Fixed { width: 0 | 1, .. } => position,
            Self::Fixed { width, .. } => position / width,
            Self::Ragged(offsets) => offsets.partition_point(|&start| start <= position) - 1,
        }
    }

    /// The sum of the rows' lengths.
    pub fn total(&self) -> usize {
        self.start(self.rows())
    }

    /// Cuts `rows` into runs of at most `values` positions, or of one longer row.
    pub fn runs(&self, rows: Range<usize>, values: usize) -> impl Iterator<Item = Range<usize>> {
        let mut start = rows.start;
        std::iter::from_fn(move || {
            (start < rows.end).then(|| {
                let fitting = match self {
                    Self::Fixed { width, .. } => values / width.max(&1),
                    Self::Ragged(offsets) => {
                        offsets[start + 1..].partition_point(|end| end - offsets[start] <= values)
                    }
                };
                let run = start..start + fitting.clamp(1, rows.end - start);
                start = run.end;
                run
            })
        })
    }
}

/// The values of a range of rows. Rows keep the numbers they have in their [`Bounds`].
#[derive(Debug, Clone)]
pub struct Rows<'a, T> {
    values: &'a [T],
    bounds: &'a Bounds,
    range: Range<usize>,
    base: usize,
}

impl<'a, T> Rows<'a, T> {
    /// `values` begins with the first row of `range`.
    pub fn new(values: &'a [T], bounds: &'a Bounds, range: Range<usize>) -> Self {
        Self { values, bounds, base: bounds.start(range.start), range }
    }

    /// Every row of `bounds`.
    pub fn all(values: &'a [T], bounds: &'a Bounds) -> Self {
        Self::new(values, bounds, 0..bounds.rows())
    }

    /// The rows held.
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// Where all rows lie, those not held included.
    pub fn bounds(&self) -> &'a Bounds {
        self.bounds
    }

    /// Each of the `chosen` rows that is held, alone. They must be in order.
    pub fn only(&self, chosen: &[usize]) -> impl Iterator<Item = Self> {
        let own = chosen[chosen.partition_point(|&row| row < self.range.start)..]
            .iter()
            .take_while(|&&row| row < self.range.end);
        own.map(|&row| Self::new(self.onward(row), self.bounds, row..row + 1))
    }

    /// One row.
    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [T] {
        &self.onward(row)[..self.bounds.range(row).len()]
    }

    /// A row and everything after it, for kernels that load whole vectors.
    #[inline(always)]
    pub fn onward(&self, row: usize) -> &'a [T] {
        &self.values[self.bounds.start(row) - self.base..]
    }
}

/// A numeric setting: one number, or one for each row.
#[derive(Debug, Clone, Copy)]
pub enum PerRow<'a> {
    /// The same for all rows.
    Same(f64),
    /// Indexed by row.
    Each(&'a [f64]),
}

impl PerRow<'_> {
    /// The value for one row.
    #[inline(always)]
    pub fn get(&self, row: usize) -> f64 {
        match self {
            Self::Same(value) => *value,
            Self::Each(values) => values[row],
        }
    }
}
