//! Vectors of any element type, read as rows of float32 or float64.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::bit_chunk_iterator::BitChunks;

use super::elements::{Edit, Elements, Mask, convert};
use super::{Encoding, nested};
use crate::kernels::{Bounds, PIECE, Real, Row, Rows, SHORT_ROW};
use crate::offload::Values;
use crate::simd::{Lookahead, vectorized};

/// Values that need widening are taken this many at a time, so that they stay in cache.
pub(crate) const RUN: usize = 1 << 15;

/// One batch of a vector input.
#[derive(Debug, Clone)]
pub struct Vectors {
    values: ArrayRef,
    encoding: Option<Encoding>,
    elements: Elements,
    /// What is added to the elements as they are read, and then what is done to some of them.
    bias: Option<Arc<Vectors>>,
    edits: Arc<Vec<Edit>>,
    /// Where each row lies.
    pub bounds: Bounds,
}

/// Rows in one of the types that kernels take.
#[derive(Debug)]
#[allow(missing_docs, reason = "named after their types")]
pub enum Floats<'a> {
    F32(Rows<'a, f32>),
    F64(Rows<'a, f64>),
}

/// Short rows that lie in memory, or one long row with its number.
pub(crate) enum Stretch<'a, T> {
    Short(Rows<'a, T>),
    Long(usize, &'a dyn Row<T>),
}

impl Vectors {
    /// Rows of any numeric type.
    pub fn new(values: ArrayRef, bounds: Bounds, encoding: Option<Encoding>) -> Result<Self, ArrowError> {
        if bounds.total() > i32::MAX as usize
            && (0..bounds.rows()).any(|row| bounds.range(row).len() > i32::MAX as usize)
        {
            return Err(ArrowError::InvalidArgumentError(format!(
                "a row may have at most {} classes",
                i32::MAX
            )));
        }
        let readable = encoding.is_some() || values.data_type().is_floating();
        let values = if readable { values } else { cast(&values, &DataType::Float64)? };
        Ok(Self {
            elements: Elements::of(&values, encoding),
            values,
            encoding,
            bias: None,
            edits: Arc::default(),
            bounds,
        })
    }

    /// Makes the elements that are null in `available` null too.
    pub fn restrict(&mut self, available: NullBuffer) -> Result<(), ArrowError> {
        self.values = nested::with_nulls(self.values.clone(), Some(available))?;
        Ok(())
    }

    /// The same vectors, read with a bias that has their layout and with edits in the order of their places.
    pub(crate) fn adjusted(&self, bias: Option<Self>, edits: Vec<Edit>) -> Self {
        Self { bias: bias.map(Arc::new), edits: edits.into(), ..self.clone() }
    }

    /// Replaces each null element by the one before it in its row, as a CDF is flat over a class
    /// that is not available.
    pub fn repeat_over_nulls(&mut self) -> Result<(), ArrowError> {
        if let Some(nulls) = self.values.nulls().filter(|nulls| nulls.null_count() > 0) {
            let mut sources: Vec<_> = (0..self.bounds.total() as u64).collect();
            for row in 0..self.bounds.rows() {
                for at in self.bounds.range(row).skip(1).filter(|&at| nulls.is_null(at)) {
                    sources[at] = sources[at - 1];
                }
            }
            *self = Self::new(
                take(&self.values, &UInt64Array::from(sources), None)?,
                self.bounds.clone(),
                self.encoding,
            )?;
        }
        Ok(())
    }

    /// Whether kernels should read it as float64.
    pub(crate) fn is_double(&self) -> bool {
        matches!(self.elements, Elements::Float64(_))
    }

    /// The element at a position among all rows' as it is stored, or `fill` if it is null.
    pub fn value(&self, at: usize, fill: f64) -> f64 {
        if self.values.is_null(at) { fill } else { self.elements.get(at) }
    }

    /// Visits all rows in order, a run at a time. A null element reads as `fill`.
    pub fn runs(&self, fill: f64, visit: impl FnMut(Floats)) {
        self.runs_of(fill, RUN, visit);
    }

    /// As [`runs`](Self::runs), widening about `run` values at a time.
    pub(crate) fn runs_of(&self, fill: f64, run: usize, mut visit: impl FnMut(Floats)) {
        let all = 0..self.bounds.rows();
        match self.is_double() {
            true => self.stage(all, fill, run, &mut |rows| visit(Floats::F64(rows))),
            false => self.stage(all, fill, run, &mut |rows| visit(Floats::F32(rows))),
        }
    }

    /// Visits all rows in order. A long one is never copied whole.
    pub(crate) fn stretches<T: Real>(&self, fill: f64, mut visit: impl FnMut(Stretch<T>)) {
        let rows = self.bounds.rows();
        let is_long = |row: &usize| self.bounds.range(*row).len() > SHORT_ROW;
        let mut first = 0;
        while first < rows {
            let long = match self.bounds {
                Bounds::Fixed { .. } if !is_long(&first) => rows,
                _ => (first..rows).find(is_long).unwrap_or(rows),
            };
            if first < long {
                self.stage(first..long, fill, RUN, &mut |rows| visit(Stretch::Short(rows)));
            }
            if long < rows {
                visit(Stretch::Long(long, &self.row(long, fill)));
            }
            first = long + 1;
        }
    }

    /// Visits each row with its number.
    pub(crate) fn each_row<T: Real>(&self, fill: f64, mut visit: impl FnMut(usize, &dyn Row<T>)) {
        self.stretches(fill, |stretch| match stretch {
            Stretch::Short(rows) => rows.range().for_each(|number| visit(number, &rows.row(number))),
            Stretch::Long(number, row) => visit(number, row),
        });
    }

    /// One row, in which a null element reads as `fill`.
    pub(crate) fn row<T: Real>(&self, row: usize, fill: f64) -> impl Row<T> {
        let span = self.bounds.range(row);
        VectorRow {
            vectors: self,
            stored: self.plain().map(|all| &all[span.clone()]),
            edits: edits_in(&self.edits, &span),
            span,
            fill,
        }
    }

    fn is_plain(&self) -> bool {
        self.values.null_count() == 0 && self.bias.is_none() && self.edits.is_empty()
    }

    /// All values, if a device can read them as they are.
    pub(super) fn as_stored(&self) -> Option<Values<'_>> {
        let (element, bytes) = self.elements.bytes().filter(|_| self.is_plain())?;
        Some(Values { element, bytes, bounds: &self.bounds, rows: 0..self.bounds.rows() })
    }

    /// All values, if a kernel can read them as they are.
    fn plain<T: Real>(&self) -> Option<&[T]> {
        self.elements.as_slice().filter(|_| self.is_plain())
    }

    fn stage<T: Real>(&self, rows: Range<usize>, fill: f64, run: usize, visit: &mut dyn FnMut(Rows<T>)) {
        if let Some(values) = self.plain() {
            return visit(Rows::new(&values[self.bounds.start(rows.start)..], &self.bounds, rows));
        }
        let mut staged = Vec::new();
        for run in self.bounds.runs(rows, run) {
            let span = self.bounds.span(&run);
            // Spare values at the end let kernels load whole vectors from the last row.
            staged.resize(span.len() + 8, T::default());
            self.write(span.start, fill, &self.edits, &mut staged[..span.len()]);
            visit(Rows::new(&staged, &self.bounds, run));
        }
    }

    /// Writes the values from a position on. `edits` must hold all that lie among them.
    fn write<T: Real>(&self, first: usize, fill: f64, edits: &[Edit], out: &mut [T]) {
        let nulls = self.values.nulls();
        let mask = |first: usize, count| {
            let available =
                nulls.map(|nulls| BitChunks::new(nulls.validity(), nulls.offset() + first, count));
            available.map(|available| Mask { available, fill: T::rounded(fill) })
        };
        self.elements.widen(first, mask(first, out.len()), out);
        if let Some(bias) = &self.bias {
            let mut sums = [0.0; PIECE];
            for (first, out) in (first..).step_by(PIECE).zip(out.chunks_mut(PIECE)) {
                bias.write::<f64>(first, 0.0, &[], &mut sums[..out.len()]);
                vectorized!(_ => sums.iter_mut().zip(&*out).for_each(|(sum, &value)| *sum += value.into()));
                convert(&sums, mask(first, out.len()), out, |sum: f64| sum);
            }
        }
        for edit in edits_in(edits, &(first..first + out.len())) {
            if nulls.is_none_or(|nulls| nulls.is_valid(edit.at)) {
                let value = &mut out[edit.at - first];
                *value = T::rounded(edit.apply((*value).into()));
            }
        }
    }
}

fn edits_in<'a>(edits: &'a [Edit], span: &Range<usize>) -> &'a [Edit] {
    let later = &edits[edits.partition_point(|edit| edit.at < span.start)..];
    &later[..later.partition_point(|edit| edit.at < span.end)]
}

