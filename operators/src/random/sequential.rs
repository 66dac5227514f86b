//! The sequential generators of other libraries, for reproducing their numbers.

use rand_mt::{Mt, Mt64};
use serde::{Deserialize, Serialize};

use super::philox;
use super::twister::Twister;

const WORD: f64 = 4_294_967_296.0;

/// A generator whose numbers are consumed in row order.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SequentialKind {
    /// The 32-bit Mersenne Twister, as MIGraphX uses it through libstdc++.
    Mt19937,
    /// The 64-bit Mersenne Twister, as Paddle uses it.
    Mt19937_64,
    /// rocRAND's Philox4x32-10, subsequence 0.
    RocrandPhilox,
    /// rocRAND's MRG32k3a, subsequence 0.
    Mrg32k3a,
}

/// The state of a sequential generator.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sequence(State);

#[derive(Debug, Clone, Serialize, Deserialize)]
enum State {
    Mt(Twister<Mt>),
    Mt64(Twister<Mt64>),
    Philox { key: u64, words_used: u64 },
    Mrg(Mrg32k3a),
}

impl Sequence {
    /// The generator before its first number.
    pub fn new(kind: SequentialKind, seed: u32) -> Self {
        Self(match kind {
            SequentialKind::Mt19937 => State::Mt(Twister::new(Mt::new(seed))),
            SequentialKind::Mt19937_64 => State::Mt64(Twister::new(Mt64::new(seed.into()))),
            SequentialKind::RocrandPhilox => State::Philox { key: seed.into(), words_used: 0 },
            SequentialKind::Mrg32k3a => State::Mrg(Mrg32k3a::new(seed)),
        })
    }

    /// The next numbers in [0, 1). With `single`, each is rounded once, straight to float32.
    pub fn uniforms(&mut self, count: usize, single: bool) -> Vec<f64> {
        let fraction = |bits: u64| match single {
            true => f64::from((bits as f32 / (WORD * WORD) as f32).min(1f32.next_down())),
            false => (bits as f64 / (WORD * WORD)).min(1f64.next_down()),
        };
        let of_word = |word: u32| fraction(u64::from(word) << 32);
        match &mut self.0 {
            State::Mt(mt) => (0..count).map(|_| fraction(mt.next() | mt.next() << 32)).collect(),
            State::Mt64(mt) => (0..count).map(|_| fraction(mt.next())).collect(),
            State::Mrg(mrg) => {
                (0..count).map(|_| of_word(((mrg.next() - 1) as f64 * 1.000000048661607) as u32)).collect()
            }
            State::Philox { key, words_used } => {
                let words = *words_used..*words_used + count as u64;
                *words_used = words.end;
                let mut blocks = vec![[0; 2]; count / 4 + 2];
                philox::generate(*key, [words.start / 4, 0], [1, 0], &mut blocks);
                bytemuck::cast_slice(&blocks)[(words.start % 4) as usize..][..count]
                    .iter()
                    .copied()
                    .map(of_word)
                    .collect()
            }
        }
    }
}

/// L'Ecuyer's combined generator (1999). Each component's three values are held oldest first.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Mrg32k3a([i64; 3], [i64; 3]);

impl Mrg32k3a {
    const M1: i64 = 4_294_967_087;
    const M2: i64 = 4_294_944_443;

    fn new(seed: u32) -> Self {
        let seed = u64::from(if seed == 0 { 12345 } else { seed });
        let x = (seed ^ 0x5555_5555) * seed;
        let y = 0xAAAA_AAAA * seed;
        Self(
            [x, y, x].map(|value| (value % Self::M1 as u64) as i64),
            [y, x, y].map(|value| (value % Self::M2 as u64) as i64),
        )
    }

    /// From 1 to M1.
    fn next(&mut self) -> i64 {
        let Self(first, second) = self;
        *first = [first[1], first[2], (1_403_580 * first[1] - 810_728 * first[0]).rem_euclid(Self::M1)];
        *second = [second[1], second[2], (527_612 * second[2] - 1_370_589 * second[0]).rem_euclid(Self::M2)];
        first[2] - second[2] + if first[2] > second[2] { 0 } else { Self::M1 }
    }
}
