//! SQL scalar expressions, in DuckDB's dialect, over Arrow columns.
//!
//! `syntax` reduces the text to calls, and each call is then typed and compiled to a closure.

mod arithmetic;
mod exact;
mod footprint;
mod functions;
mod logic;
pub(crate) mod syntax;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, TimeUnit};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use parking_lot::Mutex;

pub(crate) use self::footprint::Footprint;
pub(crate) use self::logic::truth;
use self::syntax::Syntax;
use crate::Fault;
use crate::step::{Batch, Binder, Problem, RowStatus, SettingError, Unknown};

type Evaluated = Result<ArrayRef, ArrowError>;
type Compiled = Result<Expression, Problem>;

/// What an expression is evaluated on.
struct Scope<'a> {
    batch: &'a Batch,
    /// The rows whose value cannot be computed, which is then null.
    failures: Vec<(usize, String)>,
}

/// A typed expression.
#[derive(Clone)]
pub(crate) struct Expression {
    pub(crate) data_type: DataType,
    /// It is kept for whole expressions, as they are bound.
    pub(crate) footprint: Footprint,
    /// Its one value, if it is a literal.
    literal: Option<ArrayRef>,
    evaluate: Arc<dyn Fn(&mut Scope) -> Evaluated + Send + Sync>,
}

impl Expression {
    /// Compiles the text of `setting`.
    pub(crate) fn bind(binder: &mut Binder, setting: &str, text: &str) -> Result<Self, SettingError> {
        Self::bind_syntax(binder, setting, &syntax::parse(text).map_err(|problem| problem.at(setting))?)
    }

    pub(crate) fn bind_syntax(
        binder: &mut Binder,
        setting: &str,
        syntax: &Syntax,
    ) -> Result<Self, SettingError> {
        match syntax {
            Syntax::Column(name) => {
                let field = match binder.read(setting, name) {
                    Err(error) => match &*error.problem {
                        Problem::Unknown(unknown) => binder
                            .read(setting, unknown.respelled_column().ok_or_else(|| error.clone())?.0)?,
                        _ => return Err(error),
                    },
                    Ok(field) => field,
                };
                let name = field.name().clone();
                let column =
                    Self::new(field.data_type().clone(), move |scope| scope.batch.column(&name).cloned());
                Ok(Self { footprint: Footprint::of_column(field), ..column })
            }
            Syntax::Literal(value) => {
                Ok(Self { footprint: Footprint::of_literal(value), ..Self::constant(value.clone()) })
            }
            Syntax::Cast(inner, data_type, strict) => Self::bind_syntax(binder, setting, inner)?
                .converted(data_type, *strict)
                .map_err(|problem| problem.at(setting)),
            Syntax::Call(name, arguments) => {
                let read_before = binder.declared.reads.len();
                let compiled = arguments.iter().map(|argument| {
    let read_before = binder.declared.reads.len();
    let compiled = Self::bind_syntax(binder, setting, argument)?;
    // `least` skips a null, so an empty period would get the limit that is meant to cap it.
    Ok(match binder.lineage.gap_in(&binder.declared.reads[read_before..]) {
        Some(gap) if name == "least" => compiled.required(format!(
            "`{}` is null for an empty period, where `least` would give its other argument; give the aggregate that made it `if_empty = 0`, or coalesce it", gap.origin)),
        _ => compiled,
    })
});
                let compiled = compiled.collect::<Result<Vec<_>, _>>()?;
                let footprint = Self::footprint_of(&compiled);
                call(name, compiled).map(|result| Self { footprint, ..result }).map_err(|problem| {
                    let fields = binder.declared.reads[read_before..]
                        .iter()
                        .filter_map(|name| binder.schema.field_with_name(name).ok());
                    let notes = fields.map(Binder::type_note);
                    match problem {
                        Problem::Invalid(text) => {
                            Problem::Invalid(text + &notes.collect::<String>()).at(setting)
                        }
                        other => other.at(setting),
                    }
                })
            }
        }
    }

    /// Whether this is the name of a function or an operator.
    pub(crate) fn is_function(name: &str) -> bool {
        !matches!(call(name, Vec::new()), Err(Problem::Unknown(_))) || name.contains(' ') || name == "dow"
    }

    /// The value for each row. A row that fails is bad, under the name `column`.
    pub(crate) fn evaluate(&self, batch: &Batch, column: &str, status: &mut RowStatus) -> Evaluated {
        let mut scope = Scope { batch, failures: Vec::new() };
        let values = self.on(&mut scope)?;
        scope
            .failures
            .into_iter()
            .for_each(|(row, reason)| status.report(row, column, Fault::Expression(reason)));
        Ok(values)
    }

    fn new(data_type: DataType, evaluate: impl Fn(&mut Scope) -> Evaluated + Send + Sync + 'static) -> Self {
        Self { data_type, footprint: Footprint::default(), literal: None, evaluate: Arc::new(evaluate) }
    }

