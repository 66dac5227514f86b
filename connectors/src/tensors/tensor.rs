//! One array in a file, read as a column whose rows run along axis 0.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use sortilege_operators::columns::{Encoding, nested};
use sortilege_operators::kernels::Bounds;

use crate::Failure;
use crate::codec::{InputFile, Opened, Region};

/// All of a Fortran-order array, which each batch needs parts of. It is mapped or downloaded once.
pub(super) type Whole = OnceLock<Result<Region, String>>;

/// How an array's elements lie in its file.
#[derive(Clone)]
pub(super) struct Layout {
    pub(super) stored: DataType,
    pub(super) is_boolean: bool,
    /// Narrow floats that Arrow has no type for are read as float32, which every step takes as it is meant.
    pub(super) encoding: Option<Encoding>,
    pub(super) swapped: bool,
    pub(super) column_major: bool,
    pub(super) start: u64,
}

#[derive(Clone)]
pub(super) struct Tensor {
    pub(super) file: InputFile,
    pub(super) field: Field,
    pub(super) rows: u64,
    layout: Layout,
    element_bytes: usize,
    /// The axes after the first.
    shape: Vec<usize>,
}

impl Tensor {
    pub(super) fn new(name: &str, file: InputFile, shape: &[u64], layout: Layout) -> Result<Self, Failure> {
        let (&rows, shape) = shape.split_first().unwrap_or((&1, &[]));
        let width = shape.iter().try_fold(1i32, |width, &size| width.checked_mul(size.try_into().ok()?));
        let width = width.ok_or_else(|| format!("a row may have at most {} values", i32::MAX))?;
        let element_bytes = layout.stored.primitive_width().unwrap_or(1);
        file.open()?.check(layout.start, rows.saturating_mul(width as u64 * element_bytes as u64))?;
        let shape: Vec<_> = shape.iter().map(|&size| size as usize).collect();
        let leaf = match layout.encoding {
            Some(_) => DataType::Float32,
            None if layout.is_boolean => DataType::Boolean,
            None => layout.stored.clone(),
        };
        Ok(Self { file, field: nested::tensor_field(name, leaf, &shape), rows, layout, element_bytes, shape })
    }

    /// The bytes of a row once it is read.
    pub(super) fn row_bytes(&self) -> usize {
        self.width() * nested::leaf_type(self.field.data_type()).primitive_width().unwrap_or(1)
    }

    fn width(&self) -> usize {
        self.shape.iter().product()
    }

    pub(super) fn column(
        &self,
        opened: &Opened,
        whole: &Whole,
        rows: Range<u64>,
    ) -> Result<ArrayRef, Failure> {
        let bounds = Bounds::Fixed { rows: (rows.end - rows.start) as usize, width: self.width() };
        let row_bytes = (self.width() * self.element_bytes) as u64;
        let mut bytes = match self.layout.column_major {
            true => {
                let all = whole.get_or_init(|| {
                    opened.region(self.layout.start, self.rows * row_bytes).map_err(|cause| cause.to_string())
                });
                self.transposed(all.as_ref().map_err(Clone::clone)?, rows)
            }
            false => {
                opened
                    .region(self.layout.start + rows.start * row_bytes, bounds.rows() as u64 * row_bytes)?
                    .bytes
            }
        };
        if self.layout.swapped {
            bytes =
                bytes.chunks(self.element_bytes).flat_map(|element| element.iter().rev().copied()).collect();
        }
        let values = ArrayData::builder(self.layout.stored.clone())
            .len(bounds.total())
            .add_buffer(bytes)
            .align_buffers(true);
        let data_type = self.field.data_type();
        let values = make_array(values.build()?);
        let values = match self.layout.encoding {
            Some(encoding) => Arc::new(encoding.decode(&values)),
            None => cast(&values, nested::leaf_type(data_type))?,
        };
        Ok(nested::wrap(data_type, values, &bounds, None)?)
    }

    /// Gathers rows from a Fortran-order array, in which axis 0 varies fastest.
    fn transposed(&self, all: &Region, rows: Range<u64>) -> Buffer {
        let size = self.element_bytes;
        let width = self.width();

        let mut out = vec![0u8; (rows.end - rows.start) as usize * width * size];
        for element in 0..width {
            let mut rest = element;
            let mut lane = 0;
            for &axis in self.shape.iter().rev() {
                lane = lane * axis + rest % axis;
                rest /= axis;
            }
            let lane = &all.bytes[(lane * self.rows as usize + rows.start as usize) * size..];
            for (row, value) in out.chunks_exact_mut(width * size).zip(lane.chunks_exact(size)) {
                row[element * size..][..size].copy_from_slice(value);
            }
        }
        all.release_pages();
        out.into()
    }
}
