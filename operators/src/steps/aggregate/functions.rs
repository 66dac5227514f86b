//! Binds calls of aggregate functions to arguments and accumulators, which they share where they can.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::{DataType, Field};
use arrow::util::display::array_value_to_string;

use super::accumulators::{Kind, Recipe};
use super::call::{Call, Formula};
use super::picks::Prefer;
use super::ranks::Statistic;
use crate::columns::{decimals, groups, is_time, nested};
use crate::expression::syntax::Syntax;
use crate::expression::{Expression, Footprint};
use crate::fault::Fault;
use crate::step::{BadRow, Batch, Binder, RowStatus, SettingError, StepError};

pub(super) struct Function {
    /// The column that it is part of.
    pub(super) name: String,
    pub(super) call: Call,
    pub(super) accumulators: Vec<usize>,
    /// The type of its first argument as it is written, and as it is accumulated.
    pub(super) given: DataType,
    pub(super) working: DataType,
    pub(super) data_type: DataType,
}

struct Argument {
    /// The first column that has it.
    name: String,
    text: String,
    expression: Expression,
    /// Its truth values before they become numbers. A sum of those only has to count them.
    truths: Option<Expression>,
}

/// Stops a function from skipping the periods that an earlier aggregate found empty.
struct GapGuard {
    column: String,
    /// True for a row that would be skipped.
    skipped: Expression,
    period: Vec<String>,
}

/// How an argument is accumulated.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// Any type, as it is.
    Any,
    /// Numbers as int64, float64 or 128-bit decimals.
    Exact,
    /// The same, and times as int64.
    Ordered,
    /// Numbers as int64 or float64.
    Narrow,
    Float,
}

#[derive(Default)]
pub(super) struct Functions {
    pub(super) all: Vec<Function>,
    pub(super) recipes: Vec<Recipe>,
    pub(super) footprint: Footprint,
    arguments: Vec<Argument>,
    guards: Vec<GapGuard>,
}

impl Functions {
    /// All that is read from the values which one accumulator keeps, in the order of the functions.
    pub(super) fn statistics(&self, accumulator: usize) -> Vec<Statistic> {
        let readers = self.all.iter().filter(|function| function.accumulators == [accumulator]);
        readers.flat_map(Function::statistics).collect()
    }

    /// Adds a function that is part of the column `name`.
    pub(super) fn bind(&mut self, binder: &mut Binder, name: &str, call: Call) -> Result<(), SettingError> {
        let read_before = binder.declared.reads.len();
        let types = call
            .arguments
            .iter()
            .map(|argument| Ok(Expression::bind_syntax(binder, "columns", argument)?.data_type));
        let types = types.collect::<Result<Vec<_>, SettingError>>()?;
        self.guard(binder, &call, read_before)?;
        let given = match types.first() {
            Some(DataType::Dictionary(_, values)) => values.as_ref().clone(),
            other => other.cloned().unwrap_or(DataType::Null),
        };
        let accumulators = self.accumulators(binder, name, &call, &types)?;
        let first = self.recipes[accumulators[0]].arguments.first();
        let working = first.map_or(DataType::Null, |&at| self.arguments[at].expression.data_type.clone());
        let data_type = match &call.formula {
            Formula::Count => DataType::Int64,
            Formula::Sum if given.is_integer() => DataType::Int64,
            Formula::Sum => working.clone(),
            Formula::Min | Formula::Max if working == DataType::Float64 && !given.is_floating() => {
                DataType::Float64
            }
            Formula::Min
            | Formula::Max
            | Formula::First
            | Formula::Last
            | Formula::ArgMin
            | Formula::ArgMax => given.clone(),
            other if other.levels().is_some_and(|levels| levels.listed) => {
                DataType::new_list(DataType::Float64, true)
            }
            _ => DataType::Float64,
        };
        self.all.push(Function { name: name.into(), call, accumulators, given, working, data_type });
        Ok(())
    }

