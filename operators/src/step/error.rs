//! What can go wrong in a step, before and while data flows.

use std::fmt;

use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::BadRow;

/// A name that does not exist, with the nearest that does.
#[derive(Debug, Clone, thiserror::Error)]
pub struct Unknown {
    kind: &'static str,
    name: String,
    /// Nearest first.
    valid: Vec<String>,
}

impl Unknown {
    /// `kind` says what the names are, such as "column".
    pub fn new<S: ToString>(kind: &'static str, name: &str, valid: impl IntoIterator<Item = S>) -> Self {
        let mut valid: Vec<_> = valid.into_iter().map(|name| name.to_string()).collect();
        let lower = name.to_lowercase();
        valid.sort_by_cached_key(|other| {
            let likeness = strsim::jaro_winkler(&lower, &other.to_lowercase());
            std::cmp::Reverse(likeness.to_bits())
        });
        Self { kind, name: name.into(), valid }
    }

    /// The one column that differs only in letter case and spaces, and the name that was asked for.
    pub fn respelled_column(&self) -> Option<(&str, &str)> {
        let plain = |name: &str| name.trim().to_lowercase().replace(' ', "_");
        let alike: Vec<_> = self.valid.iter().filter(|valid| plain(valid) == plain(&self.name)).collect();
        (self.kind == "column" && alike.len() == 1).then(|| (alike[0].as_str(), self.name.as_str()))
    }
}

impl fmt::Display for Unknown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LISTED: usize = 32;
        write!(f, "unknown {} `{}`", self.kind, self.name)?;
        let listed = |names: &[String]| {
            let more = if names.len() > LISTED { ", ..." } else { "" };
            format!("{}{more}", names[..names.len().min(LISTED)].join(", "))
        };
        match &self.valid[..] {
            [] => write!(f, "; there are none"),
            [nearest, ..] if !is_close(&self.name, nearest) => {
                write!(f, "; the choices are {}", listed(&self.valid))
            }
            [nearest] => write!(f, "; did you mean `{nearest}`?"),
            [nearest, others @ ..] => write!(f, "; did you mean `{nearest}`? (others: {})", listed(others)),
        }
    }
}

/// Whether one name could be a slip of the keys for the other.
fn is_close(name: &str, other: &str) -> bool {
    let name = name.to_lowercase();
    let other = other.to_lowercase();
    strsim::jaro_winkler(&name, &other) >= 0.85 || strsim::normalized_damerau_levenshtein(&name, &other) > 0.6
}

/// What is wrong with a setting.
#[derive(Debug, Clone, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
#[non_exhaustive]
pub enum Problem {
    #[error(transparent)]
    Unknown(#[from] Unknown),
    #[error("it is required")]
    Missing,
    #[error("there is already a column `{0}`; choose another name")]
    NameTaken(String),
    #[error("column `{column}` has type {found}, but must hold {expected}{note}")]
    WrongType { column: String, found: DataType, expected: &'static str, note: String },
    #[error("it is {value:?}, but must be {expected}")]
    OutOfRange { value: f64, expected: &'static str },
    #[error("it cannot be combined with `{0}`")]
    Conflict(&'static str),
    #[error("it needs `{0}`")]
    Needs(&'static str),
    #[error("{0}")]
    Invalid(String),
}

impl Problem {
    /// Names the setting that has this problem.
    pub fn at(self, setting: &str) -> SettingError {
        SettingError { setting: setting.into(), problem: Box::new(self) }
    }
}

/// A setting that does not fit the step or its input.
#[derive(Debug, Clone, thiserror::Error)]
#[error("setting `{setting}`: {problem}")]
pub struct SettingError {
    /// The setting's name.
    pub setting: String,
    /// What is wrong with it.
    pub problem: Box<Problem>,
}

/// A failure that ends the run, whatever `on_error` says.
#[derive(Debug, thiserror::Error)]
pub enum StepError {
    /// An Arrow kernel failed.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    /// A row after which no result would be right, such as one that overflows a running sum.
    #[error("{}", .0.fault)]
    Fatal(BadRow),
}
