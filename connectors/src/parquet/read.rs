//! Reads row groups in batches of bounded size.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
    RowSelection,
};
use parquet::basic::Type;
use parquet::column::page::Page;
use parquet::column::page::PageReader;
use parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy};
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;
use sortilege_engine::{Result, Source, Split, Splits, conform, rows_by_part};
use sortilege_operators::columns::{batch_of, join_batches};
use sortilege_operators::step::BatchSize;

use super::chunks::Windowed;
use super::float_lists::FloatLists;
use super::footer::{self, load, refuse_intervals};
use crate::Failure;
use crate::codec::{InputFile, Opened};

/// A row group is shared out in splits of this many batches, or of this many pages if those are
/// larger, provided that the file says where its pages start.
const SPLIT_LENGTH: usize = 8;
/// A reader fetches about this many batches' size of an object at a time.
const REMOTE_BATCHES: usize = 4;
/// The batches of a reader that skips most rows.
const SKIPPING: BatchSize = BatchSize { rows: 1 << 16, bytes: 4 << 20 };

#[derive(Clone)]
pub(crate) struct ParquetFile {
    file: InputFile,
    schema: SchemaRef,
    rows: u64,
}

impl ParquetFile {
    pub(crate) fn open(file: InputFile) -> Result<Self, Failure> {
        let opened = file.open()?;
        if *opened.copy(0, 4)? == *b"PAR1" && *opened.copy(opened.length - 4, 4)? != *b"PAR1" {
            return Err("it is truncated or damaged: the footer is missing".into());
        }
        let metadata = load(&opened, ArrowReaderOptions::new())?;
        let rows = metadata.metadata().file_metadata().num_rows().try_into()?;
        Ok(Self { file, schema: footer::schema(&metadata), rows })
    }

    fn reading(&self, wanted: &SchemaRef, size: BatchSize) -> Result<Arc<Reading>> {
        self.file.guard(|| {
            let opened = self.file.open()?;
            let options = ArrowReaderOptions::new().with_offset_index_policy(PageIndexPolicy::Optional);
            let metadata = load(&opened, options)?;
            self.reading_with(opened, metadata, wanted, size).map(Arc::new)
        })
    }

    fn reading_with(
        &self,
        opened: Opened,
        metadata: ArrowReaderMetadata,
        wanted: &SchemaRef,
        size: BatchSize,
    ) -> Result<Reading, Failure> {
        let roots = wanted.fields().iter().filter_map(|field| self.schema.index_of(field.name()).ok());
        let mask = ProjectionMask::roots(metadata.parquet_schema(), roots);
        refuse_intervals(&metadata, &mask)?;
        Ok(Reading { file: self.file.clone(), opened, metadata, mask, wanted: wanted.clone(), size })
    }
}

impl Source for ParquetFile {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn rows(&self) -> Option<u64> {
        Some(self.rows)
    }

    fn splits(&self, wanted: &SchemaRef, size: BatchSize) -> Result<Splits> {
        let reading = self.reading(wanted, size)?;
        let groups = 0..reading.metadata.metadata().num_row_groups();
        Ok(Split::chain(groups.map(move |group| reading.file.guard(|| reading.clone().splits(group)))))
    }

    fn can_skip_rows(&self) -> bool {
        true
    }

    fn splits_at(&self, wanted: &SchemaRef, rows: &[u64]) -> Result<Splits> {
        let reading = self.reading(wanted, SKIPPING)?;
        let lengths = reading.metadata.metadata().row_groups().iter().map(|group| group.num_rows() as u64);
        let groups = rows_by_part(lengths, rows).enumerate().filter(|(_, rows)| !rows.is_empty());
        let split = |(group, rows): (usize, Vec<u64>)| {
            let file = self.clone();
            let wanted = wanted.clone();
            let metadata = reading.metadata.clone();
            // The file is opened anew, as the rows may lie in more files than can be open at once.
            Ok(Split::decoded_whole(file.file.name.clone(), rows.len() as u64, SKIPPING, move || {
                file.file.guard(|| {
                    file.reading_with(file.file.open()?, metadata, &wanted, SKIPPING)?.rows_at(group, &rows)
                })
            }))
        };
        Ok(Box::new(groups.map(split).collect::<Vec<_>>().into_iter()))
    }
}

struct Reading {
    file: InputFile,
    opened: Opened,
    metadata: ArrowReaderMetadata,
    mask: ProjectionMask,
    wanted: SchemaRef,
    size: BatchSize,
}

