//! Draws from stored CDFs.

use super::cdf::target;
use super::guide::Search;
use crate::kernels::{Draws, Real, Row, Rows};
use crate::simd::vectorized;
use crate::{Fault, RowFaults};

/// Writes, for each draw, the first class whose entry is strictly above u x the row's last entry.
/// `out` has a place for every slot of `draws`. Without `check`, a row that is no CDF is searched too.
pub fn multinomial<T: Real>(
    cdfs: &Rows<T>,
    draws: &Draws,
    check: bool,
    out: &mut [i32],
    faults: &mut RowFaults,
) {
    let mut search = Search::default();
    vectorized!(_ => for row in cdfs.range() {
        let cdf = cdfs.row(row);
        match is_cdf(cdf) {
            true => search.draw(cdf, draws, row, out),
            false if check => faults.push((row, fault(cdf))),
            false => {
                let slots = draws.bounds.range(row);
                let searched = search_unchecked(&cdf, search.uniforms(draws, slots.clone()), &mut out[slots]);
                faults.extend(searched.err().map(|fault| (row, fault)));
            }
        }
    });
}

/// The draws of a row that is taken on trust. It reads only the entries that a binary search needs, and
/// whatever those are, every class is one of the row's.
pub fn search_unchecked<T: Real>(cdf: &dyn Row<T>, uniforms: &[f64], out: &mut [i32]) -> Result<(), Fault> {
    let last = cdf.len().checked_sub(1).ok_or(Fault::NoPossibleClass)?;
    let total: f64 = cdf.get(last).into();
    if !(total > 0.0 && total < f64::INFINITY) {
        return Err(fault(cdf.whole(&mut Vec::new())));
    }
    for (&uniform, out) in uniforms.iter().zip(out) {
        let target = target(uniform, total);
        let mut open = 0..last;
        while !open.is_empty() {
            let middle = open.start.midpoint(open.end);
            open = if cdf.get(middle).into() <= target { middle + 1..open.end } else { open.start..middle };
        }
        *out = open.start as i32;
    }
    Ok(())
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
