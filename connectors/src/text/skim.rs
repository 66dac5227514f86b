//! Shares the first pass over a file between threads.
//!
//! What is known of the columns seldom changes after a file's start. So later blocks are each shown
//! to a copy of it, side by side, and only one that changes its copy must be read in turn.

use std::collections::VecDeque;
use std::io;
use std::thread;

use arrow::buffer::Buffer;
use crossbeam_channel::{Sender, bounded, unbounded};

use super::blocks::BLOCK_BYTES;
use super::lines::whole_lines;
use crate::codec::Opened;

/// More would wait for the one that reads.
const MOST_THREADS: usize = 16;

/// Passes over blocks of whole lines from `start` on, until `see` gives nothing for one or changes
/// what is `known`. `take` gets the start and the result of each in order. Returns where it stopped.
pub(super) fn skim<K: Clone + PartialEq + Sync, T: Send>(
    (opened, threads): (&Opened, usize),
    mut start: u64,
    known: &K,
    see: impl Fn(&mut K, &[u8]) -> Option<T> + Sync,
    mut take: impl FnMut(u64, T),
) -> io::Result<u64> {
    let threads = threads.clamp(1, MOST_THREADS);
    let (blocks, queue) = unbounded::<(Buffer, Sender<Option<T>>)>();
    let serve = || {
        for (block, reply) in &queue {
            let mut copy = known.clone();
            // The reader may have stopped at an earlier block.
            let _ = reply.send(see(&mut copy, &block).filter(|_| copy == *known));
        }
    };
    thread::scope(|scope| {
        // The threads end when this is dropped.
        let blocks = blocks;
        let mut helpers = Vec::new();
        let mut waiting = VecDeque::new();
        let mut end = start;
        // What has been read beyond that.
        let mut text = Buffer::default();
        // It starts with one block at a time, as the first may be the last.
        for ahead in 1.. {
            while waiting.len() < ahead.min(2 * threads - 1)
                && opened.length.saturating_sub(end) > BLOCK_BYTES
            {
                if text.len() < BLOCK_BYTES as usize {
                    text = opened.copy(
                        end,
                        (opened.length - end).min((ahead.min(2 * threads) + 1) as u64 * BLOCK_BYTES),
                    )?;
                }
                let block = text.slice_with_length(0, whole_lines(&text[..BLOCK_BYTES as usize]).len());
                text.advance(block.len());
                if block.is_empty() {
                    break;
                }
                end += block.len() as u64;
                let (reply, result) = bounded(1);
                waiting.push_back((end, result));
                let _ = blocks.send((block, reply));
                if helpers.len() < waiting.len().min(threads) {
                    helpers.push(thread::Builder::new().spawn_scoped(scope, serve)?);
                }
            }
            let Some((next, Ok(Some(seen)))) =
                waiting.pop_front().map(|(next, result)| (next, result.recv()))
            else {
                break;
            };
            take(std::mem::replace(&mut start, next), seen);
        }
        drop(blocks);
        // A block on which a thread panics is read in turn, where that is reported.
        helpers.into_iter().for_each(|helper| drop(helper.join()));
        Ok(start)
    })
}
