//! Finds a column's type. Each value rules some readings out; what is left gives the type.

use std::borrow::Cow;

use arrow::datatypes::Field;
use sortilege_operators::step::TYPE_NOTE;

use super::cells::DateOrder::{DayFirst, MonthFirst, Plain};
use super::cells::{integer, is_missing, is_plain_fraction, is_plain_integer, trimmed};
use super::options::TextOptions;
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
const OTHERS: [Reading; 9] = [
    Reading::Boolean,
    Reading::Integer,
    Reading::Unsigned,
    Reading::Long,
    Reading::VeryLong,
    Reading::Decimal('.'),
    Reading::Decimal(','),
    Reading::Integers,
    Reading::Decimals,
];

/// The key of field metadata that marks text which is read as numbers if a step needs it to be.
pub(crate) const DECIMAL_COMMAS: &str = "sortilege.type_note.decimal_commas";

/// What else bears on the reading of a column.
#[derive(Clone, Copy, Default)]
pub(super) struct Doubts {
    /// Whether `1.250` may be a thousand and more, as another column has decimal commas.
    pub(super) points: bool,
    /// Whether `1,2` may be a list, as the file has commas between its cells too.
    pub(super) commas: bool,
}

/// The readings that all of a column's values so far allow.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Guess {
    possible: Vec<Reading>,
    /// The line and text of the value that says most about the type.
    witness: Option<(u64, String)>,
    /// Whether a value has a comma, and whether one has a point.
    commas: bool,
    points: bool,
    /// Whether a missing value is spelled out.
    worded: bool,
}

impl Guess {
    pub(super) fn anything(options: &TextOptions) -> Self {
        let mut possible = [&OTHERS[..], &TIMES].concat();
        possible.retain(|&reading| match reading {
            Reading::Decimal(mark) => options.decimal.is_none_or(|stated| stated == mark),
            Reading::Date(order) | Reading::Timestamp(order) => {
                order == Plain || options.dates.is_none_or(|stated| stated == order)
            }
            _ => true,
        });
        Self { possible, witness: None, commas: false, points: false, worded: false }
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
            ..Self::anything(&TextOptions::default())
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
            [Reading::Integer, Reading::Long, ..] if integer(text).is_some() => return,
            _ if is_missing(text) => return self.worded |= !text.is_empty(),
            _ => self.possible.retain(|reading| reading.accepts(text)),
        }
        let first_comma = !self.commas && text.contains(',');
        self.commas |= first_comma;
        self.points |= text.contains('.');
        if self.possible.len() < before || first_comma || self.witness.is_none() {
            self.witness = Some((line, text.chars().take(40).collect()));
        }
    }

    /// Whether its values are numbers only with a decimal comma.
    pub(super) fn has_decimal_commas(&self) -> bool {
        self.possible.first() == Some(&Reading::Decimal(','))
    }

    /// The reading and field of a column. Where two readings fit it stays text, and its field says why.
    pub(super) fn decide(&self, name: &str, doubts: Doubts) -> (Reading, Field) {
        let latent = doubts.commas && self.has_decimal_commas();
        let decided: Result<Reading, Cow<str>> = match self.possible[..] {
        _ if self.witness.is_none() => Ok(if self.worded { Reading::Text } else { Reading::Empty }),
        [] => Err("so it is text".into()),
        _ if latent => Err(format!("so `{name}` is text unless a step needs it as a number").into()),
        [Reading::Decimal('.'), Reading::Decimal(','), ..] if self.commas => {
            Err("whose comma may mark decimals or thousands; say which with `decimal = \",\"` or `\".\"`".into())
        }
        [Reading::Decimal('.'), Reading::Decimal(','), ..] if doubts.points && self.points => {
            Err("which can be read two ways, as its point may mark decimals or thousands; say which with `decimal = \".\"` or `\",\"`".into())
        }
        [Reading::Date(DayFirst) | Reading::Timestamp(DayFirst), Reading::Date(MonthFirst) | Reading::Timestamp(MonthFirst), ..] => {
            Err("whose day may come first or second; say which with `dates = \"day-first\"` or `\"month-first\"`".into())
        }
        [reading, ..] => Ok(reading),
    };
        let reading = *decided.as_ref().unwrap_or(&Reading::Text);
        let note = decided
            .err()
            .zip(self.witness.as_ref())
            .map(|(why, (line, text))| format!("line {line} has `{}`, {why}", text.escape_debug()));
        let mut field = Field::new(name, reading.column(std::iter::empty()).data_type().clone(), true);
        field.metadata_mut().insert(TYPE_NOTE, note.unwrap_or_default());
        if latent {
            field.metadata_mut().insert(DECIMAL_COMMAS, "");
        }
        (reading, field)
    }

    /// The line and text of the value that says most about the type.
    pub(super) fn witness(&self) -> Option<&(u64, String)> {
        self.witness.as_ref()
    }
}
