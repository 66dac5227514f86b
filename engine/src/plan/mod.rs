//! Checks a job against its input, and works out which columns each step must pass on.

mod analysis;
mod entry;
mod explain;
mod fetch;
mod identity;
mod node;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use arrow::datatypes::{FieldRef, Metadata, Schema, SchemaRef};
use sortilege_operators::columns::batch_of;
use sortilege_operators::columns::groups;
use sortilege_operators::history::History;
use sortilege_operators::offload::Offload;
use sortilege_operators::simd;
use sortilege_operators::step::{
    Batch, Binder, Context, Operator, Problem, SettingError, TYPE_NOTE, Unknown,
};
use sortilege_operators::step::{Lineage, Replications};
use sortilege_operators::steps::Regroup;

pub(crate) use self::analysis::{EpochEnds, epoch_ends, generator};
pub(crate) use self::identity::Identity;
use self::identity::metadata;
pub(crate) use self::node::{Input, Node, Outcome, needs_order};
use crate::Pace;
use crate::key_check::KeyUse;
use crate::{Error, Job, Meters, OnError, Output, OutputColumns, Place, Result, Step};

/// The column that holds the reason for a bad row, under [`OnError::Null`].
pub const ERROR_COLUMN: &str = "error";

/// The metadata key under which every output stores its seed.
pub const SEED_KEY: &str = "sortilege.seed";

/// A job that is known to fit its input.
#[derive(Clone)]
pub struct Plan {
    /// What it was made from.
    request: Arc<(Job, Schema, Vec<Output>)>,
    context: Context,
    pub(crate) replications: u64,
    /// The source's columns that are needed.
    pub(crate) input: SchemaRef,
    pub(crate) nodes: Vec<Arc<Node>>,
    pub(crate) taps: Vec<Tap>,
    /// Present if a step draws by `key`.
    pub(crate) key_use: Option<KeyUse>,
}

/// The rows and columns that one sink receives.
#[derive(Clone)]
pub(crate) struct Tap {
    /// How many nodes come before it.
    pub(crate) after: usize,
    pub(crate) schema: SchemaRef,
    pub(crate) pace: Option<Pace>,
}

impl Tap {
    pub(crate) fn project(&self, batch: &Batch) -> Result<RecordBatch> {
        let fitted = |(column, field): (&ArrayRef, &FieldRef)| match column.data_type() == field.data_type() {
            true => Ok(column.clone()),
            false => groups::as_declared(column, field.data_type()),
        };
        batch
            .columns_named(self.schema.fields().iter().map(|field| field.name()))
            .and_then(|columns| columns.iter().zip(self.schema.fields()).map(fitted).collect())
            .and_then(|columns| batch_of(self.schema.clone(), columns, batch.rows()))
            .map_err(|cause| Error::step("sink", cause))
    }
}

impl Plan {
    /// Checks every setting. No data is read.
    pub fn new(job: &Job, source: &Schema, outputs: &[Output]) -> Result<Self> {
        simd::chosen().map_err(|error| Error::invalid("environment", error))?;
        let seed = job.seed.map_or_else(fresh_seed, Ok)?;
        Self::seeded(Arc::new((job.clone(), source.clone(), outputs.to_vec())), seed)
    }

    /// The same plan with the seed that an earlier attempt, or another process, took.
    pub(crate) fn with_seed(&self, seed: u64) -> Result<Self> {
        if seed == self.seed() { Ok(self.clone()) } else { Self::seeded(self.request.clone(), seed) }
    }