impl Reading {
    fn splits(self: Arc<Self>, group: usize) -> Result<Splits, Failure> {
        let metadata = self.metadata.metadata().row_group(group);
        let rows = usize::try_from(metadata.num_rows())?;
        let mut group_bytes = 0usize;
        let mut decoding_bytes = 0usize;
        let mut page_rows = 0;
        let mut indexed = true;
        for (_, column) in
            metadata.columns().iter().enumerate().filter(|(leaf, _)| self.mask.leaf_included(*leaf))
        {
            let bytes = decoded_bytes(column).max(self.repeated_text_bytes(column, rows)?);
            let pages = self.page_count(column, rows)?;
            group_bytes = group_bytes.saturating_add(bytes);
            // A page is held both compressed and decompressed.
            let stored = column.uncompressed_size().saturating_add(column.compressed_size());
            decoding_bytes = decoding_bytes.saturating_add(stored.max(0) as usize / pages);
            // Decoding a small column once for each split costs little.
            if bytes > self.size.bytes {
                page_rows = page_rows.max(rows / pages);
                indexed &= column.offset_index_offset().is_some();
            }
        }
        let batch_rows = self.size.rows_of(group_bytes / rows.max(1));
        let split_rows =
            if indexed && page_rows > 0 { SPLIT_LENGTH * batch_rows.max(page_rows) } else { rows.max(1) };
        Ok(Box::new((0..rows).step_by(split_rows).map(move |first| {
            let rows = first..rows.min(first + split_rows);
            let origin = self.file.name.clone();
            let count = rows.len() as u64;
            let batches = Box::new(Batches {
                reading: self.clone(),
                group,
                rows,
                batch_rows,
                reader: None,
                lists: None,
            });
            Ok(Split { origin, first_row: 0, rows: count, decoding_bytes, batches })
        })))
    }

    /// What the entries of a dictionary of text take once each value has its own, if the footer does not say.
    fn repeated_text_bytes(&self, column: &ColumnChunkMetaData, rows: usize) -> Result<usize, Failure> {
        let values = column.num_values().max(0) as usize;
        let is_unknown =
            column.column_type() == Type::BYTE_ARRAY && column.unencoded_byte_array_data_bytes().is_none();
        if !is_unknown || values.saturating_mul(column.uncompressed_size().max(0) as usize) <= self.size.bytes
        {
            return Ok(0);
        }
        let mut pages = SerializedPageReader::new(Arc::new(self.opened.clone()), column, rows, None)?;
        let first =
            pages.peek_next_page()?.filter(|page| page.is_dict).map(|_| pages.get_next_page()).transpose()?;
        let Some(Some(Page::DictionaryPage { buf, num_values, .. })) = first else { return Ok(0) };
        // Each entry is its length and then its text.
        let mut rest = &buf[..];
        let mut longest = 0;
        while let Some((length, after)) = rest.split_first_chunk() {
            let length = u32::from_le_bytes(*length) as usize;
            longest = longest.max(length);
            rest = after.get(length..).unwrap_or_default();
        }
        // The longest entry may be the commonest, but taking it for all would make batches of a few rows.
        Ok(values.saturating_mul((buf.len() / num_values.max(1) as usize).max(longest / 8)))
    }

    /// Some rows of a group, whose numbers ascend.
    fn rows_at(&self, group: usize, rows: &[u64]) -> Result<RecordBatch, Failure> {
        let ranges = rows.iter().map(|&row| row as usize..row as usize + 1);
        let reader = self.reader(group, ranges.collect(), self.size.rows, self.mask.clone())?;
        let batches = reader.map(|batch| conform(&batch?, &self.wanted)).collect::<Result<Vec<_>, _>>()?;
        Ok(join_batches(&self.wanted, &batches)?)
    }

    /// `rows` has one range at least.
    fn reader(
        &self,
        group: usize,
        rows: Vec<Range<usize>>,
        batch_rows: usize,
        mask: ProjectionMask,
    ) -> Result<ParquetRecordBatchReader, Failure> {
        if !self.opened.is_remote() {
            return self.reader_of(self.opened.clone(), group, rows, batch_rows, mask);
        }
        let columns = self.metadata.metadata().row_group(group).columns().iter().enumerate();
        let chunks =
            columns.filter(|(leaf, _)| self.mask.leaf_included(*leaf)).map(|(_, column)| column.byte_range());
        let chunks: Vec<_> = chunks.map(|(start, length)| start..start + length).collect();
        let window_bytes = (REMOTE_BATCHES * self.size.bytes / chunks.len().max(1)).max(1 << 16) as u64;
        self.reader_of(
            Windowed::new(self.opened.clone(), chunks, window_bytes, rows[0].start == 0)?,
            group,
            rows,
            batch_rows,
            mask,
        )
    }

