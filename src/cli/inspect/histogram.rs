//! A histogram made in one pass. Its bins are a power of two wide, so they merge exactly.

const MOST_BINS: i64 = 20;

pub(super) struct Histogram {
    /// The width is 2 to this power.
    exponent: i32,
    /// The first bin starts at this many widths.
    first: i64,
    counts: Vec<u64>,
}

impl Histogram {
    /// With bins no narrower than 1 if values are `whole`.
    pub(super) fn new(whole: bool) -> Self {
        Self { exponent: if whole { 0 } else { -1000 }, first: 0, counts: Vec::new() }
    }

    fn bin(&self, value: f64) -> i64 {
        // A negative value must not underflow to zero.
        ((value * 2f64.powi(-self.exponent)).floor() as i64).min(if value < 0.0 { -1 } else { i64::MAX })
    }

    /// Counts finite values. All so far, these included, lie from `least` to `greatest`.
    pub(super) fn add(&mut self, values: impl Iterator<Item = f64>, least: f64, greatest: f64) {
        let before = self.exponent;
        // Beyond 2^52 widths, bins could not be told apart.
        self.exponent = before.max((least.abs().max(greatest.abs()).log2() as i32).saturating_sub(51));
        while self.bin(greatest) - self.bin(least) >= MOST_BINS {
            self.exponent += 1;
        }
        let first = self.bin(least);
        let doublings = (self.exponent - before).min(63);
        let mut counts = vec![0; (self.bin(greatest) - first + 1) as usize];
        for (bin, count) in (self.first..).zip(&self.counts) {
            counts[((bin >> doublings) - first) as usize] += count;
        }
        values.for_each(|value| counts[(self.bin(value) - first) as usize] += 1);
        self.first = first;
        self.counts = counts;
    }

    /// Where each bin starts, and its count.
    pub(super) fn bins(&self) -> impl Iterator<Item = (f64, u64)> {
        (self.first..).zip(&self.counts).map(|(bin, &count)| (bin as f64 * 2f64.powi(self.exponent), count))
    }
}
