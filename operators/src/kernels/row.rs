//! One row of values that need not lie in memory as they are read.

use std::ops::Range;

use crate::simd::Lookahead;

/// A row with more classes than this is *long*: kernels take it alone, a piece at a time. Shorter
/// rows are taken side by side.
pub const SHORT_ROW: usize = 512;

/// Every piece of a [`Row`] but the last has a multiple of this many values.
pub const PIECE: usize = 2 * SHORT_ROW;

/// A row that may be widened, masked or edited as it is read.
#[allow(clippy::len_without_is_empty, reason = "no kernel asks")]
pub trait Row<T: Copy + Default> {
    /// The number of classes.
    fn len(&self) -> usize;

    /// Visits some classes in consecutive pieces, each with the number of its first.
    fn read(&self, classes: Range<usize>, visit: &mut dyn FnMut(usize, &[T]));

    /// All values, in `room` unless they are in memory already.
    fn whole<'a>(&'a self, room: &'a mut Vec<T>) -> &'a [T];

    /// Where the values are stored. Pieces may be copies, after which there is nothing to ask for.
    fn lookahead(&self) -> Lookahead;

    /// One value.
    fn get(&self, class: usize) -> T;
}

impl<T: Copy + Default> Row<T> for &[T] {
    fn len(&self) -> usize {
        <[T]>::len(self)
    }

    fn read(&self, classes: Range<usize>, visit: &mut dyn FnMut(usize, &[T])) {
        visit(classes.start, &self[classes]);
    }

    fn whole<'a>(&'a self, _: &'a mut Vec<T>) -> &'a [T] {
        self
    }

    fn lookahead(&self) -> Lookahead {
        Lookahead::of(self)
    }

    fn get(&self, class: usize) -> T {
        self[class]
    }
}
