//! SQL scalar expressions, in DuckDB's dialect, over Arrow columns.
//!
//! `syntax` reduces the text to calls, and each call is then typed and compiled to a closure.

mod arithmetic;
mod constants;
mod elementwise;
mod exact;
mod footprint;
mod functions;
mod fused;
pub(crate) mod labels;
mod lists;
mod logic;
pub(crate) mod machine;
pub(crate) mod operands;
pub(crate) mod row;
mod setting;
pub(crate) mod syntax;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, TimeUnit};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use parking_lot::Mutex;

pub(crate) use self::footprint::Footprint;
use self::fused::{FloatCall, Kernel};
pub(crate) use self::logic::truth;
use self::operands::expand;
use self::row::RowForm;
pub use self::setting::NumberSetting;
use self::syntax::Syntax;
use crate::Fault;
use crate::columns::{batch_of, nested};
use crate::step::{Batch, Binder, Problem, RowStatus, SettingError, Unknown};
use arrow::datatypes::{Field, Schema};

type Evaluated = Result<ArrayRef, ArrowError>;
type Compiled = Result<Expression, Problem>;

/// What an expression is evaluated on.
struct Scope<'a> {
    batch: &'a Batch,
    /// The rows whose value cannot be computed, which is then null.
    failures: Vec<(usize, String)>,
}

impl<'a> Scope<'a> {
    fn new(batch: &'a Batch) -> Self {
        Self { batch, failures: Vec::new() }
    }