    /// The accumulators that a call needs, in the order in which its result reads them.
    fn accumulators(
        &mut self,
        binder: &mut Binder,
        name: &str,
        call: &Call,
        types: &[DataType],
    ) -> Result<Vec<usize>, SettingError> {
        let one = || Syntax::Literal(Arc::new(Int64Array::from(vec![1])));
        let plain = |at: usize| call.arguments[at].clone();
        let filtered = |at: usize| call.filtered(plain(at));
        // A pair counts only if both of its values are there.
        let paired = |at: usize| {
            Syntax::call("if", [Syntax::call("is null", [plain(1 - at)]), Syntax::null(), filtered(at)])
        };
        let wide = types.first().is_some_and(|given| exact_type(given).is_decimal());

        let moments = if types.iter().all(|given| exact_type(given) == DataType::Int64) {
            Use::Narrow
        } else {
            Use::Float
        };
        let (arguments, wanted): (Vec<_>, &[(Kind, &[usize])]) = match &call.formula {
            Formula::Count if call.arguments.is_empty() && call.filter.is_none() => {
                (vec![], &[(Kind::Count, &[])])
            }
            Formula::Count if call.arguments.is_empty() => {
                (vec![(call.filtered(one()), Use::Any)], &[(Kind::Count, &[0])])
            }
            Formula::Count => (vec![(filtered(0), Use::Any)], &[(Kind::Count, &[0])]),
            Formula::Sum => (vec![(filtered(0), Use::Exact)], &[(Kind::Sum, &[0])]),
            Formula::Mean => (vec![(filtered(0), Use::Exact)], &[(Kind::Sum, &[0]), (Kind::Count, &[0])]),
            Formula::Min | Formula::Max => (
                vec![(filtered(0), Use::Ordered)],
                &[(Kind::Extreme { greatest: call.formula == Formula::Max, wide }, &[0])],
            ),
            Formula::Variance | Formula::Deviation | Formula::StandardError => (
                vec![(filtered(0), moments)],
                &[(Kind::Count, &[0]), (Kind::Sum, &[0]), (Kind::Sum, &[0]), (Kind::Products, &[0, 0])],
            ),
            Formula::Covariance | Formula::Correlation => {
                const PAIR: [(Kind, &[usize]); 6] = [
                    (Kind::Count, &[0]),
                    (Kind::Sum, &[0]),
                    (Kind::Sum, &[1]),
                    (Kind::Products, &[0, 1]),
                    (Kind::Products, &[0, 0]),
                    (Kind::Products, &[1, 1]),
                ];
                (
                    vec![(paired(0), moments), (paired(1), moments)],
                    &PAIR[..if call.formula == Formula::Covariance { 4 } else { 6 }],
                )
            }
            Formula::First => (
                vec![(plain(0), Use::Any), (call.filtered(one()), Use::Ordered)],
                &[(Kind::Picks(Prefer::Least), &[0, 1])],
            ),
            Formula::Last => (
                vec![(plain(0), Use::Any), (call.filtered(one()), Use::Ordered)],
                &[(Kind::Picks(Prefer::Last), &[0, 1])],
            ),
            Formula::ArgMin => (
                vec![(plain(0), Use::Any), (paired(1), Use::Ordered)],
                &[(Kind::Picks(Prefer::Least), &[0, 1])],
            ),
            Formula::ArgMax => (
                vec![(plain(0), Use::Any), (paired(1), Use::Ordered)],
                &[(Kind::Picks(Prefer::Greatest), &[0, 1])],
            ),
            Formula::Quantile(_) | Formula::TailMean(_) => {
                (vec![(filtered(0), Use::Narrow)], &[(Kind::Values, &[0])])
            }
            Formula::ApproxQuantile(_) => (vec![(filtered(0), Use::Float)], &[(Kind::Sketch, &[0])]),
        };

        let mut positions = Vec::new();
        for (at, (syntax, usage)) in arguments.into_iter().enumerate() {
            let data_type = types.get(at).map_or(Ok(None), |given| {
                working_type(binder, &call.arguments[at], given, usage).map(Some)
            })?;
            positions.push(self.argument(binder, name, &syntax, data_type)?);
        }
        let recipe = |&(kind, own): &(Kind, &[usize])| {
            let recipe = Recipe { kind, arguments: own.iter().map(|&at| positions[at]).collect() };
            self.recipes.iter().position(|other| *other == recipe).unwrap_or_else(|| {
                self.recipes.push(recipe);
                self.recipes.len() - 1
            })
        };
        Ok(wanted.iter().map(recipe).collect())
    }

    fn argument(
        &mut self,
        binder: &mut Binder,
        name: &str,
        syntax: &Syntax,
        data_type: Option<DataType>,
    ) -> Result<usize, SettingError> {
        let mut expression = Expression::bind_syntax(binder, "columns", syntax)?;
        let truths = Some(expression.clone())
            .filter(|given| given.data_type == DataType::Boolean && data_type == Some(DataType::Int64));
        if let Some(data_type) = data_type.filter(|data_type| !data_type.is_null()) {
            expression = expression.converted(&data_type, true).map_err(|problem| problem.at("columns"))?;
        }
        let text = format!("{syntax:?} {}", expression.data_type);
        Ok(self.arguments.iter().position(|other| other.text == text).unwrap_or_else(|| {
            self.footprint.add(&expression.footprint, 1);
            self.arguments.push(Argument { name: name.into(), text, expression, truths });
            self.arguments.len() - 1
        }))
    }

