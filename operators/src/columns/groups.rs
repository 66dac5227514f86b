//! Numbers the distinct values of key columns, in the order in which they first appear.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{ArrowNativeType, DataType, Float64Type, Int32Type, Int64Type};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use hashbrown::{DefaultHashBuilder, HashMap, HashTable};

use super::{doubles, keys, least};
use crate::gather::gather;
use crate::simd::{LOOKAHEAD, UNCACHED_BYTES, prefetch, vectorized};
use crate::step::{Binder, Names, SettingError};

/// Integer keys index a table directly while it has at most this many places for each key or row.
const SPARSENESS: usize = 16;
const PACKED_BITS: usize = 12;
const UNSEEN: u32 = u32::MAX;

/// Declares the columns of a setting such as `by`.
pub fn bind(binder: &mut Binder, setting: &str, names: &Option<Names>) -> Result<Vec<String>, SettingError> {
    let names = names.as_ref().map_or(&[][..], Names::as_slice);
    for name in names {
        binder.read_typed(setting, name, keys::KEY_TYPES, keys::is_key)?;
    }
    Ok(names.to_vec())
}

/// The groups seen so far. Null is a key like any other. All batches must have the same types.
#[derive(Debug, Default)]
pub struct Groups {
    count: u32,
    null: Option<u32>,
    /// The groups of the keys from `base` on. It may grow to `reach` places.
    direct: Vec<u32>,
    base: i64,
    reach: usize,
    integers: HashMap<i64, u32>,
    /// Texts of up to 16 bytes, by their lengths and ends.
    short_texts: HashMap<(u8, u64, u64), u32>,
    /// Each longer one's group, and its place in `bytes`.
    texts: HashTable<(u32, usize, usize)>,
    bytes: Vec<u8>,
    hasher: DefaultHashBuilder,
    /// For keys of several columns.
    parts: Vec<Groups>,
    /// Those among them that are small integers, by their [`packed`] bits.
    small: Vec<u32>,
}