    /// Other rows, whose columns [placeholders](Expression::placeholder) read.
    fn batch_of(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<Batch, ArrowError> {
        Ok(Batch { data: crate::columns::Stored::columns(columns, rows)?.0, ..self.batch.surroundings() })
    }
}

/// A typed expression.
#[derive(Clone)]
pub(crate) struct Expression {
    pub(crate) data_type: DataType,
    /// It is kept for whole expressions, as they are bound.
    pub(crate) footprint: Footprint,
    /// Its one value, if it is a literal.
    literal: Option<ArrayRef>,
    /// Its one value, if it reads no column and does not fail.
    pub(crate) constant: Option<ArrayRef>,
    /// Whether all rows of a batch have one value, so that the first can stand for them.
    is_uniform: bool,
    /// Whether it is text inside a loop that has few values. See [`labels`].
    is_label: bool,
    /// Its condition and results, if it chooses between two numbers that are the same in all rows.
    choice: Option<Arc<[Expression; 3]>>,
    float_call: Option<Arc<FloatCall>>,
    pub(crate) row: Option<RowForm>,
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
                Ok(Self::column(binder, field))
            }
            Syntax::Parameter(name) => Self::bind_syntax(
                binder,
                setting,
                &constants::parameter(binder, name).map_err(|problem| problem.at(setting))?,
            ),
            Syntax::TableColumn(table, column) => {
                let list = constants::table_column(binder, setting, table, column)?;
                Self::bind_syntax(binder, setting, &Syntax::Literal(list))
            }
            Syntax::Literal(value) => Ok(Self {
                footprint: Footprint::of_literal(value),
                literal: Some(value.clone()),
                is_label: binder.lineage.is_in_loop() && *value.data_type() == DataType::Utf8,
                ..Self::constant(value.clone())
            }),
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
                call(name, compiled).map_err(|problem| {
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

    /// The column that `binder` has just read.
    fn column(binder: &mut Binder, field: &Field) -> Self {
        let name = field.name().clone();
        if let Some(depth) = binder.lineage.loops.iter().position(|index| index.as_ref() == Some(&name)) {
            // The batch knows its passes, so a loop need not write out an index that only expressions read.
            binder.declared.reads.pop();
            let index = Self::new(DataType::Int64, move |scope| {
                let pass = scope.batch.passes.get(depth).map_or(0, |&pass| pass as i64);
                Ok(Arc::new(Int64Array::from_value(pass, scope.batch.rows())))
            });
            return Self { footprint: Footprint::of_column(field), is_uniform: true, ..index };
        }
        Self {
            footprint: Footprint::of_column(field),
            is_label: binder.lineage.is_in_loop() && *field.data_type() == labels::label_type(),
            row: binder
                .schema
                .index_of(&name)
                .ok()
                .filter(|_| row::fits(field.data_type()))
                .map(RowForm::Column),
            ..Self::new(field.data_type().clone(), move |scope| scope.batch.column(&name).cloned())
        }
    }

    /// A column by its place, for a function that is applied to other rows than the batch's.
    fn placeholder(at: usize, data_type: DataType) -> Self {
        Self::new(data_type, move |scope| Ok(scope.batch.data.column(at).clone()))
    }

    /// It knows of itself what follows from its being a function of `arguments` alone.
    fn made_of(self, arguments: &[Self]) -> Self {
        let is_uniform = arguments.iter().all(|argument| argument.is_uniform);
        let footprint = Self::footprint_of(arguments);
        let folded = arguments.iter().all(|argument| argument.constant.is_some()).then(|| {
            let one_row =
                Batch::numbered(batch_of(Schema::empty().into(), Vec::new(), 1).ok()?, Arc::default(), 0);
            let mut scope = Scope::new(&one_row);
            (self.evaluate)(&mut scope).ok().filter(|_| scope.failures.is_empty())
        });
        match folded.flatten() {
            Some(value) => Self {
                footprint: Footprint::of_literal(&value),
                is_label: self.is_label,
                ..Self::constant(value)
            },
            None => Self { footprint, is_uniform, ..self },
        }
    }

    /// Whether this is the name of a function or an operator.
    pub(crate) fn is_function(name: &str) -> bool {
        !matches!(call(name, Vec::new()), Err(Problem::Unknown(_))) || name.contains(' ') || name == "dow"
    }

    /// The value for each row. A row that fails is bad, under the name `column`.
    pub(crate) fn evaluate(&self, batch: &Batch, column: &str, status: &mut RowStatus) -> Evaluated {
        let mut scope = Scope::new(batch);
        let values = self.on(&mut scope)?;
        scope
            .failures
            .into_iter()
            .for_each(|(row, reason)| status.report(row, column, Fault::Expression(reason)));
        Ok(values)
    }

    fn new(data_type: DataType, evaluate: impl Fn(&mut Scope) -> Evaluated + Send + Sync + 'static) -> Self {
        Self {
            data_type,
            footprint: Footprint::default(),
            literal: None,
            constant: None,
            is_uniform: false,
            is_label: false,
            choice: None,
            float_call: None,
            row: None,
            evaluate: Arc::new(evaluate),
        }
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
            let mut repeated = repeated.lock();
            let rows = scope.batch.rows();
            if repeated.len() < rows {
                *repeated = take(&*repeated, &UInt32Array::from_value(0, rows), None)?;
            }
            Ok(repeated.slice(0, rows))
        });
        let row = row::bits(&value).filter(|_| value.is_valid(0)).map(|bits| RowForm::Constant(bits[0]));
        Self { constant: Some(value), is_uniform: true, row, ..expression }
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

    /// As [`of`](Self::of), for a function that takes [`operands`].
    fn of_operands(
        data_type: DataType,
        arguments: Vec<Self>,
        function: impl Fn(&[ArrayRef], &mut Scope) -> Evaluated + Send + Sync + 'static,
    ) -> Self {
        Self::new(data_type, move |scope| {
            let values =
                arguments.iter().map(|argument| argument.operand(scope)).collect::<Result<Vec<_>, _>>()?;
            // A function need not repeat its result if it has only single values.
            let rows = scope.batch.rows();
            match values.iter().all(|values| values.len() != rows) {
                true => function(
                    &values.into_iter().map(|values| expand(values, rows)).collect::<Result<Vec<_>, _>>()?,
                    scope,
                ),
                false => function(&values, scope),
            }
        })
    }

    /// A function of floats or of lists of them, which is worked out together with such calls among its operands.
    fn of_floats(data_type: DataType, kernel: Kernel, operands: Vec<Self>) -> Self {
        let footprint = Self::footprint_of(&operands);
        let call = FloatCall::new(kernel, operands);
        let float_call = Some(call.clone());
        Self {
            footprint,
            float_call,
            ..Self::new(data_type.clone(), move |scope| call.evaluate(&data_type, scope))
        }
    }

    /// A value for each row.
    fn on(&self, scope: &mut Scope) -> Evaluated {
        match self.is_uniform && self.constant.is_none() {
            true => expand(self.operand(scope)?, scope.batch.rows()),
            false => (self.evaluate)(scope),
        }
    }

    /// A value for each row, or one for all.
    fn operand(&self, scope: &mut Scope) -> Evaluated {
        let rows = scope.batch.rows();
        match &self.constant {
            _ if !self.is_uniform || rows <= 1 => (self.evaluate)(scope),
            Some(value) => Ok(value.clone()),
            None => {
                let first = scope.batch.slice(0..1);
                let mut inner = Scope::new(&first);
                let value = (self.evaluate)(&mut inner)?;
                scope.failures.extend(
                    inner
                        .failures
                        .into_iter()
                        .take(1)
                        .flat_map(|(_, reason)| (0..rows).map(move |row| (row, reason.clone()))),
                );
                Ok(value)
            }
        }
    }

    /// The value in another type. One that does not fit is a failure if `strict`, and else null.
    pub(crate) fn converted(self, data_type: &DataType, strict: bool) -> Compiled {
        if self.data_type == *data_type {
            return Ok(self);
        }
        if !arrow::compute::can_cast_types(&self.data_type, data_type) {
            return Err(Problem::Invalid(format!("{} cannot be cast to {data_type}", self.data_type)));
        }
        let fractional = self.data_type.is_numeric() && !self.data_type.is_integer();
        let original = [self.clone()];
        let row = match (&self.data_type, data_type) {
            (DataType::Int64 | DataType::Boolean, DataType::Float64) => {
                RowForm::of([&self.row], |[whole]| Some((whole as i64 as f64).to_bits()))
            }
            (DataType::Boolean, DataType::Int64) => self.row.clone(),
            (DataType::Int64, DataType::Boolean) => {
                RowForm::of([&self.row], |[whole]| Some(u64::from(whole != 0)))
            }
            _ => None,
        };
        let source = if fractional && data_type.is_integer() {
            exact::rounded(&self, 0, exact::half_away)
                .map_or_else(|| arithmetic::unary(self, f64::round_ties_even), Ok)?
        } else {
            self
        };
        let data_type = data_type.clone();
        let result = Self::of(data_type.clone(), vec![source], move |values, scope| {
            let converted = operands::convert(&values[0], &data_type)?;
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
        });
        Ok(Self { row, ..result }.made_of(&original))
    }
}

/// Compiles a call from its name and arguments, or gives `None` for a name that is not its own.
type Family = fn(&str, &[Expression]) -> Option<Compiled>;

fn call(name: &str, arguments: Vec<Expression>) -> Compiled {
    if name == syntax::FILTER {
        return Err(Problem::Invalid("`filter (where ...)` goes after an aggregate function".into()));
    }
    let families: [Family; 7] = [
        logic::within_choice,
        exact::call,
        arithmetic::call,
        logic::call,
        functions::call,
        lists::call,
        elementwise::call,
    ];
    let compiled = labels::test(name, &arguments, |plain| call(name, plain))
        .or_else(|| families.iter().find_map(|family| family(name, &arguments)));
    // Taking one element does not repeat a constant list for each row.
    let counted = usize::from(
        name == "list_extract"
            && arguments.first().is_some_and(|list| {
                list.constant.as_ref().is_some_and(|list| nested::leaf_type(list.data_type()).is_primitive())
            }),
    );
    compiled
        .map(|compiled| {
            compiled.map(|result| match result.made_of(&arguments) {
                result if result.constant.is_none() => {
                    Expression { footprint: Expression::footprint_of(&arguments[counted..]), ..result }
                }
                constant => constant,
            })
        })
        .unwrap_or_else(|| {
            let known = [arithmetic::NAMES, logic::NAMES, functions::NAMES, lists::NAMES].join(" ");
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
pub(crate) fn working_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Dictionary(_, values) => working_type(values),
        integer if integer.is_integer() => DataType::Int64,
        number if number.is_numeric() => DataType::Float64,
        text if text.is_string() => DataType::Utf8,
        other => other.clone(),
    }
}

/// The working type that holds the values of two others.
fn common_type(a: DataType, b: DataType) -> Option<DataType> {
    use DataType::{Boolean, Date32, Date64, Duration, Float64, Int64, Null, Timestamp, Utf8};
    match (a, b) {
        (a, b) if a == b => Some(a),
        (Null, other) | (other, Null) => Some(other),
        (Boolean, number @ (Int64 | Float64)) | (number @ (Int64 | Float64), Boolean) => Some(number),
        (Int64, Float64) | (Float64, Int64) => Some(Float64),
        (Timestamp(a, zone), Timestamp(b, other)) => Some(Timestamp(a.max(b), zone.or(other))),
        (Duration(a), Duration(b)) => Some(Duration(a.max(b))),
        (time @ Timestamp(..), Date32 | Date64) | (Date32 | Date64, time @ Timestamp(..)) => Some(time),
        (Date32, Date64) | (Date64, Date32) => Some(Timestamp(TimeUnit::Microsecond, None)),
        (Utf8, time) | (time, Utf8) if time.is_temporal() => Some(time),
        (a, b) => {
            let [a, b] = [nested::item(&a)?, nested::item(&b)?].map(|item| working_type(item.data_type()));
            Some(DataType::new_list(common_type(a, b)?, true))
        }
    }
}

/// The arguments in one type, if they have one in common.
fn unified(arguments: &[Expression]) -> Option<(DataType, Vec<Expression>)> {
    if let Some(decimals) = exact::unified(arguments, exact::is_decimal) {
        return Some(decimals);
    }
    let common = arguments.iter().try_fold(DataType::Null, |so_far, argument| {
        common_type(so_far, working_type(&argument.data_type))
    })?;
    let converted = arguments.iter().map(|argument| argument.clone().converted(&common, true).ok());
    converted.collect::<Option<_>>().map(|arguments| (common, arguments))
}
