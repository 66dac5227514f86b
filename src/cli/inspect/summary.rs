//! What `inspect` says of one column. The values of lists are taken together.

use std::collections::HashMap;
use std::fmt;

use indicatif::HumanCount;
use sortilege::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use sortilege::arrow::compute::{cast, filter, is_not_null, max, min};
use sortilege::arrow::datatypes::{DataType, Field, Int64Type};
use sortilege::arrow::error::ArrowError;
use sortilege::arrow::util::display::{ArrayFormatter, FormatOptions, array_value_to_string};
use sortilege::columns::{doubles, from_int64, is_time, nested};
use sortilege::connectors::printable;

use super::histogram::Histogram;

/// Beyond this many different values, none are counted.
const MOST_DISTINCT: usize = 100_000;
const MOST_SHOWN: usize = 10;
const BAR: u64 = 40;

pub(super) struct Summary {
    leaf: DataType,
    nulls: u64,
    /// For a list column, its elements, and how many of them are null.
    elements: Option<(u64, u64)>,
    values: Values,
}

enum Values {
    Numbers(Numbers),
    /// How often each came, unless there are too many.
    Labels(Option<HashMap<String, u64>>),
}

struct Numbers {
    finite: u64,
    others: u64,
    mean: f64,
    range: (f64, f64),
    /// The same for integers and times, which a float would round.
    exact: Option<(i64, i64)>,
    histogram: Histogram,
}

impl Summary {
    pub(super) fn new(field: &Field) -> Self {
        let leaf = nested::leaf_type(field.data_type()).clone();
        let values = match leaf.is_numeric() || is_time(&leaf) {
            true => {
                let range = (f64::INFINITY, f64::NEG_INFINITY);
                let histogram = Histogram::new(leaf.is_integer() || is_time(&leaf));
                Values::Numbers(Numbers { finite: 0, others: 0, mean: 0.0, range, exact: None, histogram })
            }
            false => Values::Labels(Some(HashMap::new())),
        };
        Self { elements: nested::item(field.data_type()).map(|_| (0, 0)), leaf, nulls: 0, values }
    }

    pub(super) fn add(&mut self, column: &ArrayRef) -> Result<(), ArrowError> {
        self.nulls += column.logical_null_count() as u64;
        let leaves = nested::flatten(&filter(column, &is_not_null(column)?)?)?;
        if let Some((count, nulls)) = &mut self.elements {
            *count += leaves.len() as u64;
            *nulls += leaves.logical_null_count() as u64;
        }
        let leaves = filter(&leaves, &is_not_null(&leaves)?)?;
        match &mut self.values {
            Values::Numbers(numbers) => numbers.add(&leaves)?,
            Values::Labels(None) => {}
            Values::Labels(Some(counts)) => {
                let texts = ArrayFormatter::try_new(&leaves, &FormatOptions::new())?;
                (0..leaves.len())
                    .for_each(|row| *counts.entry(texts.value(row).to_string()).or_default() += 1);
                if counts.len() > MOST_DISTINCT {
                    self.values = Values::Labels(None);
                }
            }
        }
        Ok(())
    }

    /// A whole number as a value of the column.
    fn whole(&self, value: i64) -> String {
        let time = from_int64(&Int64Array::from(vec![value]), &self.leaf)
            .and_then(|time| array_value_to_string(&time, 0));
        time.ok().filter(|_| is_time(&self.leaf)).unwrap_or_else(|| value.to_string())
    }
}

impl Numbers {
    fn add(&mut self, values: &ArrayRef) -> Result<(), ArrowError> {
        let mut values = values.clone();
        if is_time(values.data_type())
            || (values.data_type().is_integer() && *values.data_type() != DataType::UInt64)
        {
            values = cast(&values, &DataType::Int64)?;
            let own = min(values.as_primitive::<Int64Type>()).zip(max(values.as_primitive::<Int64Type>()));
            self.exact = self.exact.into_iter().chain(own).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        }
        let values = doubles(&values)?;
        let finite = || values.values().iter().copied().filter(|value| value.is_finite());
        let count = finite().count() as u64;
        self.finite += count;
        self.others = self.others + values.len() as u64 - count;
        if count > 0 {
            let share = 1.0 / self.finite as f64;
            self.mean =
                self.mean * (1.0 - count as f64 * share) + finite().map(|value| value * share).sum::<f64>();
            self.range =
                finite().fold(self.range, |(least, greatest), value| (least.min(value), greatest.max(value)));
            self.histogram.add(finite(), self.range.0, self.range.1);
        }
        Ok(())
    }
}

/// To six significant digits.
fn short(value: f64) -> String {
    format!("{:?}", format!("{value:.5e}").parse().unwrap_or(value)).trim_end_matches(".0").into()
}

fn bars(f: &mut fmt::Formatter<'_>, rows: &[(String, u64)]) -> fmt::Result {
    let width = rows.iter().map(|(label, _)| label.chars().count()).max().unwrap_or(0);
    let most = rows.iter().map(|&(_, count)| count).max().unwrap_or(1);
    rows.iter().try_for_each(|(label, count)| {
        writeln!(
            f,
            "  {label:>width$} |{} {}",
            "#".repeat((count * BAR).div_ceil(most) as usize),
            HumanCount(*count)
        )
    })
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "  null: {}", HumanCount(self.nulls))?;
        if let Some((count, nulls)) = self.elements {
            write!(f, "; elements: {}, of which null: {}", HumanCount(count), HumanCount(nulls))?;
        }
        match &self.values {
            Values::Labels(None) => writeln!(f, "; distinct: over {}", HumanCount(MOST_DISTINCT as u64)),
            Values::Labels(Some(counts)) => {
                writeln!(f, "; distinct: {}", HumanCount(counts.len() as u64))?;
                let mut common: Vec<_> = counts.iter().collect();
                common.sort_unstable_by_key(|&(label, count)| (std::cmp::Reverse(count), label));
                bars(
                    f,
                    &common
                        .into_iter()
                        .take(MOST_SHOWN)
                        .map(|(label, &count)| (printable(label), count))
                        .collect::<Vec<_>>(),
                )
            }
            Values::Numbers(Numbers { finite, others, mean, range, exact, histogram }) => {
                if *others > 0 {
                    write!(f, "; NaN or infinite: {}", HumanCount(*others))?;
                }
                if *finite == 0 {
                    return writeln!(f);
                }
                let label =
                    |value: f64| if exact.is_some() { self.whole(value as i64) } else { short(value) };
                let (least, greatest) = exact.map_or((short(range.0), short(range.1)), |exact| {
                    (self.whole(exact.0), self.whole(exact.1))
                });
                let mean = if is_time(&self.leaf) { label(*mean) } else { short(*mean) };
                writeln!(f, "\n  min: {least}; mean: {mean}; max: {greatest}")?;
                bars(f, &histogram.bins().map(|(start, count)| (label(start), count)).collect::<Vec<_>>())
            }
        }
    }
}
