//! `scan`.

mod recurrence;
mod running;

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};

use self::recurrence::Recurrence;
use self::running::Running;
use super::state::{Updates, Variables};
use crate::columns::groups;
use crate::step::{self, Binder, Expressions, Kernel, Names, Problem, ScanStep, SettingError, settings};

settings! {
    /// Carry state down the rows
    ///
    /// Each row gets the state as it is after that row. It starts anew in each replication.
    ///
    /// ```sh
    /// sortilege scan zones.csv --by person --state smooth=utility \
    /// --next 'smooth=0.9 * smooth + 0.1 * utility'
    /// ```
    Scan as "scan" {
        /// Keep a state for each value of these columns
        by: Names,
        /// name = its first value, an expression over the key's first row
        state: Expressions,
        /// name = its value after a row, an expression over that row and the state before it
        next: Expressions,
    }
}

impl Scan {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let by = groups::bind(binder, "by", &self.by)?;
        let by = binder.within_replication(by);
        let mut variables = Variables::bind(binder, &self.state, false)?;
        variables.fields.first().ok_or_else(|| Problem::Missing.at("state"))?;
        let next = Binder::required("next", &self.next)?;
        let (schema, updates, mut reads) = loop {
            let columns = binder.schema.fields().iter().filter(|field| !variables.has(field.name()));
            let schema = Schema::new(columns.chain(&variables.fields).cloned().collect::<Vec<FieldRef>>());
            let mut scope = binder.against(&schema);
            if let Some(updates) = variables.bind_next(&mut scope, &self.next)? {
                let reads = scope.declared.reads;
                break (schema, updates, reads);
            }
        };
        reads.retain(|name| !variables.has(name));
        let recurrence = Recurrence::bind(&mut binder.against(&schema), &variables, next);
        binder.declared.reads.extend(reads.iter().cloned());
        variables.declare(binder)?;
        Ok(Kernel::Scan(Arc::new(Step { by, reads, variables, updates, recurrence })))
    }
}

struct Step {
    by: Vec<String>,
    /// The row's columns that `next` reads.
    reads: Vec<String>,
    variables: Variables,
    updates: Updates,
    /// The same updates a row at a time, if the state and all that depends on it are numbers or truth values.
    recurrence: Option<Recurrence>,
}

impl ScanStep for Step {
    fn by(&self) -> &[String] {
        &self.by
    }

    fn start(self: Arc<Self>) -> Box<dyn step::Scan> {
        Box::new(Running::new(self))
    }
}
