//! The types that a user declares for columns of text.

use arrow::datatypes::Field;
use arrow::datatypes::{DataType, Schema, TimeUnit};
use serde_json::{Value, json};
use sortilege_operators::step::Unknown;

use crate::Failure;

/// What to add to the message for a later value that does not fit a stream's columns.
pub(super) const DECLARE: &str = "unlike the stream's first records; declare the column in `types`";

/// The position of a declared column: the one of that name, or else of that name in another case.
pub(super) fn find_column<'a>(
    mut names: impl Iterator<Item = &'a String> + Clone,
    name: &str,
) -> Option<usize> {
    names.clone().position(|own| own == name).or_else(|| names.position(|own| own.eq_ignore_ascii_case(name)))
}

/// Declared types. Each has a value of that type, which counts as one of its column's.
#[derive(Debug, Clone, Default)]
pub struct ColumnTypes(Vec<(String, DataType, Value)>);

impl ColumnTypes {
    /// Declares a column as `int64`, `uint64`, `float64`, `boolean`, `string`, `date`, `timestamp`,
    /// `timestamptz`, or a list such as `list<float64>`.
    pub fn declare(&mut self, column: &str, type_name: &str) -> Result<(), Unknown> {
        let scalars = [
            ("int64", DataType::Int64, json!(0)),
            ("uint64", DataType::UInt64, json!(u64::MAX)),
            ("float64", DataType::Float64, json!(0.5)),
            ("boolean", DataType::Boolean, json!(true)),
            ("string", DataType::Utf8, json!("text")),
            ("date", DataType::Date32, json!("2000-01-01")),
            ("timestamp", DataType::Timestamp(TimeUnit::Microsecond, None), json!("2000-01-01T01:01:01")),
            (
                "timestamptz",
                DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
                json!("2000-01-01T01:01:01Z"),
            ),
        ];
        let lists = scalars.clone().into_iter().take(5).map(|(name, item, example)| {
            (format!("list<{name}>"), DataType::new_list(item, true), json!([example]))
        });
        let known: Vec<_> = scalars
            .into_iter()
            .map(|(name, scalar, example)| (name.to_string(), scalar, example))
            .chain(lists)
            .collect();
        let found = known.iter().find(|(name, ..)| name.eq_ignore_ascii_case(type_name.trim())).cloned();
        let (_, data_type, example) =
            found.ok_or_else(|| Unknown::new("type", type_name, known.iter().map(|(name, ..)| name)))?;
        self.0.push((column.into(), data_type, example));
        Ok(())
    }

    /// The declared columns alone.
    pub fn schema(&self) -> Schema {
        Schema::new(
            self.0
                .iter()
                .map(|(name, data_type, _)| Field::new(name, data_type.clone(), true))
                .collect::<Vec<_>>(),
        )
    }

    /// Whether none is declared.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn examples(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.0.iter().map(|(column, _, example)| (column, example))
    }

    /// Refuses a column whose values have given it another type.
    pub(super) fn check(&self, schema: &Schema) -> Result<(), Failure> {
        for (column, declared, _) in &self.0 {
            let at = find_column(schema.fields().iter().map(|field| field.name()), column);
            match (at.map(|at| schema.field(at).data_type()), declared) {
                (Some(DataType::Timestamp(_, zone)), DataType::Timestamp(_, wanted)) if zone == wanted => {}
                (Some(found), _) if found != declared => {
                    return Err(format!(
                        "column `{column}` is declared as {declared}, but not all its values are of that type"
                    )
                    .into());
                }
                _ => {}
            }
        }
        Ok(())
    }
}
