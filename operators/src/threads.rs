//! Spreads the work of one step over several threads, while the other workers wait for its rows.

use parking_lot::Mutex;

/// Maps items on up to `threads` threads, of which the caller's is one, and keeps their order.
pub fn map_on_threads<T: Send, R: Send>(
    threads: usize,
    items: Vec<T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let helpers = threads.min(items.len()).saturating_sub(1);
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let waiting = Mutex::new(items.into_iter().zip(&mut results));
    let next = || waiting.lock().next();
    let serve = || std::iter::from_fn(next).for_each(|(item, result)| *result = Some(work(item)));
    std::thread::scope(|scope| {
        // If a thread cannot be started, the others do its share.
        (0..helpers).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, serve)));
        serve();
    });
    results.into_iter().flatten().collect()
}
