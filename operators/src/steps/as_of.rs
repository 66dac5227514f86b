//! The setting `as_of`, with which each row finds its entries in a table that changes.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::error::ArrowError;

use super::matching::{bind_match, invalid, unmatched};
use crate::Fault;
use crate::columns::equality;
use crate::expression::Expression;
use crate::history::{Entries, History, Time};
use crate::step::{Batch, Binder, Names, Problem, RowStatus, SettingError, Table};

pub(super) struct AsOf {
    table: String,
    pub(super) history: Arc<History>,
    arrangement: usize,
    /// The row's columns that pick its key.
    columns: Vec<String>,
    /// Its text and its value. Without one, rows see the latest version.
    time: Option<(String, Expression)>,
}

/// Rows that see the same entries, of which there is one at least.
pub(super) struct Askers<'a> {
    pub(super) rows: &'a [u32],
    pub(super) entries: Arc<Entries>,
    /// Together they tell these entries from all others.
    pub(super) key: u128,
    pub(super) stamp: i64,
    pub(super) is_latest: bool,
}

impl AsOf {
    /// `None` for a table that does not change. `keys` are the table's columns that `matched` stands for.
    pub(super) fn bind(
        binder: &mut Binder,
        table: &Table,
        keys: &[String],
        matched: &Option<Names>,
        as_of: &Option<String>,
    ) -> Result<Option<Self>, SettingError> {
        let timeless = || Problem::Invalid(format!("table `{}` has no `time`", table.name)).at("as_of");
        let Some(history) = table.history.clone() else {
            return as_of.as_ref().map_or(Ok(None), |_| Err(timeless()));
        };
        let time = match (&history.layout.time, as_of) {
            (Some(own), Some(text)) => {
                let time = Expression::of_setting(binder, "as_of", text)?;
                if !Time::fits(&time.data_type)
                    || !equality::comparable(&time.data_type, table.data[own.as_str()].data_type())
                {
                    return Err(time.wrong_type(
                        binder,
                        "as_of",
                        text,
                        "times of the same kind as the table's",
                    ));
                }
                Some((text.clone(), time))
            }
            (Some(_), None) => return Err(invalid(table, "it changes with time, so the step needs `as_of`")),
            // The step of a replay can be served as it stands.
            (None, Some(text)) if *text != table.version_column() => return Err(timeless()),
            (None, _) => None,
        };
        let columns = bind_match(binder, table, keys, matched)?;
        let arrangement = history
            .layout
            .arrangement(keys)
            .ok_or_else(|| invalid(table, "it is not arranged for this step"))?;
        Ok(Some(Self { table: table.name.clone(), history, arrangement, columns, time }))
    }

    /// Visits the good rows by key and then by time. A row that finds no entry is bad, and one with a
    /// null gets null outputs. It waits until the table has passed all their times.
    pub(super) fn visit(
        &self,
        batch: &Batch,
        status: &mut RowStatus,
        mut visit: impl FnMut(Askers, &mut RowStatus) -> Result<(), ArrowError>,
    ) -> Result<(), ArrowError> {
        let columns = batch.columns_named(&self.columns)?;
        columns.iter().for_each(|column| status.skip(column.logical_nulls().as_ref()));
        let mut keys = equality::codes(&columns)?;
        keys.resize(batch.rows(), 0);
        let times = self.times(batch, status)?;
        let mut rows: Vec<_> = (0..batch.rows() as u32).filter(|&row| status.is_good(row as usize)).collect();
        let Some(latest) = rows.iter().map(|&row| times[row as usize]).max() else { return Ok(()) };
        let goes_on = || batch.watch.as_ref().is_none_or(|watch| watch.pass(0));
        let version = self
            .history
            .complete_until(latest, goes_on)
            .map_err(|cause| ArrowError::ExternalError(cause.into()))?;
        // How much is forgotten depends on timing, so such a row cannot be given nulls.
        if let Some(&row) = rows.iter().find(|&&row| times[row as usize] < version.since) {
            let problem = format!(
                "row {} of {} is later than the `lateness` of table `{}` allows, and what was in force at its time is forgotten",
                batch.origin_rows.get(row as usize),
                batch.origin,
                self.table
            );
            return Err(ArrowError::ExternalError(problem.into()));
        }
        rows.sort_unstable_by_key(|&row| (keys[row as usize], times[row as usize], row));
        for mut rows in rows.chunk_by(|&a, &b| keys[a as usize] == keys[b as usize]) {
            let key = keys[rows[0] as usize];
            let Some(timeline) = version.timeline(self.arrangement, key) else {
                self.report_unmatched(rows, &columns, status)?;
                continue;
            };
            let mut before: Option<(i64, Arc<Entries>)> = None;
            while let Some(&first) = rows.first() {
                let moment = timeline.at(times[first as usize]);
                let stamp = moment.stamp();
                let alike =
                    |row: &&u32| moment.is_latest() || timeline.at(times[**row as usize]).stamp() == stamp;
                let own;
                (own, rows) = rows.split_at(1 + rows[1..].iter().take_while(alike).count());
                let entries =
                    moment.entries(before.as_ref().map(|(stamp, entries)| (*stamp, entries.as_ref())));
                before = (!rows.is_empty()).then(|| (stamp, entries.clone()));
                match entries.len() {
                    0 => self.report_unmatched(own, &columns, status)?,
                    _ => visit(
                        Askers { rows: own, entries, key, stamp, is_latest: moment.is_latest() },
                        status,
                    )?,
                }
            }
        }
        Ok(())
    }

    fn times(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<Time>, ArrowError> {
        let Some((text, time)) = &self.time else { return Ok(vec![Time::END; batch.rows()]) };
        let column = time.evaluate(batch, text, status)?;
        status.skip(column.logical_nulls().as_ref());
        let times = Time::of_column(&column)?.into_iter().enumerate().map(|(row, time)| {
            time.unwrap_or_else(|| {
                status.report(row, text, Fault::Parameters("`as_of` is NaN".into()));
                Time::START
            })
        });
        Ok(times.collect())
    }

    fn report_unmatched(
        &self,
        rows: &[u32],
        columns: &[ArrayRef],
        status: &mut RowStatus,
    ) -> Result<(), ArrowError> {
        for &row in rows {
            let fault = match columns {
                [] => Fault::Parameters(format!("table `{}` has no entries at that time", self.table)),
                _ => unmatched(&self.table, columns, row as usize)?,
            };
            status.report(row as usize, self.place(), fault);
        }
        Ok(())
    }

    /// The column to name in messages.
    pub(super) fn place(&self) -> &str {
        self.columns.first().or(self.time.as_ref().map(|(text, _)| text)).unwrap_or(&self.table)
    }
}

/// For each of `count` rows, where it stands among `rows`, or null.
pub(super) fn places(rows: &[u32], count: usize) -> UInt32Array {
    let mut places = vec![None; count];
    (0..).zip(rows).for_each(|(place, &row)| places[row as usize] = Some(place));
    places.into()
}
