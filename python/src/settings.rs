//! Keyword arguments as the values of a pipeline file.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use toml::{Table, Value};

/// Deeper than any setting, so that a list which contains itself is refused.
const MAX_DEPTH: usize = 32;

/// A setting that is `None` is left out.
pub(crate) fn table(settings: &Bound<PyDict>, depth: usize) -> PyResult<Table> {
    let given = settings.iter().filter(|(_, setting)| !setting.is_none());
    let not_a_name = |name: &Bound<PyAny>| {
        PyTypeError::new_err(format!(
            "a setting's dict has the key {name}, which is no name; for values by class, name a column"
        ))
    };
    let entry = |(name, setting): (Bound<PyAny>, Bound<PyAny>)| {
        Ok((name.extract().map_err(|_| not_a_name(&name))?, value(&setting, depth + 1)?))
    };
    given.map(entry).collect()
}

fn value(setting: &Bound<PyAny>, depth: usize) -> PyResult<Value> {
    let unusable = || PyTypeError::new_err(format!("a setting cannot be of type {}", setting.get_type()));
    if depth > MAX_DEPTH {
        return Err(unusable());
    }
    if let Ok(settings) = setting.cast::<PyDict>() {
        return table(settings, depth).map(Value::from);
    }
    if setting.is_instance_of::<PyList>() || setting.is_instance_of::<PyTuple>() {
        return setting
            .try_iter()?
            .map(|item| value(&item?, depth + 1))
            .collect::<PyResult<Vec<_>>>()
            .map(Value::from);
    }
    if setting.hasattr("isoformat")? {
        return setting
            .call_method0("isoformat")?
            .extract::<String>()?
            .parse()
            .map(Value::Datetime)
            .map_err(|_| unusable());
    }
    (setting.extract::<String>().map(Value::from))
        .or_else(|_| setting.extract::<bool>().map(Value::from))
        .or_else(|_| setting.extract::<i64>().map(Value::from))
        .or_else(|_| setting.extract::<f64>().map(Value::from))
        .map_err(|_| unusable())
}
