//! Each step on one thread, over a range of shapes: `cargo bench`.

use std::hint::black_box;
use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use sortilege::Pipeline;
use sortilege::arrow::array::{
    ArrayRef, FixedSizeListArray, Float32Array, Float64Array, Int64Array, RecordBatch, StringArray,
};
use sortilege::arrow::compute::cast;
use sortilege::arrow::datatypes::{DataType, Field};
use sortilege::random::{RowNumbers, Stream};
use sortilege::step::Operator;
use sortilege::steps::{Sample, Softmax, SoftmaxCdf};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const VALUES: usize = 1 << 22;

/// Gumbel values, which have a few large ones as logits do.
fn noise(count: usize) -> Float32Array {
    let uniforms = Stream::new(0, "noise", 0).uniforms((0..count).map(|row| (row as u64, 0)));
    uniforms.into_iter().map(|uniform| -2.0 * (-uniform.ln()).ln() as f32).collect()
}

fn logits(classes: usize, element: &DataType) -> RecordBatch {
    let values = cast(&noise(VALUES / classes * classes), element).unwrap();
    let item = Arc::new(Field::new_list_field(element.clone(), true));
    let column: ArrayRef = Arc::new(FixedSizeListArray::new(item, classes as i32, values, None));
    RecordBatch::try_from_iter([("x", column)]).unwrap()
}

fn measure(criterion: &mut Criterion, name: &str, step: impl Operator, batch: &RecordBatch, units: usize) {
    time(criterion, name, Pipeline::new().step(step), batch, units);
}

/// Times a pipeline, and reports the rate of `units`.
fn time(criterion: &mut Criterion, name: &str, pipeline: Pipeline, batch: &RecordBatch, units: usize) {
    let mut prepared = pipeline.seed(1).prepare(&batch.schema()).unwrap();
    let (group, case) = name.split_once('/').unwrap();
    let mut group = criterion.benchmark_group(group);
    group.throughput(Throughput::Elements(units as u64));
    group.bench_function(case, |bencher| bencher.iter(|| prepared.process(batch).unwrap()));
}

fn categorical(criterion: &mut Criterion) {
    for classes in [2, 5, 32, 200, 1000, 50_257, 262_144] {
        let batch = logits(classes, &DataType::Float32);
        measure(criterion, &format!("sample/{classes}"), Sample::new().logits("x"), &batch, VALUES);
        measure(criterion, &format!("softmax/{classes}"), Softmax::new().logits("x"), &batch, VALUES);
        measure(criterion, &format!("softmax_cdf/{classes}"), SoftmaxCdf::new().logits("x"), &batch, VALUES);
    }
    for element in [DataType::Float16, DataType::Float64] {
        let batch = logits(50_257, &element);
        measure(criterion, &format!("sample/{element}"), Sample::new().logits("x"), &batch, VALUES);
    }
    let batch = logits(4096, &DataType::Float32).slice(0, 40);
    measure(criterion, "sample/many draws", Sample::new().logits("x").draws(100_000), &batch, 4_000_000);
}

/// The cases of `steps.toml`, on a batch and on one row.
fn steps(criterion: &mut Criterion) {
    const ROWS: usize = 1 << 14;
    let uniforms = Stream::new(0, "v", 0).uniforms((0..ROWS).map(|row| (row as u64, 0)));
    let x = logits(32, &DataType::Float32).slice(0, ROWS);
    let mut cdf = Pipeline::new().step(SoftmaxCdf::new().logits("x")).prepare(&x.schema()).unwrap();
    let events = uniforms.iter().map(|&uniform| if uniform < 0.5 { "hail" } else { "flood" });
    let columns: [(&str, ArrayRef); 6] = [
        ("x", x["x"].clone()),
        ("cdf", cdf.process(&x).unwrap()["softmax_cdf"].clone()),
        ("v", Arc::new(Float64Array::from_iter_values(uniforms.iter().map(|uniform| 10.0 * uniform)))),
        ("at", Arc::new(Int64Array::from_iter_values(0..ROWS as i64))),
        ("choice", Arc::new(Int64Array::from_value(0, ROWS))),
        ("event", Arc::new(StringArray::from_iter_values(events))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    for (op, case) in include_str!("steps.toml").parse::<toml::Table>().unwrap() {
        let [settings, kept]: [String; 2] = case.try_into().unwrap();
        let pipeline = format!(
            "key = 'at'
            table.events = {{ path = 'examples/catastrophe/events.csv', label = 'event' }}
            step = [{{ op = '{op}', {settings} }}]
            sink.columns = ['{kept}']"
        );
        for rows in [ROWS, 1] {
            time(
                criterion,
                &format!("steps/{op} {rows}"),
                pipeline.parse().unwrap(),
                &batch.slice(0, rows),
                rows,
            );
        }
    }
}

fn generator(criterion: &mut Criterion) {
    let stream = Stream::new(1, "bench", 0);
    let mut digits = vec![0; 4096];
    let mut group = criterion.benchmark_group("philox");
    group.throughput(Throughput::Bytes(2 * digits.len() as u64));
    group.bench_function("digits", |bencher| {
        bencher.iter(|| stream.digits_down_rows(0, &RowNumbers::From(0), 0, black_box(&mut digits)));
    });
}

criterion_group!(benches, categorical, steps, generator);
criterion_main!(benches);
