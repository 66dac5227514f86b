//! Splits `next` into what depends on the state, which takes one row at a time, and what does not,
//! which takes a whole batch.

use std::sync::Arc;

use arrow::array::Array;
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;

use crate::expression::machine::Program;
use crate::expression::row;
use crate::expression::syntax::{self, Syntax};
use crate::expression::{Expression, working_type};
use crate::step::{Batch, Binder, Expressions, RowStatus};
use crate::steps::state::Variables;

/// The terms are the inputs of its program.
pub(super) struct Recurrence {
    terms: Vec<Expression>,
    pub(super) program: Program,
}

/// The terms of a batch's rows.
#[derive(Default)]
pub(super) struct Terms {
    pub(super) bits: Vec<ScalarBuffer<u64>>,
    /// Null where one is, or has failed.
    pub(super) valid: Option<NullBuffer>,
}

impl Recurrence {
    /// `next` has already been checked against `scope`.
    pub(super) fn bind(scope: &mut Binder, variables: &Variables, next: &Expressions) -> Option<Self> {
        let mut terms = Vec::new();
        let mut trees = Vec::new();
        for field in &variables.fields {
            let text = next.iter().find(|(name, _)| *name == field.name()).map(|(_, text)| text);
            let tree =
                text.map_or(Ok(Syntax::Column(field.name().clone())), |text| syntax::parse(&text)).ok()?;
            trees.push(hoist(tree, scope, variables, &mut terms)?);
        }
        let own = terms
            .iter()
            .enumerate()
            .map(|(at, term)| Arc::new(Field::new(term_name(at), term.data_type.clone(), true)));
        let schema = Schema::new(variables.fields.iter().cloned().chain(own).collect::<Vec<_>>());
        let update = |(tree, field): (&Syntax, &Arc<Field>)| {
            Expression::bind_syntax(&mut scope.against(&schema), "next", tree)
                .ok()?
                .converted(field.data_type(), true)
                .ok()?
                .row
        };
        let updates: Vec<_> = trees.iter().zip(&variables.fields).map(update).collect::<Option<_>>()?;
        Some(Self { program: Program::new(&updates, terms.len()), terms })
    }

    pub(super) fn terms(&self, batch: &Batch) -> Result<Terms, ArrowError> {
        // A term may lie in a branch that its row does not take, so a failure is not yet a bad row.
        let mut status = RowStatus::new(batch.rows());
        let mut bits = Vec::new();
        for term in &self.terms {
            let values = term.evaluate(batch, "", &mut status)?;
            status.skip(values.nulls());
            bits.extend(row::bits(&values));
        }
        Ok(Terms { bits, valid: status.nulls() })
    }
}

fn term_name(at: usize) -> String {
    format!("\0{at}")
}

/// Moves the parts that read only the row's columns to `terms`.
fn hoist(
    tree: Syntax,
    scope: &mut Binder,
    variables: &Variables,
    terms: &mut Vec<Expression>,
) -> Option<Syntax> {
    if tree.reads(&|_| true) && !tree.reads(&|name| variables.has(name)) {
        let term = Expression::bind_syntax(scope, "next", &tree).ok()?;
        let data_type = working_type(&term.data_type);
        if !row::fits(&data_type) || term.data_type.is_decimal() || term.data_type == DataType::UInt64 {
            return None;
        }
        terms.push(term.converted(&data_type, true).ok()?);
        return Some(Syntax::Column(term_name(terms.len() - 1)));
    }
    Some(match tree {
        Syntax::Cast(inner, data_type, strict) => {
            Syntax::Cast(hoist(*inner, scope, variables, terms)?.into(), data_type, strict)
        }
        Syntax::Call(name, arguments) => Syntax::Call(
            name,
            arguments
                .into_iter()
                .map(|argument| hoist(argument, scope, variables, terms))
                .collect::<Option<_>>()?,
        ),
        leaf => leaf,
    })
}
