//! The distributions of vectors. Each component is made from a draw of its own.

use super::gamma;
use super::sampler::TILE;
use crate::kernels::Draws;

/// A covariance matrix may miss being symmetric and semidefinite by this share of its entries' scale.
const TOLERANCE: f64 = 1e-8;

/// One value for each slot. `concentrations` gives those of a row, whose slots are whole vectors.
pub(crate) fn dirichlet<'a>(concentrations: impl Fn(usize) -> &'a [f64], draws: &Draws) -> Vec<f64> {
    let mut values = Vec::with_capacity(draws.bounds.total());
    for slots in draws.tiles(TILE) {
        let shapes = draws.pieces(slots.clone()).flat_map(|(row, own)| {
            let shapes = concentrations(row);
            own.map(move |draw| shapes[draw % shapes.len()])
        });
        values.extend(gamma::variates(&shapes.collect::<Vec<_>>(), draws, slots));
    }
    for row in 0..draws.bounds.rows() {
        values[draws.bounds.range(row)].chunks_mut(concentrations(row).len().max(1)).for_each(normalize);
    }
    values
}

fn normalize(variates: &mut [f64]) {
    if variates.iter().any(|&variate| variate < 0.0) {
        variates.iter_mut().for_each(|variate| *variate = gamma::logarithm(*variate));
        let greatest = variates.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        variates.iter_mut().for_each(|log| *log = libm::exp(*log - greatest));
    }
    let total: f64 = variates.iter().sum();
    variates.iter_mut().for_each(|variate| *variate /= total);
}

/// The lower triangular L with L Lᵀ = `matrix`, both by rows; or `None` if it is no covariance matrix.
/// A component that the earlier ones determine gets a column of zeros.
pub(crate) fn cholesky(matrix: &[f64], size: usize) -> Option<Vec<f64>> {
    let mut factor = vec![0.0; size * size];
    for row in 0..size {
        for column in 0..=row {
            let scale = matrix[row * size + row].sqrt() * matrix[column * size + column].sqrt();
            let entry = matrix[row * size + column];
            let earlier = factor[row * size..][..column].iter().zip(&factor[column * size..]);
            let rest = entry - earlier.map(|(a, b)| a * b).sum::<f64>();
            let pivot = factor[column * size + column];
            let is_symmetric = (entry - matrix[column * size + row]).abs() <= TOLERANCE * scale;
            factor[row * size + column] = match row == column {
                _ if !is_symmetric => return None,
                true if rest > 1e-14 * scale => rest.sqrt(),
                false if pivot > 0.0 => rest / pivot,
                // What a pivot that was taken as 0 leaves unexplained is at most its root.
                _ if rest.abs() <= TOLERANCE * scale * if row == column { 1.0 } else { 10.0 } => 0.0,
                _ => return None,
            };
        }
    }
    Some(factor)
}

/// Turns standard normal variates into vectors with this mean and [`cholesky`] factor.
pub(crate) fn correlate(variates: &mut [f64], mean: &[f64], factor: &[f64]) {
    let size = mean.len();
    for vector in variates.chunks_mut(size.max(1)) {
        // From the last, as each needs those before it unchanged.
        for at in (0..size).rev() {
            vector[at] =
                mean[at] + factor[at * size..][..=at].iter().zip(&*vector).map(|(a, b)| a * b).sum::<f64>();
        }
    }
}
