//! The types that a user declares for columns of text.

use serde_json::{Value, json};
use sortilege_operators::step::Unknown;

/// What to add to the message for a later value that does not fit a stream's columns.
pub(super) const DECLARE: &str = "unlike the stream's first records; declare the column in `types`";

/// Declared types. Each is kept as a value of that type, which counts as one of its column's.
#[derive(Debug, Clone, Default)]
pub struct ColumnTypes(pub(super) serde_json::Map<String, Value>);

impl ColumnTypes {
    /// Declares a column as `int64`, `float64`, `boolean`, `string`, `date`, `timestamp`,
    /// `timestamptz`, or a list such as `list<float64>`.
    pub fn declare(&mut self, column: &str, type_name: &str) -> Result<(), Unknown> {
        let examples = [
            ("int64", json!(0)),
            ("float64", json!(0.5)),
            ("boolean", json!(true)),
            ("string", json!("text")),
            ("date", json!("2000-01-01")),
            ("timestamp", json!("2000-01-01T01:01:01")),
            ("timestamptz", json!("2000-01-01T01:01:01Z")),
            ("list<int64>", json!([0])),
            ("list<float64>", json!([0.5])),
            ("list<boolean>", json!([true])),
            ("list<string>", json!(["text"])),
        ];
        let example = examples.iter().find(|(name, _)| name.eq_ignore_ascii_case(type_name.trim()));
        let (_, example) =
            example.ok_or_else(|| Unknown::new("type", type_name, examples.iter().map(|(name, _)| name)))?;
        self.0.insert(column.into(), example.clone());
        Ok(())
    }

    /// Whether none is declared.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
