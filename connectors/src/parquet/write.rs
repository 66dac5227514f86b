//! Writes Parquet, encoding row groups side by side.

use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use bytes::Bytes;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Type};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;
use sortilege_operators::step::BatchSize;

use super::ordered;
use crate::Failure;
use crate::codec::{Encoding, Out, convert, retype_all};
use crate::codec::{check_nesting, is_ordered, unify};

pub(crate) struct ParquetEncoding {
    schema: SchemaRef,
    properties: WriterProperties,
    columns: ArrowRowGroupWriterFactory,
    leaves: SchemaDescriptor,
}

pub(crate) enum Chunk {
    Usual(ArrowColumnChunk),
    Ordered(Bytes, ColumnCloseResult),
}

impl ParquetEncoding {
    pub(crate) fn new(schema: &SchemaRef) -> Result<Self, Failure> {
        check_nesting(schema)?;
        // A row group merges the dictionaries of many batches, which narrow keys could not index.
        let schema = &unify::retype_unordered(schema, |values| {
            DataType::Dictionary(DataType::Int32.into(), values.clone().into())
        });
        // Parquet has no name for these, so other readers would take them for integers.
        let named = |own: &DataType| match own {
            DataType::Timestamp(TimeUnit::Second, zone) => {
                DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
            }
            DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
            DataType::Date64 => DataType::Date32,
            other => unify::without_list_views(other),
        };
        let schema = &retype_all(schema, named);
        // Repeated outside the Arrow schema, for readers that know only Parquet.
        let metadata = schema.metadata().iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_key_value_metadata(Some(metadata.collect()));
        // Looking numbers up in a dictionary costs more than drawing them.
        let leaves = ArrowSchemaConverter::new().convert(schema)?;
        for column in leaves.columns() {
            let text = column.physical_type() == Type::BYTE_ARRAY;
            properties = properties.set_column_dictionary_enabled(column.path().clone(), text);
        }
        let properties = properties.build();
        let (_, columns) = ArrowWriter::try_new(io::sink(), schema.clone(), Some(properties.clone()))?
            .into_serialized_writer()?;
        Ok(Self { schema: schema.clone(), properties, columns, leaves })
    }
}

impl Encoding for ParquetEncoding {
    type Piece = Vec<Chunk>;
    type File = SerializedFileWriter<Out>;

    fn piece_size(&self, _: bool) -> Option<BatchSize> {
        Some(BatchSize { rows: 1 << 19, bytes: 8 << 20 })
    }

    fn encode(&self, batches: Vec<RecordBatch>) -> Result<Self::Piece, Failure> {
        // The row group's index matters only for encryption.
        let mut writers = self.columns.create_column_writers(0)?;
        let mut dictionaries = vec![Vec::new(); writers.len()];
        for batch in batches {
            let mut leaves = writers.iter_mut().zip(&mut dictionaries);
            for (field, column) in self.schema.fields().iter().zip(convert(&batch, &self.schema)?.columns()) {
                for (leaf, (writer, ordered)) in compute_leaves(field, column)?.iter().zip(&mut leaves) {
                    if is_ordered(field) { ordered.push(column.clone()) } else { writer.write(leaf)? }
                }
            }
        }
        let chunks =
            writers.into_iter().zip(dictionaries).enumerate().map(|(leaf, (writer, batches))| match batches
                .is_empty()
            {
                true => Ok(Chunk::Usual(writer.close()?)),
                false => ordered::chunk(self.leaves.column(leaf), &batches)
                    .map(|(bytes, closed)| Chunk::Ordered(bytes, closed)),
            });
        chunks.collect()
    }

    fn begin(&self, out: Out) -> Result<Self::File, Failure> {
        Ok(ArrowWriter::try_new(out, self.schema.clone(), Some(self.properties.clone()))?
            .into_serialized_writer()?
            .0)
    }

    fn append(&self, file: &mut Self::File, piece: Self::Piece) -> Result<(), Failure> {
        let mut group = file.next_row_group()?;
        piece.into_iter().try_for_each(|chunk| match chunk {
            Chunk::Usual(chunk) => chunk.append_to_row_group(&mut group),
            Chunk::Ordered(bytes, closed) => group.append_column(&bytes, closed),
        })?;
        group.close()?;
        Ok(())
    }

    fn end(&self, file: Self::File) -> Result<(), Failure> {
        Ok(file.into_inner()?.flush()?)
    }
}
