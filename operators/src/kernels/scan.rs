//! Running extremes and sums: along a run of values, across lanes, or by group.

use std::hint::select_unpredictable;
use std::marker::PhantomData;

use crate::simd::vectorized;

/// An extreme seldom changes, so blocks of this many values are first tested as a whole.
const BLOCK: usize = 64;

/// How a running value takes in the next.
pub trait Fold: 'static {
    /// The type of the values.
    type Value: Copy + Default + Send + Sync;
    /// The running value before the first.
    const START: Self::Value;
    /// Whether the flag means an overflow. Otherwise it means that `next` has taken over, and
    /// without it the running value is unchanged.
    const SUMS: bool;

    /// The new running value, and a flag.
    fn fold(running: Self::Value, next: Self::Value) -> (Self::Value, bool);
}

/// A type that has running extremes.
pub trait Ordered: Copy + Default + PartialOrd + Send + Sync + 'static {
    /// Its least and greatest value.
    const RANGE: [Self; 2];
}

macro_rules! ordered {
    ($low:ident, $high:ident: $($type:ty),*) => {
        $(impl Ordered for $type {
            const RANGE: [Self; 2] = [Self::$low, Self::$high];
        })*
    };
}
ordered!(MIN, MAX: i8, i16, i32, i64, i128, arrow::datatypes::i256, u8, u16, u32, u64);
ordered!(NEG_INFINITY, INFINITY: half::f16, f32, f64);

/// The running maximum, or minimum. Ties go to the later value, and NaN sticks.
#[derive(Debug)]
pub struct Extreme<T, const MAX: bool>(PhantomData<T>);

impl<T: Ordered, const MAX: bool> Fold for Extreme<T, MAX> {
    type Value = T;
    const START: T = T::RANGE[!MAX as usize];
    const SUMS: bool = false;

    #[inline(always)]
    #[allow(clippy::eq_op, reason = "only NaN differs from itself")]
    fn fold(running: T, next: T) -> (T, bool) {
        let takes_over = (next != next) | if MAX { next >= running } else { next <= running };
        (select_unpredictable(takes_over, next, running), takes_over)
    }
}

/// The running sum.
#[derive(Debug)]
pub struct Sum<T>(PhantomData<T>);

impl Fold for Sum<i64> {
    type Value = i64;
    const START: i64 = 0;
    const SUMS: bool = true;

    #[inline(always)]
    fn fold(running: i64, next: i64) -> (i64, bool) {
        running.overflowing_add(next)
    }
}

impl Fold for Sum<f64> {
    type Value = f64;
    const START: f64 = 0.0;
    const SUMS: bool = true;

    #[inline(always)]
    fn fold(running: f64, next: f64) -> (f64, bool) {
        let sum = running + next;
        if sum.is_finite() {
            return (sum, false);
        }
        std::hint::cold_path();
        // The sign of a NaN depends on the order of the operands, which the compiler is free to choose.
        (if sum.is_nan() { f64::NAN } else { sum }, running.is_finite() && next.is_finite())
    }
}

/// For decimals, which have at most 38 digits.
impl Fold for Sum<i128> {
    type Value = i128;
    const START: i128 = 0;
    const SUMS: bool = true;

    #[inline(always)]
    fn fold(running: i128, next: i128) -> (i128, bool) {
        let sum = running.saturating_add(next);
        (sum, sum.unsigned_abs() >= 10u128.pow(38))
    }
}

/// A running value, with the index at which it took over.
#[derive(Debug, Clone, Copy)]
pub struct Running<T> {
    pub(crate) value: T,
    pub(crate) index: i64,
}

/// The running values of a tensor's elements.
#[derive(Debug, Clone, Default)]
pub struct Lanes<T> {
    pub(crate) values: Vec<T>,
    pub(crate) indices: Vec<i64>,
}

impl<T> Lanes<T> {
    /// The number of elements.
    pub fn width(&self) -> usize {
        self.values.len()
    }
}

/// A sum overflowed at this position of the output.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Overflow(pub usize);

/// The results of a scan, to which each method appends.
///
/// ```
/// use sortilege_operators::kernels::scan::{Extreme, Scanned};
///
/// let mut out = Scanned::<Extreme<i32, true>>::new(4, true, false);
/// out.run(&mut Scanned::<Extreme<i32, true>>::START, 0, &[1, 3, 3, 2]).unwrap();
/// assert_eq!((out.values, out.indices), (vec![1, 3, 3, 3], Some(vec![0, 1, 2, 2])));
/// ```
pub struct Scanned<F: Fold> {
    /// The running values.
    pub values: Vec<F::Value>,
    /// Where each was found, if that is wanted.
    pub indices: Option<Vec<i64>>,
    exclusive: bool,
}

impl<F: Fold> Scanned<F> {
    /// The state before the first value.
    pub const START: Running<F::Value> = Running { value: F::START, index: 0 };

