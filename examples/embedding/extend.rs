//! A step, a source and a sink of your own: `cargo run --release --example extend`.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use sortilege::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use sortilege::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use sortilege::engine::{Sink, Source, Split, Splits, Write, Writer, conform};
use sortilege::step::{
    Batch, BatchSize, Binder, Kernel, Operator, RowStatus, RowStep, SettingError, StepError, StreamName,
};
use sortilege::{Error, Pipeline, Result, RunOptions};

/// A source: this many dice, with 4, 6, ..., 20 sides in turn.
struct Dice(u64);

impl Source for Dice {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("sides", DataType::Int64, false)]))
    }

    fn splits(&self, wanted: &SchemaRef, size: BatchSize) -> Result<Splits> {
        let schema = self.schema();
        let wanted = wanted.clone();
        Ok(Split::ranges("the dice".into(), self.0, size.rows_of(8), move |rows| {
            let sides = Int64Array::from_iter_values(rows.map(|row| 4 + 2 * (row % 9) as i64));
            let batch = RecordBatch::try_new(schema.clone(), vec![Arc::new(sides)]);
            batch.and_then(|batch| conform(&batch, &wanted)).map_err(|cause| Error::read("the dice", cause))
        }))
    }
}

/// A step. It draws by row identity, so its result too is the same however the job is run.
struct Roll;

impl Operator for Roll {
    fn op(&self) -> &str {
        "roll"
    }

    fn bind(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        binder.read_typed("input", "sides", "int64", |found| *found == DataType::Int64)?;
        binder.add("output", Field::new("roll", DataType::Int64, true))?;
        Ok(Kernel::Row(Arc::new(Rolling(binder.stream(&None, "roll")))))
    }
}

struct Rolling(StreamName);

impl RowStep for Rolling {
    fn compute(&self, batch: &Batch, _: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        let uniforms = self.0.of(batch).uniforms((0..batch.rows()).map(|row| (batch.ids.get(row), 0)));
        let sides = batch.column("sides")?.as_primitive::<Int64Type>().iter();
        let rolls = sides.zip(uniforms).map(|(sides, uniform)| Some(1 + (uniform * sides? as f64) as i64));
        Ok(vec![Arc::new(rolls.collect::<Int64Array>())])
    }
}

/// A sink that adds the rolls up.
#[derive(Clone, Default)]
struct Total(Arc<AtomicI64>);

impl Sink for Total {
    fn open(&self, _: &SchemaRef) -> Result<Arc<dyn Writer>> {
        Ok(Arc::new(self.clone()))
    }
}

impl Writer for Total {
    fn encode(self: Arc<Self>, piece: Vec<RecordBatch>) -> Result<Write> {
        // This part runs on all workers at once, and the closure in row order.
        let sum: i64 =
            piece.iter().flat_map(|batch| batch["roll"].as_primitive::<Int64Type>()).flatten().sum();
        Ok(Box::new(move || {
            self.0.fetch_add(sum, Relaxed);
            Ok(())
        }))
    }
}

fn total(workers: usize) -> Result<i64> {
    let total = Total::default();
    Pipeline::new()
        .seed(1)
        .source(Dice(900_000))
        .step(Roll)
        .sink(total.clone())
        .run(&RunOptions::with_workers(workers))?;
    Ok(total.0.load(Relaxed))
}

fn main() -> Result<()> {
    println!("The mean roll is {}", total(2)? as f64 / 900_000.0);
    Ok(())
}

#[test]
fn the_mean_roll_is_right_on_any_number_of_workers() -> Result<()> {
    assert_eq!(total(1)?, total(3)?);
    assert!((total(2)? as f64 / 900_000.0 - 6.5).abs() < 0.03);
    Ok(())
}
