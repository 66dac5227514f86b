//! Making and reading Arrow data briefly.

use std::sync::Arc;

use sortilege::arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, ListArray, RecordBatch, StringArray,
};
use sortilege::arrow::compute::cast;
use sortilege::arrow::datatypes::{DataType, Float64Type, Schema};
use sortilege::columns::{doubles, nested};
use sortilege::kernels::Bounds;

pub const INF: f64 = f64::INFINITY;
pub const NAN: f64 = f64::NAN;
pub const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");
pub const REAL_LOGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/logits/distilgpt2.parquet");

pub fn table<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true))).unwrap()
}

pub fn floats<T: Into<Option<f64>>>(values: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(values.into_iter().map(Into::into).collect::<Float64Array>())
}

pub fn integers<T: Into<Option<i64>>>(values: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(values.into_iter().map(Into::into).collect::<Int64Array>())
}

pub fn strings(values: impl IntoIterator<Item: AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

/// A list column of float64.
pub fn lists<T: Into<Option<f64>>>(rows: impl IntoIterator<Item: IntoIterator<Item = T>>) -> ArrayRef {
    let rows = rows.into_iter().map(|row| Some(row.into_iter().map(Into::into).collect::<Vec<_>>()));
    Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(rows))
}

/// A table whose column `x` holds a tensor of this shape in each row.
pub fn tensors(values: ArrayRef, shape: &[usize]) -> RecordBatch {
    let field = nested::tensor_field("x", values.data_type().clone(), shape);
    let width = shape.iter().product();
    let bounds = Bounds::Fixed { rows: values.len() / width, width };
    let column = nested::wrap(field.data_type(), values, &bounds, None).unwrap();
    RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![column]).unwrap()
}

pub fn typed(column: &ArrayRef, data_type: DataType) -> ArrayRef {
    cast(column, &data_type).unwrap()
}

pub fn list_of(column: &ArrayRef, element: DataType) -> ArrayRef {
    typed(column, DataType::new_list(element, true))
}

/// A column's numbers, from all levels of lists. Null is NaN.
pub fn numbers(column: &dyn Array) -> Vec<f64> {
    match nested::unwrap(column) {
        Some((values, _)) => numbers(&values),
        None => doubles(column).unwrap().iter().map(|value| value.unwrap_or(NAN)).collect(),
    }
}

/// Each row's numbers.
pub fn number_rows(column: &dyn Array) -> Vec<Vec<f64>> {
    (0..column.len()).map(|row| numbers(&column.slice(row, 1))).collect()
}

/// Each row as Arrow prints it; a null is empty.
pub fn texts(column: &dyn Array) -> Vec<String> {
    let column = cast(column, &DataType::Utf8).unwrap();
    column.as_string::<i32>().iter().map(|text| text.unwrap_or_default().into()).collect()
}

pub fn names(batch: &RecordBatch) -> Vec<&str> {
    batch.schema_ref().fields().iter().map(|field| field.name().as_str()).collect()
}

/// Uniform numbers from a generator that has nothing in common with the product's.
pub struct Noise(pub u64);

impl Noise {
    pub fn uniform(&mut self) -> f64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.uniform() * end as f64) as usize
    }

    /// Logits that float32 holds exactly, a tenth of them -inf, but never the first.
    pub fn logits(&mut self, classes: usize) -> Vec<f64> {
        let mut logit = |class| match self.uniform() {
            masked if masked < 0.1 && class > 0 => -INF,
            _ => f64::from((self.uniform() * 12.0 - 40.0) as f32),
        };
        (0..classes).map(&mut logit).collect()
    }
}

/// The cases of a file of recorded values.
pub fn recorded(name: &str) -> Vec<serde_json::Value> {
    let text =
        std::fs::read_to_string(format!("{}/tests/data/{name}.json", env!("CARGO_MANIFEST_DIR"))).unwrap();
    serde_json::from_str::<serde_json::Value>(&text).unwrap()["cases"].as_array().unwrap().clone()
}

/// The numbers in a JSON value, row-major.
pub fn json_numbers(value: &serde_json::Value) -> Vec<f64> {
    match value {
        serde_json::Value::Array(values) => values.iter().flat_map(json_numbers).collect(),
        serde_json::Value::String(text) => vec![text.parse().unwrap()],
        number => vec![number.as_f64().unwrap()],
    }
}

pub fn json_rows(value: &serde_json::Value) -> ArrayRef {
    lists(value.as_array().unwrap().iter().map(json_numbers))
}
