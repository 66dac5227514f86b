//! Takes a tree of float arithmetic through a few hundred values at a time, so that what one call gives
//! the next stays in cache. A whole column or all elements of a list column would not.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Float64Type};

use super::elementwise::Aligned;
use super::operands::{expand, nulls, repeat_each};
use super::{Evaluated, Expression, Scope};
use crate::columns::nested;
use crate::kernels::Bounds;

/// The values of one call fill an eighth of the first-level cache.
const RUN: usize = 512;

/// Appends a function of one or two operands. One that has a single value stands for all.
pub(super) type Kernel = Arc<dyn Fn([&[f64]; 2], &mut Vec<f64>) + Send + Sync>;

/// A function of floats, or of each element of lists of them, that gives null only for null.
pub(super) struct FloatCall {
    pub(super) kernel: Kernel,
    pub(super) operands: Vec<Expression>,
    program: OnceLock<Program>,
}

/// A tree of calls, each after its operands.
#[derive(Default)]
struct Program {
    /// The operands that are no such calls.
    leaves: Vec<Expression>,
    calls: Vec<(Kernel, [Source; 2])>,
}

#[derive(Clone, Copy)]
enum Source {
    Leaf(usize),
    Call(usize),
}

/// The values of a leaf.
enum Leaf {
    Single(f64),
    /// They repeat after `period`, so the first ones, which are in cache, can stand for the later.
    Each {
        values: ScalarBuffer<f64>,
        period: usize,
    },
    /// One for all elements of each list.
    PerList(ScalarBuffer<f64>),
}

fn floats(array: &ArrayRef) -> ScalarBuffer<f64> {
    array.as_primitive::<Float64Type>().values().clone()
}

impl Leaf {
    fn of(operand: &ArrayRef) -> Self {
        match floats(operand) {
            values if values.len() == 1 => Self::Single(values[0]),
            values => Self::Each { values, period: usize::MAX },
        }
    }

    /// `room` takes the values that are not in memory as they are needed.
    fn read<'a>(&'a self, run: Range<usize>, lists: &Bounds, room: &'a mut Vec<f64>) -> &'a [f64] {
        match self {
            Self::Single(value) => std::slice::from_ref(value),
            Self::Each { values, period } => &values[run.start % period..][..run.len()],
            Self::PerList(values) => {
                room.clear();
                for row in lists.row_at(run.start)..=lists.row_at(run.end - 1) {
                    room.resize(lists.start(row + 1).min(run.end) - run.start, values[row]);
                }
                room
            }
        }
    }
}

impl FloatCall {
    pub(super) fn new(kernel: Kernel, operands: Vec<Expression>) -> Arc<Self> {
        Arc::new(Self { kernel, operands, program: OnceLock::new() })
    }

    /// `data_type` is that of its result.
    pub(super) fn evaluate(&self, data_type: &DataType, scope: &mut Scope) -> Evaluated {
        let program = self.program.get_or_init(|| {
            let mut program = Program::default();
            program.push(self, data_type.is_nested());
            program
        });
        if data_type.is_nested() { program.on_lists(data_type, scope) } else { program.on_rows(scope) }
    }
}

impl Program {
    fn push(&mut self, call: &FloatCall, is_list: bool) -> Source {
        let mut source = |operand: &Expression| match &operand.float_call {
            Some(inner) if !operand.is_uniform && operand.data_type.is_nested() == is_list => {
                self.push(inner, is_list)
            }
            _ => {
                self.leaves.push(operand.clone());
                Source::Leaf(self.leaves.len() - 1)
            }
        };
        let first = source(&call.operands[0]);
        let second = call.operands.get(1).map_or(first, source);
        self.calls.push((call.kernel.clone(), [first, second]));
        Source::Call(self.calls.len() - 1)
    }

    fn on_rows(&self, scope: &mut Scope) -> Evaluated {
        let rows = scope.batch.rows();
        let mut operands =
            self.leaves.iter().map(|leaf| leaf.operand(scope)).collect::<Result<Vec<_>, _>>()?;
        if operands.iter().all(|operand| operand.len() != rows) {
            operands[0] = expand(operands[0].clone(), rows)?;
        }
        let leaves: Vec<_> = operands.iter().map(Leaf::of).collect();
        let results = self.run(&leaves, &Bounds::Fixed { rows, width: 1 });
        Ok(Arc::new(Float64Array::new(results.into(), nulls(&operands, rows))))
    }

    fn on_lists(&self, data_type: &DataType, scope: &mut Scope) -> Evaluated {
        let values = self.leaves.iter().map(|leaf| leaf.on(scope)).collect::<Result<Vec<_>, _>>()?;
        let Aligned { bounds, missing, elements } = Aligned::new(&values, scope)?;
        let mut valid = None;
        let mut leaves = Vec::new();
        for ((leaf, values), elements) in self.leaves.iter().zip(&values).zip(elements) {
            let elements = match elements {
                None if values.null_count() > 0 => Some(repeat_each(values, &bounds)?),
                elements => elements,
            };
            valid =
                NullBuffer::union(valid.as_ref(), elements.as_ref().and_then(|elements| elements.nulls()));
            leaves.push(match (elements, &bounds) {
                (None, _) if leaf.is_uniform => Leaf::of(&values.slice(0, values.len().min(1))),
                (None, _) => Leaf::PerList(floats(values)),
                (Some(elements), &Bounds::Fixed { width, .. }) if leaf.is_uniform => {
                    Leaf::Each { values: floats(&elements), period: width }
                }
                (Some(elements), _) => Leaf::of(&elements),
            });
        }
        let results = Float64Array::new(self.run(&leaves, &bounds).into(), valid);
        nested::wrap(data_type, Arc::new(results), &bounds, missing)
    }

    /// A result for each position of `lists`.
    fn run(&self, leaves: &[Leaf], lists: &Bounds) -> Vec<f64> {
        let total = lists.total();
        let mut rooms = vec![Vec::new(); leaves.len()];
        let mut results = vec![Vec::new(); self.calls.len()];
        let last = results.len() - 1;
        results[last].reserve_exact(total);
        for first in (0..total).step_by(RUN) {
            let run = first..total.min(first + RUN);
            let leaves =
                leaves.iter().zip(&mut rooms).map(|(leaf, room)| leaf.read(run.clone(), lists, room));
            let leaves: Vec<_> = leaves.collect();
            for (at, (kernel, sources)) in self.calls.iter().enumerate() {
                let (earlier, later) = results.split_at_mut(at);
                let operands = sources.map(|source| match source {
                    Source::Leaf(leaf) => leaves[leaf],
                    Source::Call(call) => &earlier[call],
                });
                if at < last {
                    later[0].clear();
                }
                kernel(operands, &mut later[0]);
            }
        }
        results.swap_remove(last)
    }
}
