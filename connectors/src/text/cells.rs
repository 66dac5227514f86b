//! The spellings of one value in a cell of text.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use std::str::FromStr;

use self::DateOrder::{DayFirst, MonthFirst, Plain};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum DateOrder {
    /// The year comes first, or the month has a name.
    Plain,
    DayFirst,
    MonthFirst,
}

/// What other programs write for a missing value. In a column of text it stays text.
pub(super) fn is_missing(text: &str) -> bool {
    text.is_empty()
        || (text.len() <= 4
            && ["na", "n/a", "#n/a", "null", "none", "\\n"]
                .iter()
                .any(|word| word.eq_ignore_ascii_case(text)))
}

/// Nearly all cells have nothing to trim, which two bytes show.
#[inline(always)]
pub(super) fn trimmed(cell: &str) -> &str {
    let visible = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_graphic);
    if visible(cell.as_bytes().first()) && visible(cell.as_bytes().last()) { cell } else { cell.trim() }
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    [false, true].into_iter().find(|truth| text.eq_ignore_ascii_case(if *truth { "true" } else { "false" }))
}

/// A code such as 007 is not a number.
fn is_padded(text: &str) -> bool {
    matches!(text.as_bytes(), [first, second, ..] if (*first == b'0') & second.is_ascii_digit())
}

/// The usual form of a decimal, which is quicker to recognize than to parse.
#[inline(always)]
pub(super) fn is_plain_fraction(text: &str) -> bool {
    // One pass with no branch on the sign or the point, which would be mispredicted.
    let bytes = text.as_bytes();
    let count = |(digits, points), byte: &u8| {
        (digits + usize::from(byte.is_ascii_digit()), points + usize::from(*byte == b'.'))
    };
    let (digits, points) = bytes.iter().fold((0, 0), count);
    let sign = usize::from(bytes.first() == Some(&b'-'));
    points == 1 && digits > 0 && sign + digits + 1 == bytes.len() && !is_padded(text)
}

/// The same for an integer.
#[inline(always)]
pub(super) fn is_plain_integer(text: &str) -> bool {
    (1..=18).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit()) && !is_padded(text)
}

#[inline(always)]
pub(super) fn integer(text: &str) -> Option<i64> {
    text.parse().ok().filter(|_| !is_padded(text))
}

/// A whole number that int64 may not hold, such as a long id, if it has at most this many digits.
pub(super) fn whole<T: FromStr>(text: &str, digits: u8) -> Option<T> {
    text.parse()
        .ok()
        .filter(|_| !is_padded(text) && text.trim_start_matches(['-', '+']).len() <= digits.into())
}

#[inline]
pub(super) fn decimal(text: &str, mark: char) -> Option<f64> {
    // Digits alone that no int64 holds are an identifier, which a float would change.
    if is_padded(text)
        || (text.len() > 18 && text.bytes().all(|byte| byte.is_ascii_digit()) && integer(text).is_none())
    {
        return None;
    }
    if let Some(plain) =
        lexical_core::parse(text.as_bytes()).ok().filter(|_| mark == '.' || !text.contains('.'))
    {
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

pub(super) fn days(text: &str, order: DateOrder) -> Option<i32> {
    date(text, order)
        .filter(|(_, rest)| rest.is_empty())
        .map(|(date, _)| (date - NaiveDate::default()).num_days() as i32)
}

pub(super) fn timestamp(text: &str, order: DateOrder) -> Option<DateTime<Utc>> {
    let (date, rest) = date(text, order)?;
    let time = match rest.trim_start_matches([' ', 'T', ',']) {
        "" => NaiveTime::MIN,
        time => ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]
            .iter()
            .find_map(|format| NaiveTime::parse_from_str(time, format).ok())?,
    };
    Some(NaiveDateTime::new(date, time).and_utc())
}

pub(super) fn instant(text: &str) -> Option<DateTime<Utc>> {
    let parsed = DateTime::parse_from_rfc3339(text)
        .or_else(|_| DateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f%#z"));
    parsed.ok().map(|time| time.to_utc())
}

pub(super) fn micros(time: Option<DateTime<Utc>>) -> Option<i64> {
    time.filter(|time| time.timestamp_subsec_nanos() % 1000 == 0).map(|time| time.timestamp_micros())
}

pub(super) fn nanos(time: Option<DateTime<Utc>>) -> Option<i64> {
    time?.timestamp_nanos_opt()
}

pub(super) fn list<T>(text: &str, element: fn(&str) -> Option<T>) -> Option<Vec<Option<T>>> {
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
