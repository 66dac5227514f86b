//! Reads a Parquet file's metadata, and mends what other writers leave in it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ProjectionMask};
use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataBuilder};

use crate::Failure;
use crate::codec::{Opened, retype};

fn has_arrow_schema(metadata: &ArrowReaderMetadata) -> bool {
    metadata
        .metadata()
        .file_metadata()
        .key_value_metadata()
        .into_iter()
        .flatten()
        .any(|pair| pair.key == ARROW_SCHEMA_META_KEY)
}

pub(super) fn load(opened: &Opened, options: ArrowReaderOptions) -> Result<ArrowReaderMetadata, Failure> {
    let stored = ArrowReaderMetadata::load(opened, options.clone())?;
    let schema = readable_schema(&stored);
    let options =
        if schema.fields() == stored.schema().fields() { options } else { options.with_schema(schema) };
    Ok(ArrowReaderMetadata::try_new(mended(stored.metadata())?, options)?)
}

/// Old writers left the total of rows at 0, and wrote 0 for the offset of a dictionary that is not there.
fn mended(stored: &Arc<ParquetMetaData>) -> Result<Arc<ParquetMetaData>, Failure> {
    let file = stored.file_metadata();
    let rows = stored
        .row_groups()
        .iter()
        .try_fold(0i64, |rows, group| rows.checked_add(group.num_rows()))
        .ok_or("it is damaged")?;
    let mut columns = stored.row_groups().iter().flat_map(|group| group.columns());
    if rows == file.num_rows() && columns.all(|column| column.dictionary_page_offset() != Some(0)) {
        return Ok(stored.clone());
    }
    if ![0, rows].contains(&file.num_rows()) {
        return Err(format!(
            "it is damaged: it states {} rows, but its row groups have {rows}",
            file.num_rows()
        )
        .into());
    }
    let mut groups = stored.row_groups().to_vec();
    for column in groups
        .iter_mut()
        .flat_map(|group| group.columns_mut())
        .filter(|column| column.dictionary_page_offset() == Some(0))
    {
        *column = column.clone().into_builder().set_dictionary_page_offset(None).build()?;
    }
    let created_by = file.created_by().map(String::from);
    let file = FileMetaData::new(
        file.version(),
        rows,
        created_by,
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    Ok(Arc::new(ParquetMetaDataBuilder::new(file).set_row_groups(groups).build()))
}

/// The reader makes dictionaries only of text and bytes. Spark's timestamps are read in microseconds,
/// as nanoseconds would wrap around after 2262.
fn readable_schema(metadata: &ArrowReaderMetadata) -> SchemaRef {
    let plain = |own: &DataType| match own {
        DataType::Dictionary(_, values) if matches!(**values, DataType::Boolean | DataType::Null) => {
            values.as_ref().clone()
        }
        other => other.clone(),
    };
    let coarser = |own: &DataType| match own {
        DataType::Timestamp(TimeUnit::Nanosecond, None) => DataType::Timestamp(TimeUnit::Microsecond, None),
        other => other.clone(),
    };
    let stored = metadata.parquet_schema();
    let mut fields: Vec<_> = metadata.schema().fields().iter().map(|field| retype(field, &plain)).collect();
    for leaf in (0..stored.num_columns())
        .filter(|&leaf| stored.column(leaf).physical_type() == Type::INT96 && !has_arrow_schema(metadata))
    {
        let root = stored.get_column_root_idx(leaf);
        fields[root] = retype(&fields[root], &coarser);
    }
    Arc::new(Schema::new_with_metadata(fields, metadata.schema().metadata().clone()))
}

/// The file's columns. Arrow has no time of day with a zone, so the writer's mark for one is added.
pub(super) fn schema(metadata: &ArrowReaderMetadata) -> SchemaRef {
    let stored = metadata.parquet_schema();
    let mut fields = metadata.schema().fields().to_vec();
    for (leaf, column) in stored.columns().iter().enumerate() {
        let field = &mut fields[stored.get_column_root_idx(leaf)];
        if matches!(column.logical_type_ref(), Some(LogicalType::Time(time)) if time.is_adjusted_to_u_t_c)
            && !field.data_type().is_nested()
        {
            Arc::make_mut(field).metadata_mut().insert("adjusted_to_utc", "");
        }
    }
    Arc::new(Schema::new_with_metadata(fields, metadata.schema().metadata().clone()))
}

pub(super) fn refuse_intervals(metadata: &ArrowReaderMetadata, mask: &ProjectionMask) -> Result<(), Failure> {
    for (at, leaf) in metadata.parquet_schema().columns().iter().enumerate() {
        if mask.leaf_included(at)
            && leaf.converted_type() == ConvertedType::INTERVAL
            && !has_arrow_schema(metadata)
        {
            let advice = "leave it out, or save it as a number";
            let name = leaf.path().string();
            return Err(
                format!("column `{name}` holds intervals, whose months would be lost; {advice}").into()
            );
        }
    }
    Ok(())
}
