//! Lays some of a task's rows out in a lane's memory, and runs the kernels on them.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use sortilege_operators::kernels::{Bounds, PerRow, Uniforms};
use sortilege_operators::offload::{Results, Task, Work};
use sortilege_operators::random::RowNumbers;

use super::GpuError;
use super::lane::{Kernel, Lane};
use super::source::{self, BLOCK, Parameters};

/// The most values, draws and rows in a launch, unless one row has more. It bounds a lane's memory.
const MOST: usize = 1 << 21;
/// As `GROUP` in the kernels.
const GROUP: usize = 16;
const ALIGNMENT: usize = 256;

/// The rows of each launch.
pub(super) fn pieces(task: &Task) -> impl Iterator<Item = Range<usize>> {
    let bounds = task.values.bounds;
    let slots = task.draws.map_or(task.values.bounds, |draws| draws.bounds);
    let few_rows = |rows: Range<usize>| {
        rows.clone().step_by(MOST / 8).map(move |first| first..rows.end.min(first + MOST / 8))
    };
    bounds
        .runs(task.values.rows.clone(), MOST)
        .flat_map(move |rows| slots.runs(rows, MOST))
        .flat_map(few_rows)
}

/// Arrays one after another.
#[derive(Default)]
struct Layout(usize);

impl Layout {
    fn place(&mut self, bytes: usize) -> Range<usize> {
        let start = self.0.next_multiple_of(ALIGNMENT);
        self.0 = start + bytes;
        start..self.0
    }
}

/// Where the rows start and the last ends, or else their one length.
fn starts<'a>(bounds: &'a Bounds, rows: &Range<usize>) -> (&'a [u8], usize) {
    match bounds {
        Bounds::Fixed { width, .. } => (&[], *width),
        Bounds::Ragged(starts) => (cast_slice(&starts[rows.start..=rows.end]), 0),
    }
}

/// Writes the results of `rows`, and appends those that are `bad`.
pub(super) fn run(
    lane: &mut Lane,
    task: &Task,
    rows: Range<usize>,
    results: &mut Results,
    bad: &mut Vec<usize>,
) -> Result<(), GpuError> {
    let Task { work, ref values, temperature, draws } = *task;
    let span = values.bounds.span(&rows);
    let size = values.element.bytes();
    let slots = draws.map_or(0..0, |draws| draws.bounds.span(&rows));
    let mut parameters = Parameters {
        work: source::number(work),
        element: values.element as usize,
        rows: rows.len(),
        slots: slots.len(),
        ..Parameters::default()
    };

    let (row_starts, slot_starts);
    (row_starts, parameters.width) = starts(values.bounds, &rows);
    (slot_starts, parameters.slot_width) = draws.map_or((&[][..], 0), |draws| starts(draws.bounds, &rows));
    let mut stored =
        &values.bytes[(span.start - values.bounds.start(values.rows.start)) * size..][..span.len() * size];
    if work == Work::SharedCdf {
        stored = values.bytes;
        parameters.width = values.bytes.len() / size;
    }
    let mut temperatures = &[][..];
    let mut ids = &[][..];
    let mut uniforms = &[][..];
    match temperature {
        PerRow::Same(temperature) => parameters.temperature = temperature.to_bits() as usize,
        PerRow::Each(each) => temperatures = cast_slice(&each[rows.clone()]),
    }
    let made;
    let listed;
    match draws.map(|draws| draws.uniforms) {
        Some(Uniforms::Given(given)) => uniforms = cast_slice(&given[slots.clone()]),
        Some(Uniforms::Keyed(stream, numbers)) => {
            parameters.key = stream.key() as usize;
            parameters.first_id = numbers.get(rows.start) as usize;
            if !matches!(numbers, RowNumbers::From(_)) {
                listed = numbers.list(rows.clone());
                ids = cast_slice(&listed);
            }
        }
        Some(Uniforms::Seeded(..)) => {
            made = draws.map_or_else(Vec::new, |draws| draws.uniforms(slots.clone()));
            uniforms = cast_slice(&made);
        }
        None => {}
    }
    let bytes_of = |range: &Range<usize>, size: usize| range.start * size..range.end * size;
    let (first, floats) = match work {
        Work::Sample { probabilities } => {
            (Some(Kernel::Weigh), bytes_of(&slots, if probabilities { 8 } else { 0 }))
        }
        Work::Cdf { normalize, single } => {
            parameters.normalize = normalize.into();
            parameters.single = single.into();
            (Some(Kernel::Weigh), bytes_of(&span, if single { 4 } else { 8 }))
        }
        Work::Multinomial => (Some(Kernel::Check), 0..0),
        Work::SharedCdf => (None, 0..0),
    };
    // About one thread for each group of a row.
    parameters.team = (span.len() / rows.len()).div_ceil(GROUP).next_power_of_two().min(BLOCK);

    let mut layout = Layout::default();
    let inputs = [stored, row_starts, slot_starts, temperatures, ids, uniforms];
    let placed = inputs.map(|bytes| layout.place(bytes.len()));
    let uploaded = layout.0;
    let outputs = [if first.is_some() { rows.len() } else { 0 }, 4 * slots.len(), floats.len()]
        .map(|bytes| layout.place(bytes));
    let downloaded = outputs[0].start..layout.0;
    let weighed = matches!(first, Some(Kernel::Weigh));
    let groups = span.len() / GROUP + rows.len();
    let scratch = [span.len(), groups, groups, rows.len()]
        .map(|count| layout.place(if weighed { 8 * count } else { 0 }));

    let base = lane.reserve(downloaded.end, layout.0)?;
    let address = |place: &Range<usize>| if place.is_empty() { 0 } else { base + place.start };
    let to = &mut parameters;
    [to.values, to.starts, to.slot_starts, to.temperatures, to.ids, to.uniforms] =
        placed.each_ref().map(address);
    [to.bad, to.classes, to.floats] = outputs.each_ref().map(address);
    [to.weights, to.sums, to.ends, to.totals] = scratch.each_ref().map(address);
    placed.into_iter().zip(inputs).for_each(|(place, bytes)| lane.staged()[place].copy_from_slice(bytes));
    let kernels: Vec<_> = first
        .map(|kernel| (kernel, rows.len() * parameters.team))
        .into_iter()
        .chain([(Kernel::Draw, slots.len())])
        .collect();
    // SAFETY: each array was given a place of the size that the kernels use, within what was reserved.
    unsafe { lane.run(0..uploaded, &kernels, parameters, downloaded) }?;

    let staged = &*lane.staged();
    let [flags, classes, made] = outputs.map(|place| &staged[place]);
    bad.extend(rows.zip(flags).filter(|&(_, &flag)| flag != 0).map(|(row, _)| row));
    cast_slice_mut(&mut results.classes[slots]).copy_from_slice(classes);
    results.floats[floats].copy_from_slice(made);
    Ok(())
}
