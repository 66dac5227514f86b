//! From SQL text to a tree of columns, literals, casts and calls. Operators become calls.

use std::any::TypeId;
use std::sync::Arc;

use arrow::array::Decimal128Array;
use arrow::array::{
    ArrayRef, BooleanArray, DurationMicrosecondArray, Float64Array, Int64Array, NullArray, StringArray,
};
use arrow::datatypes::{DataType, TimeUnit};
use sqlparser::ast::ValueWithSpan;
use sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Expr, FunctionArg,
    FunctionArgExpr, FunctionArguments, InTarget, Subscript, UnaryOperator, Value,
};
use sqlparser::dialect::{Dialect, DuckDbDialect, Precedence};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::columns::{decimals, parse_duration};
use crate::step::Problem;

/// Limits far above real use, which keep the recursion within a thread's stack.
const MAX_BYTES: usize = 16 << 10;
const MAX_DEPTH: usize = 200;
const MAX_EVALUATIONS: usize = 100_000;

/// The call that `f(x) filter (where c)` becomes, with `f(x)` and `c` as its arguments.
pub(crate) const FILTER: &str = "filter (where)";

#[derive(Debug, Clone)]
pub(crate) enum Syntax {
    Column(String),
    /// Without its `$`.
    Parameter(String),
    /// A table's name, and one of its columns.
    TableColumn(String, String),
    /// An array of one value.
    Literal(ArrayRef),
    /// With whether a value that does not fit is a failure.
    Cast(Box<Syntax>, DataType, bool),
    Call(String, Vec<Syntax>),
}

impl Syntax {
    pub(crate) fn call(name: &str, arguments: impl Into<Vec<Self>>) -> Self {
        Self::Call(name.into(), arguments.into())
    }

    /// Whether it reads a column whose name passes a test.
    pub(crate) fn reads(&self, test: &impl Fn(&str) -> bool) -> bool {
        match self {
            Self::Column(name) => test(name),
            Self::Cast(inner, ..) => inner.reads(test),
            Self::Call(_, arguments) => arguments.iter().any(|argument| argument.reads(test)),
            Self::Parameter(_) | Self::TableColumn(..) | Self::Literal(_) => false,
        }
    }

    pub(crate) fn null() -> Self {
        Self::Literal(Arc::new(NullArray::new(1)))
    }
}

/// sqlparser's DuckDB dialect, but with `^` binding as a power does.
#[derive(Debug)]
struct DuckDb;

impl Dialect for DuckDb {
    fn dialect(&self) -> TypeId {
        DuckDbDialect {}.dialect()
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_'
    }

    fn supports_numeric_literal_underscores(&self) -> bool {
        true
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            Precedence::Caret => self.prec_value(Precedence::MulDivModOp) + 1,
            other => DuckDbDialect {}.prec_value(other),
        }
    }
}

pub(crate) fn parse(text: &str) -> Result<Syntax, Problem> {
    if text.len() > MAX_BYTES {
        return Err(Problem::Invalid(format!("an expression may have at most {MAX_BYTES} bytes")));
    }
    let parsed = || -> Result<Expr, ParserError> {
        let mut tokens = Vec::<TokenWithSpan>::new();
        for token in Tokenizer::new(&DuckDb, text).tokenize_with_location()? {
            match tokens.last_mut() {
                Some(last) if *last == Token::Mul && token == Token::Mul => {
                    *last = TokenWithSpan::new(Token::Caret, token.span)
                }
                _ => tokens.push(token),
            }
        }
        let mut parser =
            Parser::new(&DuckDb).with_recursion_limit(2 * MAX_DEPTH + 8).with_tokens_with_locations(tokens);
        let expression = parser.parse_expr()?;
        parser.expect_token(&Token::EOF).map(|_| expression)
    };
    let parsed = parsed().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => too_deep(),
        error => Problem::Invalid(format!("cannot parse `{text}`: {error}")),
    });
    let syntax = lower(&parsed?, 0)?;
    match evaluations(&syntax) {
        ..=MAX_EVALUATIONS => Ok(syntax),
        _ => {
            Err(Problem::Invalid("the expression is too complex; give its parts columns of their own".into()))
        }
    }
}

/// `between` and `case` evaluate their operand once for each test, which nesting multiplies.
fn evaluations(syntax: &Syntax) -> usize {
    match syntax {
        Syntax::Column(_) | Syntax::Parameter(_) | Syntax::TableColumn(..) | Syntax::Literal(_) => 1,
        Syntax::Cast(inner, ..) => evaluations(inner),
        Syntax::Call(name, arguments) => {
            let repeats = if name == "between" || name == "case of" { arguments.len() - 1 } else { 1 };
            let times = std::iter::once(repeats).chain(std::iter::repeat(1));
            arguments.iter().zip(times).fold(1, |sum, (argument, times)| {
                sum.saturating_add(evaluations(argument).saturating_mul(times))
            })
        }
    }
}

