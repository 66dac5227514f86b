//! The type that JSON values have in common.

use std::borrow::Cow;
use std::fmt;

use arrow::datatypes::{DataType, Field};
use indexmap::IndexMap;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::guess::Guess;

const MAX_KEYS: usize = 1 << 14;
const NESTING: &str = "mixes lists, objects and plain values";
pub(super) const NO_OBJECT: &str = "is not one JSON object";

/// What all of a column's values so far are.
#[derive(Default, Clone, PartialEq)]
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
    /// Members are in the order in which they first came.
    Object(IndexMap<String, Shape>),
}

/// Shows a shape one value, straight from the parser.
struct Seen<'a> {
    shape: &'a mut Shape,
    line: u64,
    /// Why the value does not go with the others, if it does not.
    problem: &'a mut Option<String>,
}

impl Seen<'_> {
    fn refuse<E: de::Error>(self, problem: String) -> Result<(), E> {
        *self.problem = Some(problem);
        Err(E::custom(""))
    }

    #[inline(always)]
    fn scalar<E: de::Error>(self, own: Shape) -> Result<(), E> {
        match (&mut *self.shape, own) {
            (Shape::Null, own) | (Shape::Integer { .. }, own @ Shape::Float) => *self.shape = own,
            (
                Shape::Integer { negative, beyond_int64 },
                Shape::Integer { negative: below, beyond_int64: above },
            ) => {
                (*negative, *beyond_int64) = (*negative || below, *beyond_int64 || above);
            }
            (Shape::Boolean, Shape::Boolean) | (Shape::Float, Shape::Float | Shape::Integer { .. }) => {}
            (Shape::Mixed(_), _) => {}
            (Shape::List(_) | Shape::Object(_), _) => return self.refuse(NESTING.into()),
            _ => *self.shape = Shape::Mixed(self.line),
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Seen<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        value.deserialize_any(self)
    }
}

/// A member's name, which is copied only if it has escapes.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for Seen<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: de::Error>(self, _: bool) -> Result<(), E> {
        self.scalar(Shape::Boolean)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.scalar(Shape::Integer { negative: value < 0, beyond_int64: false })
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.scalar(Shape::Integer { negative: false, beyond_int64: i64::try_from(value).is_err() })
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<(), E> {
        self.scalar(Shape::Float)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        if let Shape::Null = self.shape {
            *self.shape = Shape::Text(Guess::iso_times());
        }
        let Shape::Text(guess) = self.shape else {
            let mixed = Shape::Mixed(self.line);
            return self.scalar(mixed);
        };
        guess.see(self.line, text);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if let Shape::Null = self.shape {
            *self.shape = Shape::List(Box::default());
        }
        let Shape::List(shape) = self.shape else { return self.refuse(NESTING.into()) };
        while items.next_element_seed(Seen { shape, line: self.line, problem: self.problem })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        if let Shape::Null = self.shape {
            *self.shape = Shape::Object(IndexMap::new());
        }
        let Shape::Object(fields) = self.shape else { return self.refuse(NESTING.into()) };
        let mut at = 0;
        while let Some(Name(name)) = members.next_key()? {
            // Records mostly have their members in one order.
            if fields.get_index(at).is_none_or(|(expected, _)| *expected != name) {
                at = fields
                    .get_index_of(&*name)
                    .unwrap_or_else(|| fields.insert_full(name.to_string(), Shape::Null).0);
            }
            if fields.len() > MAX_KEYS {
                return self.refuse(format!("has more than {MAX_KEYS} different keys"));
            }
            let seen = members.next_value_seed(Seen {
                shape: &mut fields[at],
                line: self.line,
                problem: self.problem,
            });
            self.problem.iter_mut().for_each(|problem| problem.insert_str(0, &format!("`{name}` ")));
            seen?;
            at += 1;
        }
        Ok(())
    }
}

impl Shape {
    /// Takes in one record, or says what is wrong with it.
    pub(super) fn see(&mut self, line: u64, record: &str) -> Result<(), String> {
        let (mut parser, mut problem) = (serde_json::Deserializer::from_str(record), None);
        let seen = parser.deserialize_map(Seen { shape: self, line, problem: &mut problem });
        seen.and_then(|()| parser.end()).map_err(|cause| {
            match serde_json::from_str::<de::IgnoredAny>(record) {
                // Valid JSON that the parser refuses is nested too deep, or has a number that no float holds.
                Ok(_) if cause.is_syntax() => cause.to_string().replace("at line 1 column", "at column"),
                Ok(_) => problem.unwrap_or(NO_OBJECT.into()),
                Err(_) => NO_OBJECT.into(),
            }
        })
    }

    /// Whether a value fits without changing the type. If not, says what is wrong with it.
    pub(super) fn admits(&self, value: &Value) -> Result<(), String> {
        match (self, value) {
            (_, Value::Null) | (Self::Boolean, Value::Bool(_)) | (Self::Float, Value::Number(_)) => Ok(()),
            (Self::Integer { beyond_int64: false, .. }, _) if value.is_i64() => Ok(()),
            (Self::Integer { beyond_int64: true, negative: false }, _) if value.is_u64() => Ok(()),
            (Self::List(item), Value::Array(items)) => items.iter().try_for_each(|value| item.admits(value)),
            (Self::Object(fields), Value::Object(members)) => members.iter().try_for_each(|(name, value)| {
                let shape = fields.get(name).unwrap_or(&Self::Null);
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

    /// An object's members.
    pub(super) fn members(&self) -> impl Iterator<Item = (&String, &Self)> {
        if let Self::Object(fields) = self { Some(fields) } else { None }.into_iter().flatten()
    }
}