    /// With `exclusive`, a sum leaves out the value that it stands beside.
    pub fn new(capacity: usize, indices: bool, exclusive: bool) -> Self {
        Self {
            values: Vec::with_capacity(capacity),
            indices: indices.then(|| Vec::with_capacity(capacity)),
            exclusive,
        }
    }

    /// Appends placeholders, for values that are null.
    pub fn skip(&mut self, count: usize) {
        self.repeat(Self::START, count);
    }

    #[inline(always)]
    fn repeat(&mut self, running: Running<F::Value>, count: usize) {
        self.values.resize(self.values.len() + count, running.value);
        if let Some(indices) = &mut self.indices {
            indices.resize(indices.len() + count, running.index);
        }
    }

    /// Appends `count` results of `step`, which also says whether a sum overflowed.
    #[inline(always)]
    fn append(
        &mut self,
        count: usize,
        mut step: impl FnMut(usize) -> (Running<F::Value>, bool),
    ) -> Result<(), Overflow> {
        let start = self.values.len();
        self.skip(count);
        let values = &mut self.values[start..][..count];
        let mut indices = self.indices.as_mut().map(|indices| &mut indices[start..][..count]);
        for (at, value) in values.iter_mut().enumerate() {
            let (result, overflow) = step(at);
            if overflow {
                return Err(Overflow(start + at));
            }
            *value = result.value;
            if let Some(indices) = &mut indices {
                indices[at] = result.index;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn step(
        running: &mut Running<F::Value>,
        next: F::Value,
        index: i64,
        exclusive: bool,
    ) -> (Running<F::Value>, bool) {
        let before = *running;
        let (value, flag) = F::fold(running.value, next);
        *running = Running { value, index: select_unpredictable(flag, index, before.index) };
        (if F::SUMS && exclusive { before } else { *running }, F::SUMS && flag)
    }

    /// Scans consecutive values, the first of which has index `first`.
    pub fn run(
        &mut self,
        running: &mut Running<F::Value>,
        first: i64,
        values: &[F::Value],
    ) -> Result<(), Overflow> {
        *running = vectorized!(_ => {
            // These stay in registers only if they are declared in here.
            let mut state = *running;
            let exclusive = self.exclusive;
            for (first, block) in (first..).step_by(BLOCK).zip(values.chunks(BLOCK)) {
                if !F::SUMS && !block.iter().fold(false, |any, &next| any | F::fold(state.value, next).1) {
                    self.repeat(state, block.len());
                } else {
                    self.append(block.len(), |at| Self::step(&mut state, block[at], first + at as i64, exclusive))?;
                }
            }
            Ok(state)
        })?;
        Ok(())
    }

    /// Starts `lanes` afresh, for tensors of `width` elements.
    pub fn reset(lanes: &mut Lanes<F::Value>, width: usize) {
        lanes.values.clear();
        lanes.values.resize(width, F::START);
        lanes.indices.clear();
        lanes.indices.resize(width, 0);
    }

    /// Takes in one tensor, which has `index`. Its elements are scanned only where `valid`.
    pub fn across(
        &mut self,
        lanes: &mut Lanes<F::Value>,
        index: i64,
        tensor: &[F::Value],
        valid: impl Fn(usize) -> bool,
    ) -> Result<(), Overflow> {
        let start = self.values.len();
        let exclusive = F::SUMS && self.exclusive;
        let values = &mut lanes.values[..tensor.len()];
        let indices = &mut lanes.indices[..tensor.len()];
        if exclusive {
            self.values.extend_from_slice(values);
        }
        let mut overflow = false;
        let blocks = values.chunks_mut(BLOCK).zip(indices.chunks_mut(BLOCK)).zip(tensor.chunks(BLOCK));
        vectorized!(_ => for (first, ((values, indices), block)) in (0..).step_by(BLOCK).zip(blocks) {
            if !F::SUMS && !values.iter().zip(block).fold(false, |any, (&value, &next)| any | F::fold(value, next).1) {
                continue;
            }
            for (at, ((value, found), &next)) in (first..).zip(values.iter_mut().zip(indices).zip(block)) {
                if valid(at) {
                    let flag;
                    (*value, flag) = F::fold(*value, next);
                    overflow |= F::SUMS && flag;
                    *found = select_unpredictable(flag, index, *found);
                }
            }
        });
        if !exclusive {
            self.values.extend_from_slice(values);
        }
        self.indices.iter_mut().for_each(|all| all.extend_from_slice(indices));
        if overflow { Err(Overflow(start)) } else { Ok(()) }
    }

    /// Scans each value that is `valid` within its group. A state is a running value and a count.
    pub fn by_group(
        &mut self,
        states: &mut [(Running<F::Value>, i64)],
        groups: &[u32],
        values: &[F::Value],
        valid: impl Fn(usize) -> bool,
    ) -> Result<(), Overflow> {
        let groups = &groups[..values.len()];
        let exclusive = self.exclusive;
        self.append(values.len(), |at| {
            let (running, count) = &mut states[groups[at] as usize];
            *count += 1;
            if valid(at) { Self::step(running, values[at], *count - 1, exclusive) } else { (*running, false) }
        })
    }
}
