//! Ordered dictionaries, such as pandas' ordered categories, whose order is part of the data.

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, UInt32Array, new_empty_array};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Field, UInt32Type};
use sortilege_operators::columns::KeptGroups;

use crate::Failure;

/// Whether a column is an ordered dictionary of strings.
pub(crate) fn is_ordered(field: &Field) -> bool {
    field.dict_is_ordered() == Some(true)
        && matches!(field.data_type(), DataType::Dictionary(_, values) if values.is_string())
}

/// One dictionary for the batches of a column. Values keep their order, and later ones go at the end.
#[derive(Default)]
pub(crate) struct Categories(KeptGroups);

impl Categories {
    /// The column with keys into all values so far.
    pub(crate) fn recode(&mut self, column: &ArrayRef) -> Result<ArrayRef, Failure> {
        let own = column.as_any_dictionary();
        let places =
            UInt32Array::from(self.0.assign(std::slice::from_ref(own.values()), own.values().len())?);
        let keys = take(&places, own.keys(), None)?;
        let values = self.0.keys()?.pop().unwrap_or_else(|| new_empty_array(own.values().data_type()));
        let recoded = DictionaryArray::<UInt32Type>::try_new(keys.as_primitive().clone(), values)?;
        Ok(cast_with_options(
            &recoded,
            column.data_type(),
            &CastOptions { safe: false, ..CastOptions::default() },
        )?)
    }
}
