//! The types that settings take.

use serde::{Deserialize, Serialize};

/// A numeric setting: a number, or a column or an expression that gives one for each row.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a number, a column name or an expression")]
pub enum Number {
    /// The same for all rows.
    Constant(f64),
    /// A column's name, or else an expression.
    Column(String),
}

impl From<f64> for Number {
    fn from(value: f64) -> Self {
        Self::Constant(value)
    }
}

impl From<i32> for Number {
    fn from(value: i32) -> Self {
        Self::Constant(value.into())
    }
}

impl From<&str> for Number {
    fn from(name: &str) -> Self {
        Self::Column(name.into())
    }
}

/// One column name, or a list of them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub enum Names {
    /// A name on its own.
    One(String),
    /// A list, possibly of one.
    Many(Vec<String>),
}

impl Names {
    /// The names.
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }
}

impl From<&str> for Names {
    fn from(name: &str) -> Self {
        Self::One(name.into())
    }
}

impl<const N: usize> From<[&str; N]> for Names {
    fn from(names: [&str; N]) -> Self {
        Self::Many(names.map(String::from).into())
    }
}

impl From<Vec<String>> for Names {
    fn from(names: Vec<String>) -> Self {
        Self::Many(names)
    }
}

/// How a setting is spelled where everything is text, as on a command line.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SettingKind {
    /// As it is.
    Text,
    /// `true` or `false`.
    Flag,
    /// A name, or alone for `true`.
    Switch,
    /// A number, a truth value or else a name.
    Scalar,
    /// Scalars with commas between them.
    List,
    /// Names with commas between them.
    Names,
    /// `name = value` pairs.
    Table,
}

/// A type that a setting can have.
pub trait SettingValue {
    /// How it is spelled.
    const KIND: SettingKind;
}

impl SettingValue for String {
    const KIND: SettingKind = SettingKind::Text;
}

impl SettingValue for bool {
    const KIND: SettingKind = SettingKind::Flag;
}

impl SettingValue for i64 {
    const KIND: SettingKind = SettingKind::Scalar;
}

impl SettingValue for Number {
    const KIND: SettingKind = SettingKind::Scalar;
}

impl SettingValue for Names {
    const KIND: SettingKind = SettingKind::Names;
}

/// Names for new columns, each with its SQL expression, in order.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Expressions(toml::Table);

impl Expressions {
    /// Each name and its text. A number stands for itself.
    pub fn iter(&self) -> impl Iterator<Item = (&String, String)> {
        self.0
            .iter()
            .map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), String::from)))
    }
}

impl<const N: usize> From<[(&str, &str); N]> for Expressions {
    fn from(pairs: [(&str, &str); N]) -> Self {
        Self(pairs.into_iter().map(|(name, text)| (name.into(), text.into())).collect())
    }
}

impl SettingValue for Expressions {
    const KIND: SettingKind = SettingKind::Table;
}