struct VectorRow<'a, T> {
    vectors: &'a Vectors,
    span: Range<usize>,
    /// The values, if they need no change.
    stored: Option<&'a [T]>,
    edits: &'a [Edit],
    fill: f64,
}

/// A piece that starts on a cache line, so that no vector in it lies across two.
#[repr(align(64))]
struct Aligned<T>([T; PIECE]);

impl<T: Real> Row<T> for VectorRow<'_, T> {
    fn len(&self) -> usize {
        self.span.len()
    }

    fn read(&self, classes: Range<usize>, visit: &mut dyn FnMut(usize, &[T])) {
        if let Some(stored) = self.stored {
            return visit(classes.start, &stored[classes]);
        }
        let mut room = Aligned([T::default(); PIECE]);
        for first in classes.clone().step_by(PIECE) {
            let piece = &mut room.0[..PIECE.min(classes.end - first)];
            self.vectors.write(self.span.start + first, self.fill, self.edits, piece);
            visit(first, piece);
        }
    }

    fn whole<'a>(&'a self, room: &'a mut Vec<T>) -> &'a [T] {
        self.stored.unwrap_or_else(|| {
            room.resize(self.len(), T::default());
            self.vectors.write(self.span.start, self.fill, self.edits, room);
            room
        })
    }

    fn lookahead(&self) -> Lookahead {
        self.vectors.elements.lookahead().skip(self.span.start)
    }

    fn get(&self, class: usize) -> T {
        let at = self.span.start + class;
        if self.vectors.values.is_null(at) {
            return T::rounded(self.fill);
        }
        let bias = self.vectors.bias.as_ref().map_or(-0.0, |bias| bias.value(at, 0.0));
        let biased = T::rounded(self.vectors.elements.get(at) + bias);
        edits_in(self.edits, &(at..at + 1))
            .first()
            .map_or(biased, |edit| T::rounded(edit.apply(biased.into())))
    }
}

/// Runs generic code on each run of a [`Vectors`].
macro_rules! for_each_run {
    ($vectors:expr, $fill:expr, $rows:ident => $body:expr) => {
        $crate::columns::for_each_run!($vectors, $fill, $crate::columns::RUN, $rows => $body)
    };
    ($vectors:expr, $fill:expr, $run:expr, $rows:ident => $body:expr) => {
        $vectors.runs_of($fill, $run, |floats| match floats {
            $crate::columns::Floats::F32($rows) => $body,
            $crate::columns::Floats::F64($rows) => $body,
        })
    };
}
pub(crate) use for_each_run;

/// Runs generic code with a name for the type that a [`Vectors`] is read in.
macro_rules! with_real {
    ($vectors:expr, $real:ident => $body:expr) => {
        if $vectors.is_double() {
            type $real = f64;
            $body
        } else {
            type $real = f32;
            $body
        }
    };
}
pub(crate) use with_real;
