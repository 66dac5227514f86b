//! The type that JSON values have in common.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field};
use serde_json::Value;

use super::reading::Guess;

const MAX_KEYS: usize = 1 << 14;

/// What all of a column's values so far are.
#[derive(Default)]
pub(super) enum Shape {
    #[default]
    Null,
    Boolean,
    Integer {
        negative: bool,
        beyond_int64: bool,
    },
    Float,
    Text(Guess),
    /// Scalars of several kinds, the first odd one on this line.
    Mixed(u64),
    List(Box<Shape>),
    Object(HashMap<String, (usize, Shape)>),
}

impl Shape {
    pub(super) fn see(&mut self, line: u64, value: &Value) -> Result<(), String> {
        match (&mut *self, value) {
            (_, Value::Null) | (Self::Boolean, Value::Bool(_)) | (Self::Float, Value::Number(_)) => {}
            (Self::Null, _) => {
                *self = match value {
                    Value::Number(_) => Self::Integer { negative: false, beyond_int64: false },
                    Value::String(_) => Self::Text(Guess::iso_times()),
                    Value::Array(_) => Self::List(Box::default()),
                    Value::Object(_) => Self::Object(HashMap::new()),
                    _ => Self::Boolean,
                };
                return self.see(line, value);
            }
            (Self::Integer { .. }, Value::Number(number)) if number.is_f64() => *self = Self::Float,
            (Self::Integer { negative, beyond_int64 }, Value::Number(number)) => {
                (*negative, *beyond_int64) =
                    (*negative || !number.is_u64(), *beyond_int64 || !number.is_i64());
            }
            (Self::Text(guess), Value::String(text)) => guess.see(line, text),
            (Self::List(item), Value::Array(items)) => {
                items.iter().try_for_each(|value| item.see(line, value))?
            }
            (Self::Object(fields), Value::Object(members)) => {
                for (name, value) in members {
                    if !fields.contains_key(name) {
                        fields.insert(name.clone(), (fields.len(), Self::Null));
                    }
                    fields
                        .get_mut(name)
                        .map_or(Ok(()), |(_, shape)| shape.see(line, value))
                        .map_err(|problem| format!("`{name}` {problem}"))?;
                }
                if fields.len() > MAX_KEYS {
                    return Err(format!("has more than {MAX_KEYS} different keys"));
                }
            }
            (Self::List(_) | Self::Object(_), _) | (_, Value::Array(_) | Value::Object(_)) => {
                return Err("mixes lists, objects and plain values".into());
            }
            (Self::Mixed(_), _) => {}
            _ => *self = Self::Mixed(line),
        }
        Ok(())
    }

    /// Whether a value fits without changing the type. If not, says what is wrong with it.
    pub(super) fn admits(&self, value: &Value) -> Result<(), String> {
        match (self, value) {
            (_, Value::Null) | (Self::Boolean, Value::Bool(_)) | (Self::Float, Value::Number(_)) => Ok(()),
            (Self::Integer { beyond_int64: false, .. }, _) if value.is_i64() => Ok(()),
            (Self::Integer { beyond_int64: true, negative: false }, _) if value.is_u64() => Ok(()),
            (Self::List(item), Value::Array(items)) => items.iter().try_for_each(|value| item.admits(value)),
            (Self::Object(fields), Value::Object(members)) => members.iter().try_for_each(|(name, value)| {
                let shape = fields.get(name).map_or(&Self::Null, |(_, shape)| shape);
                shape.admits(value).map_err(|problem| format!("`{name}` {problem}"))
            }),
            _ if self.data_type() == DataType::Utf8 && !value.is_array() && !value.is_object() => Ok(()),
            _ => Err(format!("has {:.40}", value.to_string())),
        }
    }

    pub(super) fn data_type(&self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Integer { beyond_int64: false, .. } => DataType::Int64,
            Self::Integer { negative: false, .. } => DataType::UInt64,
            Self::Float => DataType::Float64,
            Self::Integer { .. } | Self::Text(_) | Self::Mixed(_) => DataType::Utf8,
            Self::List(item) => DataType::new_list(item.data_type(), true),
            Self::Object(_) => DataType::Struct(
                self.members().map(|(name, shape)| Field::new(name, shape.data_type(), true)).collect(),
            ),
        }
    }

    pub(super) fn mixed_at(&self) -> Option<u64> {
        match self {
            Self::Mixed(line) => Some(*line),
            Self::List(item) => item.mixed_at(),
            _ => None,
        }
    }

    /// An object's members, in the order in which they first came.
    pub(super) fn members(&self) -> impl Iterator<Item = (&String, &Self)> {
        let mut members: Vec<_> =
            if let Self::Object(fields) = self { fields.iter().collect() } else { Vec::new() };
        members.sort_by_key(|(_, (position, _))| *position);
        members.into_iter().map(|(name, (_, shape))| (name, shape))
    }
}
