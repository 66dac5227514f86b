//! The steps of one pass.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};
use serde::{Deserialize, Serialize};

use crate::step::{
    Binder, Declared, Kernel, Lineage, Problem, RowStep, SettingError, SettingKind, SettingValue, Settings,
};
use crate::steps::aggregate::Totaller;
use crate::steps::{Totals, find};

/// The steps inside a loop, each as a pipeline file gives it.
///
/// ```
/// use sortilege_operators::steps::{Random, Repeat, Steps};
///
/// let pass = Steps::new().then(Random::new().distribution("normal").output("z"));
/// let walk = Repeat::new().times(100).state([("x", "0.0")]).step(pass).next([("x", "x + z")]);
/// ```
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "OneOrMany")]
pub struct Steps(Vec<toml::Table>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected steps, each written [[step.step]]")]
enum OneOrMany {
    One(toml::Table),
    Many(Vec<toml::Table>),
}

impl From<OneOrMany> for Steps {
    fn from(steps: OneOrMany) -> Self {
        Self(match steps {
            OneOrMany::One(step) => vec![step],
            OneOrMany::Many(steps) => steps,
        })
    }
}

impl SettingValue for Steps {
    const KIND: SettingKind = SettingKind::Table;
}

impl Steps {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a built-in step.
    #[must_use]
    pub fn then(mut self, step: impl Settings) -> Self {
        self.0.push(step.with_op());
        self
    }
}

pub(super) enum Work {
    Row(Arc<dyn RowStep>),
    Totals(Box<Totaller>),
}

pub(super) struct Inner {
    pub(super) work: Work,
    pub(super) adds: Vec<FieldRef>,
}

impl Inner {
    pub(super) fn totaller(&self) -> Option<&Totaller> {
        if let Work::Totals(totaller) = &self.work { Some(totaller) } else { None }
    }
}

pub(super) struct Body {
    pub(super) inner: Vec<Inner>,
    /// Those after the last step.
    pub(super) schema: Schema,
    pub(super) lineage: Lineage,
    /// What the steps have declared together.
    pub(super) declared: Declared,
}

impl Body {
    /// An inner setting is called `step.2.rate` in messages.
    pub(super) fn bind(
        binder: &Binder,
        schema: Schema,
        index: &Option<String>,
        steps: &Option<Steps>,
    ) -> Result<Self, SettingError> {
        let mut body = Self {
            inner: Vec::new(),
            schema,
            lineage: binder.lineage.clone(),
            declared: Declared::default(),
        };
        body.lineage.loops.push(index.clone());
        for (number, settings) in (1..).zip(steps.iter().flat_map(|steps| &steps.0)) {
            body.push(binder, settings.clone())
                .map_err(|error| error.problem.at(&format!("step.{number}.{}", error.setting)))?;
        }
        Ok(body)
    }

    fn push(&mut self, outer: &Binder, mut settings: toml::Table) -> Result<(), SettingError> {
        let op = settings
            .remove("op")
            .and_then(|op| op.as_str().map(String::from))
            .ok_or_else(|| Problem::Missing.at("op"))?;
        let operator =
            find(&op).map_err(|unknown| Problem::from(unknown).at("op"))?.parse(settings.clone())?;
        // A pass over a tile is too little work to send to a device.
        let context = crate::step::Context { offload: None, ..outer.context.clone() };
        let mut binder = Binder::new(&op, &self.schema, &context);
        binder.lineage = self.lineage.clone();
        let refuse = |why: &str| {
            Err(Problem::Invalid(format!("this `{op}` cannot be inside a loop, as {why}")).at("op"))
        };
        let work = match settings.try_into::<Totals>().ok().filter(|_| op == Totals::INFO.op) {
            Some(_) if self.lineage.loops.len() > 1 => return refuse("the loop lies inside another one"),
            Some(totals) => Work::Totals(totals.totaller(&mut binder)?.into()),
            None => match operator.bind(&mut binder)? {
                Kernel::Row(step) => Work::Row(step),
                Kernel::Expand(_) => return refuse("it does not keep one row for one row"),
                _ => return refuse("its result depends on other rows; of such steps only `totals` may be"),
            },
        };
        let Binder { declared, lineage, .. } = binder;
        if let Some(name) = declared.removes.iter().find(|name| self.schema.index_of(name).is_ok()) {
            return Err(Problem::NameTaken(name.clone()).at("state"));
        }
        if let Some(own) = &declared.stream
            && self.declared.loop_streams.iter().any(|other| own.clashes_with(other))
        {
            return Err(own.clash("another step of the loop"));
        }
        self.declared.loop_draws_by_identity |= declared.draws_by_identity();
        self.declared.single_replication |= declared.single_replication;
        self.schema = Schema::new(declared.fields_after(&self.schema).cloned().collect::<Vec<_>>());
        self.lineage = lineage;
        self.declared.loop_streams.extend(declared.stream.into_iter().chain(declared.loop_streams));
        self.declared.reads.extend(declared.reads);
        self.inner.push(Inner { work, adds: declared.adds });
        Ok(())
    }
}