    fn seeded(request: Arc<(Job, Schema, Vec<Output>)>, seed: u64) -> Result<Self> {
        let (job, source, outputs) = request.as_ref();
        let context = Context {
            seed,
            explicit_seed: job.seed.is_some(),
            keyed: !job.key.is_empty(),
            tables: job.tables.clone(),
            params: job.params.clone(),
            offload: job.offload.clone(),
        };
        let mut lineage = Lineage::default();
        if job.replications > Some(1) {
            lineage.replications = Replications::ByBatch;
        }
        let mut binding = Binding {
            lineage,
            context: &context,
            on_error: job.on_error,
            meters: job.meters.as_deref(),
            schemas: vec![source.clone()],
            nodes: Vec::new(),
        };
        for operator in entry::steps(job) {
            binding.push(operator.op().into(), operator.as_ref(), None, &job.place)?;
        }
        for (index, step) in job.steps.iter().enumerate() {
            let label = Step::label(index, step.operator.op());
            binding.push(label, step.operator.as_ref(), step.name.clone(), &step.place)?;
        }
        let metadata = metadata(job, seed);
        let taps = outputs
            .iter()
            .map(|output| binding.tap(output, &metadata).map_err(|e| output.place.blame("sink", e)));
        let taps = taps.collect::<Result<Vec<_>>>()?;
        let mut nodes = binding.nodes;
        let needed = analysis::prune(&mut nodes, &taps);
        analysis::find_cutoffs(&mut nodes, &taps);
        if job.replications > Some(1) {
            analysis::find_invariants(&mut nodes);
        }
        let key_use = analysis::place_key_check(&mut nodes, &job.key);
        let input = source.fields().iter().filter(|field| needed.contains(field.name())).cloned();
        let nodes: Vec<_> = nodes.into_iter().map(Arc::new).collect();
        Ok(Self {
            replications: job.replications.unwrap_or(1),
            input: Arc::new(Schema::new(input.collect::<Vec<_>>())),
            nodes,
            taps,
            key_use,
            context,
            request,
        })
    }

    /// A device that was asked for must be there, even if no step would use it.
    pub(crate) fn open_device(&self) -> Result<()> {
        let open = |device: &Arc<dyn Offload>| {
            device.open().map_err(|cause| Error::Device { device: device.name().into(), cause: cause.into() })
        };
        self.context.offload.iter().try_for_each(open)
    }

    /// Whether a step makes rows without end.
    pub fn is_endless(&self) -> bool {
        self.nodes.iter().any(|node| node.declared.endless)
    }

    /// The changes of each table that has any.
    pub(crate) fn histories(&self) -> impl Iterator<Item = &Arc<History>> {
        self.context.tables.iter().filter_map(|table| table.history.as_ref())
    }

    pub(crate) fn job(&self) -> &Job {
        &self.request.0
    }

    /// The seed in use.
    pub fn seed(&self) -> u64 {
        self.context.seed
    }

    /// How often the input is read.
    pub fn replications(&self) -> u64 {
        self.replications
    }

    /// The seed, if it came from the operating system and the output depends on it.
    pub fn fresh_seed(&self) -> Option<u64> {
        let random = self.nodes.iter().any(|node| node.declared.streams().next().is_some());
        (random && !self.context.explicit_seed).then_some(self.seed())
    }

    /// The schema that each sink receives.
    pub fn output_schemas(&self) -> impl Iterator<Item = &SchemaRef> {
        self.taps.iter().map(|tap| &tap.schema)
    }
}

/// A seed from the operating system. It has 53 bits, so that it survives TOML, JSON and spreadsheets.
pub fn fresh_seed() -> Result<u64> {
    getrandom::u64()
        .map(|bits| bits >> 11)
        .map_err(|cause| Error::read("a seed from the system", cause.to_string()))
}

struct Binding<'a> {
    context: &'a Context,
    on_error: OnError,
    meters: Option<&'a Meters>,
    /// Before each node, and after the last.
    schemas: Vec<Schema>,
    /// After the last node.
    lineage: Lineage,
    nodes: Vec<Node>,
}

