//! Shares the first pass over a file between threads.
//!
//! What is known of the columns seldom changes after a file's start. So later blocks are each shown
//! to a copy of it, side by side, and only one that changes its copy must be read in turn.

use std::io;

use super::blocks::BLOCK_BYTES;
use super::lines::whole_lines;
use crate::codec::Opened;

/// More would wait for the one that reads.
const MOST_THREADS: usize = 16;
const BLOCKS_PER_THREAD: usize = 2;

/// Passes over blocks of whole lines from `start` on, until `see` gives nothing for one or changes
/// what is `known`. `take` gets the start and the result of each in order. Returns where it stopped.
pub(super) fn skim<K: Clone + PartialEq + Sync, T: Send>(
    (opened, threads): (&Opened, usize),
    mut start: u64,
    known: &K,
    see: impl Fn(&mut K, &[u8]) -> Option<T> + Sync,
    mut take: impl FnMut(u64, T),
) -> io::Result<u64> {
    let see_all = |blocks: &[&[u8]]| -> Vec<T> {
        let mut copy = known.clone();
        blocks.iter().map_while(|block| see(&mut copy, block).filter(|_| copy == *known)).collect()
    };
    let threads = threads.clamp(1, MOST_THREADS);
    // It starts small, as the first block may be the last.
    let mut count = 2usize;
    while opened.length.saturating_sub(start) > BLOCK_BYTES {
        let text = opened.copy(start, (opened.length - start).min(count as u64 * BLOCK_BYTES))?;
        let mut rest = &text[..];
        let blocks = std::iter::from_fn(|| {
            let length = whole_lines(rest.get(..BLOCK_BYTES as usize)?).len();
            rest.split_off(..length).filter(|block| !block.is_empty())
        });
        let blocks: Vec<_> = blocks.collect();
        let mut shares = blocks.chunks(count.div_ceil(threads));
        let Some(own) = shares.next() else { break };
        let seen = std::thread::scope(|scope| {
            let spawn =
                |share| Ok((share, std::thread::Builder::new().spawn_scoped(scope, move || see_all(share))?));
            let others = shares.map(spawn).collect::<io::Result<Vec<_>>>()?;
            let first = (own, see_all(own));
            // A block on which a thread panics is read in turn, where that is reported.
            let others = others.into_iter().map(|(share, thread)| (share, thread.join().unwrap_or_default()));
            Ok::<Vec<_>, io::Error>(std::iter::once(first).chain(others).collect())
        })?;
        for (share, results) in seen {
            let whole = results.len() == share.len();
            for (block, result) in share.iter().zip(results) {
                take(start, result);
                start += block.len() as u64;
            }
            if !whole {
                return Ok(start);
            }
        }
        count = (2 * count).min(BLOCKS_PER_THREAD * threads);
    }
    Ok(start)
}
