//! The aggregate functions: what each accumulates, and how it gets its result from that.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array, Int64Array, new_empty_array};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;

use crate::columns::{doubles, from_int64, is_time, nested};
use crate::expression::Expression;
use crate::expression::syntax::{self, Syntax};
use crate::kernels::exact_sum::{self, Term};
use crate::step::{Batch, Binder, Expressions, Problem, RowStatus, SettingError, Unknown};

const NAMES: [&str; 9] = ["count", "sum", "mean", "avg", "min", "max", "quantile", "median", "tail_mean"];

/// What an accumulator keeps of its argument's values, as terms (tag, amount).
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kept {
    /// Their number, under tag 0.
    Count,
    /// The terms of their exact sum.
    Sum,
    /// The least, as a tag.
    Min,
    Max,
    /// Each as a tag, with how often it came.
    Values,
}

/// A float as an integer of the same order, and back. NaN is the greatest.
#[inline]
pub(super) fn ordered(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

#[derive(Debug, Clone, Copy)]
enum Formula {
    Count,
    Sum,
    Mean,
    Min,
    Max,
    Quantile(f64),
    TailMean(f64),
}

struct Function {
    name: String,
    formula: Formula,
    /// Its accumulators; the same one twice if it needs only one.
    accumulators: [usize; 2],
    float: bool,
    data_type: DataType,
}

/// All of a step's functions, which share arguments and accumulators where they can.
#[derive(Default)]
pub(super) struct Functions {
    /// With the name of the first function that has each. Numbers are int64 or float64.
    arguments: Vec<(String, Expression)>,
    /// Each with its argument, which a count of rows lacks.
    pub(super) accumulators: Vec<(Kept, Option<usize>)>,
    functions: Vec<Function>,
}

fn position_or_push<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|other| *other == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

impl Functions {
    pub(super) fn bind(binder: &mut Binder, columns: &Expressions) -> Result<Self, SettingError> {
        let mut all = Self::default();
        let mut seen = Vec::new();
        for (name, text) in columns.iter() {
            let (formula, argument) = Self::parse(&text).map_err(|problem| problem.at("columns"))?;
            let mut index = None;
            let mut float = false;
            let mut given = DataType::Null;
            if let Some(argument) = &argument {
                let mut expression = Expression::bind_syntax(binder, "columns", argument)?;
                given = expression.data_type.clone();
                float = given.is_null() || (given.is_numeric() && !given.is_integer());
                let whole = given.is_integer() || given == DataType::Boolean;
                let time = is_time(&given) && matches!(formula, Formula::Min | Formula::Max);
                let counted = matches!(formula, Formula::Count);
                if !(float || whole || time || counted) {
                    let column = if let Syntax::Column(column) = argument {
                        binder.schema.field_with_name(column).ok()
                    } else {
                        None
                    };
                    return Err(Binder::wrong_type(
                        "columns",
                        column.unwrap_or(&Field::new(text, given, true)),
                        "numbers",
                    ));
                }
                if !counted {
                    expression = expression
                        .converted(if float { &DataType::Float64 } else { &DataType::Int64 }, true)
                        .map_err(|p| p.at("columns"))?;
                }
                index = Some(position_or_push(&mut seen, format!("{argument:?} {}", expression.data_type)));
                all.arguments.extend((seen.len() > all.arguments.len()).then(|| (name.clone(), expression)));
            }
            let (kept, data_type) = match formula {
                Formula::Count => ([Kept::Count; 2], DataType::Int64),
                Formula::Sum => ([Kept::Sum; 2], if float { DataType::Float64 } else { DataType::Int64 }),
                Formula::Mean => ([Kept::Sum, Kept::Count], DataType::Float64),
                Formula::Min => ([Kept::Min; 2], given),
                Formula::Max => ([Kept::Max; 2], given),
                Formula::Quantile(_) | Formula::TailMean(_) => ([Kept::Values; 2], DataType::Float64),
            };
            let data_type =
                if data_type.is_null() || data_type.is_decimal() { DataType::Float64 } else { data_type };
            binder.add("columns", Field::new(name, data_type.clone(), true))?;
            let accumulators = kept.map(|kept| position_or_push(&mut all.accumulators, (kept, index)));
            all.functions.push(Function { name: name.clone(), formula, accumulators, float, data_type });
        }
        Ok(all)
    }

    fn parse(text: &str) -> Result<(Formula, Option<Syntax>), Problem> {
        let invalid = |problem: &str| Problem::Invalid(format!("`{text}` {problem}"));
        let (name, arguments) = match syntax::parse(text)? {
            Syntax::Call(name, arguments) if name.starts_with(char::is_alphabetic) => (name, arguments),
            _ => return Err(invalid("is not one aggregate function; combine results in a `derive` step")),
        };
        let level = |level: &Syntax| {
            let level = if let Syntax::Literal(value) = level {
                doubles(value).ok().and_then(|value| value.iter().next()?)
            } else {
                None
            };
            level
                .filter(|level| (0.0..=1.0).contains(level))
                .ok_or_else(|| invalid("needs a number from 0 to 1 as its second argument"))
        };
        let formula = match (name.as_str(), &arguments[..]) {
            ("count", [] | [_]) => Formula::Count,
            ("sum", [_]) => Formula::Sum,
            ("mean" | "avg", [_]) => Formula::Mean,
            ("min", [_]) => Formula::Min,
            ("max", [_]) => Formula::Max,
            ("median", [_]) => Formula::Quantile(0.5),
            ("quantile", [_, q]) => Formula::Quantile(level(q)?),
            ("tail_mean", [_, q]) => Formula::TailMean(level(q)?),
            _ if NAMES.contains(&name.as_str()) => return Err(invalid("has the wrong number of arguments")),
            _ => return Err(Unknown::new("aggregate function", &name, NAMES).into()),
        };
        Ok((formula, arguments.into_iter().next()))
    }

    /// The values of the arguments.
    pub(super) fn evaluate(
        &self,
        batch: &Batch,
        status: &mut RowStatus,
    ) -> Result<Vec<ArrayRef>, ArrowError> {
        self.arguments.iter().map(|(name, expression)| expression.evaluate(batch, name, status)).collect()
    }

    /// The values of the arguments for no rows.
    pub(super) fn no_arguments(&self) -> Vec<ArrayRef> {
        self.arguments.iter().map(|(_, expression)| new_empty_array(&expression.data_type)).collect()
    }

    /// From the lowest to the highest quantile that is read of an accumulator's values.
    pub(super) fn levels(&self, accumulator: usize) -> (f64, f64) {
        let readers = self.functions.iter().filter(|function| function.accumulators[0] == accumulator);
        readers.fold((1.0, 0.0), |(low, high): (f64, f64), function| match function.formula {
            Formula::Quantile(level) => (low.min(level), high.max(level)),
            Formula::TailMean(level) => (low.min(level), 1.0),
            _ => (low, high),
        })
    }

    pub(super) fn len(&self) -> usize {
        self.functions.len()
    }

    /// The bits of one function's result, from the terms of each accumulator in order of tag.
    /// An integer sum that overflows is `None`, which it cannot be otherwise.
    #[inline]
    pub(super) fn result(&self, function: usize, terms: &[Vec<Term>]) -> Option<u64> {
        let Function { formula, accumulators: [first, second], float, .. } = self.functions[function];
        let own = &terms[first][..];
        let number = |tag: i64| if float { f64::from_bits(ordered(tag) as u64) } else { tag as f64 };
        let count = |terms: &[Term]| terms.iter().map(|term| term.1 as u64).sum::<u64>();
        let extreme =
            |term: Option<&Term>| term.map(|&(tag, _)| if float { ordered(tag) } else { tag } as u64);
        match formula {
            Formula::Count => Some(count(own)),
            Formula::Sum if float => Some(exact_sum::round(own).to_bits()),
            Formula::Sum => i64::try_from(exact_sum::integer(own)?).ok().map(|sum| sum as u64),
            Formula::Mean => Some(count(&terms[second]))
                .filter(|&n| n > 0)
                .map(|n| (exact_sum::round(own) / n as f64).to_bits()),
            Formula::Min => extreme(own.first()),
            Formula::Max => extreme(own.last()),
            Formula::Quantile(level) => quantile(own, count(own), level, number).map(f64::to_bits),
            Formula::TailMean(level) => {
                let threshold = quantile(own, count(own), level, number)?;
                let tail = &own[own.partition_point(|&(tag, _)| number(tag) < threshold)..];
                let weighted = tail.iter().map(|&(tag, times)| (exact_sum::term(number(tag)), times));
                let terms: Vec<_> = weighted
                    .map(|((exponent, amount), times)| (exponent, i128::from(amount) * times))
                    .collect();
                Some((exact_sum::round(&terms) / count(tail) as f64).to_bits())
            }
        }
    }

    /// One function's column from the bits of its results.
    pub(super) fn column(&self, function: usize, bits: Int64Array) -> Result<ArrayRef, ArrowError> {
        let Function { name, formula, float, data_type, .. } = &self.functions[function];
        let is_float = *data_type == DataType::Float64 || (*float && !matches!(formula, Formula::Count));
        if matches!(formula, Formula::Sum) && bits.null_count() > 0 {
            return Err(ArrowError::ArithmeticOverflow(format!("the sum `{name}` does not fit int64")));
        }
        let (_, values, nulls) = bits.into_parts();
        let values: ArrayRef = match is_float {
            true => Arc::new(Float64Array::new(values.into_inner().into(), None)),
            false => Arc::new(Int64Array::new(values, None)),
        };
        from_int64(&nested::with_nulls(values, nulls)?, data_type)
    }
}

/// The ranks of the two values on either side of a quantile, and how far it is from the first.
pub(super) fn ranks(last: u64, level: f64) -> ([u64; 2], f64) {
    let rank = last as f64 * level;
    ([rank.floor() as u64, rank.ceil() as u64], rank.fract())
}

/// Interpolates linearly between the two nearest values, as NumPy does by default.
fn quantile(values: &[Term], count: u64, level: f64, number: impl Fn(i64) -> f64) -> Option<f64> {
    let (ranks, share) = ranks(count.checked_sub(1)?, level);
    let [low, high] = ranks.map(|rank| {
        let mut passed = 0;
        let found = values.iter().find(|&&(_, times)| {
            passed += times as u64;
            passed > rank
        });
        found.map_or(f64::NAN, |&(tag, _)| number(tag))
    });
    Some(match high - low {
        _ if low == high => low,
        gap if gap.is_finite() => {
            if share < 0.5 {
                low + gap * share
            } else {
                high - gap * (1.0 - share)
            }
        }
        _ => low * (1.0 - share) + high * share,
    })
}
