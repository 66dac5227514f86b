//! Groups that can give their keys back.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::{concat, take_arrays};
use arrow::error::ArrowError;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::groups::{Groups, plain};
use super::{Stored, memory};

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
