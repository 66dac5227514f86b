//! Writes the column chunk of an ordered dictionary.
//!
//! Readers take the order from the dictionary page. The library's writer makes that page anew, from
//! the values as they come, so these pages are made here. They are not compressed.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, UInt32Type};
use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use crate::Failure;
use crate::codec::Categories;

/// The chunk for the batches of a top-level column.
pub(super) fn chunk(
    descriptor: ColumnDescPtr,
    batches: &[ArrayRef],
) -> Result<(Bytes, ColumnCloseResult), Failure> {
    let mut categories = Categories::default();
    let batches = batches.iter().map(|batch| categories.recode(batch)).collect::<Result<Vec<_>, _>>()?;
    let values = cast(
        batches.last().ok_or("a row group has no rows")?.as_any_dictionary().values(),
        &DataType::LargeUtf8,
    )?;
    let texts = values.as_string::<i64>().iter().map(Option::unwrap_or_default);
    let entries: Vec<_> =
        texts.flat_map(|text| (text.len() as u32).to_le_bytes().into_iter().chain(text.bytes())).collect();
    let mut out = TrackedWrite::new(Vec::new());
    let mut writer = SerializedPageWriter::new(&mut out);
    let mut write = |page: Page| {
        let size = page.buffer().len();
        writer.write_page(CompressedPage::new(page, size))
    };
    let dictionary = Page::DictionaryPage {
        buf: entries.into(),
        num_values: values.len() as u32,
        encoding: Encoding::PLAIN,
        is_sorted: false,
    };
    let data_start = write(dictionary)?.bytes_written;
    for batch in &batches {
        write(data_page(batch, values.len(), descriptor.max_def_level() > 0)?)?;
    }
    let bytes = Bytes::from(out.into_inner()?);
    let rows = batches.iter().map(|batch| batch.len() as u64).sum::<u64>();
    let metadata = ColumnChunkMetaData::builder(descriptor)
        .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
        .set_num_values(rows as i64)
        .set_total_compressed_size(bytes.len() as i64)
        .set_total_uncompressed_size(bytes.len() as i64)
        .set_dictionary_page_offset(Some(0))
        .set_data_page_offset(data_start as i64)
        .build()?;
    let bytes_written = bytes.len() as u64;
    Ok((
        bytes,
        ColumnCloseResult {
            bytes_written,
            rows_written: rows,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        },
    ))
}

/// Which rows are valid, and then their keys in whole bytes.
fn data_page(batch: &ArrayRef, entries: usize, nullable: bool) -> Result<Page, Failure> {
    let valid =
        batch.logical_nulls().map_or_else(|| BooleanBuffer::new_set(batch.len()), |nulls| nulls.into_inner());
    let keys = cast(batch.as_any_dictionary().keys(), &DataType::UInt32)?;
    let keys = keys.as_primitive::<UInt32Type>().values();
    let width = (entries.max(1).ilog2() / 8 + 1) as usize;
    let mut page = Vec::new();
    if nullable {
        let levels = bit_packed(valid.sliced()[..batch.len().div_ceil(8)].to_vec(), 1);
        page.extend((levels.len() as u32).to_le_bytes().into_iter().chain(levels));
    }
    page.push(8 * width as u8);
    page.extend(bit_packed(
        valid.set_indices().flat_map(|row| keys[row].to_le_bytes().into_iter().take(width)).collect(),
        8 * width,
    ));
    Ok(Page::DataPage {
        buf: page.into(),
        num_values: batch.len() as u32,
        encoding: Encoding::RLE_DICTIONARY,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    })
}

/// One run of Parquet's hybrid encoding: the number of groups of eight values as a varint, and the groups.
fn bit_packed(mut values: Vec<u8>, bits: usize) -> Vec<u8> {
    values.resize(values.len().next_multiple_of(bits), 0);
    let mut header = (values.len() / bits) << 1 | 1;
    let mut run = Vec::new();
    while header >= 0x80 {
        run.push(header as u8 | 0x80);
        header >>= 7;
    }
    run.push(header as u8);
    run.extend(values);
    run
}
