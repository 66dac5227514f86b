//! Draws from stored CDFs.

use super::guide::Search;
use crate::kernels::{Draws, Real, Rows};
use crate::simd::vectorized;
use crate::{Fault, RowFaults};

/// Writes, for each draw, the first class whose entry is strictly above u x the row's last entry.
/// `out` has a place for every slot of `draws`.
pub fn multinomial<T: Real>(cdfs: &Rows<T>, draws: &Draws, out: &mut [i32], faults: &mut RowFaults) {
    let mut search = Search::default();
    vectorized!(_ => for row in cdfs.range() {
        let cdf = cdfs.row(row);
        match is_cdf(cdf) {
            true => search.draw(cdf, draws, row, out),
            false => faults.push((row, fault(cdf))),
        }
    });
}

#[inline(always)]
fn is_cdf<T: Real>(cdf: &[T]) -> bool {
    let (Some(&first), Some(&last)) = (cdf.first(), cdf.last()) else {
        return false;
    };
    let mut ascending = true;
    for (before, after) in cdf.iter().zip(&cdf[1..]) {
        ascending &= before <= after;
    }
    ascending && first.into() >= 0.0 && last.into() > 0.0 && last.into() < f64::INFINITY
}

#[cold]
fn fault<T: Real>(cdf: &[T]) -> Fault {
    let mut before = 0.0;
    for (class, &value) in cdf.iter().enumerate() {
        let value = value.into();
        if !(before..f64::INFINITY).contains(&value) {
            return Fault::Cdf { class, value };
        }
        before = value;
    }
    Fault::NoPossibleClass
}