impl Groups {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.count as usize
    }

    /// The group of each row of the key columns. With no columns there is one.
    pub fn assign(&mut self, columns: &[ArrayRef], rows: usize) -> Result<Vec<u32>, ArrowError> {
        if self.count().saturating_add(rows) >= UNSEEN as usize {
            return Err(ArrowError::ComputeError(format!("there may be at most {UNSEEN} groups")));
        }
        Ok(match columns {
            [] => vec![self.of_null(); rows],
            [column] if matches!(column.data_type(), DataType::Dictionary(..)) => {
                self.assign(&[plain(column)?], rows)?
            }
            [column] if column.data_type().is_signed_integer() || is_narrow_or_time(column.data_type()) => {
                let integers = cast(column, &DataType::Int64)?;
                let integers = integers.as_primitive::<Int64Type>();
                self.make_room(rows);
                if self.count == 0 {
                    let first = least(integers).unwrap_or(0);
                    self.base = if (0..self.reach as i64 / 4).contains(&first) { 0 } else { first };
                }
                match integers.null_count() {
                    0 if size_of_val(&self.direct[..]) > UNCACHED_BYTES => {
                        self.of_scattered_integers(integers.values())
                    }
                    0 => self.of_integers(integers.values()),
                    _ => integers
                        .iter()
                        .map(|key| match key {
                            Some(key) => self.of_integer(key),
                            None => self.of_null(),
                        })
                        .collect(),
                }
            }
            [column] if column.data_type() == &DataType::Utf8 => {
                self.of_texts(column.as_string::<i32>().iter())
            }
            [column] if column.data_type() == &DataType::LargeUtf8 => {
                self.of_texts(column.as_string::<i64>().iter())
            }
            [column] if column.data_type() == &DataType::Utf8View => {
                self.of_texts(column.as_string_view().iter())
            }
            [_, _, ..] => match packed(columns) {
                Some(keys) => self.of_packed(&keys, columns)?,
                None => self.of_several(columns)?,
            },
            _ => {
                let columns = columns.iter().map(comparable).collect::<Result<Vec<_>, _>>()?;
                let fields =
                    columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
                self.of_texts(RowConverter::new(fields)?.convert_columns(&columns)?.iter().map(Some))
            }
        })
    }

    /// Each column's keys are numbered alone, and the numbers then joined in pairs.
    fn of_several(&mut self, columns: &[ArrayRef]) -> Result<Vec<u32>, ArrowError> {
        self.parts.resize_with(2 * (columns.len() - 1), Self::default);
        let mut parts = std::mem::take(&mut self.parts);
        let rows = columns[0].len();
        let mut groups = parts[0].assign(&columns[..1], rows)?;
        for (at, column) in columns[1..].iter().enumerate() {
            let own = parts[2 * at + 1].assign(std::slice::from_ref(column), rows)?;
            let joined = parts.get_mut(2 * at + 2).unwrap_or(self);
            joined.make_room(rows);
            groups.iter_mut().zip(own).for_each(|(group, own)| *group = joined.of_integer(pair(*group, own)));
        }
        self.parts = parts;
        Ok(groups)
    }

    /// One lookup for each row, unless a key is new.
    fn of_packed(&mut self, keys: &[u16], columns: &[ArrayRef]) -> Result<Vec<u32>, ArrowError> {
        self.small.resize(1 << PACKED_BITS, UNSEEN);
        let small = &self.small[..1 << PACKED_BITS];
        let known: Vec<_> = keys.iter().map(|&key| small[usize::from(key) % small.len()]).collect();
        if !vectorized!(_ => known.contains(&UNSEEN)) {
            return Ok(known);
        }
        let groups = self.of_several(columns)?;
        keys.iter().zip(&groups).for_each(|(&key, &group)| self.small[usize::from(key)] = group);
        Ok(groups)
    }

    fn make_room(&mut self, rows: usize) {
        self.reach = self.reach.max(SPARSENESS * (self.count() + rows));
    }

    fn of_null(&mut self) -> u32 {
        *self.null.get_or_insert_with(|| next(&mut self.count))
    }

    #[inline(always)]
    fn of_integer(&mut self, key: i64) -> u32 {
        match self.direct.get(key.wrapping_sub(self.base) as usize) {
            Some(&group) if group != UNSEEN => group,
            _ => self.of_other_integer(key),
        }
    }

    fn of_integers(&mut self, keys: &[i64]) -> Vec<u32> {
        // Most keys are known, and a loop that adds none keeps the table's address in a register.
        let base = self.base;
        let Some(mut groups) = gather(&self.direct, keys, |key| key.wrapping_sub(base) as usize) else {
            return keys.iter().map(|&key| self.of_integer(key)).collect();
        };
        if vectorized!(_ => groups.iter().fold(0, |most, &group| group.max(most))) == UNSEEN {
            for (group, &key) in groups.iter_mut().zip(keys).filter(|(group, _)| **group == UNSEEN) {
                *group = self.of_integer(key);
            }
        }
        groups
    }

    fn of_scattered_integers(&mut self, keys: &[i64]) -> Vec<u32> {
        let group = |(row, &key): (usize, &i64)| {
            let later = keys.get(row + LOOKAHEAD).unwrap_or(&key);
            prefetch(self.direct.as_ptr().wrapping_add(later.wrapping_sub(self.base) as usize));
            self.of_integer(key)
        };
        keys.iter().enumerate().map(group).collect()
    }

    #[inline]
    fn of_other_integer(&mut self, key: i64) -> u32 {
        let index = key.wrapping_sub(self.base) as usize;
        if index >= self.reach.max(self.direct.len()) {
            return *self.integers.entry(key).or_insert_with(|| next(&mut self.count));
        }
        if index >= self.direct.len() {
            self.grow_direct((index + 1).next_power_of_two());
        }
        if self.direct[index] == UNSEEN {
            self.direct[index] = next(&mut self.count);
        }
        self.direct[index]
    }

    /// The keys that came while they were out of reach move into the table.
    #[cold]
    fn grow_direct(&mut self, places: usize) {
        self.direct.resize(places, UNSEEN);
        self.integers.retain(|key, group| {
            let place = self.direct.get_mut(key.wrapping_sub(self.base) as usize);
            place.map(|place| *place = *group).is_none()
        });
    }

    fn of_texts(&mut self, keys: impl Iterator<Item = Option<impl AsRef<[u8]>>>) -> Vec<u32> {
        let group = |key: Option<_>| {
            let Some(key) = key else { return self.of_null() };
            let key: &[u8] = AsRef::as_ref(&key);
            let Self { count, short_texts, texts, bytes, hasher, .. } = self;
            if let Some([start, end]) = ends(key) {
                return *short_texts.entry((key.len() as u8, start, end)).or_insert_with(|| next(count));
            }
            let hash = hasher.hash_one(key);
            if let Some(&(group, ..)) = texts.find(hash, |&(_, start, end)| bytes[start..end] == *key) {
                return group;
            }
            let entry = (next(count), bytes.len(), bytes.len() + key.len());
            bytes.extend_from_slice(key);
            texts.insert_unique(hash, entry, |&(_, start, end)| hasher.hash_one(&bytes[start..end]));
            entry.0
        };
        keys.map(group).collect()
    }
}