    fn reader_of(
        &self,
        bytes: impl ChunkReader + 'static,
        group: usize,
        rows: Vec<Range<usize>>,
        batch_rows: usize,
        mask: ProjectionMask,
    ) -> Result<ParquetRecordBatchReader, Failure> {
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, self.metadata.clone())
            .with_row_groups(vec![group])
            .with_projection(mask)
            .with_batch_size(batch_rows);
        let all = usize::try_from(self.metadata.metadata().row_group(group).num_rows())?;
        if rows[0].len() != all {
            builder =
                builder.with_row_selection(RowSelection::from_consecutive_ranges(rows.into_iter(), all));
        }
        Ok(builder.build()?)
    }

    /// Readers from a row on for the columns that are lists of floats, each with its leaf.
    fn float_lists(&self, group: usize, first: usize) -> Vec<ListColumn> {
        let file = self.metadata.metadata();
        let chunks = file.row_group(group);
        let open = |leaf: usize| {
            let chunk = chunks.column(leaf);
            let field = self
                .wanted
                .fields()
                .find(self.metadata.parquet_schema().get_column_root(leaf).name())?
                .1
                .clone();
            FloatLists::suits(chunk.column_descr(), field.data_type()).then_some(())?;
            let index = file.page_index_for_row_group(group).page_locations(leaf).cloned();
            let pages = SerializedPageReader::new(
                Arc::new(self.opened.clone()),
                chunk,
                chunks.num_rows() as usize,
                index,
            )
            .ok()?;
            Some(ListColumn {
                leaf,
                reader: FloatLists::new(Box::new(pages), chunk.column_descr(), field.data_type(), first)?,
                field,
            })
        };
        (0..chunks.num_columns())
            .filter(|&leaf| self.mask.leaf_included(leaf) && !self.opened.is_remote())
            .filter_map(open)
            .collect()
    }

    /// An estimate from the first page's header, since the footer does not say.
    fn page_count(&self, column: &ColumnChunkMetaData, rows: usize) -> Result<usize, Failure> {
        if column.uncompressed_size() <= self.size.bytes as i64 {
            return Ok(1);
        }
        let mut pages = SerializedPageReader::new(Arc::new(self.opened.clone()), column, rows, None)?;
        if pages.peek_next_page()?.is_some_and(|page| page.is_dict) {
            pages.skip_next_page()?;
        }
        let values = column.num_values().max(1) as usize;
        Ok(values.div_ceil(pages.peek_next_page()?.and_then(|page| page.num_levels).unwrap_or(values).max(1)))
    }
}

/// A column chunk's size in memory, which encodings can make far larger than on disk.
fn decoded_bytes(column: &ColumnChunkMetaData) -> usize {
    let width = match column.column_type() {
        Type::BOOLEAN => 1,
        Type::INT32 | Type::FLOAT => 4,
        Type::FIXED_LEN_BYTE_ARRAY => column.column_descr().type_length().into(),
        _ => 8,
    };
    let fixed = column
        .num_values()
        .saturating_mul(width)
        .saturating_add(column.unencoded_byte_array_data_bytes().unwrap_or(0));
    fixed.max(column.uncompressed_size()).max(0) as usize
}

struct ListColumn {
    leaf: usize,
    field: FieldRef,
    reader: FloatLists,
}

struct Batches {
    reading: Arc<Reading>,
    group: usize,
    /// The group's rows that are still to come.
    rows: Range<usize>,
    batch_rows: usize,
    /// Those columns that the library's reader leaves out.
    lists: Option<Vec<ListColumn>>,
    reader: Option<ParquetRecordBatchReader>,
}

impl Batches {
    fn read(&mut self) -> Result<RecordBatch, Failure> {
        let reading = &self.reading;
        let count = self.batch_rows.min(self.rows.len());
        let lists = self.lists.get_or_insert_with(|| reading.float_lists(self.group, self.rows.start));
        let own: Option<Vec<_>> = lists.iter_mut().map(|list| list.reader.next(count)).collect();
        if own.is_none() {
            lists.clear();
            self.reader = None;
        }
        if self.reader.is_none() {
            let schema = reading.metadata.parquet_schema();
            let others = (0..schema.num_columns()).filter(|&leaf| {
                reading.mask.leaf_included(leaf) && lists.iter().all(|list| list.leaf != leaf)
            });
            self.reader = Some(reading.reader(
                self.group,
                vec![self.rows.clone()],
                self.batch_rows,
                ProjectionMask::leaves(schema, others),
            )?);
        }
        let batch = self.reader.as_mut().and_then(Iterator::next).transpose()?;
        let batch = batch.filter(|batch| batch.num_rows() <= self.rows.len());
        let batch = batch.ok_or("it is damaged: a row group does not have the rows that it states")?;
        self.rows.start += batch.num_rows();
        let fields = batch.schema_ref().fields().iter().chain(lists.iter().map(|list| &list.field));
        let columns = [batch.columns(), &own.unwrap_or_default()].concat();
        let whole =
            batch_of(Schema::new(fields.cloned().collect::<Vec<_>>()).into(), columns, batch.num_rows())?;
        Ok(conform(&whole, &reading.wanted)?)
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let reading = self.reading.clone();
        (!self.rows.is_empty()).then(|| reading.file.guard(|| self.read()))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, Some(self.rows.len()))
    }
}
