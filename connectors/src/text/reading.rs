//! The ways to read a column of text. Each value rules some out; what is left gives the type.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Date32Array, Float64Array, Int64Array, ListArray, NullArray, StringArray,
    TimestampMicrosecondArray, TimestampNanosecondArray,
};
use arrow::datatypes::{Field, Float64Type, Int64Type};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use sortilege_operators::step::TYPE_NOTE;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Reading {
    Empty,
    Boolean,
    Integer,
    /// With this decimal mark, and perhaps with grouped digits.
    Decimal(char),
    Date(DateOrder),
    Timestamp(DateOrder),
    Instant,
    /// The last two, with digits finer than microseconds.
    FineTimestamp,
    FineInstant,
    Integers,
    Decimals,
    Text,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum DateOrder {
    /// The year comes first, or the month has a name.
    Plain,
    DayFirst,
    MonthFirst,
}

use DateOrder::{DayFirst, MonthFirst, Plain};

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

/// What other programs write for a missing value. In a column of text it stays text.
fn is_missing(text: &str) -> bool {
    text.is_empty()
        || (text.len() <= 4
            && ["na", "n/a", "#n/a", "null", "none", "\\n"]
                .iter()
                .any(|word| word.eq_ignore_ascii_case(text)))
}

/// Nearly all cells have nothing to trim, which two bytes show.
#[inline(always)]
fn trimmed(cell: &str) -> &str {
    let visible = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_graphic);
    if visible(cell.as_bytes().first()) && visible(cell.as_bytes().last()) { cell } else { cell.trim() }
}

fn boolean(text: &str) -> Option<bool> {
    [false, true].into_iter().find(|truth| text.eq_ignore_ascii_case(if *truth { "true" } else { "false" }))
}

/// A code such as 007 is not a number.
fn is_padded(text: &str) -> bool {
    matches!(text.as_bytes(), [first, second, ..] if (*first == b'0') & second.is_ascii_digit())
}

/// The usual form of a decimal, which is quicker to recognize than to parse.
fn is_plain_fraction(text: &str) -> bool {
    // One pass with no branch on the sign or the point, which would be mispredicted.
    let bytes = text.as_bytes();
    let count = |(digits, points), byte: &u8| {
        (digits + usize::from(byte.is_ascii_digit()), points + usize::from(*byte == b'.'))
    };
    let (digits, points) = bytes.iter().fold((0, 0), count);
    let sign = usize::from(bytes.first() == Some(&b'-'));
    points == 1 && digits > 0 && sign + digits + 1 == bytes.len() && !is_padded(text)
}

fn integer(text: &str) -> Option<i64> {
    text.parse().ok().filter(|_| !is_padded(text))
}

#[inline]
fn decimal(text: &str, mark: char) -> Option<f64> {
    // Digits alone that no int64 holds are an identifier, which a float would change.
    if is_padded(text)
        || (text.len() > 18 && text.bytes().all(|byte| byte.is_ascii_digit()) && integer(text).is_none())
    {
        return None;
    }
    if let Some(plain) = text.parse().ok().filter(|_| mark == '.' || !text.contains('.')) {
        return Some(plain);
    }
    spelled_decimal(text, mark)
}

/// One with a decimal comma, grouped digits or a typographic minus.
fn spelled_decimal(text: &str, mark: char) -> Option<f64> {
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
    let mut groups = whole.split([if mark == '.' { ',' } else { '.' }, ' ', '\u{a0}', '\u{202f}', '\'']);
    let (first, rest): (_, Vec<_>) = (groups.next()?, groups.collect());
    let leading = first.trim_start_matches(['-', '+', '−']);
    let grouped =
        (1..=3).contains(&leading.len()) && leading != "0" && rest.iter().all(|group| group.len() == 3);
    (rest.is_empty() || grouped)
        .then(|| format!("{}{}.{fraction}", first.replace('−', "-"), rest.concat()).parse().ok())?
}

/// A date, and the text after it.
fn date(text: &str, order: DateOrder) -> Option<(NaiveDate, &str)> {
    let formats: &[_] = match order {
        Plain => &["%Y-%m-%d", "%Y/%m/%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"],
        DayFirst => &["%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"],
        MonthFirst => &["%m/%d/%Y", "%m-%d-%Y"],
    };
    // A year of two digits could be in any century.
    let four_digits = |(date, _): &(NaiveDate, _)| (1000..=9999).contains(&chrono::Datelike::year(date));
    formats.iter().find_map(|format| NaiveDate::parse_and_remainder(text, format).ok().filter(four_digits))
}

fn days(text: &str, order: DateOrder) -> Option<i32> {
    date(text, order)
        .filter(|(_, rest)| rest.is_empty())
        .map(|(date, _)| (date - NaiveDate::default()).num_days() as i32)
}

