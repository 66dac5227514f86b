//! `repeat`.
//!
//! A `tile` of rows goes through all of its passes while it is in cache. With `totals` inside, all
//! tiles of the `population` take each pass together instead.

mod body;
mod each;
mod last;
mod population;
mod removal;
mod snapshot;
mod tile;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};

pub use self::body::Steps;
use self::body::{Body, Inner};
use super::state::{Updates, Variables};
use crate::columns::{Limits, NumberSetting};
use crate::expression::labels::label_type;
use crate::expression::{Expression, truth};
use crate::step::{Binder, Expressions, Kernel, Number, Problem, SettingError, settings};

const TIMES: Limits = Limits {
    expected: "a whole number from 0 to 1e12",
    accepts: |x| (0.0..=1e12).contains(&x) && x == x.floor(),
    default: 0.0,
};
/// The most loops that may lie inside each other.
const MAX_NESTING: usize = 8;

settings! {
    /// Carry each row through time
    ///
    /// A pass runs the inner steps, works out every `next` from the values before any is replaced,
    /// and then tests `until`. Every pass draws anew.
    ///
    /// ```sh
    /// sortilege repeat --rows 5 --times 100 --state x=0.0 \
    /// --step op=random,distribution=normal --next 'x=x + random'
    /// ```
    Repeat as "repeat" {
        /// The most passes for a row
        times: Number,
        /// A new column that counts the passes from 0
        index: String,
        /// name = its first value, an expression over the row
        state: Expressions,
        /// name = its value after a pass
        next: Expressions,
        /// A condition on the new state that ends a row's passes
        until: String,
        /// last (default) for a row's final state, or each for a row for every pass
        emit: String,
        /// The steps of one pass
        step: Steps,
    }
}

/// The step, bound to its input.
struct Loop {
    times: NumberSetting,
    /// The row's columns that a pass reads.
    carried: Vec<String>,
    /// It is left out if no step needs it as a column.
    index: Option<FieldRef>,
    variables: Variables,
    inner: Vec<Inner>,
    updates: Updates,
    until: Option<Expression>,
    emits_each: bool,
    /// The step's columns.
    adds: Vec<FieldRef>,
}

impl Loop {
    fn has_totals(&self) -> bool {
        self.inner.iter().any(|inner| inner.totaller().is_some())
    }
}

impl Repeat {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        if binder.lineage.loops.len() >= MAX_NESTING {
            return Err(
                Problem::Invalid(format!("at most {MAX_NESTING} loops may lie inside each other")).at("op")
            );
        }
        let emits_each = Binder::choice("emit", &self.emit, &[("last", false), ("each", true)])?;
        let times = NumberSetting::bind(
            binder,
            "times",
            &Some(Binder::required("times", &self.times)?.clone()),
            TIMES,
        )?;
        let mut variables = Variables::bind(binder, &self.state, true)?;
        let index = self.index.as_ref().map(|name| Arc::new(Field::new(name, DataType::Int64, true)));
        if let Some(name) =
            self.index.as_ref().filter(|name| variables.has(name) || binder.schema.index_of(name).is_ok())
        {
            return Err(Problem::NameTaken(name.clone()).at("index"));
        }
        let (body, updates, until) = loop {
            let own = binder.schema.fields().iter().filter(|field| !variables.has(field.name()));
            let schema = Schema::new(own.chain(&variables.fields).chain(&index).cloned().collect::<Vec<_>>());
            let mut body = Body::bind(binder, schema, &self.index, &self.step)?;
            let mut scope = binder.against(&body.schema);
            scope.lineage = body.lineage.clone();
            if let Some(updates) = variables.bind_next(&mut scope, &self.next)? {
                let until = self.until.as_ref().map(|text| condition(&mut scope, text)).transpose()?;
                body.declared.reads.extend(scope.declared.reads);
                break (body, updates, until);
            }
        };
        let mut carried = body.declared.reads;
        let is_read = |index: &FieldRef| emits_each || carried.contains(index.name());
        let written_index = index.clone().filter(is_read);
        carried.retain(|name| !variables.has(name) && binder.schema.index_of(name).is_ok());
        binder.declared.reads.extend(carried.iter().cloned());
        binder.declared.loop_streams = body.declared.loop_streams;
        binder.declared.loop_draws_by_identity = body.declared.loop_draws_by_identity;
        binder.declared.single_replication = body.declared.single_replication;
        if emits_each {
            binder.lineage.multiply_rows();
            for field in index.iter().chain(body.inner.iter().flat_map(|inner| &inner.adds)) {
                let is_label = *field.data_type() == label_type();
                binder.add(
                    "step",
                    if is_label {
                        Field::new(field.name(), DataType::Utf8, true)
                    } else {
                        field.as_ref().clone()
                    },
                )?;
            }
        }
        variables.declare(binder)?;
        index
            .iter()
            .filter(|_| !emits_each)
            .try_for_each(|index| binder.add("index", index.as_ref().clone()))?;
        let adds = binder.declared.adds.clone();
        let step = Arc::new(Loop {
            times,
            carried,
            index: written_index,
            variables,
            inner: body.inner,
            updates,
            until,
            emits_each,
            adds,
        });
        Ok(match emits_each {
            _ if step.has_totals() => Kernel::Collective(step),
            true => Kernel::Expand(step),
            false => Kernel::Row(step),
        })
    }
}

fn condition(scope: &mut Binder, text: &str) -> Result<Expression, SettingError> {
    let value = Expression::bind(scope, "until", text)?;
    truth(&value).ok_or_else(|| {
        Problem::Invalid(format!("it gives {}, but must give a truth value", value.data_type)).at("until")
    })
}
