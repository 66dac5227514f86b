//! Each function's results, from its accumulators.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Float64Array, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::accumulators::lesser;
use super::accumulators::{Accumulator, Accumulators};
use super::call::Formula;
use super::functions::{Function, Functions};
use super::moments::Exact;
use super::rows::tagged_float;
use super::spans::Spans;
use super::sums::Sums;
use crate::columns::{decimals, from_int64, nested, row_major};
use crate::kernels::{Bounds, exact_sum};

/// A column for each function, with a row for each span. The accumulators must be sealed.
pub(super) fn results(
    functions: &Functions,
    accumulators: &Accumulators,
    spans: Spans,
) -> Result<Vec<ArrayRef>, ArrowError> {
    // All the statistics of one set of values are read together, in the order of their functions.
    let mut statistics = HashMap::new();
    let result = |function: &Function| -> Result<ArrayRef, ArrowError> {
        let own: Vec<_> = function.accumulators.iter().map(|&at| &accumulators.all[at]).collect();
        let greatest = function.call.formula == Formula::Max;
        let levels = function.call.formula.levels().map_or(&[][..], |levels| &levels.values);
        match own[..] {
            [Accumulator::Count(counts)] => Ok(Arc::new(Int64Array::from_iter_values(
                totals(counts, spans).into_iter().map(|count| count as i64),
            ))),
            [Accumulator::Sum(sums)] => sum(function, sums, spans),
            [Accumulator::Sum(sums), Accumulator::Count(counts)] => {
                Ok(mean(function, sums, &totals(counts, spans), spans))
            }
            [Accumulator::Extreme(least)] if function.working == DataType::Float64 => cast(
                &extremes(least, greatest, spans).map(|tag| tag.map(tagged_float)).collect::<Float64Array>(),
                &function.data_type,
            ),
            [Accumulator::Extreme(least)] => {
                from_int64(&extremes(least, greatest, spans).collect::<Int64Array>(), &function.data_type)
            }
            [Accumulator::WideExtreme(least)] => cast(
                &extremes(least, greatest, spans)
                    .collect::<Decimal128Array>()
                    .with_data_type(function.working.clone()),
                &function.data_type,
            ),
            [Accumulator::Picks(picks)] => picks.values(spans, &function.data_type),
            [Accumulator::Sketch(sketch)] => {
                listed(function, Arc::new(sketch.quantiles(spans, levels)), spans)
            }
            [Accumulator::Values(values)] => {
                let columns = statistics.entry(function.accumulators[0]).or_insert_with(|| {
                    let wanted = functions.statistics(function.accumulators[0]);
                    values.statistics(spans, &wanted, function.working == DataType::Float64).into_iter()
                });
                let own: Vec<_> =
                    columns.take(levels.len()).map(|column| Arc::new(column) as ArrayRef).collect();
                listed(function, row_major(&own)?, spans)
            }
            _ => moment(&function.call.formula, &own, spans)
                .ok_or_else(|| ArrowError::SchemaError("the saved state is of another kind".into())),
        }
    };
    functions.all.iter().map(result).collect()
}

fn totals(counts: &[u64], spans: Spans) -> Vec<u64> {
    spans.fold(0, |slot| counts[slot], |a, b| a + b)
}

fn extremes<T: Copy + Ord + std::ops::Not<Output = T>>(
    least: &[Option<T>],
    greatest: bool,
    spans: Spans,
) -> impl Iterator<Item = Option<T>> {
    let least = spans.fold(None, |slot| least[slot], lesser);
    least.into_iter().map(move |tag| tag.map(|tag| if greatest { !tag } else { tag }))
}

fn sum(function: &Function, sums: &Sums, spans: Spans) -> Result<ArrayRef, ArrowError> {
    let overflow =
        |room| ArrowError::ArithmeticOverflow(format!("the sum `{}` does not fit {room}", function.name));
    Ok(match &function.data_type {
        DataType::Float64 => {
            Arc::new(Float64Array::from(sums.map(spans, |_, terms| exact_sum::round(terms))))
        }
        DataType::Int64 => {
            let totals = sums.map(spans, |_, terms| i64::try_from(exact_sum::integer(terms)?).ok());
            Arc::new(Int64Array::from(
                totals.into_iter().collect::<Option<Vec<_>>>().ok_or_else(|| overflow("int64"))?,
            ))
        }
        decimal => {
            let totals =
                sums.map(spans, |_, terms| exact_sum::integer(terms).filter(|&units| decimals::fits(units)));
            let totals =
                totals.into_iter().collect::<Option<Vec<_>>>().ok_or_else(|| overflow("38 digits"))?;
            Arc::new(Decimal128Array::from(totals).with_data_type(decimal.clone()))
        }
    })
}

fn mean(function: &Function, sums: &Sums, counts: &[u64], spans: Spans) -> ArrayRef {
    let unit = decimals::scale(&function.working).map_or(1, decimals::unit) as f64;
    let means = sums.map(spans, |result, terms| exact_sum::quotient(terms, counts[result] as f64 * unit));
    let nulls = counts.contains(&0).then(|| counts.iter().map(|&count| count > 0).collect());
    Arc::new(Float64Array::new(means.into(), nulls))
}

/// A function's column from its values for each span and level.
fn listed(function: &Function, values: ArrayRef, spans: Spans) -> Result<ArrayRef, ArrowError> {
    let width = function.call.formula.levels().map_or(1, |levels| levels.values.len());
    let nulls = values.nulls().map(|nulls| nulls.iter().step_by(width).collect());
    nested::wrap(&function.data_type, values, &Bounds::Fixed { rows: spans.len(), width }, nulls)
}

/// `own` is the count, the sums of x and y, the products of x and y, and for a correlation their squares.
fn moment(formula: &Formula, own: &[&Accumulator], spans: Spans) -> Option<ArrayRef> {
    let (Accumulator::Count(counts), sums) = own.split_first()? else { return None };
    let exact = |accumulator: &&Accumulator| match accumulator {
        Accumulator::Sum(sums) => Some(sums.map(spans, |_, terms| Exact::of(terms))),
        Accumulator::Products(products) => Some(products.totals(spans)),
        _ => None,
    };
    let sums = sums.iter().map(exact).collect::<Option<Vec<_>>>()?;
    let value = |result: usize, count: u64| {
        let sum = |at: usize| sums.get(at)?[result].as_ref();
        let rows = Exact::whole(count.into());
        let pairs = Exact::whole(u128::from(count) * u128::from(count - 1));
        let comoment = |x, y, products| Some(&rows * sum(products)? - sum(x)? * sum(y)?);
        let both = comoment(0, 1, 2)?;
        Some(match formula {
            Formula::Deviation => both.root_over(&pairs),
            Formula::StandardError => both.root_over(&(&pairs * &rows)),
            Formula::Correlation => {
                both.signum() * (&both * &both).root_over(&(&comoment(0, 0, 3)? * &comoment(1, 1, 4)?))
            }
            _ => both.over(&pairs),
        })
    };
    let values = totals(counts, spans).into_iter().enumerate().map(|(result, count)| {
        (count > 1).then(|| value(result, count).filter(|value| !value.is_nan()).unwrap_or(f64::NAN))
    });
    Some(Arc::new(values.collect::<Float64Array>()))
}