fn too_deep() -> Problem {
    Problem::Invalid(format!("an expression may be nested at most {MAX_DEPTH} deep"))
}

fn lower(expression: &Expr, depth: usize) -> Result<Syntax, Problem> {
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    let unsupported = || Problem::Invalid(format!("`{expression}` is not supported"));
    let call = |name: &str, arguments: &[&Expr]| -> Result<Syntax, Problem> {
        Ok(Syntax::Call(
            name.into(),
            arguments.iter().map(|argument| lower(argument, depth + 1)).collect::<Result<_, _>>()?,
        ))
    };
    let not_if = |negated: bool, syntax: Syntax| {
        if negated { Syntax::Call("not".into(), vec![syntax]) } else { syntax }
    };
    // `not` takes a number for its truth value, where a comparison would take `true` for 1.
    let is_not = |inner: &Expr, truth: bool| -> Result<Syntax, Problem> {
        let opposite = lower(&Expr::value(Value::Boolean(!truth)), depth)?;
        Ok(Syntax::Call("is distinct from".into(), vec![call("not", &[inner])?, opposite]))
    };
    Ok(match expression {
        Expr::Identifier(name) => Syntax::Column(name.value.clone()),
        Expr::CompoundIdentifier(names) if let [table, column] = &names[..] => {
            Syntax::TableColumn(table.value.clone(), column.value.clone())
        }
        Expr::Value(ValueWithSpan { value: Value::Placeholder(text), .. })
            if let Some(name) = text.strip_prefix('$') =>
        {
            Syntax::Parameter(name.into())
        }
        Expr::Value(value) => Syntax::Literal(literal(&value.value).ok_or_else(unsupported)?),
        Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => {
            lower(inner, depth + 1)?
        }
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } if matches!(**expr, Expr::BinaryOp { .. }) => {
            return Err(Problem::Invalid(format!("`{expression}` is read in two ways; add parentheses")));
        }
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match &**expr {
            Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) => {
                Syntax::Literal(number(&format!("-{digits}")).ok_or_else(unsupported)?)
            }
            _ => call("-", &[expr])?,
        },
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => call("not", &[expr])?,
        Expr::BinaryOp { left, op: BinaryOperator::BitwiseXor, right } => call("pow", &[left, right])?,
        Expr::BinaryOp { left, op, right } => call(&op.to_string().to_lowercase(), &[left, right])?,
        Expr::IsNull(inner) | Expr::IsNotNull(inner) => {
            not_if(matches!(expression, Expr::IsNotNull(_)), call("is null", &[inner])?)
        }
        Expr::IsDistinctFrom(left, right) => call("is distinct from", &[left, right])?,
        Expr::IsNotDistinctFrom(left, right) => not_if(true, call("is distinct from", &[left, right])?),
        Expr::IsTrue(inner) | Expr::IsNotTrue(inner) => {
            not_if(matches!(expression, Expr::IsTrue(_)), is_not(inner, true)?)
        }
        Expr::IsFalse(inner) | Expr::IsNotFalse(inner) => {
            not_if(matches!(expression, Expr::IsFalse(_)), is_not(inner, false)?)
        }
        Expr::Between { expr, negated, low, high } => not_if(*negated, call("between", &[expr, low, high])?),
        Expr::In { expr, target: InTarget::List(list), negated, .. } => {
            not_if(*negated, call("in", &[&**expr].into_iter().chain(list).collect::<Vec<_>>())?)
        }
        Expr::Like { negated, any: false, expr, pattern, escape_char: None } => {
            not_if(*negated, call("like", &[expr, pattern])?)
        }
        Expr::ILike { negated, any: false, expr, pattern, escape_char: None } => {
            not_if(*negated, call("ilike", &[expr, pattern])?)
        }
        Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
            call("ceil", &[expr])?
        }
        Expr::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
            call("floor", &[expr])?
        }
        Expr::Extract { field, expr, .. } => call(&field.to_string().to_lowercase(), &[expr])?,
        Expr::Trim { expr, trim_where: None, trim_what: None, trim_characters: None } => {
            call("trim", &[expr])?
        }
        Expr::Array(list) => call("list_value", &list.elem.iter().collect::<Vec<_>>())?,
        Expr::CompoundFieldAccess { root, access_chain } if depth + access_chain.len() <= MAX_DEPTH => {
            access_chain.iter().try_fold(lower(root, depth + 1)?, |whole, access| match (whole, access) {
                (Syntax::Column(table), AccessExpr::Dot(Expr::Identifier(column))) => {
                    Ok(Syntax::TableColumn(table, column.value.clone()))
                }
                (list, AccessExpr::Subscript(Subscript::Index { index })) => {
                    Ok(Syntax::call("list_extract", [list, lower(index, depth + 1)?]))
                }
                (
                    list,
                    AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride: None }),
                ) => {
                    let bound = |given: &Option<Expr>, default| match given {
                        Some(given) => lower(given, depth + 1),
                        None => number(default).map(Syntax::Literal).ok_or_else(unsupported),
                    };
                    Ok(Syntax::call(
                        "list_slice",
                        [list, bound(lower_bound, "1")?, bound(upper_bound, "-1")?],
                    ))
                }
                _ => Err(unsupported()),
            })?
        }

        Expr::Case { operand, conditions, else_result, .. } => {
            let pairs = conditions.iter().flat_map(|when| [&when.condition, &when.result]);
            let arguments: Vec<_> =
                operand.as_deref().into_iter().chain(pairs).chain(else_result.as_deref()).collect();
            call(if operand.is_some() { "case of" } else { "case" }, &arguments)?
        }
        Expr::Cast { kind, expr, data_type, format: None } => Syntax::Cast(
            lower(expr, depth + 1)?.into(),
            arrow_type(data_type).ok_or_else(unsupported)?,
            *kind != CastKind::TryCast,
        ),
        Expr::TypedString(typed) => {
            let (text, data_type) =
                literal(&typed.value.value).zip(arrow_type(&typed.data_type)).ok_or_else(unsupported)?;
            Syntax::Cast(Syntax::Literal(text).into(), data_type, true)
        }
        Expr::Interval(interval) => {
            let unit =
                interval.leading_field.iter().map(|unit| unit.to_string().to_lowercase()).collect::<String>();
            let text = interval.value.to_string().replace(['\'', ' '], "") + &unit;
            let micros = i64::try_from(parse_duration(&text)?.as_micros()).map_err(|_| unsupported())?;
            Syntax::Literal(Arc::new(DurationMicrosecondArray::from(vec![micros])))
        }
        Expr::Function(function) => match &function.args {
            FunctionArguments::List(list)
                if list.duplicate_treatment.is_none()
                    && list.clauses.is_empty()
                    && function.over.is_none() =>
            {
                let name = function.name.to_string().to_lowercase();
                let arguments = list.args.iter().filter_map(|argument| match argument {
                    FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => Some(Ok(argument)),
                    FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if name == "count" => None,
                    _ => Some(Err(unsupported())),
                });
                let plain = call(&name, &arguments.collect::<Result<Vec<_>, _>>()?)?;
                match &function.filter {
                    Some(condition) => Syntax::Call(FILTER.into(), vec![plain, lower(condition, depth + 1)?]),
                    None => plain,
                }
            }
            // sqlparser takes some bare words, such as `user`, for functions.
            FunctionArguments::None => Syntax::Column(function.name.to_string()),
            _ => return Err(unsupported()),
        },
        _ => return Err(unsupported()),
    })
}

