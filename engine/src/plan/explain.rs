//! The plan in words.

use std::fmt;

use arrow::datatypes::FieldRef;
use sortilege_operators::simd;
use sortilege_operators::step::Kernel;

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
        match &self.kernel {
            _ if self.declared.offloaded => writeln!(f, "  runs: on the GPU")?,
            Kernel::Row(_) | Kernel::Expand(_) => writeln!(f, "  runs: on every worker")?,
            Kernel::Scan(scan) if scan.by().is_empty() => writeln!(f, "  runs: in row order, on one worker")?,
            Kernel::Serial(_) => writeln!(f, "  runs: on one worker, which gathers the rows in order")?,
            Kernel::Scan(scan) => writeln!(f, "  runs: in row order, sharded by {}", scan.by().join(", "))?,
        }
        if let Some(stream) = &self.declared.stream {
            writeln!(f, "  stream: {}", stream.name)?;
        }
        columns(f, "adds", &self.declared.adds)
    }
}

fn columns(f: &mut fmt::Formatter<'_>, verb: &str, fields: &[FieldRef]) -> fmt::Result {
    fields.iter().try_for_each(|field| writeln!(f, "  {verb} {}: {}", field.name(), field.data_type()))
}
