//! The setting `columns`: expressions over the results of aggregate functions and over the keys.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Scalar};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, is_null};
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;

use super::call::{Call, Formula, NAMES};
use super::functions::Functions;
use crate::columns::{batch_of, doubles};
use crate::expression::Expression;
use crate::expression::syntax::{self, Syntax};
use crate::step::{Batch, Binder, Expressions, Gap, Number, Problem, RowStatus, SettingError, Unknown};

pub(super) struct Columns {
    pub(super) functions: Functions,
    all: Vec<Column>,
    /// What the expressions read: the window's ends, the keys, and each function's result.
    scope: SchemaRef,
    /// The names of the first two.
    keys: Vec<String>,
}

struct Column {
    name: String,
    expression: Expression,
    /// The value that stands for a null.
    if_empty: Option<Scalar<ArrayRef>>,
}

/// The name by which an expression reads a function's result. No key is likely to have it.
fn result_name(function: usize) -> String {
    format!("\0{function}")
}

impl Columns {
    /// The window's ends and the keys must have been declared.
    pub(super) fn bind(
        binder: &mut Binder,
        columns: &Expressions,
        if_empty: &Option<Number>,
    ) -> Result<Self, SettingError> {
        let mut fields: Vec<FieldRef> = binder.declared.adds.clone();
        let keys: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
        let mut functions = Functions::default();
        let mut all = Vec::new();
        for (name, text) in columns.iter() {
            let known = functions.all.len();
            let mut calls = Vec::new();
            let syntax =
                syntax::parse(&text).and_then(|syntax| extract(syntax, &text, &keys, known, &mut calls));
            let syntax = syntax.map_err(|problem| problem.at("columns"))?;
            for call in calls {
                functions.bind(binder, name, call)?;
            }
            let results = functions.all.iter().enumerate().skip(known);
            fields.extend(results.map(|(at, function)| {
                Arc::new(Field::new(result_name(at), function.data_type.clone(), true))
            }));
            let expression = Expression::bind_syntax(
                &mut Binder::new("aggregate", &Schema::new(fields.clone()), binder.context),
                "columns",
                &syntax,
            )?;
            let field = Field::new(name, expression.data_type.clone(), true);
            let if_empty = stand_in(if_empty, &field).map_err(|problem| problem.at("if_empty"))?;
            binder.add("columns", field)?;
            all.push(Column { name: name.clone(), expression, if_empty });
        }
        if let Some(column) = all.first().filter(|_| functions.all.is_empty()) {
            return Err(
                Problem::Invalid(format!("`{}` has no aggregate function", column.name)).at("columns")
            );
        }
        Ok(Self { functions, all, scope: Arc::new(Schema::new(fields)), keys })
    }

    /// The columns that are null for an empty period.
    pub(super) fn gaps(&self) -> Vec<Gap> {
        let gap = |column: &Column| {
            let mut own = self.functions.all.iter().filter(|function| function.name == column.name);
            let formula = &own
                .find(|function| !matches!(function.call.formula, Formula::Count | Formula::Sum))?
                .call
                .formula;
            column.if_empty.is_none().then(|| Gap {
                column: column.name.clone(),
                origin: column.name.clone(),
                period: self.keys.clone(),
                is_minimum: *formula == Formula::Min,
            })
        };
        self.all.iter().filter_map(gap).collect()
    }

    /// The step's columns, from the window's ends and the keys, and from the functions' results.
    pub(super) fn finish(
        &self,
        mut columns: Vec<ArrayRef>,
        results: Vec<ArrayRef>,
        rows: usize,
    ) -> Result<Vec<ArrayRef>, ArrowError> {
        let scope = Batch::numbered(
            batch_of(self.scope.clone(), [columns.clone(), results].concat(), rows)?,
            Arc::default(),
            0,
        );
        for Column { name, expression, if_empty } in &self.all {
            let mut status = RowStatus::new(rows);
            let values = expression.evaluate(&scope, name, &mut status)?;
            if let Some(bad) = status.into_bad_rows().first() {
                return Err(ArrowError::ExternalError(format!("column `{name}`: {}", bad.fault).into()));
            }
            columns.push(match if_empty {
                Some(stand_in) => zip(&is_null(&values)?, stand_in, &values)?,
                None => values,
            });
        }
        Ok(columns)
    }
}

/// Moves the aggregate functions to `calls`, and puts the names of their results in their places.
fn extract(
    syntax: Syntax,
    text: &str,
    keys: &[String],
    known: usize,
    calls: &mut Vec<Call>,
) -> Result<Syntax, Problem> {
    if let Some(call) = Call::parse(&syntax, text)? {
        calls.push(call);
        return Ok(Syntax::Column(result_name(known + calls.len() - 1)));
    }
    Ok(match syntax {
        Syntax::Column(name) if !keys.contains(&name) => {
            return Err(Problem::Invalid(format!(
                "in `{text}`, `{name}` must be inside an aggregate function, or in `by`"
            )));
        }
        Syntax::Call(name, _) if !Expression::is_function(&name) => {
            return Err(Unknown::new("aggregate function", &name, NAMES).into());
        }
        Syntax::Call(name, arguments) => {
            let arguments = arguments.into_iter().map(|argument| extract(argument, text, keys, known, calls));
            Syntax::Call(name, arguments.collect::<Result<_, _>>()?)
        }
        Syntax::Cast(inner, data_type, strict) => {
            Syntax::Cast(extract(*inner, text, keys, known, calls)?.into(), data_type, strict)
        }
        other => other,
    })
}

/// `if_empty` in the type of a column, if that holds numbers.
fn stand_in(if_empty: &Option<Number>, field: &Field) -> Result<Option<Scalar<ArrayRef>>, Problem> {
    let value = match if_empty {
        Some(Number::Column(_)) => return Err(Problem::Invalid("it must be a number".into())),
        Some(Number::Constant(value)) if field.data_type().is_numeric() => *value,
        _ => return Ok(None),
    };
    let typed = cast(&Float64Array::from(vec![value]), field.data_type()).ok();
    let is_exact = |typed: &ArrayRef| {
        field.data_type().is_floating() || doubles(typed).is_ok_and(|back| back.iter().eq([Some(value)]))
    };
    let unfit = || {
        Problem::Invalid(format!(
            "it is {value}, but column `{}` has type {}",
            field.name(),
            field.data_type()
        ))
    };
    typed.filter(is_exact).map(|typed| Some(Scalar::new(typed))).ok_or_else(unfit)
}