fn literal(value: &Value) -> Option<ArrayRef> {
    Some(match value {
        Value::Number(digits, _) => number(digits)?,
        Value::SingleQuotedString(text) => Arc::new(StringArray::from(vec![text.as_str()])),
        Value::Boolean(truth) => Arc::new(BooleanArray::from(vec![*truth])),
        Value::Null => Arc::new(NullArray::new(1)),
        _ => return None,
    })
}

/// A whole number keeps all its digits, so that it can be compared with a long id.
fn number(digits: &str) -> Option<ArrayRef> {
    let digits = digits.replace('_', "");
    Some(match digits.parse::<i128>() {
        Ok(whole) if let Ok(small) = i64::try_from(whole) => Arc::new(Int64Array::from(vec![small])),
        Ok(whole) if decimals::fits(whole) => {
            Arc::new(Decimal128Array::from(vec![whole]).with_data_type(decimals::widest(0)))
        }
        _ => Arc::new(Float64Array::from(vec![digits.parse::<f64>().ok()?])),
    })
}

fn arrow_type(data_type: &ast::DataType) -> Option<DataType> {
    Some(match data_type.to_string().to_lowercase().as_str() {
        "tinyint" => DataType::Int8,
        "smallint" => DataType::Int16,
        "int" | "integer" | "int4" | "int32" => DataType::Int32,
        "bigint" | "int8" | "int64" => DataType::Int64,
        "ubigint" | "uint64" => DataType::UInt64,
        "float" | "real" | "float4" => DataType::Float32,
        "double" | "double precision" | "float8" => DataType::Float64,
        "varchar" | "text" | "string" => DataType::Utf8,
        "bool" | "boolean" => DataType::Boolean,
        "date" => DataType::Date32,
        "timestamp" | "datetime" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "timestamptz" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        _ => return None,
    })
}
