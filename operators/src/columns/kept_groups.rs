//! Groups that can give their keys back.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{concat, take_arrays};
use arrow::datatypes::Int64Type;
use arrow::error::ArrowError;
use fearless_simd::{i64x8, prelude::*};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::groups::{Groups, plain};
use super::{Stored, memory, take_rows};
use crate::arrays::Runs;
use crate::bits::breaks;
use crate::simd::vectorized;

/// As [`Groups`], with each group's key. It serializes as its keys.
#[derive(Debug, Default)]
pub struct KeptGroups {
    groups: Groups,
    /// In pieces, each with all key columns.
    keys: Vec<Vec<ArrayRef>>,
}

impl KeptGroups {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.groups.count()
    }

    /// The group of each row of the key columns.
    pub fn assign(&mut self, columns: &[ArrayRef], rows: usize) -> Result<Vec<u32>, ArrowError> {
        let Some(starts) = long_runs(columns) else { return self.assign_each(columns, rows) };
        let starts = UInt32Array::from(starts);
        let groups = self.assign_each(&take_rows(columns, &starts)?, starts.len())?;
        let ends = starts.values()[1..].iter().copied().chain([rows as u32]);
        let lengths = ends.zip(starts.values()).map(|(end, start)| end - start).collect();
        Ok(Runs::new(0, 0, lengths).spread(|run| groups[run], |group, _| group))
    }

    fn assign_each(&mut self, columns: &[ArrayRef], rows: usize) -> Result<Vec<u32>, ArrowError> {
        let known = self.count();
        let groups = self.groups.assign(columns, rows)?;
        if self.count() > known {
            // Going backwards leaves each new group's first row. The known groups all share place 0.
            let mut firsts = vec![0; self.count() - known + 1];
            for (row, &group) in groups.iter().enumerate().rev() {
                firsts[(group as usize + 1).saturating_sub(known)] = row as u32;
            }
            let keys = take_arrays(columns, &UInt32Array::from(firsts).slice(1, self.count() - known), None)?;
            self.keys.push(keys.iter().map(|key| memory::detach(&plain(key)?)).collect::<Result<_, _>>()?);
        }
        Ok(groups)
    }

    /// Puts the keys in one piece, so that they need not be copied each time that they are asked for.
    pub(crate) fn join_keys(&mut self) -> Result<(), ArrowError> {
        if self.keys.len() > 1 {
            self.keys = vec![self.keys()?];
        }
        Ok(())
    }

    /// The key columns, with a row for each group; or no columns if there is no group.
    pub fn keys(&self) -> Result<Vec<ArrayRef>, ArrowError> {
        let column =
            |at: usize| concat(&self.keys.iter().map(|piece| piece[at].as_ref()).collect::<Vec<_>>());
        (0..self.keys.first().map_or(0, Vec::len)).map(column).collect()
    }
}

/// The rows that begin a run of equal keys, if the key is one integer and its first runs are long enough to pay
/// for that. The children of rows come in such runs.
fn long_runs(columns: &[ArrayRef]) -> Option<Vec<u32>> {
    const PROBED: usize = 256;
    const LEAST_LENGTH: usize = 4;
    let [column] = columns else { return None };
    let keys = plain_integers(column)?;
    let changes = keys.get(..PROBED)?.windows(2).filter(|pair| pair[0] != pair[1]).count();
    (changes < PROBED / LEAST_LENGTH).then(|| run_starts(keys))
}

/// The values of an int64 column that has some, and no nulls.
pub(crate) fn plain_integers(column: &ArrayRef) -> Option<&[i64]> {
    Some(
        column
            .as_primitive_opt::<Int64Type>()
            .filter(|keys| keys.null_count() == 0 && !keys.is_empty())?
            .values(),
    )
}

/// The rows that begin a run of equal keys. There must be a row.
pub(crate) fn run_starts(keys: &[i64]) -> Vec<u32> {
    vectorized!(simd => breaks(simd, keys, #[inline(always)] |before: i64x8<_>, key| !key.simd_eq(before)))
}

impl Serialize for KeptGroups {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let keys = self.keys().and_then(|keys| Stored::columns(keys, self.count()));
        keys.map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for KeptGroups {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Stored(keys) = Stored::deserialize(deserializer)?;
        let mut groups = Self::default();
        if keys.num_rows() > 0 {
            groups.assign(keys.columns(), keys.num_rows()).map_err(de::Error::custom)?;
        }
        Ok(groups)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn runs_of_keys_are_numbered_as_they_first_appear(runs in prop::collection::vec((-20..20i64, 1..40usize), 1..90)) {
            let keys: Vec<_> = runs.into_iter().flat_map(|(key, length)| std::iter::repeat_n(key, length)).collect();
            let mut groups = KeptGroups::default();
            let mut distinct = Vec::new();
            for keys in keys.chunks(500) {
                let found = groups.assign(&[Arc::new(Int64Array::from(keys.to_vec()))], keys.len()).unwrap();
                prop_assert_eq!(found.len(), keys.len());
                for (key, group) in keys.iter().zip(found) {
                    distinct.extend((!distinct.contains(key)).then_some(*key));
                    prop_assert_eq!(distinct[group as usize], *key);
                }
            }
            let kept = groups.keys().unwrap();
            prop_assert_eq!(kept[0].as_primitive::<Int64Type>(), &Int64Array::from(distinct));
        }
    }
}
