//! Files of arrays: .npy, .npz and .safetensors. Each array is a column, whose rows run along axis 0.

mod numpy;
mod safetensors;
mod tensor;
mod write;

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use sortilege_engine::{Result, Source, Split, Splits, conform};
use sortilege_operators::columns::batch_of;
use sortilege_operators::step::BatchSize;

use self::tensor::{Tensor, Whole};
pub(crate) use self::write::NpyEncoding;
use crate::codec::InputFile;
use crate::{Failure, Format};

pub(crate) struct Tensors {
    file: InputFile,
    tensors: Vec<Tensor>,
    rows: u64,
}

impl Tensors {
    pub(crate) fn open(file: InputFile, format: Format) -> Result<Self, Failure> {
        let tensors = match format {
            Format::Npz => numpy::read_archive(&file)?,
            Format::Safetensors => safetensors::read(&file)?,
            _ => vec![numpy::read("values", file.clone(), 0)?],
        };
        let first = tensors.first().ok_or("it holds no array")?;
        if let Some(other) = tensors.iter().find(|other| other.rows != first.rows) {
            let [first, other] =
                [first, other].map(|tensor| format!("`{}` has {}", tensor.field.name(), tensor.rows));
            return Err(
                format!("all arrays must have as many rows along axis 0, but {first} and {other}").into()
            );
        }
        Ok(Self { file, rows: first.rows, tensors })
    }
}

impl Source for Tensors {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.tensors.iter().map(|tensor| tensor.field.clone()).collect::<Vec<_>>()))
    }

    fn rows(&self) -> Option<u64> {
        Some(self.rows)
    }

    fn splits(&self, wanted: &SchemaRef, size: BatchSize) -> Result<Splits> {
        let tensors =
            self.tensors.iter().filter(|tensor| wanted.fields().find(tensor.field.name()).is_some());
        let open = |tensor: &Tensor| Ok((tensor.clone(), tensor.file.open()?, Whole::new()));
        let tensors: Vec<_> = self.file.guard(|| tensors.map(open).collect())?;
        let schema = Arc::new(Schema::new(
            tensors.iter().map(|(tensor, ..)| tensor.field.clone()).collect::<Vec<_>>(),
        ));
        let batch_rows = size.rows_of(tensors.iter().map(|(tensor, ..)| tensor.row_bytes()).sum());
        let file = self.file.clone();
        let wanted = wanted.clone();
        Ok(Split::ranges(file.name.clone(), self.rows, batch_rows, move |rows| {
            file.guard(|| {
                let columns =
                    tensors.iter().map(|(tensor, opened, whole)| tensor.column(opened, whole, rows.clone()));
                let batch = batch_of(
                    schema.clone(),
                    columns.collect::<Result<_, _>>()?,
                    (rows.end - rows.start) as usize,
                )?;
                Ok(conform(&batch, &wanted)?)
            })
        }))
    }
}
