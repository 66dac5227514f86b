//! The calls of aggregate functions, as they are written.

use crate::columns::doubles;
use crate::expression::syntax::{FILTER, Syntax};
use crate::step::Problem;

pub(super) const NAMES: [&str; 19] = [
    "count",
    "sum",
    "mean",
    "avg",
    "min",
    "max",
    "var",
    "stddev",
    "stderr",
    "covar",
    "corr",
    "first",
    "last",
    "arg_min",
    "arg_max",
    "median",
    "quantile",
    "approx_quantile",
    "tail_mean",
];
/// DuckDB's names for the same functions.
const ALIASES: [(&str, &str); 6] = [
    ("avg", "mean"),
    ("var_samp", "var"),
    ("variance", "var"),
    ("stddev_samp", "stddev"),
    ("covar_samp", "covar"),
    ("quantile_cont", "quantile"),
];

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Formula {
    Count,
    Sum,
    Mean,
    Min,
    Max,
    Variance,
    Deviation,
    StandardError,
    Covariance,
    Correlation,
    First,
    Last,
    ArgMin,
    ArgMax,
    Quantile(Levels),
    ApproxQuantile(Levels),
    TailMean(Levels),
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Levels {
    pub(super) values: Vec<f64>,
    /// Whether they were written as a list, so that the result is one.
    pub(super) listed: bool,
}

pub(super) struct Call {
    pub(super) formula: Formula,
    pub(super) arguments: Vec<Syntax>,
    pub(super) filter: Option<Syntax>,
}

impl Call {
    /// `None` if this is no aggregate function. `text` is the whole expression, for messages.
    pub(super) fn parse(syntax: &Syntax, text: &str) -> Result<Option<Self>, Problem> {
        let Syntax::Call(name, arguments) = syntax else { return Ok(None) };
        if let (FILTER, [call, condition]) = (name.as_str(), &arguments[..]) {
            return Ok(Self::parse(call, text)?.map(|call| Self { filter: Some(condition.clone()), ..call }));
        }
        let name = ALIASES.iter().find(|(alias, _)| alias == name).map_or(name.as_str(), |(_, name)| name);
        let invalid = |problem: &str| Problem::Invalid(format!("in `{text}`, `{name}` {problem}"));
        let levels = |levels| {
            Levels::parse(levels).ok_or_else(|| {
                invalid("needs a number from 0 to 1 as its second argument, or a list of them")
            })
        };
        let formula = match (name, &arguments[..]) {
            ("count", [] | [_]) => Formula::Count,
            ("sum", [_]) => Formula::Sum,
            ("mean", [_]) => Formula::Mean,
            ("min", [_]) => Formula::Min,
            ("max", [_]) => Formula::Max,
            ("var", [_]) => Formula::Variance,
            ("stddev", [_]) => Formula::Deviation,
            ("stderr", [_]) => Formula::StandardError,
            ("covar", [_, _]) => Formula::Covariance,
            ("corr", [_, _]) => Formula::Correlation,
            ("first", [_]) => Formula::First,
            ("last", [_]) => Formula::Last,
            ("arg_min", [_, _]) => Formula::ArgMin,
            ("arg_max", [_, _]) => Formula::ArgMax,
            ("median", [_]) => Formula::Quantile(Levels { values: vec![0.5], listed: false }),
            ("quantile", [_, q]) => Formula::Quantile(levels(q)?),
            ("approx_quantile", [_, q]) => Formula::ApproxQuantile(levels(q)?),
            ("tail_mean", [_, q]) => Formula::TailMean(levels(q)?),
            _ if NAMES.contains(&name) => return Err(invalid("has the wrong number of arguments")),
            _ => return Ok(None),
        };
        let columns = if formula.levels().is_some() { &arguments[..1] } else { &arguments[..] };
        Ok(Some(Self { formula, arguments: columns.to_vec(), filter: None }))
    }

    /// An expression that is null for the rows which the call's filter leaves out.
    pub(super) fn filtered(&self, value: Syntax) -> Syntax {
        match &self.filter {
            Some(condition) => Syntax::call("if", [condition.clone(), value, Syntax::null()]),
            None => value,
        }
    }
}

impl Formula {
    pub(super) fn levels(&self) -> Option<&Levels> {
        match self {
            Self::Quantile(levels) | Self::ApproxQuantile(levels) | Self::TailMean(levels) => Some(levels),
            _ => None,
        }
    }
}

impl Levels {
    fn parse(syntax: &Syntax) -> Option<Self> {
        let level = |level: &Syntax| match level {
            Syntax::Literal(value) => {
                doubles(value).ok()?.iter().next()?.filter(|level| (0.0..=1.0).contains(level))
            }
            _ => None,
        };
        match syntax {
            Syntax::Call(name, levels) if name == "list_value" && !levels.is_empty() => {
                Some(Self { values: levels.iter().map(level).collect::<Option<_>>()?, listed: true })
            }
            single => Some(Self { values: vec![level(single)?], listed: false }),
        }
    }
}
