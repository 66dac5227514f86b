//! Rows draw from a shared table.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::choice::Given;
use super::drawer::{Drawer, EntryColumns, Groups};
use super::tabulated::Tabulated;
use super::{Sample, changing};
use crate::columns::memory::widest_row;
use crate::columns::{positions, take_rows};
use crate::expression::labels::labels_at;
use crate::step::{Batch, Binder, Kernel, Problem, RowStatus, SettingError, StepError};
use crate::steps::as_of::AsOf;
use crate::steps::generator::{Random, RandomStep};
use crate::steps::matching::{GroupMatch, invalid};

/// With more labels than this, a dictionary of them would be too large to work on in each pass of a loop.
const MOST_LOOP_LABELS: usize = 1024;

pub(super) fn kernel(
    settings: &Sample,
    binder: &mut Binder,
    name: &str,
    choice: Option<Given>,
) -> Result<Kernel, SettingError> {
    let names = [
        ("logits", &settings.logits),
        ("weights", &settings.weights),
        ("allow", &settings.allow),
        ("group", &settings.group),
    ];
    Binder::forbid("table", &names.map(|(setting, names)| (setting, names.is_some())))?;
    Binder::forbid(
        "table",
        &[("labels", settings.labels.is_some()), ("encoding", settings.encoding.is_some())],
    )?;
    Binder::forbid("table", &settings.adjustments())?;
    Binder::forbid("table", &settings.for_vectors())?;
    let table = binder.any_table(name)?;
    let failed = |cause| invalid(&table, cause);
    let carried = settings.carry.iter().flat_map(|names| names.as_slice());
    let names: Vec<_> = table.label.iter().chain(carried).cloned().collect();
    let keys = table.keys("sample", &settings.r#match);
    if let Some(as_of) = AsOf::bind(binder, &table, &keys, &settings.r#match, &settings.as_of)? {
        let (drawer, generator) = Drawer::bind(settings, binder, &table, choice, false)?;
        if binder.declared.sequential {
            return Err(
                Problem::Invalid("a table that changes needs the keyed generator".into()).at("generator")
            );
        }
        let columns = positions(table.data.schema_ref(), &names).map_err(failed)?;
        let reads = binder.declared.reads.clone();
        let adds = binder.declared.adds.clone();
        return generator.kernel(
            binder,
            None,
            changing::Step { as_of, drawer, columns, reads, adds, kept: Default::default() },
        );
    }
    let groups = GroupMatch::bind(binder, name, &settings.r#match)?;
    let is_text = |label: &String| {
        table.data.column_by_name(label).is_some_and(|labels| *labels.data_type() == DataType::Utf8)
    };
    let is_looped = binder.lineage.is_in_loop()
        && table.data.num_rows() <= MOST_LOOP_LABELS
        && table.label.as_ref().is_some_and(is_text)
        && settings.draws.is_none()
        && settings.uniforms.is_none();
    let (drawer, generator) = Drawer::bind(settings, binder, &table, choice, is_looped)?;
    let columns = names
        .iter()
        .map(|name| Ok(groups.column(binder, "table", name)?.1))
        .collect::<Result<Vec<_>, SettingError>>()?;
    let tabulated = drawer.tabulate(&groups.groups.weights, &groups.groups.bounds).map_err(failed)?;
    generator.kernel(
        binder,
        None,
        Step { table: groups, drawer, entry_bytes: widest_row(&columns), columns, is_looped, tabulated },
    )
}

/// The step for a table that does not change.
struct Step {
    table: GroupMatch,
    drawer: Drawer,
    /// In the order of the entries.
    columns: Vec<ArrayRef>,
    /// Whether labels are given as a dictionary.
    is_looped: bool,
    /// The most that one pick copies from the table.
    entry_bytes: usize,
    tabulated: Option<Tabulated>,
}

impl EntryColumns for Step {
    fn labels(&self) -> Result<Option<ArrayRef>, ArrowError> {
        Ok(self.columns.first().filter(|_| self.drawer.has_labels).cloned())
    }

    fn take(&self, positions: &UInt32Array) -> Result<Vec<ArrayRef>, ArrowError> {
        let (labels, others) = self.columns.split_at(self.is_looped.into());
        let mut columns =
            labels.iter().map(|texts| labels_at(texts, positions)).collect::<Result<Vec<_>, _>>()?;
        columns.extend(take_rows(others, positions)?);
        Ok(columns)
    }
}

impl RandomStep for Step {
    fn draw(
        &self,
        batch: &Batch,
        random: Random,
        status: &mut RowStatus,
    ) -> Result<Vec<ArrayRef>, StepError> {
        let groups = self.table.read(batch, status)?;
        let bounds = &self.table.groups.bounds;
        let weights = |group| &self.table.groups.weights[bounds.range(group)];
        let table = Groups { bounds, weights: &weights, tabulated: self.tabulated.as_ref(), columns: self };
        Ok(self.drawer.draw(&table, &groups, batch, random, status)?)
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        let entries = &self.table.groups.bounds;
        let spread = self
            .drawer
            .spreads()
            .then(|| self.table.read(batch, &mut RowStatus::new(batch.rows())).unwrap_or_default());
        let spread: usize =
            spread.iter().flatten().map(|&group| 8 * entries.range(group as usize).len()).sum();
        self.drawer.sampler.output_bytes(batch, self.entry_bytes).saturating_add(spread)
    }
}
