//! Writes IPC files and streams, uncompressed so that readers can map them.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::ipc::writer::{DictionaryHandling, FileWriter, IpcWriteOptions, StreamWriter};
use sortilege_operators::columns::batch_of;
use sortilege_operators::columns::memory::without_spare_text;

use crate::Failure;
use crate::codec::unify::retype_unordered;
use crate::codec::{Categories, Encoding, Out, check_nesting, convert, is_ordered};

/// The batches as one, if that loses nothing. Merged dictionaries may outgrow their keys, or lose their order.
fn merged(schema: &SchemaRef, batches: Vec<RecordBatch>) -> Result<Vec<RecordBatch>, Failure> {
    let whole = (!schema.fields().iter().any(|field| is_ordered(field)))
        .then(|| concat_batches(schema, &batches).ok())
        .flatten();
    Ok(whole.map_or(batches, |whole| vec![whole]).iter().map(without_spare_text).collect::<Result<_, _>>()?)
}

pub(crate) struct IpcStreamEncoding(SchemaRef);

impl IpcStreamEncoding {
    pub(crate) fn new(schema: &SchemaRef) -> Result<Self, Failure> {
        check_nesting(schema).map(|()| Self(schema.clone()))
    }
}

impl Encoding for IpcStreamEncoding {
    type Piece = Vec<RecordBatch>;
    type File = StreamWriter<Out>;

    fn encode(&self, batches: Vec<RecordBatch>) -> Result<Self::Piece, Failure> {
        merged(&self.0, batches)
    }

    fn begin(&self, out: Out) -> Result<Self::File, Failure> {
        let mut writer = StreamWriter::try_new(out, &self.0)?;
        writer.flush()?;
        Ok(writer)
    }

    fn append(&self, file: &mut Self::File, piece: Self::Piece) -> Result<(), Failure> {
        piece.iter().try_for_each(|batch| file.write(batch))?;
        Ok(file.flush()?)
    }

    fn end(&self, file: Self::File) -> Result<(), Failure> {
        Ok(file.into_inner()?.flush()?)
    }
}

/// An IPC file allows one dictionary per column, but batches bring their own. So dictionary columns
/// are written as plain values, unless they are ordered.
pub(crate) struct IpcFileEncoding(SchemaRef);

impl IpcFileEncoding {
    pub(crate) fn new(schema: &Schema) -> Result<Self, Failure> {
        check_nesting(schema).map(|()| Self(retype_unordered(schema, DataType::clone)))
    }
}

pub(crate) struct IpcFileWriter {
    writer: FileWriter<Out>,
    /// For each ordered column.
    categories: Vec<Option<Categories>>,
}

impl Encoding for IpcFileEncoding {
    type Piece = Vec<RecordBatch>;
    type File = IpcFileWriter;

    fn encode(&self, batches: Vec<RecordBatch>) -> Result<Self::Piece, Failure> {
        merged(&self.0, batches.iter().map(|batch| convert(batch, &self.0)).collect::<Result<_, _>>()?)
    }

    fn begin(&self, out: Out) -> Result<Self::File, Failure> {
        let options = IpcWriteOptions::default().with_dictionary_handling(DictionaryHandling::Delta);
        let categories =
            self.0.fields().iter().map(|field| is_ordered(field).then(Categories::default)).collect();
        Ok(IpcFileWriter { writer: FileWriter::try_new_with_options(out, &self.0, options)?, categories })
    }

    fn append(&self, file: &mut Self::File, piece: Self::Piece) -> Result<(), Failure> {
        for batch in piece {
            let columns = batch.columns().iter().zip(&mut file.categories);
            let columns = columns.map(|(column, categories)| {
                categories.as_mut().map_or(Ok(column.clone()), |all| all.recode(column))
            });
            file.writer.write(&batch_of(
                self.0.clone(),
                columns.collect::<Result<_, _>>()?,
                batch.num_rows(),
            )?)?;
        }
        Ok(())
    }

    fn end(&self, file: Self::File) -> Result<(), Failure> {
        Ok(file.writer.into_inner()?.flush()?)
    }
}
