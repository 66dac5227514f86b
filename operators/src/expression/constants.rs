//! The values that a pipeline gives its expressions: parameters, and the columns of tables.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray};
use arrow::datatypes::DataType;
use toml::Value;

use super::syntax::Syntax;
use crate::columns::{groups, nested};
use crate::kernels::Bounds;
use crate::step::{Binder, Problem, SettingError, Unknown};

/// A parameter, as if its value had been written in its place.
pub(super) fn parameter(binder: &Binder, name: &str) -> Result<Syntax, Problem> {
    let params = &binder.context.params;
    let value = params.get(name).ok_or_else(|| Unknown::new("parameter", name, params.keys()))?;
    written(value).ok_or_else(|| {
        Problem::Invalid(format!(
            "parameter `{name}` must be a number, a text, a truth value, a time or a list"
        ))
    })
}

fn written(value: &Value) -> Option<Syntax> {
    let text = |text: &str| Syntax::Literal(Arc::new(StringArray::from(vec![text])));
    Some(match value {
        Value::Integer(whole) => Syntax::Literal(Arc::new(Int64Array::from(vec![*whole]))),
        Value::Float(number) => Syntax::Literal(Arc::new(Float64Array::from(vec![*number]))),
        Value::Boolean(truth) => Syntax::Literal(Arc::new(BooleanArray::from(vec![*truth]))),
        Value::String(words) => text(words),
        Value::Datetime(time) => {
            let zone = time.offset.map(|_| "UTC".into());
            let instant = DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, zone);
            Syntax::Cast(
                text(&time.to_string()).into(),
                if time.time.is_some() { instant } else { DataType::Date32 },
                true,
            )
        }
        Value::Array(items) => {
            Syntax::call("list_value", items.iter().map(written).collect::<Option<Vec<_>>>()?)
        }
        Value::Table(_) => return None,
    })
}

/// One row, whose list is a table's column.
pub(super) fn table_column(
    binder: &Binder,
    setting: &str,
    table: &str,
    column: &str,
) -> Result<ArrayRef, SettingError> {
    let table = binder.table(table).map_err(|error| error.problem.at(setting))?;
    binder.against(table.data.schema_ref()).read(setting, column)?;
    let listed = groups::plain(&table.data[column]).and_then(|values| {
        let data_type = DataType::new_fixed_size_list(values.data_type().clone(), values.len() as i32, true);
        nested::wrap(&data_type, values.clone(), &Bounds::Fixed { rows: 1, width: values.len() }, None)
    });
    listed.map_err(|cause| Problem::Invalid(cause.to_string()).at(setting))
}