impl Binding<'_> {
    fn push(
        &mut self,
        label: String,
        operator: &dyn Operator,
        name: Option<String>,
        place: &Place,
    ) -> Result<()> {
        let schema = &self.schemas[self.nodes.len()];
        let mut binder = Binder::new(operator.op(), schema, self.context);
        binder.lineage = self.lineage.clone();
        let kernel = operator.bind(&mut binder).map_err(|error| place.blame(&label, error))?;
        let Binder { mut declared, lineage, .. } = binder;
        declared.removes.retain(|name| self.on_error == OnError::Fail || name != ERROR_COLUMN);
        let result = Schema::new(declared.fields_after(schema).cloned().collect::<Vec<_>>());
        if result.fields().iter().filter(|field| field.name() == ERROR_COLUMN).count() > 1 {
            return Err(place.blame(&label, Problem::NameTaken(ERROR_COLUMN.into()).at("columns")));
        }
        if declared.endless
            && (self.nodes.iter().any(Node::holds_rows) || self.lineage.replications != Replications::One)
        {
            let problem =
                "a stream that never ends can have no replications, and follow no step that holds rows back";
            return Err(place.blame(&label, Problem::Invalid(problem.into()).at("end")));
        }
        if !declared.whole_groups.is_empty() {
            self.push(label.clone(), &Regroup(declared.whole_groups.clone()), None, place)?;
        }
        let node = Node {
            index: self.nodes.len(),
            state_index: self.nodes.iter().filter(|node| node.has_state()).count(),
            invariant: false,
            cuts_off: false,
            is_last: false,
            meter: self.meters.map(|meters| meters.step(&label)),
            label,
            name,
            settings: operator.settings(),
            kernel,
            declared,
            lineage: std::mem::replace(&mut self.lineage, lineage),
            checks_keys: false,
            on_error: self.on_error,
            keeps: Arc::default(),
        };
        self.check_names(&node).map_err(|error| place.blame(&node.label, error))?;
        self.schemas.push(result);
        self.nodes.push(node);
        Ok(())
    }

    fn check_names(&self, node: &Node) -> Result<(), SettingError> {
        for other in &self.nodes {
            if node.name.is_some() && node.name == other.name {
                return Err(Problem::Invalid(format!("{} has this name too", other.label)).at("name"));
            }
            if node.declared.sequential && other.declared.sequential {
                let problem =
                    format!("{} has a sequential generator too, and one step at most may", other.label);
                return Err(Problem::Invalid(problem).at("generator"));
            }
            if let Some(own) = node
                .declared
                .streams()
                .find(|own| other.declared.streams().any(|theirs| own.clashes_with(theirs)))
            {
                return Err(own.clash(&other.label));
            }
        }
        Ok(())
    }

    fn tap(&self, output: &Output, metadata: &Metadata) -> Result<Tap, SettingError> {
        let after = match &output.after {
            None => self.nodes.len(),
            Some(name) => {
                let named = self.nodes.iter().position(|node| node.name.as_ref() == Some(name));
                let found =
                    named.or_else(|| self.nodes.iter().position(|node| node.names().any(|own| own == name)));
                let unknown = || Unknown::new("step", name, self.nodes.iter().flat_map(Node::names));
                found.ok_or_else(|| Problem::from(unknown()).at("after"))? + 1
            }
        };
        let schema = &self.schemas[after];
        let mut fields: Vec<FieldRef> = schema.fields().to_vec();
        fields.sort_by_key(|field| self.on_error == OnError::Null && field.name() == ERROR_COLUMN);
        match &output.columns {
            OutputColumns::All => {}
            OutputColumns::Unconsumed => {
                fields.retain(|field| {
                    !self.nodes.iter().any(|node| node.declared.consumes.contains(field.name()))
                });
            }
            OutputColumns::Listed(names) => {
                let mut binder = Binder::new("sink", schema, self.context);
                fields = names
                    .iter()
                    .map(|name| binder.read("columns", name).cloned())
                    .collect::<Result<_, _>>()?;
                if names.is_empty() || names.iter().collect::<HashSet<_>>().len() < names.len() {
                    return Err(
                        Problem::Invalid("list at least one column, and each only once".into()).at("columns")
                    );
                }
            }
        }
        for field in &mut fields {
            Arc::make_mut(field).metadata_mut().retain(|key, _| !key.starts_with(TYPE_NOTE));
        }
        if let Some(Pace { time, speed }) = &output.pace {
            let is_time = |time: &DataType| {
                time.is_numeric()
                    || matches!(time, DataType::Timestamp(..) | DataType::Date32 | DataType::Date64)
            };
            Binder::new("sink", schema, self.context).read_typed(
                "pace",
                time,
                "numbers, dates or timestamps",
                is_time,
            )?;
            if let Some(value) = speed.filter(|speed| !(*speed > 0.0 && speed.is_finite())) {
                return Err(Problem::OutOfRange { value, expected: "a finite `speed` above 0" }.at("pace"));
            }
        }
        Ok(Tap {
            after,
            pace: output.pace.clone(),
            schema: Arc::new(Schema::new_with_metadata(fields, metadata.clone())),
        })
    }
}