    /// Counts, sums and the extreme of all are right without the empty periods. Other results are not.
    fn guard(&mut self, binder: &mut Binder, call: &Call, read_before: usize) -> Result<(), SettingError> {
        let Some(gap) = binder.lineage.gap_in(&binder.declared.reads[read_before..]).cloned() else {
            return Ok(());
        };
        let is_there = |name: &String| binder.schema.index_of(name).is_ok();
        let harmless = match call.formula {
            Formula::Count
            | Formula::Sum
            | Formula::Max
            | Formula::ArgMax
            | Formula::First
            | Formula::Last => true,
            Formula::Min | Formula::ArgMin => gap.is_minimum,
            _ => false,
        };
        if harmless || !is_there(&gap.origin) {
            return Ok(());
        }
        let period: Vec<_> = gap.period.into_iter().filter(is_there).collect();
        let is_null = |value: Syntax| Syntax::call("is null", [value]);
        let missing = call.arguments.iter().cloned().map(is_null).reduce(|a, b| Syntax::call("or", [a, b]));
        let skipped =
            Syntax::call("and", [is_null(Syntax::Column(gap.origin)), missing.unwrap_or_else(Syntax::null)]);
        let skipped = Expression::bind_syntax(binder, "columns", &call.filtered(skipped))?;
        binder.declared.reads.extend(period.iter().cloned());
        self.guards.push(GapGuard { column: gap.column, skipped, period });
        Ok(())
    }

    /// The values of the arguments.
    pub(super) fn evaluate(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        for GapGuard { column, skipped, period } in &self.guards {
            let skipped = skipped.evaluate(batch, column, &mut RowStatus::new(batch.rows()))?;
            if let Some(row) = nested::rows_that_are(true, &skipped).set_indices().next() {
                let key = |name: &String| {
                    Ok(format!(
                        "{name} = {}",
                        array_value_to_string(&groups::plain(batch.column(name)?)?, row)?
                    ))
                };
                let keys = period.iter().map(key).collect::<Result<Vec<_>, StepError>>()?;
                let period = if keys.is_empty() { "this one".into() } else { keys.join(", ") };
                return Err(StepError::Fatal(BadRow {
                    row,
                    column: column.clone(),
                    fault: Fault::EmptyPeriod { period },
                }));
            }
        }
        let is_only_summed = |at: usize| {
            let mut readers = self.recipes.iter().filter(|recipe| recipe.arguments.contains(&at));
            readers.all(|recipe| matches!(recipe.kind, Kind::Sum | Kind::Count))
        };
        let values =
            self.arguments.iter().enumerate().map(|(at, Argument { name, expression, truths, .. })| {
                truths
                    .as_ref()
                    .filter(|_| is_only_summed(at))
                    .unwrap_or(expression)
                    .evaluate(batch, name, status)
            });
        Ok(values.collect::<Result<_, _>>()?)
    }
}

impl Function {
    /// What it reads from sorted values.
    fn statistics(&self) -> Vec<Statistic> {
        match &self.call.formula {
            Formula::Quantile(levels) => levels.values.iter().copied().map(Statistic::Quantile).collect(),
            Formula::TailMean(levels) => levels.values.iter().copied().map(Statistic::TailMean).collect(),
            _ => Vec::new(),
        }
    }
}

/// The type that holds every value of a numeric type.
fn exact_type(given: &DataType) -> DataType {
    match given {
        DataType::Dictionary(_, values) => exact_type(values),
        DataType::UInt64 => decimals::widest(0),
        _ if let Some(scale) = decimals::scale(given) => decimals::widest(scale),
        _ if given.is_null() || (given.is_numeric() && !given.is_integer()) => DataType::Float64,
        _ => DataType::Int64,
    }
}

fn working_type(
    binder: &Binder,
    syntax: &Syntax,
    given: &DataType,
    usage: Use,
) -> Result<DataType, SettingError> {
    let given = if let DataType::Dictionary(_, values) = given { values } else { given };
    let is_number = given.is_numeric() || given.is_null() || *given == DataType::Boolean;
    match (usage, exact_type(given)) {
        (Use::Any, _) => Ok(given.clone()),
        (Use::Ordered, exact) if is_time(given) => Ok(exact),
        _ if !is_number => {
            let column = if let Syntax::Column(name) = syntax {
                binder.schema.field_with_name(name).ok()
            } else {
                None
            };
            Err(Binder::wrong_type(
                "columns",
                column.unwrap_or(&Field::new("the argument", given.clone(), true)),
                "numbers",
            ))
        }
        (Use::Exact | Use::Ordered, exact) | (Use::Narrow, exact @ DataType::Int64) => Ok(exact),
        _ => Ok(DataType::Float64),
    }
}
