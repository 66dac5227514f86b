//! Reads a column of lists of floats page by page.
//!
//! The library's reader works out two levels for every value. In lists with no nulls they are a few long
//! runs, so this takes them as runs. At anything else it gives up, and the library takes over.

use std::collections::VecDeque;

use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::buffer::MutableBuffer;
use arrow::datatypes::DataType;
use bytes::Bytes;
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::schema::types::ColumnDescriptor;
use sortilege_operators::columns::nested;
use sortilege_operators::kernels::Bounds;

use super::runs::each_run;

/// A page is decoded whole only if it stays small, or grows at most this many times.
const MOST_GROWTH: usize = 4;
const SMALL_PAGE_BYTES: usize = 1 << 20;

pub(super) struct FloatLists {
    pages: Box<dyn PageReader>,
    data_type: DataType,
    value_bytes: usize,
    /// The definition level of a value that is there.
    defined: u32,
    dictionary: Bytes,
    /// The values that have been decoded and not yet given, and the lengths of their rows. The last
    /// row may go on in the next page.
    values: VecDeque<Bytes>,
    lengths: VecDeque<usize>,
}

impl FloatLists {
    /// Whether a leaf is one that this can read, given its column's type.
    pub(super) fn suits(leaf: &ColumnDescriptor, data_type: &DataType) -> bool {
        let item = nested::item(data_type).map(|item| item.data_type());
        let is_float = matches!(
            (leaf.physical_type(), item),
            (Type::FLOAT, Some(DataType::Float32)) | (Type::DOUBLE, Some(DataType::Float64))
        );
        is_float && leaf.max_rep_level() == 1
    }

    /// From the row `first` on.
    pub(super) fn new(
        mut pages: Box<dyn PageReader>,
        leaf: &ColumnDescriptor,
        data_type: &DataType,
        mut first: usize,
    ) -> Option<Self> {
        let mut dictionary = Bytes::new();
        while let Some(next) = pages.peek_next_page().ok()? {
            match next.num_rows {
                _ if next.is_dict => dictionary = pages.get_next_page().ok()??.buffer().clone(),
                Some(rows) if rows <= first && first > 0 => {
                    pages.skip_next_page().ok()?;
                    first -= rows;
                }
                _ => break,
            }
        }
        let mut lists = Self {
            pages,
            data_type: data_type.clone(),
            value_bytes: nested::leaf_type(data_type).primitive_width()?,
            defined: leaf.max_def_level().try_into().ok().filter(|&level| level > 0)?,
            dictionary,
            values: VecDeque::new(),
            lengths: VecDeque::new(),
        };
        lists.next(first)?;
        Some(lists)
    }

    /// The next rows.
    pub(super) fn next(&mut self, rows: usize) -> Option<ArrayRef> {
        while self.lengths.len() <= rows
            && let Some(page) = self.pages.get_next_page().ok()?
        {
            self.decode(&page)?;
        }
        (self.lengths.len() >= rows).then_some(())?;
        let bounds = Bounds::from_lengths(self.lengths.drain(..rows));
        if let DataType::FixedSizeList(_, width) = self.data_type {
            (rows == 0 || bounds == Bounds::Fixed { rows, width: width as usize }).then_some(())?;
        }
        let wanted = bounds.total() * self.value_bytes;
        let mut bytes = MutableBuffer::with_capacity(wanted);
        while bytes.len() < wanted {
            let piece = self.values.front_mut()?;
            bytes.extend_from_slice(&piece.split_to(piece.len().min(wanted - bytes.len())));
            self.values.pop_front_if(|piece| piece.is_empty());
        }
        let values = ArrayData::builder(nested::leaf_type(&self.data_type).clone())
            .len(bounds.total())
            .add_buffer(bytes.into());
        nested::wrap(&self.data_type, make_array(values.build().ok()?), &bounds, None).ok()
    }

    fn decode(&mut self, page: &Page) -> Option<()> {
        let mut rest = &page.buffer()[..];
        let count = page.num_values() as usize;
        let [repetitions, definitions] = match *page {
            Page::DataPage {
                def_level_encoding: Encoding::RLE, rep_level_encoding: Encoding::RLE, ..
            } => [(); 2].map(|()| {
                let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
                rest.split_off(..length as usize)
            }),
            Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
                [rep_levels_byte_len, def_levels_byte_len].map(|length| rest.split_off(..length as usize))
            }
            _ => return None,
        };
        each_run(definitions?, self.defined.ilog2() as usize + 1, count, |level, _| {
            (level == self.defined).then_some(())
        })?;
        let values = self.decode_values(page, page.buffer().slice_ref(rest), count)?;
        self.values.push_back(values);
        each_run(repetitions?, 1, count, |level, times| {
            match level {
                0 => self.lengths.extend(std::iter::repeat_n(1, times)),
                _ => *self.lengths.back_mut()? += times,
            }
            Some(())
        })
    }

    fn decode_values(&self, page: &Page, encoded: Bytes, count: usize) -> Option<Bytes> {
        // The library decodes a page bit by bit, which a page of few distinct values needs.
        (count * self.value_bytes <= (MOST_GROWTH * encoded.len()).max(SMALL_PAGE_BYTES)).then_some(())?;
        match (page.encoding(), self.value_bytes) {
            (Encoding::PLAIN, size) => (encoded.len() == count * size).then_some(encoded),
            (encoding, 4) => decoded::<4>(encoding, &encoded, &self.dictionary, count),
            (encoding, _) => decoded::<8>(encoding, &encoded, &self.dictionary, count),
        }
    }
}

/// Values of `N` bytes.
fn decoded<const N: usize>(
    encoding: Encoding,
    encoded: &[u8],
    dictionary: &[u8],
    count: usize,
) -> Option<Bytes> {
    let mut values: Vec<[u8; N]> = Vec::new();
    values.try_reserve_exact(count).ok()?;
    match encoding {
        Encoding::BYTE_STREAM_SPLIT if encoded.len() == count * N => {
            let streams: [&[u8]; N] = std::array::from_fn(|byte| &encoded[byte * count..][..count]);
            values.extend((0..count).map(|at| streams.map(|stream| stream[at])));
        }
        Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY => {
            let (&width, indices) = encoded.split_first()?;
            let entries = dictionary.as_chunks::<N>().0;
            each_run(indices, width.into(), count, |index, times| {
                entries.get(index as usize).map(|&entry| values.extend(std::iter::repeat_n(entry, times)))
            })?;
        }
        _ => return None,
    }
    Some(values.into_flattened().into())
}
