//! The command `doctor`: what this machine offers, and whether its GPUs give the CPU's bits.

use std::sync::Arc;
use std::time::Instant;

use clap::Args;
use sortilege::arrow::array::{ArrayRef, Float32Array, RecordBatch};
use sortilege::arrow::compute::cast;
use sortilege::arrow::datatypes::DataType;
use sortilege::arrow::error::ArrowError;
use sortilege::columns::nested;
use sortilege::connectors::MemorySource;
use sortilege::connectors::gpu::{GpuError, Gpus};
use sortilege::kernels::Bounds;
use sortilege::offload::Offload;
use sortilege::random::Stream;
use sortilege::steps::Sample;
use sortilege::{Device, Error, OnError, Pipeline, Result, RunOptions, simd};

use super::execute::print;

/// The self-test's steps. They read float32, float16 and bfloat16 logits, and a number `n` from 0 to 3.
const STEPS: &[&str] = &[
    "op = 'sample', logits = 'x'",
    "op = 'sample', logits = 'h', temperature = 0.7, draws = 70, logprob = 'logprob', output = 'many'",
    "op = 'sample', logits = 'b', encoding = 'bfloat16', temperature = 'n', draws = 'n', logprob = 'each', output = 'own'",
    "op = 'softmax_cdf', logits = 'x'",
    "op = 'softmax_cdf', logits = 'x', dtype = 'float32', normalize = false, temperature = 0.1, output = 'single'",
    "op = 'multinomial', cdf = 'softmax_cdf', draws = 9",
    "op = 'multinomial', cdf = 'h', output = 'unsorted'",
    "op = 'poisson', rate = 3.5",
    "op = 'poisson', rate = 1e6, draws = 'n', output = 'large'",
];
/// Rows and classes. With none, each row has its own number.
const SHAPES: [(usize, Option<usize>); 5] =
    [(600, Some(5)), (70, Some(48)), (20, Some(1000)), (9, Some(50_257)), (200, None)];
/// The main job's classes, and enough rows for 1.6 GB.
const BENCHMARK: (usize, usize) = (8192, 50_257);

#[derive(Args)]
pub(super) struct DoctorFlags {
    /// Test only this device, and fail if it is not there
    #[arg(long)]
    device: Option<Device>,
    /// Also time each GPU, from logits in host memory to tokens in host memory
    #[arg(long)]
    benchmark: bool,
}

pub(super) fn run(flags: &DoctorFlags) -> Result<()> {
    let chosen = simd::chosen().map_err(|cause| Error::invalid("environment", cause))?;
    let cores = RunOptions::default().workers;
    let offered = simd::available().join(", ");
    print(&format!(
        "sortilege {}\ncpu: {cores} cores, using {chosen} (of {offered})\n",
        env!("CARGO_PKG_VERSION")
    ))?;
    for device in flags.device.map_or(vec![Device::Rocm, Device::Cuda], |device| vec![device]) {
        let Some(gpus) = device.gpus() else { continue };
        let name = gpus.name();
        let devices = match gpus.list() {
            Err(absent @ (GpuError::Missing { .. } | GpuError::NoDevice)) if flags.device.is_none() => {
                print(&format!("{name}: none, as {absent}\n"))?;
                continue;
            }
            devices => devices.map_err(|cause| failure(&gpus, cause))?,
        };
        for (ordinal, found) in devices.iter().enumerate() {
            print(&format!("{name} {ordinal}: {} ({})\n", found.name, found.architecture))?;
        }
        self_test(device, &gpus, devices.len())?;
        print(&format!("{name}: the self-test gives the CPU's bits\n"))?;
        if flags.benchmark {
            benchmark(device, &gpus, cores)?;
        }
    }
    Ok(())
}

fn failure(gpus: &Gpus, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Device { device: gpus.name().into(), cause: cause.into().into() }
}

/// Values from -24 to 8.
fn logits(count: usize) -> Vec<f32> {
    Stream::new(1, "logits", 0)
        .uniforms((0..count).map(|at| (at as u64, 0)))
        .into_iter()
        .map(|u| (32.0 * u - 24.0) as f32)
        .collect()
}

fn lists(values: ArrayRef, bounds: &Bounds) -> Result<ArrayRef, ArrowError> {
    nested::wrap(&DataType::new_large_list(values.data_type().clone(), true), values, bounds, None)
}

