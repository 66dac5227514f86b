//! A Mersenne Twister that can be saved.
//!
//! rand_mt keeps its state private, but can recover it from a state's worth of outputs. So a
//! generator is saved as its next outputs, which a loaded one gives before it goes on.

use std::collections::VecDeque;

use rand_mt::{Mt, Mt64};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub(super) trait Recoverable: Clone {
    const WORDS: usize;
    fn word(&mut self) -> u64;
    fn after(words: impl Iterator<Item = u64>) -> Result<Self, rand_mt::RecoverRngError>;
}

impl Recoverable for Mt {
    const WORDS: usize = 624;

    #[inline]
    fn word(&mut self) -> u64 {
        self.next_u32().into()
    }

    fn after(words: impl Iterator<Item = u64>) -> Result<Self, rand_mt::RecoverRngError> {
        Self::recover(words.map(|word| word as u32))
    }
}

impl Recoverable for Mt64 {
    const WORDS: usize = 312;

    #[inline]
    fn word(&mut self) -> u64 {
        self.next_u64()
    }

    fn after(words: impl Iterator<Item = u64>) -> Result<Self, rand_mt::RecoverRngError> {
        Self::recover(words)
    }
}

#[derive(Debug, Clone)]
pub(super) struct Twister<G> {
    ahead: VecDeque<u64>,
    generator: Box<G>,
}

impl<G: Recoverable> Twister<G> {
    pub(super) fn new(generator: G) -> Self {
        Self { ahead: VecDeque::new(), generator: Box::new(generator) }
    }

    #[inline]
    pub(super) fn next(&mut self) -> u64 {
        self.ahead.pop_front().unwrap_or_else(|| self.generator.word())
    }
}

impl<G: Recoverable> Serialize for Twister<G> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut copy = self.clone();
        serializer.collect_seq((0..G::WORDS).map(|_| copy.next()))
    }
}

impl<'de, G: Recoverable> Deserialize<'de> for Twister<G> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let ahead = VecDeque::deserialize(deserializer)?;
        Ok(Self { generator: Box::new(G::after(ahead.iter().copied()).map_err(de::Error::custom)?), ahead })
    }
}
