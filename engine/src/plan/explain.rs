//! The plan in words.

use std::fmt;

use arrow::datatypes::FieldRef;
use sortilege_operators::simd;
use sortilege_operators::step::Kernel;
use sortilege_operators::step::Sharding;

use super::{Node, Plan};

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.context.explicit_seed {
            true => writeln!(f, "seed: {}", self.seed())?,
            false => writeln!(f, "seed: from the operating system")?,
        }
        let gpu = self.context.offload.as_ref().map(|device| format!("{} and ", device.name()));
        writeln!(f, "device: {}cpu ({})", gpu.unwrap_or_default(), simd::chosen().unwrap_or_default())?;
        writeln!(f, "rows are identified by: {}", if self.context.keyed { "key" } else { "number" })?;
        self.context.params.iter().try_for_each(|(name, value)| writeln!(f, "${name} = {value}"))?;
        writeln!(f, "\nsource")?;
        columns(f, "reads", self.input.fields())?;
        for position in 0..=self.nodes.len() {
            for (index, tap) in self.taps.iter().enumerate().filter(|(_, tap)| tap.after == position) {
                writeln!(f, "\nsink {}", index + 1)?;
                columns(f, "writes", tap.schema.fields())?;
            }
            if let Some(node) = self.nodes.get(position) {
                write!(f, "\n{node}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.label)?;
        for (name, value) in &self.settings {
            writeln!(f, "  {name} = {value}")?;
        }
        let place = match (&self.kernel, self.sharding()) {
            _ if self.declared.offloaded => "on the GPU".into(),
            _ if self.invariant => "on every worker, once for all replications".into(),
            (_, None) => "on every worker".into(),
            (Kernel::Scan(scan), _) if !scan.by().is_empty() => {
                format!("in row order, sharded by {}", scan.by().join(", "))
            }
            (Kernel::Scan(_), _) => "in row order, on one worker".into(),
            (_, Some(Sharding::Collective)) => "on every worker, in rounds that all take together".into(),
            (_, Some(Sharding::Gathered)) => "on one worker, which gathers the rows in order".into(),
            (_, Some(Sharding::Ranged)) => {
                "in every process, each of which gathers a range of the rows".into()
            }
            (_, Some(Sharding::Reduced)) => "on every worker, whose results are merged by key".into(),
            (_, Some(Sharding::Routed { keyed: true })) => {
                "where the rows are, with its state sharded by key".into()
            }
            (_, Some(Sharding::Routed { keyed: false })) => {
                "where the rows are, with its state on one worker".into()
            }
        };
        writeln!(f, "  runs: {place}")?;
        for stream in self.declared.streams() {
            writeln!(f, "  stream: {}", stream.name)?;
        }
        columns(f, "adds", &self.declared.adds)
    }
}

fn columns(f: &mut fmt::Formatter<'_>, verb: &str, fields: &[FieldRef]) -> fmt::Result {
    fields.iter().try_for_each(|field| writeln!(f, "  {verb} {}: {}", field.name(), field.data_type()))
}
