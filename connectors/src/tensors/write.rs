//! Writes one column as a .npy file. The header, which has the number of rows, is written last.

use std::io::{Seek, Write};

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Schema};
use sortilege_operators::columns::nested;
use sortilege_operators::kernels::Bounds;

use super::numpy::TYPES;
use crate::Failure;
use crate::codec::{Encoding, Out};

/// What the format's first version begins with, and the room that is kept for the whole header.
const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
const HEADER_BYTES: usize = 512;
/// As in NumPy 1.
const MOST_AXES: usize = 32;

pub(crate) struct NpyEncoding {
    field: FieldRef,
    stored: DataType,
    /// NumPy's name for the elements' type.
    descr: String,
}

/// Some rows of one shape.
pub(crate) struct Slab {
    rows: usize,
    shape: Vec<usize>,
    bytes: Buffer,
}

pub(crate) struct NpyFile {
    out: Out,
    rows: usize,
    shape: Option<Vec<usize>>,
}

impl NpyEncoding {
    pub(crate) fn new(schema: &Schema) -> Result<Self, Failure> {
        let [field] = &schema.fields()[..] else {
            let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
            return Err(format!(
                ".npy holds one column; choose one of ({}) with `columns`",
                names.join(", ")
            )
            .into());
        };
        let leaf = nested::leaf_type(field.data_type());
        let fits = nested::shape(field).len() < MOST_AXES && !nested::is_permuted(field);
        let (stored, descr) = match TYPES.into_iter().find(|(stored, _)| stored == leaf) {
            Some((stored, kind)) if fits => {
                (stored, format!("<{kind}{}", leaf.primitive_width().unwrap_or(1)))
            }
            None if fits && *leaf == DataType::Boolean => (DataType::UInt8, "|b1".into()),
            _ => {
                return Err(format!(
                    ".npy holds numbers or booleans, but column `{}` is {}",
                    field.name(),
                    field.data_type()
                )
                .into());
            }
        };
        Ok(Self { field: field.clone(), stored, descr })
    }

    fn ragged(&self) -> Failure {
        format!("the lists of column `{}` differ in length, which .npy cannot hold", self.field.name()).into()
    }

    fn slab(&self, column: &ArrayRef) -> Result<Slab, Failure> {
        let mut values = column.clone();
        let mut shape = Vec::new();
        loop {
            if values.null_count() > 0 {
                return Err(
                    format!("column `{}` has a null, which .npy cannot hold", self.field.name()).into()
                );
            }
            match nested::unwrap(&values) {
                Some((inner, Bounds::Fixed { width, .. })) => {
                    values = inner;
                    shape.push(width);
                }
                Some(_) => return Err(self.ragged()),
                None => break,
            }
        }
        let declared: Option<_> = nested::shape(&self.field).into_iter().collect();
        let bytes = cast(&values, &self.stored)?.into_data().buffers()[0].clone();
        Ok(Slab { rows: column.len(), shape: declared.unwrap_or(shape), bytes })
    }
}

impl Encoding for NpyEncoding {
    type Piece = Vec<Slab>;
    type File = NpyFile;

    fn encode(&self, batches: Vec<RecordBatch>) -> Result<Self::Piece, Failure> {
        batches.iter().filter(|batch| batch.num_rows() > 0).map(|batch| self.slab(batch.column(0))).collect()
    }

    fn begin(&self, mut out: Out) -> Result<Self::File, Failure> {
        out.stream_position().map_err(|_| ".npy must be written to a file, as its header comes last")?;
        out.write_all(&[0; HEADER_BYTES])?;
        Ok(NpyFile { out, rows: 0, shape: None })
    }

    fn append(&self, file: &mut Self::File, piece: Self::Piece) -> Result<(), Failure> {
        for Slab { rows, shape, bytes } in piece {
            if *file.shape.get_or_insert_with(|| shape.clone()) != shape {
                return Err(self.ragged());
            }
            file.rows += rows;
            file.out.write_all(&bytes)?;
        }
        Ok(())
    }

    fn end(&self, NpyFile { mut out, rows, shape }: Self::File) -> Result<(), Failure> {
        let shape = shape.unwrap_or_else(|| {
            nested::shape(&self.field).into_iter().map(|size| size.unwrap_or(0)).collect()
        });
        let axes: String = [rows].iter().chain(&shape).map(|size| format!("{size},")).collect();
        let text = format!("{{'descr': '{}', 'fortran_order': False, 'shape': ({axes})}}", self.descr);
        let length = HEADER_BYTES - MAGIC.len() - 2;
        out.rewind()?;
        out.write_all(
            &[MAGIC, &(length as u16).to_le_bytes(), format!("{text:0$}\n", length - 1).as_bytes()].concat(),
        )?;
        Ok(out.flush()?)
    }
}