/// Rows with unavailable classes, and some that are bad.
fn test_rows(rows: usize, classes: Option<usize>) -> Result<RecordBatch, ArrowError> {
    let bounds = Bounds::from_lengths((0..rows).map(|row| classes.unwrap_or(row * row % 331)));
    let mut values = logits(bounds.total());
    values.iter_mut().step_by(7).for_each(|value| *value = f32::NEG_INFINITY);
    for (row, bad) in [(2, f32::NAN), (5, f32::INFINITY)] {
        values[bounds.range(row).end - 1] = bad;
    }
    let upper_halves = values
        .iter()
        .map(|value| (value.to_bits() >> 16) as u16)
        .collect::<sortilege::arrow::array::UInt16Array>();
    let singles: ArrayRef = Arc::new(Float32Array::from(values));
    RecordBatch::try_from_iter([
        ("h", lists(cast(&singles, &DataType::Float16)?, &bounds)?),
        ("x", lists(singles, &bounds)?),
        ("b", lists(Arc::new(upper_halves), &bounds)?),
        ("n", Arc::new(Float32Array::from_iter_values((0..rows).map(|row| (row % 4) as f32)))),
        ("id", Arc::new(Float32Array::from_iter_values((0..rows).map(|row| -0.5 * row as f32)))),
    ])
}

fn self_test(device: Device, gpus: &Gpus, devices: usize) -> Result<()> {
    let steps: Vec<_> = STEPS.iter().map(|step| format!("{{ {step} }}")).collect();
    let pipeline =
        format!("seed = 1\nstep = [{}]", steps.join(", ")).parse::<Pipeline>()?.on_error(OnError::Null);
    for (rows, classes) in SHAPES {
        let input = test_rows(rows, classes).map_err(|cause| failure(gpus, cause))?;
        let pipeline = pipeline.clone().source(MemorySource::from(input));
        let pipeline = if classes.is_some() { pipeline } else { pipeline.key("id") };
        let expected = pipeline.collect(&RunOptions::with_workers(1))?;
        // Tasks go to the devices in turn, so each gets some of every step's.
        let found = pipeline
            .device(device)
            .collect(&RunOptions { batch_rows: rows.div_ceil(2 * devices), ..RunOptions::with_workers(2) })?;
        if let Some(field) = expected
            .schema()
            .fields()
            .iter()
            .find(|field| found[field.name()] != expected[field.name()].clone())
        {
            let classes = classes.map_or("ragged".into(), |classes| classes.to_string());
            return Err(failure(
                gpus,
                format!(
                    "in the self-test, column `{}` of {rows} x {classes} differs from the CPU's",
                    field.name()
                ),
            ));
        }
    }
    Ok(())
}

fn benchmark(device: Device, gpus: &Gpus, cores: usize) -> Result<()> {
    let (rows, width) = BENCHMARK;
    let copy_rate = gpus.copy_rate().map_err(|cause| failure(gpus, cause))?;
    let values = Arc::new(Float32Array::from(logits(64 * width).repeat(rows / 64)));
    let input = lists(values, &Bounds::Fixed { rows, width })
        .and_then(|logits| RecordBatch::try_from_iter([("x", logits)]));
    let job =
        Pipeline::new().seed(1).source(MemorySource::from(input.map_err(|cause| failure(gpus, cause))?));
    let job = job.step(Sample::new().logits("x")).columns("sample");
    print(&format!("{}: pinned copies to the first device: {:.2} GB/s\n", gpus.name(), copy_rate / 1e9))?;
    for (name, device) in [(gpus.name(), device), ("cpu", Device::Cpu)] {
        let job = job.clone().device(device);
        let mut best = f64::INFINITY;
        for _ in 0..5 {
            let started = Instant::now();
            job.collect(&device.options(cores)).map(drop)?;
            best = best.min(started.elapsed().as_secs_f64());
        }
        let rate = (4 * rows * width) as f64 / best;
        print(&format!(
            "{name}: sample, {rows} x {width} float32: {:.2} GB/s, {:.0}% of that\n",
            rate / 1e9,
            100.0 * rate / copy_rate
        ))?;
    }
    Ok(())
}