fn timestamp(text: &str, order: DateOrder) -> Option<DateTime<Utc>> {
    let (date, rest) = date(text, order)?;
    let time = match rest.trim_start_matches([' ', 'T', ',']) {
        "" => NaiveTime::MIN,
        time => ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]
            .iter()
            .find_map(|format| NaiveTime::parse_from_str(time, format).ok())?,
    };
    Some(NaiveDateTime::new(date, time).and_utc())
}

fn instant(text: &str) -> Option<DateTime<Utc>> {
    let parsed = DateTime::parse_from_rfc3339(text)
        .or_else(|_| DateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f%#z"));
    parsed.ok().map(|time| time.to_utc())
}

fn micros(time: Option<DateTime<Utc>>) -> Option<i64> {
    time.filter(|time| time.timestamp_subsec_nanos() % 1000 == 0).map(|time| time.timestamp_micros())
}

fn nanos(time: Option<DateTime<Utc>>) -> Option<i64> {
    time?.timestamp_nanos_opt()
}

fn list<T>(text: &str, element: fn(&str) -> Option<T>) -> Option<Vec<Option<T>>> {
    let items =
        text.strip_prefix('[')?.strip_suffix(']')?.split([',', ' ', '\n']).filter(|item| !item.is_empty());
    items.map(|item| if is_missing(item) { Some(None) } else { element(item).map(Some) }).collect()
}

/// Text that a spreadsheet would take for a formula is written after an apostrophe.
pub(super) fn looks_like_formula(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '\t', '\r'])
}

pub(super) fn unguarded(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| looks_like_formula(rest)).unwrap_or(text)
}

impl Reading {
    /// Whether a cell would be read right.
    pub(super) fn admits(self, cell: &str) -> bool {
        is_missing(trimmed(cell)) || self.accepts(trimmed(cell))
    }

    fn accepts(self, text: &str) -> bool {
        match self {
            Self::Empty => false,
            Self::Boolean => boolean(text).is_some(),
            Self::Integer => integer(text).is_some(),
            Self::Decimal(mark) => decimal(text, mark).is_some(),
            Self::Date(order) => days(text, order).is_some(),
            Self::Timestamp(order) => micros(timestamp(text, order)).is_some(),
            Self::Instant => micros(instant(text)).is_some(),
            Self::FineTimestamp => nanos(timestamp(text, Plain)).is_some(),
            Self::FineInstant => nanos(instant(text)).is_some(),
            Self::Integers => list(text, integer).is_some(),
            Self::Decimals => list(text, |item| item.parse::<f64>().ok()).is_some(),
            Self::Text => true,
        }
    }

    /// The column of cells that it accepts, or that are missing.
    pub(super) fn column<'a>(self, cells: impl ExactSizeIterator<Item = &'a str>) -> ArrayRef {
        let count = cells.len();
        if self == Self::Text {
            return Arc::new(
                cells.map(|text| (!text.is_empty()).then(|| unguarded(text))).collect::<StringArray>(),
            );
        }
        let cells = cells.map(trimmed);
        match self {
            Self::Empty | Self::Text => Arc::new(NullArray::new(count)),
            Self::Boolean => Arc::new(cells.map(boolean).collect::<BooleanArray>()),
            Self::Integer => Arc::new(cells.map(integer).collect::<Int64Array>()),
            Self::Decimal(mark) => Arc::new(cells.map(|text| decimal(text, mark)).collect::<Float64Array>()),
            Self::Date(order) => Arc::new(cells.map(|text| days(text, order)).collect::<Date32Array>()),
            Self::Timestamp(order) => Arc::new(
                cells.map(|text| micros(timestamp(text, order))).collect::<TimestampMicrosecondArray>(),
            ),
            Self::Instant => Arc::new(
                cells.map(instant).map(micros).collect::<TimestampMicrosecondArray>().with_timezone("UTC"),
            ),
            Self::FineTimestamp => Arc::new(
                cells.map(|text| nanos(timestamp(text, Plain))).collect::<TimestampNanosecondArray>(),
            ),
            Self::FineInstant => Arc::new(
                cells.map(instant).map(nanos).collect::<TimestampNanosecondArray>().with_timezone("UTC"),
            ),
            Self::Integers => Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(
                cells.map(|text| list(text, integer)),
            )),
            Self::Decimals => Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(
                cells.map(|text| list(text, |item| item.parse().ok())),
            )),
        }
    }
}

/// The readings that all of a column's values so far allow.
#[derive(Debug, Clone)]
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

    #[inline]
    pub(super) fn see(&mut self, line: u64, text: &str) {
        let (text, before) = (trimmed(text), self.possible.len());
        match self.possible[..] {
            [] => return,
            [Reading::Integer, ..] if self.witness.is_some() && integer(text).is_some() => return,
            [Reading::Decimal('.')] if self.witness.is_some() && is_plain_fraction(text) => return,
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
