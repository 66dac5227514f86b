//! Writes Parquet, encoding row groups side by side.

use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Type};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use sortilege_operators::step::BatchSize;

use crate::Failure;
use crate::codec::{Encoding, Out, convert, retype_all, retype_dictionaries};

pub(crate) struct ParquetEncoding {
    schema: SchemaRef,
    properties: WriterProperties,
    columns: ArrowRowGroupWriterFactory,
}

impl ParquetEncoding {
    pub(crate) fn new(schema: &SchemaRef) -> Result<Self, Failure> {
        // A row group merges the dictionaries of many batches, which narrow keys could not index.
        let schema = &retype_dictionaries(schema, |values| {
            DataType::Dictionary(DataType::Int32.into(), values.clone().into())
        });
        // Parquet has no name for these, so other readers would take them for integers.
        let named = |own: &DataType| match own {
            DataType::Timestamp(TimeUnit::Second, zone) => {
                DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
            }
            DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
            DataType::Date64 => DataType::Date32,
            other => other.clone(),
        };
        let schema = &retype_all(schema, named);
        // Repeated outside the Arrow schema, for readers that know only Parquet.
        let metadata = schema.metadata().iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_key_value_metadata(Some(metadata.collect()));
        // Looking numbers up in a dictionary costs more than drawing them.
        for column in ArrowSchemaConverter::new().convert(schema)?.columns() {
            let text = column.physical_type() == Type::BYTE_ARRAY;
            properties = properties.set_column_dictionary_enabled(column.path().clone(), text);
        }
        let properties = properties.build();
        let (_, columns) = ArrowWriter::try_new(io::sink(), schema.clone(), Some(properties.clone()))?
            .into_serialized_writer()?;
        Ok(Self { schema: schema.clone(), properties, columns })
    }
}

impl Encoding for ParquetEncoding {
    type Piece = Vec<ArrowColumnChunk>;
    type File = SerializedFileWriter<Out>;

    fn piece_size(&self, _: bool) -> Option<BatchSize> {
        Some(BatchSize { rows: 1 << 19, bytes: 8 << 20 })
    }

    fn encode(&self, batches: Vec<RecordBatch>) -> Result<Self::Piece, Failure> {
        // The row group's index matters only for encryption.
        let mut writers = self.columns.create_column_writers(0)?;
        for batch in batches {
            let mut writers = writers.iter_mut();
            for (field, column) in self.schema.fields().iter().zip(convert(&batch, &self.schema)?.columns()) {
                for (leaf, writer) in compute_leaves(field, column)?.iter().zip(&mut writers) {
                    writer.write(leaf)?;
                }
            }
        }
        Ok(writers.into_iter().map(|writer| writer.close()).collect::<Result<_, _>>()?)
    }

    fn begin(&self, out: Out) -> Result<Self::File, Failure> {
        Ok(ArrowWriter::try_new(out, self.schema.clone(), Some(self.properties.clone()))?
            .into_serialized_writer()?
            .0)
    }

    fn append(&self, file: &mut Self::File, piece: Self::Piece) -> Result<(), Failure> {
        let mut group = file.next_row_group()?;
        piece.into_iter().try_for_each(|column| column.append_to_row_group(&mut group))?;
        group.close()?;
        Ok(())
    }

    fn end(&self, file: Self::File) -> Result<(), Failure> {
        Ok(file.into_inner()?.flush()?)
    }
}
