//! Times a pipeline file with its input in memory, for the side-by-side benchmark.
//!
//! `time_pipeline PIPELINE.toml INPUT WORKERS` prints the best time in seconds. With 0 workers it
//! times the kernels alone, on this thread.

use std::hint::black_box;
use std::time::{Duration, Instant};

use sortilege::connectors::{Collect, MemorySource};
use sortilege::{Pipeline, RunOptions};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, pipeline, input, workers] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: time_pipeline PIPELINE.toml INPUT WORKERS".into());
    };
    let input = Pipeline::new().read([input]).collect(&RunOptions::default())?;
    let pipeline = Pipeline::from_toml(pipeline)?.source(MemorySource::from(input.clone()));
    let (workers, began) = (workers.parse()?, Instant::now());
    let mut times = Vec::new();
    while times.len() < 5 || began.elapsed() < Duration::from_secs(1) {
        let start = Instant::now();
        if workers == 0 {
            black_box(pipeline.prepare(&input.schema())?.process(&input)?);
        } else {
            pipeline.clone().sink(Collect::default()).run(&RunOptions::with_workers(workers))?;
        }
        times.push(start.elapsed());
    }
    println!("{}", times.into_iter().min().unwrap_or_default().as_secs_f64());
    Ok(())
}
