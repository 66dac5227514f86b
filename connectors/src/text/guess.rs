//! Finds a column's type. Each value rules some readings out; what is left gives the type.

use std::borrow::Cow;

use arrow::datatypes::Field;
use sortilege_operators::step::TYPE_NOTE;

use super::cells::DateOrder::{DayFirst, MonthFirst, Plain};
use super::cells::{integer, is_missing, is_plain_fraction, is_plain_integer, trimmed};
use super::reading::Reading;

/// In order of preference.
const TIMES: [Reading; 9] = [
    Reading::Date(Plain),
    Reading::Date(DayFirst),
    Reading::Date(MonthFirst),
    Reading::Timestamp(Plain),
    Reading::Timestamp(DayFirst),
    Reading::Timestamp(MonthFirst),
    Reading::Instant,
    Reading::FineTimestamp,
    Reading::FineInstant,
];
const OTHERS: [Reading; 6] = [
    Reading::Boolean,
    Reading::Integer,
    Reading::Decimal('.'),
    Reading::Decimal(','),
    Reading::Integers,
    Reading::Decimals,
];

/// The readings that all of a column's values so far allow.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Guess {
    possible: Vec<Reading>,
    /// The line and text of the value that says most about the type.
    witness: Option<(u64, String)>,
    /// Whether a value has a comma.
    commas: bool,
    /// Whether a missing value is spelled out.
    worded: bool,
}

impl Guess {
    pub(super) fn anything() -> Self {
        Self { possible: [&OTHERS[..], &TIMES].concat(), witness: None, commas: false, worded: false }
    }

    /// For text that is known to be a string.
    pub(super) fn iso_times() -> Self {
        Self {
            possible: vec![
                Reading::Date(Plain),
                Reading::Timestamp(Plain),
                Reading::Instant,
                Reading::FineTimestamp,
                Reading::FineInstant,
            ],
            ..Self::anything()
        }
    }

    #[inline(always)]
    pub(super) fn see(&mut self, line: u64, text: &str) {
        let tells_nothing = match self.possible[..] {
            [] => true,
            [Reading::Integer, ..] => is_plain_integer(text),
            [Reading::Decimal('.')] => is_plain_fraction(text),
            _ => false,
        };
        if !tells_nothing {
            self.narrow(line, trimmed(text));
        }
    }

    fn narrow(&mut self, line: u64, text: &str) {
        let before = self.possible.len();
        match self.possible[..] {
            [Reading::Integer, ..] if integer(text).is_some() => return,
            _ if is_missing(text) => return self.worded |= !text.is_empty(),
            _ => self.possible.retain(|reading| reading.accepts(text)),
        }
        let first_comma = !self.commas && text.contains(',');
        self.commas |= first_comma;
        if self.possible.len() < before || first_comma || self.witness.is_none() {
            self.witness = Some((line, text.chars().take(40).collect()));
        }
    }

    /// Whether it proves which of two readings is meant in its file.
    fn proves(&self, reading: Reading, rival: Reading) -> bool {
        let allows = |wanted| {
            self.possible.iter().any(|&own| {
                own == wanted || matches!((own, wanted), (Reading::Timestamp(a), Reading::Date(b)) if a == b)
            })
        };
        allows(reading) && !allows(rival)
    }

    /// The reading and field of a column. Where two readings fit, the file's other columns decide;
    /// if they do not, the column stays text and its field says why.
    pub(super) fn decide(&self, name: &str, file: &[Self], delimiter: u8) -> (Reading, Field) {
        let proven = |a, b| match [(a, b), (b, a)]
            .map(|(reading, rival)| file.iter().any(|other| other.proves(reading, rival)))
        {
            [true, false] => Some(true),
            [false, true] => Some(false),
            _ => None,
        };
        let (point, comma) = (Reading::Decimal('.'), Reading::Decimal(','));
        let decided: Result<Reading, Cow<str>> = match self.possible[..] {
            _ if self.witness.is_none() => Ok(if self.worded { Reading::Text } else { Reading::Empty }),
            [] => Err("so it is text".into()),
            [Reading::Decimal('.'), Reading::Decimal(','), ..] => {
                match proven(point, comma).filter(|&is_point| is_point || delimiter != b',' || self.commas) {
                    Some(is_point) => Ok(if is_point { point } else { comma }),
                    None if !self.commas => Ok(point),
                    None => Err(
                        "whose comma may mark decimals or thousands; save numbers with a decimal point only"
                            .into(),
                    ),
                }
            }
            [
                first @ (Reading::Date(DayFirst) | Reading::Timestamp(DayFirst)),
                second @ (Reading::Date(MonthFirst) | Reading::Timestamp(MonthFirst)),
                ..,
            ] => {
                let day_first = proven(Reading::Date(DayFirst), Reading::Date(MonthFirst));
                day_first
                    .map(|day_first| if day_first { first } else { second })
                    .ok_or("whose day may come first or second; save dates as YYYY-MM-DD".into())
            }
            [reading, ..] => Ok(reading),
        };
        let reading = *decided.as_ref().unwrap_or(&Reading::Text);
        let note = decided
            .err()
            .zip(self.witness.as_ref())
            .map(|(why, (line, text))| format!("line {line} has `{}`, {why}", text.escape_debug()));
        let field = Field::new(name, reading.column(std::iter::empty()).data_type().clone(), true);
        (reading, field.with_metadata([(TYPE_NOTE, note.unwrap_or_default())]))
    }
}
