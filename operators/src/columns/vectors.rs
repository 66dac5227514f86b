//! Vectors of any element type, read as rows of float32 or float64.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Float16Type, Float32Type, Float64Type, UInt8Type, UInt16Type};
use arrow::error::ArrowError;
use half::slice::HalfFloatSliceExt;

use super::{Encoding, nested};
use crate::kernels::{Bounds, Real, Rows};
use crate::offload::{Element, Values};
use crate::simd::vectorized;

/// Values that need widening are taken this many at a time, so that they stay in cache.
pub(crate) const RUN: usize = 1 << 15;

/// One batch of a vector input.
#[derive(Debug, Clone)]
pub struct Vectors {
    values: ArrayRef,
    encoding: Option<Encoding>,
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
        Ok(Self { values, encoding, bounds })
    }

    /// Makes the elements that are null in `available` null too.
    pub fn restrict(&mut self, available: NullBuffer) -> Result<(), ArrowError> {
        self.values = nested::with_nulls(self.values.clone(), Some(available))?;
        Ok(())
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
            self.values = take(&self.values, &UInt64Array::from(sources), None)?;
        }
        Ok(())
    }

    /// The element at a position among all rows', or `fill` if it is null.
    pub fn value(&self, at: usize, fill: f64) -> f64 {
        match (self.encoding, self.values.data_type()) {
            _ if self.values.is_null(at) => fill,
            (Some(Encoding::Bfloat16), _) => {
                half::bf16::from_bits(self.values.as_primitive::<UInt16Type>().value(at)).into()
            }
            (Some(Encoding::Float8(table)), _) => {
                table[usize::from(self.values.as_primitive::<UInt8Type>().value(at))].into()
            }
            (None, DataType::Float16) => self.values.as_primitive::<Float16Type>().value(at).into(),
            (None, DataType::Float32) => self.values.as_primitive::<Float32Type>().value(at).into(),
            (None, _) => self.values.as_primitive::<Float64Type>().value(at),
        }
    }

    /// Visits all rows in order, a run at a time. A null element reads as `fill`.
    pub fn runs(&self, fill: f64, visit: impl FnMut(Floats)) {
        self.runs_of(fill, RUN, visit);
    }

    /// All values, if they need no widening and none is null.
    pub(super) fn as_stored(&self) -> Option<Values<'_>> {
        let (element, buffer) = match (self.encoding, self.values.data_type()) {
            (Some(Encoding::Bfloat16), _) => {
                (Element::Bfloat16, self.values.as_primitive::<UInt16Type>().values().inner())
            }
            (Some(Encoding::Float8(_)), _) => return None,
            (None, DataType::Float16) => {
                (Element::Float16, self.values.as_primitive::<Float16Type>().values().inner())
            }
            (None, DataType::Float32) => {
                (Element::Float32, self.values.as_primitive::<Float32Type>().values().inner())
            }
            (None, _) => (Element::Float64, self.values.as_primitive::<Float64Type>().values().inner()),
        };
        (self.values.null_count() == 0).then(|| Values {
            element,
            bytes: buffer,
            bounds: &self.bounds,
            rows: 0..self.bounds.rows(),
        })
    }

    /// As [`runs`](Self::runs), widening about `run` values at a time.
    pub(crate) fn runs_of(&self, fill: f64, run: usize, mut visit: impl FnMut(Floats)) {
        let staging = (fill, run);
        match (self.encoding, self.values.data_type()) {
            (Some(Encoding::Bfloat16), _) => {
                let codes = self.values.as_primitive::<UInt16Type>().values();
                self.staged(
                    staging,
                    |rows| visit(Floats::F32(rows)),
                    |span, out| {
                        vectorized!(_ => for (out, &code) in out.iter_mut().zip(&codes[span]) {
                            *out = f32::from_bits(u32::from(code) << 16);
                        });
                    },
                );
            }
            (Some(Encoding::Float8(table)), _) => {
                let codes = self.values.as_primitive::<UInt8Type>().values();
                self.staged(
                    staging,
                    |rows| visit(Floats::F32(rows)),
                    |span, out| {
                        out.iter_mut()
                            .zip(&codes[span])
                            .for_each(|(out, &code)| *out = table[usize::from(code)]);
                    },
                );
            }
            (None, DataType::Float16) => {
                let halves = self.values.as_primitive::<Float16Type>().values();
                self.staged(
                    staging,
                    |rows| visit(Floats::F32(rows)),
                    |span, out| halves[span].convert_to_f32_slice(out),
                );
            }
            (None, DataType::Float32) => {
                self.native(self.values.as_primitive::<Float32Type>().values(), staging, |rows| {
                    visit(Floats::F32(rows))
                });
            }
            (None, _) => {
                self.native(self.values.as_primitive::<Float64Type>().values(), staging, |rows| {
                    visit(Floats::F64(rows))
                });
            }
        }
    }

    fn native<T: Real>(&self, values: &[T], staging: (f64, usize), mut visit: impl FnMut(Rows<T>)) {
        match self.values.null_count() {
            0 => visit(Rows::all(values, &self.bounds)),
            _ => self.staged(staging, visit, |span, out| out.copy_from_slice(&values[span])),
        }
    }

    fn staged<T: Real>(
        &self,
        (fill, run): (f64, usize),
        mut visit: impl FnMut(Rows<T>),
        widen: impl Fn(Range<usize>, &mut [T]),
    ) {
        let missing = self.values.nulls().map(|nulls| !nulls.inner());
        let mut staged = Vec::new();
        for run in self.bounds.runs(0..self.bounds.rows(), run) {
            let span = self.bounds.span(&run);
            // Spare values at the end let kernels load whole vectors from the last row.
            staged.resize(span.len() + 8, T::default());
            widen(span.clone(), &mut staged[..span.len()]);
            if let Some(missing) = &missing {
                missing
                    .slice(span.start, span.len())
                    .set_indices()
                    .for_each(|at| staged[at] = T::rounded(fill));
            }
            visit(Rows::new(&staged, &self.bounds, run));
        }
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
