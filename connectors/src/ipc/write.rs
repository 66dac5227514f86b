//! Writes IPC files and streams, uncompressed so that readers can map them.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::ipc::writer::{FileWriter, StreamWriter};

use crate::Failure;
use crate::codec::{Encoding, Out, convert, retype_dictionaries};

pub(crate) struct IpcStreamEncoding(pub(crate) SchemaRef);

impl Encoding for IpcStreamEncoding {
    type Piece = Vec<RecordBatch>;
    type File = StreamWriter<Out>;

    fn encode(&self, batches: Vec<RecordBatch>) -> Result<Self::Piece, Failure> {
        // Merged dictionaries may outgrow their keys; the batches then stay apart.
        Ok(concat_batches(&self.0, &batches).map_or(batches, |merged| vec![merged]))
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

/// An IPC file allows one dictionary per column, but batches bring their own. So dictionary
/// columns are written as plain values.
pub(crate) struct IpcFileEncoding(SchemaRef);

impl IpcFileEncoding {
    pub(crate) fn new(schema: &Schema) -> Self {
        Self(retype_dictionaries(schema, DataType::clone))
    }
}

impl Encoding for IpcFileEncoding {
    type Piece = RecordBatch;
    type File = FileWriter<Out>;

    fn encode(&self, batches: Vec<RecordBatch>) -> Result<RecordBatch, Failure> {
        let plain = batches.iter().map(|batch| convert(batch, &self.0));
        Ok(concat_batches(&self.0, &plain.collect::<Result<Vec<_>, _>>()?)?)
    }

    fn begin(&self, out: Out) -> Result<Self::File, Failure> {
        Ok(FileWriter::try_new(out, &self.0)?)
    }

    fn append(&self, file: &mut Self::File, piece: RecordBatch) -> Result<(), Failure> {
        Ok(file.write(&piece)?)
    }

    fn end(&self, file: Self::File) -> Result<(), Failure> {
        Ok(file.into_inner()?.flush()?)
    }
}
