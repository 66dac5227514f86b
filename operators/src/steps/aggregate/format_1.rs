//! Reads the state of an aggregate from a checkpoint of format 1.
//!
//! That format had other accumulators: decimals were floats, and uint64 was int64. All that it
//! holds is read as amounts, which are then added to today's accumulators.

use std::collections::{BTreeMap, HashMap};

use arrow::datatypes::DataType;
use serde::Deserialize;

use super::accumulators::{Accumulator, Accumulators, lower};
use super::call::Formula;
use super::functions::{Function, Functions};
use super::rows::{float_tag, tagged_float};
use super::sums::Sums;
use crate::columns::{KeptGroups, Stored, decimals};
use crate::expression::syntax::Syntax;
use crate::kernels::exact_sum;

#[derive(Deserialize)]
enum OldAccumulator {
    Count(Vec<u64>),
    Sum(Sums),
    /// The least tag, or with `true` the least of the tags' complements.
    Extreme(Vec<Option<i64>>, bool),
    Values(Vec<(u32, i64)>),
}

#[derive(Deserialize)]
pub(super) struct Pane {
    pub(super) groups: KeptGroups,
    accumulators: Vec<OldAccumulator>,
}

/// The state of an aggregate with windows.
#[derive(Deserialize)]
pub(super) struct Windows {
    pub(super) replication: u64,
    pub(super) open_from: i64,
    /// The panes that had not entered a closed window, by their first and last windows.
    pub(super) panes: BTreeMap<(i64, i64), Pane>,
    pub(super) emitted: u64,
    /// What the other panes added up to: a key for each amount.
    pub(super) keys: Stored,
    pub(super) amounts: Vec<Entered>,
}

#[derive(Deserialize)]
pub(super) struct Entered {
    accumulator: u32,
    tag: i64,
    amount: i128,
    /// The first window that it is not in, counted from the least integer.
    until: u64,
}

/// A count under tag 0, a term of a sum, or a value with how often it came.
pub(super) struct Amount {
    group: u32,
    accumulator: usize,
    tag: i64,
    amount: i128,
}

impl Entered {
    pub(super) fn last_window(&self) -> i64 {
        i64::MIN.wrapping_add_unsigned(self.until) - 1
    }

    pub(super) fn of_group(&self, group: u32) -> Amount {
        Amount { group, accumulator: self.accumulator as usize, tag: self.tag, amount: self.amount }
    }
}

impl Pane {
    pub(super) fn amounts(&self) -> Vec<Amount> {
        let mut amounts = Vec::new();
        for (accumulator, old) in self.accumulators.iter().enumerate() {
            let mut add = |group, (tag, amount)| amounts.push(Amount { group, accumulator, tag, amount });
            let groups = 0..self.groups.count() as u32;
            match old {
                OldAccumulator::Count(counts) => {
                    groups.zip(counts).for_each(|(group, &count)| add(group, (0, count.into())))
                }
                OldAccumulator::Sum(sums) => {
                    groups.for_each(|group| sums.terms(group).for_each(|term| add(group, term)))
                }
                OldAccumulator::Extreme(least, greatest) => {
                    let found = groups.zip(least).filter_map(|(group, tag)| Some((group, (*tag)?)));
                    found.for_each(|(group, tag)| add(group, (if *greatest { !tag } else { tag }, 1)));
                }
                OldAccumulator::Values(values) => {
                    values.iter().for_each(|&(group, tag)| add(group, (tag, 1)))
                }
            }
        }
        amounts
    }
}

fn was_float(function: &Function) -> bool {
    function.given.is_null() || (function.given.is_numeric() && !function.given.is_integer())
}

/// For each accumulator of format 1, those of today that take its amounts, with a function of each.
fn heirs(functions: &Functions) -> Vec<Vec<(usize, &Function)>> {
    let mut old = Vec::new();
    let mut heirs: Vec<Vec<(usize, &Function)>> = Vec::new();
    let mut served = Vec::new();
    for function in &functions.all {
        let argument = function.call.arguments.first();
        let kinds: &[&str] = match function.call.formula {
            Formula::Count => &["count"],
            Formula::Sum => &["sum"],
            Formula::Mean => &["sum", "count"],
            Formula::Min => &["min"],
            Formula::Max => &["max"],
            _ => &["values"],
        };
        // `count` alone left its argument in its own type, and no expression gave a decimal.
        let was_decimal = function.given.is_decimal() && matches!(argument, Some(Syntax::Column(_)));
        let was_working = matches!(function.given, DataType::Int64 | DataType::Float64)
            || (function.given.is_decimal() && !was_decimal);
        let unconverted = function.call.formula == Formula::Count && !was_working;
        for (kind, &heir) in kinds.iter().zip(&function.accumulators) {
            let identity = format!("{kind} {argument:?} {unconverted}");
            let at = old.iter().position(|other| *other == identity).unwrap_or_else(|| {
                old.push(identity);
                heirs.push(Vec::new());
                old.len() - 1
            });
            if !served.contains(&heir) {
                served.push(heir);
                heirs[at].push((heir, function));
            }
        }
    }
    heirs
}

/// Adds amounts to the slots of their groups.
pub(super) fn restore(
    functions: &Functions,
    accumulators: &mut Accumulators,
    amounts: Vec<Amount>,
    slot_of: impl Fn(u32) -> u32,
) {
    let heirs = heirs(functions);
    // A sum of decimals is rounded only once it is whole.
    let mut decimal_sums = HashMap::<_, Vec<_>>::new();
    for Amount { group, accumulator, tag, amount } in amounts {
        let slot = slot_of(group);
        for &(heir, function) in heirs.get(accumulator).into_iter().flatten() {
            let scale = decimals::scale(&function.working).filter(|_| was_float(function));
            let greatest = function.call.formula == Formula::Max;
            match (&mut accumulators.all[heir], scale) {
                (Accumulator::Count(counts), _) => counts[slot as usize] += amount as u64,
                (Accumulator::Sum(_), Some(scale)) => {
                    decimal_sums.entry((heir, slot, scale)).or_default().push((tag, amount))
                }
                (Accumulator::Sum(sums), None) => sums.add_term(slot, (tag, amount)),
                (Accumulator::Extreme(least), _) => lower(least, &[slot], [tag].into_iter(), None, greatest),
                (Accumulator::WideExtreme(least), _) => {
                    let units = scale.map_or(tag.into(), |scale| decimals::nearest(tagged_float(tag), scale));
                    lower(least, &[slot], [units].into_iter(), None, greatest);
                }
                (Accumulator::Values(values), _) => {
                    let tag = if function.working == DataType::Float64 && !was_float(function) {
                        float_tag(tag as f64)
                    } else {
                        tag
                    };
                    values.extend(&vec![slot; amount as usize], std::iter::repeat_n(tag, amount as usize));
                }
                _ => {}
            }
        }
    }
    for ((heir, slot, scale), terms) in decimal_sums {
        if let Accumulator::Sum(sums) = &mut accumulators.all[heir] {
            sums.add_term(slot, (0, decimals::nearest(exact_sum::round(&terms), scale)));
        }
    }
}
