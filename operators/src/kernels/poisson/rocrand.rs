//! The Poisson tables of rocRAND 5.0, which turn one 32-bit word into one count.

/// Smaller probabilities are left out.
const CUT: f64 = 1e-12;

/// How a word picks an entry.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RocrandMethod {
    /// Walker's alias method.
    Alias,
    /// A search of the running sum.
    Cdf,
}

/// The table for one rate.
#[derive(Debug)]
pub struct RocrandTable {
    first: i64,
    lookup: Lookup,
}

#[derive(Debug)]
enum Lookup {
    /// Each entry's threshold and alias.
    Alias(Vec<(f64, usize)>),
    Cdf(Vec<f64>),
}

impl RocrandTable {
    /// The largest rate that rocRAND's rule covers.
    pub const MAX_RATE: f64 = 1e9;

    /// Builds the table for a rate from 0 to [`Self::MAX_RATE`].
    pub fn new(rate: f64, method: RocrandMethod) -> Self {
        let (first, mut probabilities) = probabilities(rate);
        let total: f64 = probabilities.iter().sum();
        probabilities.iter_mut().for_each(|probability| *probability /= total);
        let lookup = match method {
            RocrandMethod::Alias => Lookup::Alias(aliases(probabilities)),
            RocrandMethod::Cdf => {
                (1..probabilities.len()).for_each(|at| probabilities[at] += probabilities[at - 1]);
                Lookup::Cdf(probabilities)
            }
        };
        Self { first, lookup }
    }

    /// The counts that the table holds.
    pub fn counts(&self) -> std::ops::Range<i64> {
        let size = match &self.lookup {
            Lookup::Alias(entries) => entries.len(),
            Lookup::Cdf(sums) => sums.len(),
        };
        self.first..self.first + size as i64
    }

    /// The count for a word divided by 2^32.
    #[inline]
    pub fn count(&self, uniform: f64) -> i64 {
        let entry = match &self.lookup {
            Lookup::Alias(entries) => {
                let scaled = entries.len() as f64 * uniform;
                let whole = scaled as usize;
                let (threshold, alias) = entries[whole];
                std::hint::select_unpredictable(scaled - (whole as f64) < threshold, whole, alias)
            }
            Lookup::Cdf(sums) => sums[..sums.len() - 1].partition_point(|&sum| sum < uniform),
        };
        self.first + entry as i64
    }
}

/// The first count, and the probabilities from there on.
fn probabilities(rate: f64) -> (i64, Vec<f64>) {
    if rate == 0.0 {
        return (0, vec![1.0]);
    }
    let centre = rate as i64;
    let reach = (16.0 * (2.0 + rate.sqrt())) as i64;
    let probability =
        |count: i64| libm::exp(count as f64 * libm::log(rate) - libm::lgamma(count as f64 + 1.0) - rate);
    let below =
        ((centre - reach).max(0)..centre).rev().take_while(|&count| probability(count) >= CUT).count();
    let first = centre - below as i64;
    (first, (first..centre + reach).map(probability).take_while(|&probability| probability >= CUT).collect())
}

fn aliases(mut probabilities: Vec<f64>) -> Vec<(f64, usize)> {
    let size = probabilities.len();
    let average = 1.0 / size as f64;
    let (mut large, mut small): (Vec<_>, Vec<_>) =
        (0..size).partition(|&entry| probabilities[entry] >= average);
    let mut entries: Vec<_> = (0..size).map(|entry| (1.0, entry)).collect();
    while let Some((less, more)) = small.pop().zip(large.pop()) {
        entries[less] = (probabilities[less] * size as f64, more);
        probabilities[more] = (probabilities[more] + probabilities[less]) - average;
        if probabilities[more] >= average { &mut large } else { &mut small }.push(more);
    }
    entries
}
