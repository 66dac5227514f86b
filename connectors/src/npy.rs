//! NumPy's .npy files, read as one column `values` whose rows run along axis 0.

use std::io::{BufReader, Seek};
use std::ops::Range;
use std::sync::Arc;
use std::sync::OnceLock;

use arrow::array::{ArrayData, ArrayRef, RecordBatch, make_array};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use sortilege_engine::{Result, Source, Split, Splits, conform};
use sortilege_operators::columns::nested;
use sortilege_operators::kernels::Bounds;
use sortilege_operators::step::BatchSize;

use crate::Failure;
use crate::codec::Region;
use crate::codec::{InputFile, Opened};

/// All of a Fortran-order array, which each batch needs parts of. It is mapped or downloaded once.
type Whole = OnceLock<Result<Region, String>>;

#[derive(Clone)]
pub(crate) struct Npy {
    file: InputFile,
    schema: SchemaRef,
    stored: DataType,
    element_bytes: usize,
    swapped: bool,
    column_major: bool,
    data_start: u64,
    rows: u64,
    /// The axes after the first.
    shape: Vec<usize>,
}

impl Npy {
    pub(crate) fn open(file: InputFile) -> Result<Self, Failure> {
        let opened = file.open()?;
        let mut reader = BufReader::new(opened.reader(0));
        let header = NpyHeader::from_reader(&mut reader)?;
        let DType::Plain(dtype) = header.dtype() else {
            return Err("structured arrays are not supported; save a plain array of numbers".into());
        };
        let stored = match (dtype.type_char(), dtype.size_field()) {
            (TypeChar::Float, 2) => DataType::Float16,
            (TypeChar::Float, 4) => DataType::Float32,
            (TypeChar::Float, 8) => DataType::Float64,
            (TypeChar::Int, 1) => DataType::Int8,
            (TypeChar::Int, 2) => DataType::Int16,
            (TypeChar::Int, 4) => DataType::Int32,
            (TypeChar::Int, 8) => DataType::Int64,
            (TypeChar::Uint | TypeChar::Bool, 1) => DataType::UInt8,
            (TypeChar::Uint, 2) => DataType::UInt16,
            (TypeChar::Uint, 4) => DataType::UInt32,
            (TypeChar::Uint, 8) => DataType::UInt64,
            _ => {
                return Err(
                    format!("dtype {dtype} is not supported; save floats, integers or booleans").into()
                );
            }
        };
        let (&rows, shape) = header.shape().split_first().unwrap_or((&1, &[]));
        let width = shape.iter().try_fold(1i32, |width, &size| width.checked_mul(size.try_into().ok()?));
        let width = width.ok_or_else(|| format!("a row may have at most {} values", i32::MAX))?;
        let (data_start, element_bytes) = (reader.stream_position()?, dtype.size_field());
        opened.check(data_start, rows.saturating_mul(width as u64 * element_bytes))?;
        let shape: Vec<_> = shape.iter().map(|&size| size as usize).collect();
        let leaf = if dtype.type_char() == TypeChar::Bool { DataType::Boolean } else { stored.clone() };
        Ok(Self {
            schema: Arc::new(Schema::new(vec![nested::tensor_field("values", leaf, &shape)])),
            element_bytes: element_bytes as usize,
            swapped: dtype.endianness() == Endianness::Big,
            column_major: header.order() == Order::Fortran,
            file,
            stored,
            data_start,
            rows,
            shape,
        })
    }

    fn width(&self) -> usize {
        self.shape.iter().product()
    }

    fn column(&self, opened: &Opened, whole: &Whole, rows: Range<u64>) -> Result<ArrayRef, Failure> {
        let bounds = Bounds::Fixed { rows: (rows.end - rows.start) as usize, width: self.width() };
        let row_bytes = (self.width() * self.element_bytes) as u64;
        let mut bytes = match self.column_major {
            true => {
                let all = whole.get_or_init(|| {
                    opened.region(self.data_start, self.rows * row_bytes).map_err(|cause| cause.to_string())
                });
                self.transposed(all.as_ref().map_err(Clone::clone)?, rows)
            }
            false => {
                opened
                    .region(self.data_start + rows.start * row_bytes, bounds.rows() as u64 * row_bytes)?
                    .bytes
            }
        };
        if self.swapped {
            bytes =
                bytes.chunks(self.element_bytes).flat_map(|element| element.iter().rev().copied()).collect();
        }
        let values =
            ArrayData::builder(self.stored.clone()).len(bounds.total()).add_buffer(bytes).align_buffers(true);
        let data_type = self.schema.field(0).data_type();
        let values = cast(&make_array(values.build()?), nested::leaf_type(data_type))?;
        Ok(nested::wrap(data_type, values, &bounds, None)?)
    }

    /// Gathers rows from a Fortran-order array, in which axis 0 varies fastest.
    fn transposed(&self, all: &Region, rows: Range<u64>) -> Buffer {
        let (size, width) = (self.element_bytes, self.width());

        let mut out = vec![0u8; (rows.end - rows.start) as usize * width * size];
        for element in 0..width {
            let (mut rest, mut lane) = (element, 0);
            for &axis in self.shape.iter().rev() {
                (lane, rest) = (lane * axis + rest % axis, rest / axis);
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

impl Source for Npy {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn rows(&self) -> Option<u64> {
        Some(self.rows)
    }

    fn splits(&self, wanted: &SchemaRef, size: BatchSize) -> Result<Splits> {
        let (npy, wanted, opened) = (self.clone(), wanted.clone(), self.file.guard(|| self.file.open())?);
        let whole = Whole::new();
        let batch_rows = size.rows_of(self.width() * self.element_bytes);
        Ok(Split::ranges(self.file.name.clone(), self.rows, batch_rows, move |rows| {
            npy.file.guard(|| {
                Ok(conform(
                    &RecordBatch::try_new(npy.schema(), vec![npy.column(&opened, &whole, rows)?])?,
                    &wanted,
                )?)
            })
        }))
    }
}