/// Each row's keys side by side, if all are small integers, as classes that have been drawn are.
fn packed(columns: &[ArrayRef]) -> Option<Vec<u16>> {
    fn pack<T: ArrowNativeType>(keys: &mut [u16], values: &[T], bits: usize) -> bool {
        let mut all = 0;
        vectorized!(_ => for (key, value) in keys.iter_mut().zip(values) {
            *key = *key << bits | value.as_usize() as u16;
            all |= value.as_usize();
        });
        all >> bits == 0
    }
    // A small batch would not pay for the table.
    let rows = Some(columns[0].len()).filter(|&rows| rows >= 256)?;
    let mut keys = vec![0; rows];
    let bits = PACKED_BITS / columns.len();
    let fits = columns.iter().all(|column| match column.data_type() {
        _ if column.null_count() > 0 => false,
        DataType::Int32 => pack(&mut keys, column.as_primitive::<Int32Type>().values(), bits),
        DataType::Int64 => pack(&mut keys, column.as_primitive::<Int64Type>().values(), bits),
        _ => false,
    });
    fits.then_some(keys)
}

/// The start and the end of a text, if they cover it. Comparing them needs no other memory.
#[inline(always)]
fn ends(text: &[u8]) -> Option<[u64; 2]> {
    Some(match text.len() {
        0..4 => [text.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)), 0],
        4..8 => [text.first_chunk()?, text.last_chunk()?].map(|&end| u32::from_ne_bytes(end).into()),
        8..=16 => [text.first_chunk()?, text.last_chunk()?].map(|&end| u64::from_ne_bytes(end)),
        _ => return None,
    })
}

/// A number for two others, which is small if both are (Szudzik's pairing).
#[inline(always)]
fn pair(a: u32, b: u32) -> i64 {
    let a = u64::from(a);
    let b = u64::from(b);
    std::hint::select_unpredictable(a < b, b * b + a, a * a + a + b) as i64
}

fn next(count: &mut u32) -> u32 {
    *count += 1;
    *count - 1
}

fn is_narrow_or_time(data_type: &DataType) -> bool {
    matches!(data_type, DataType::UInt8 | DataType::UInt16 | DataType::UInt32) || data_type.is_temporal()
}

/// The column with its values in place of any dictionary.
pub fn plain(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    match column.data_type() {
        DataType::Dictionary(_, values) => cast(column, values),
        _ => Ok(column.clone()),
    }
}

/// A column in its declared type. A dictionary may have had its keys widened when batches were joined.
pub fn as_declared(column: &ArrayRef, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    cast(column, data_type).or_else(|_| cast(&plain(column)?, data_type))
}

/// The column with one form for zero and one for NaN, so that equal keys have equal bytes.
pub fn comparable(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if !column.data_type().is_floating() {
        return Ok(column.clone());
    }
    let plain = doubles(column)?.unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 });
    cast(&(Arc::new(plain) as ArrayRef), column.data_type())
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int32Array, Int64Array};

    use super::*;
    use crate::random::child;

    /// Batches of small keys alternate with short ones, and with ones that hold one other key.
    #[test]
    fn several_columns_are_numbered_as_their_keys_first_appear() {
        let mut groups = Groups::default();
        let mut seen = HashMap::new();
        let odd = [Some(63), Some(64), Some(-1), Some(1 << 16), None];
        for batch in 0..60u64 {
            let key = |row: u64, column: u64| match child(batch, 0) % 700 == row && batch % 2 == column {
                true => odd[batch as usize % 5],
                false => Some((child(batch << 20 | row << 1 | column, 0) % (2 + batch / 20)) as i32),
            };
            let rows = 0..if batch % 7 == 0 { 10 } else { 300 };
            let columns: [ArrayRef; 2] = [
                Arc::new(rows.clone().map(|row| key(row, 0)).collect::<Int32Array>()),
                Arc::new(rows.clone().map(|row| key(row, 1).map(i64::from)).collect::<Int64Array>()),
            ];
            let expected = rows.map(|row| {
                let next = seen.len() as u32;
                *seen.entry([key(row, 0), key(row, 1)]).or_insert(next)
            });
            let expected: Vec<_> = expected.collect();
            assert_eq!(groups.assign(&columns, expected.len()).unwrap(), expected);
        }
    }
}
