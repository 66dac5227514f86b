//! The type that JSON values have in common.

use std::borrow::Cow;
use std::cell::{Cell, LazyCell};
use std::fmt;

use arrow::datatypes::{DataType, Field};
use indexmap::IndexMap;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::guess::Guess;
use crate::codec::MAX_NESTING;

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
        size: Size,
    },
    Float,
    Text(Guess),
    /// Scalars of several kinds, the first odd one on this line.
    Mixed(u64),
    List(Box<Shape>),
    /// Members are in the order in which they first came.
    Object(IndexMap<String, Shape>),
}

/// The narrowest type that holds the size of a whole number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Size {
    Int64,
    UInt64,
    Digits38,
    Digits76,
}

/// The whole numbers in a record that 64 bits may not hold, which the parser gives as floats. Each
/// comes as the bits of that float, in order.
fn long_integers(record: &str) -> Vec<(u64, Size)> {
    let words = record.split(|c: char| !c.is_ascii_alphanumeric() && !"-+.\"".contains(c));
    let long = words.filter_map(|word| {
        let digits = word.trim_start_matches('-');
        let size = if digits.len() <= 38 { Size::Digits38 } else { Size::Digits76 };
        let is_long = (19..=76).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit());
        Some((is_long.then(|| word.parse::<f64>().ok())??.to_bits(), size))
    });
    let mut long: Vec<_> = long.collect();
    long.sort_unstable();
    long
}

/// Shows a shape one value, straight from the parser.
struct Seen<'a> {
    shape: &'a mut Shape,
    line: u64,
    /// How many lists and objects it is in.
    depth: usize,
    /// The size of a float of the record, if it was written as a whole number.
    size_of: &'a dyn Fn(f64) -> Option<Size>,
    /// Counts the objects of the record.
    objects: &'a Cell<usize>,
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
            (Shape::Integer { negative, size }, Shape::Integer { negative: below, size: own }) => {
                *negative |= below;
                *size = own.max(*size);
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
        self.scalar(Shape::Integer { negative: value < 0, size: Size::Int64 })
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.scalar(Shape::Integer {
            negative: false,
            size: if i64::try_from(value).is_ok() { Size::Int64 } else { Size::UInt64 },
        })
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        if let Shape::Float = self.shape {
            return Ok(());
        }
        let size = (value.abs() >= i64::MAX as f64).then(|| (self.size_of)(value)).flatten();
        self.scalar(size.map_or(Shape::Float, |size| Shape::Integer { negative: value < 0.0, size }))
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
        if self.depth > MAX_NESTING {
            return self.refuse(too_deep());
        }
        if let Shape::Null = self.shape {
            *self.shape = Shape::List(Box::default());
        }
        let Shape::List(shape) = self.shape else { return self.refuse(NESTING.into()) };
        while items
            .next_element_seed(Seen {
                shape,
                line: self.line,
                depth: self.depth + 1,
                size_of: self.size_of,
                objects: self.objects,
                problem: self.problem,
            })?
            .is_some()
        {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        if self.depth > MAX_NESTING {
            return self.refuse(too_deep());
        }
        if let Shape::Null = self.shape {
            *self.shape = Shape::Object(IndexMap::new());
        }
        let Shape::Object(fields) = self.shape else { return self.refuse(NESTING.into()) };
        self.objects.update(|count| count + 1);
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
                depth: self.depth + 1,
                size_of: self.size_of,
                objects: self.objects,
                problem: self.problem,
            });
            // A few names are enough to find the place.
            self.problem
                .iter_mut()
                .filter(|_| self.depth < 4)
                .for_each(|problem| problem.insert_str(0, &format!("`{name}` ")));
            seen?;
            at += 1;
        }
        Ok(())
    }
}

fn too_deep() -> String {
    format!("is nested more than {MAX_NESTING} deep")
}

impl Shape {
    /// Takes in one record and counts its objects, or says what is wrong with it.
    pub(super) fn see(&mut self, line: u64, record: &str) -> Result<usize, String> {
        let objects = Cell::new(0);
        let mut parser = serde_json::Deserializer::from_str(record);
        let mut problem = None;
        let long = LazyCell::new(|| long_integers(record));
        let size_of = |value: f64| {
            long.binary_search_by_key(&value.to_bits(), |&(bits, _)| bits).ok().map(|at| long[at].1)
        };
        let seen = parser.deserialize_map(Seen {
            shape: self,
            line,
            depth: 0,
            size_of: &size_of,
            objects: &objects,
            problem: &mut problem,
        });
        seen.and_then(|()| parser.end()).map(|()| objects.get()).map_err(|cause| {
            match serde_json::from_str::<de::IgnoredAny>(record) {
                // Valid JSON that the parser refuses has a number that no float holds.
                Ok(_) if cause.is_syntax() => cause.to_string().replace("at line 1 column", "at column"),
                Ok(_) => problem.unwrap_or(NO_OBJECT.into()),
                Err(_) if record.trim_end().ends_with("},") => {
                    format!("{NO_OBJECT}: it has a trailing comma")
                }
                Err(_) if cause.is_syntax() => {
                    format!("{NO_OBJECT}: {}", cause.to_string().replace("at line 1 column", "at column"))
                }
                Err(_) => NO_OBJECT.into(),
            }
        })
    }

    /// Whether a value fits without changing the type. If not, says what is wrong with it.
    pub(super) fn admits(&self, value: &Value) -> Result<(), String> {
        match (self, value) {
            (_, Value::Null) | (Self::Boolean, Value::Bool(_)) | (Self::Float, Value::Number(_)) => Ok(()),
            (Self::Integer { size, negative }, Value::Number(number))
                if match size {
                    Size::Int64 => number.is_i64(),
                    Size::UInt64 if !negative => number.is_u64(),
                    _ => number.as_f64().is_some_and(|value| value.fract() == 0.0),
                } =>
            {
                Ok(())
            }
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
            Self::Integer { size: Size::Int64, .. } => DataType::Int64,
            Self::Integer { size: Size::UInt64, negative: false } => DataType::UInt64,
            Self::Integer { size: Size::Digits76, .. } => DataType::Decimal256(76, 0),
            Self::Integer { .. } => DataType::Decimal128(38, 0),
            Self::Float => DataType::Float64,
            Self::Text(_) | Self::Mixed(_) => DataType::Utf8,
            Self::List(item) => DataType::new_list(item.data_type(), true),
            Self::Object(_) => DataType::Struct(
                self.members().map(|(name, shape)| Field::new(name, shape.data_type(), true)).collect(),
            ),
        }
    }

    /// The line that has made it text, or a list of text. Line 0 is the declared types.
    pub(super) fn why_text(&self) -> Option<String> {
        match self {
            Self::Mixed(line @ 1..) => {
                Some(format!("line {line} has another kind of value, such as a number in quotes"))
            }
            Self::Text(guess) => guess
                .witness()
                .filter(|(line, _)| *line > 0)
                .map(|(line, text)| format!("line {line} has `{}` in quotes", text.escape_debug())),
            Self::List(item) => item.why_text(),
            _ => None,
        }
    }

    /// An object's members.
    pub(super) fn members(&self) -> impl Iterator<Item = (&String, &Self)> {
        if let Self::Object(fields) = self { Some(fields) } else { None }.into_iter().flatten()
    }
}