    /// That of several expressions together.
    pub(crate) fn footprint_of<'a>(expressions: impl IntoIterator<Item = &'a Self>) -> Footprint {
        let mut footprint = Footprint::default();
        expressions.into_iter().for_each(|expression| footprint.add(&expression.footprint, 1));
        footprint
    }

    /// The same value, with a null as a failure.
    fn required(self, reason: String) -> Self {
        Self::of(self.data_type.clone(), vec![self], move |values, scope| {
            if let Some(nulls) = values[0].logical_nulls() {
                scope.failures.extend((!nulls.inner()).set_indices().map(|row| (row, reason.clone())));
            }
            Ok(values[0].clone())
        })
    }

    /// The value is repeated for the longest batch so far, and the others take slices of that.
    fn constant(value: ArrayRef) -> Self {
        let repeated = Mutex::new(value.clone());
        let expression = Self::new(value.data_type().clone(), move |scope| {
            let (mut repeated, rows) = (repeated.lock(), scope.batch.rows());
            if repeated.len() < rows {
                *repeated = take(&*repeated, &UInt32Array::from_value(0, rows), None)?;
            }
            Ok(repeated.slice(0, rows))
        });
        Self { literal: Some(value), ..expression }
    }

    /// A function of its arguments' values.
    fn of(
        data_type: DataType,
        arguments: Vec<Self>,
        function: impl Fn(&[ArrayRef], &mut Scope) -> Evaluated + Send + Sync + 'static,
    ) -> Self {
        let footprint = Self::footprint_of(&arguments);
        let result = Self::new(data_type, move |scope| {
            let values =
                arguments.iter().map(|argument| argument.on(scope)).collect::<Result<Vec<_>, _>>()?;
            function(&values, scope)
        });
        Self { footprint, ..result }
    }

    fn on(&self, scope: &mut Scope) -> Evaluated {
        (self.evaluate)(scope)
    }

    /// The value in another type. One that does not fit is a failure if `strict`, and else null.
    pub(crate) fn converted(self, data_type: &DataType, strict: bool) -> Compiled {
        if self.data_type == *data_type {
            return Ok(self);
        }
        if !arrow::compute::can_cast_types(&self.data_type, data_type) {
            return Err(Problem::Invalid(format!("{} cannot be cast to {data_type}", self.data_type)));
        }
        if let (Some(whole), DataType::Int64, DataType::Float64) = (&self.literal, &self.data_type, data_type)
            && let Ok(value) = cast(whole, data_type)
        {
            return Ok(Self::constant(value));
        }
        let fractional = self.data_type.is_numeric() && !self.data_type.is_integer();
        let source = if fractional && data_type.is_integer() {
            exact::rounded(&self, 0, exact::half_away)
                .map_or_else(|| arithmetic::unary(self, f64::round_ties_even), Ok)?
        } else {
            self
        };
        let data_type = data_type.clone();
        Ok(Self::of(data_type.clone(), vec![source], move |values, scope| {
            let converted = cast(&values[0], &data_type)?;
            if strict && converted.logical_null_count() > values[0].logical_null_count() {
                let given = values[0].logical_nulls();
                for row in (0..converted.len())
                    .filter(|&row| converted.is_null(row) && given.as_ref().is_none_or(|n| n.is_valid(row)))
                {
                    scope.failures.push((
                        row,
                        format!("`{}` does not fit {data_type}", array_value_to_string(&values[0], row)?),
                    ));
                }
            }
            Ok(converted)
        }))
    }
}

/// Compiles a call from its name and arguments, or gives `None` for a name that is not its own.
type Family = fn(&str, &[Expression]) -> Option<Compiled>;

fn call(name: &str, arguments: Vec<Expression>) -> Compiled {
    if name == syntax::FILTER {
        return Err(Problem::Invalid("`filter (where ...)` goes after an aggregate function".into()));
    }
    let families: [Family; 4] = [exact::call, arithmetic::call, logic::call, functions::call];
    families.iter().find_map(|family| family(name, &arguments)).unwrap_or_else(|| {
        let known = [arithmetic::NAMES, logic::NAMES, functions::NAMES].join(" ");
        match known.split(' ').any(|known| known == name) || !name.starts_with(char::is_alphabetic) {
            true => Err(mismatch(name, &arguments)),
            false => Err(Unknown::new("function", name, known.split(' ')).into()),
        }
    })
}

fn mismatch(name: &str, arguments: &[Expression]) -> Problem {
    let types: Vec<_> = arguments.iter().map(|argument| argument.data_type.to_string()).collect();
    Problem::Invalid(format!("`{name}` does not take ({})", types.join(", ")))
}

/// The type that values of this type are computed in.
fn working_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Dictionary(_, values) => working_type(values),
        integer if integer.is_integer() => DataType::Int64,
        number if number.is_numeric() => DataType::Float64,
        text if text.is_string() => DataType::Utf8,
        other => other.clone(),
    }
}

/// The arguments in one type, if they have one in common.
fn unified(arguments: &[Expression]) -> Option<(DataType, Vec<Expression>)> {
    use DataType::{Boolean, Date32, Date64, Duration, Float64, Int64, Null, Timestamp, Utf8};
    if let Some(decimals) = exact::unified(arguments, exact::is_decimal) {
        return Some(decimals);
    }
    let common = arguments.iter().try_fold(Null, |so_far, argument| {
        match (so_far, working_type(&argument.data_type)) {
            (a, b) if a == b => Some(a),
            (Null, other) | (other, Null) => Some(other),
            (Boolean, number @ (Int64 | Float64)) | (number @ (Int64 | Float64), Boolean) => Some(number),
            (Int64, Float64) | (Float64, Int64) => Some(Float64),
            (Timestamp(a, zone), Timestamp(b, other)) => Some(Timestamp(a.max(b), zone.or(other))),
            (Duration(a), Duration(b)) => Some(Duration(a.max(b))),
            (time @ Timestamp(..), Date32 | Date64) | (Date32 | Date64, time @ Timestamp(..)) => Some(time),
            (Date32, Date64) | (Date64, Date32) => Some(Timestamp(TimeUnit::Microsecond, None)),
            (Utf8, time) | (time, Utf8) if time.is_temporal() => Some(time),
            _ => None,
        }
    })?;
    let converted = arguments.iter().map(|argument| argument.clone().converted(&common, true).ok());
    converted.collect::<Option<_>>().map(|arguments| (common, arguments))
}
