//! Sums a file's rows up as curves, in two passes of bounded memory: one for the range, and one for bins.

use std::ops::Range;

use sortilege::arrow::array::{AsArray, RecordBatch, RecordBatchReader};
use sortilege::arrow::datatypes::{DataType, Float64Type};
use sortilege::arrow::util::display::array_value_to_string;
use sortilege::columns::groups::Groups;
use sortilege::columns::{doubles, nested};
use sortilege::connectors::printable;
use sortilege::step::Unknown;
use sortilege::steps::{Aggregate, Derive, Filter};
use sortilege::{Error, Pipeline, Result, RunOptions};

use super::{Kind, PlotFlags};

/// More could not be told apart.
const MOST_CURVES: usize = 12;
const HISTOGRAM_BINS: f64 = 60.0;
const LINE_BINS: f64 = 500.0;
/// The names of the columns that are plotted, which no file is likely to have.
const X: &str = "plot__x";
const Y: &str = "plot__y";
const BY: &str = "plot__by";

pub(super) type Points = Vec<(f64, f64)>;

pub(super) struct Curve {
    pub(super) name: String,
    pub(super) line: Points,
    /// Each is a lower and an upper edge.
    pub(super) bands: Vec<[Points; 2]>,
}

pub(super) struct Chart {
    pub(super) x_label: String,
    pub(super) y_label: String,
    /// Whether x is seconds since 1970, and whether y is a base-10 logarithm.
    pub(super) is_time: bool,
    pub(super) is_logarithmic: bool,
    pub(super) curves: Vec<Curve>,
}

/// What the first pass finds.
struct Extent {
    range: Range<f64>,
    is_whole: bool,
    rows: usize,
}

fn quoted(column: &str) -> String {
    format!("\"{}\"", column.replace('"', "\"\""))
}

/// The rows whose values are finite, and whether x is a time.
fn rows(flags: &PlotFlags) -> Result<(Pipeline, bool)> {
    let source =
        flags.input_format.into_iter().fold(Pipeline::new().read(&flags.files), Pipeline::input_format);
    let schema = source.stream(RunOptions::default())?.schema();
    let find = |flag: &str, name: &str| {
        let unknown = || Unknown::new("column", name, schema.fields().iter().map(|field| field.name()));
        schema.field_with_name(name).map_err(|_| Error::pipeline(flag, unknown()))
    };
    let number = |flag: &str, name: &str| match find(flag, name)?.data_type() {
        time if flag == "--x" && time.is_temporal() => Ok(format!("epoch({})::double", quoted(name))),
        other if other.is_numeric() || *other == DataType::Boolean => Ok(format!("{}::double", quoted(name))),
        other => {
            Err(Error::invalid(flag, format!("column `{name}` has type {other}, but must hold numbers")))
        }
    };
    let x = number("--x", &flags.x)?;
    let y = flags.y.as_ref().map_or(Ok("0.0".into()), |name| number("--y", name))?;
    let by = flags.by.as_ref().map_or(Ok("0".into()), |name| find("--by", name).map(|_| quoted(name)))?;
    let rows = source.step(Derive::new().columns([(X, x.as_str()), (Y, y.as_str()), (BY, by.as_str())]));
    Ok((rows.step(Filter::new().r#where(format!("isfinite({X}) and isfinite({Y})"))), x.starts_with("epoch")))
}

fn name_at(batch: &RecordBatch, row: usize) -> String {
    printable(&array_value_to_string(&batch[BY], row).unwrap_or_default()).to_string()
}

fn survey(rows: &Pipeline) -> Result<Extent> {
    let mut extent = Extent { range: f64::INFINITY..f64::NEG_INFINITY, is_whole: true, rows: 0 };
    let mut stream = rows.clone().columns([X, BY]).stream(RunOptions::default())?;
    let mut groups = Groups::default();
    while let Some(batch) = stream.next_batch()? {
        for &x in batch[X].as_primitive::<Float64Type>().values() {
            extent.range = extent.range.start.min(x)..extent.range.end.max(x);
            extent.is_whole &= x == x.floor();
        }
        extent.rows += batch.num_rows();
        groups
            .assign(&[batch[BY].clone()], batch.num_rows())
            .map_err(|cause| Error::invalid("--by", cause))?;
        if groups.count() > MOST_CURVES {
            return Err(Error::invalid("--by", format!("it may have at most {MOST_CURVES} values")));
        }
    }
    match extent.range.end - extent.range.start {
        _ if extent.rows == 0 => Err(Error::invalid("--x", "no row has finite values to plot")),
        f64::INFINITY => Err(Error::invalid("--x", "its values lie too far apart to plot")),
        _ => Ok(extent),
    }
}

/// The shares of rows above, from all down to about one row, evenly in their logarithms.
fn tail_shares(rows: usize) -> Vec<f64> {
    (0..=200).map(|step| (rows.max(2) as f64).powf(-f64::from(step) / 200.0)).collect()
}

pub(super) fn chart(flags: &PlotFlags, kind: Kind) -> Result<Chart> {
    let (rows, is_time) = rows(flags)?;
    let Extent { range, is_whole, rows: count } = survey(&rows)?;
    let bins = if kind == Kind::Histogram { HISTOGRAM_BINS } else { LINE_BINS };
    let width = ((range.end - range.start) / bins * (1.0 + 1e-9)).max(f64::MIN_POSITIVE);
    let width = if is_whole || range.is_empty() { width.ceil() } else { width };
    let start = if is_whole || range.is_empty() { range.start - 0.5 } else { range.start };
    let bin = match kind {
        Kind::Exceedance => "0.0".into(),
        _ => format!("floor(({X} - {start:e}) / {width:e})"),
    };
    let shares = tail_shares(count);
    let value = match kind {
        Kind::Histogram => "count()".into(),
        Kind::Exceedance => {
            format!("approx_quantile({X}, {:?})", shares.iter().map(|share| 1.0 - share).collect::<Vec<_>>())
        }
        Kind::Line => format!("mean({Y})"),
        Kind::Fan => format!("approx_quantile({Y}, [0.5, 0.05, 0.95, 0.25, 0.75])"),
    };
    let middle = format!("mean({X})");
    let columns = [("middle", middle.as_str()), ("count", "count()"), ("value", value.as_str())];
    let binned = rows.step(Derive::new().columns([("plot__bin", bin.as_str())]));
    let table = binned
        .step(Aggregate::new().by([BY, "plot__bin"]).columns(columns))
        .collect(&RunOptions::default())?;
    let (values, bounds) = nested::elements(&table["value"]);
    let [bins, middles, counts, values] = [&table["plot__bin"], &table["middle"], &table["count"], &values]
        .map(|column| doubles(column).map_or_else(|_| Vec::new(), |numbers| numbers.values().to_vec()));
    let all: Vec<_> = (0..table.num_rows()).collect();
    let curves = all.chunk_by(|&a, &b| table[BY].slice(a, 1) == table[BY].slice(b, 1)).map(|own| {
        let edge = |at: usize| {
            own.iter().map(|&row| (middles[row], values[bounds.start(row) + at])).collect::<Points>()
        };
        let line = match kind {
            Kind::Histogram => (own.iter())
                .flat_map(|&row| {
                    [(0.0, 0.0), (0.0, values[row]), (1.0, values[row]), (1.0, 0.0)]
                        .map(|(side, y)| (start + (bins[row] + side) * width, y))
                })
                .collect(),
            Kind::Exceedance => (values[bounds.range(own[0])].iter().zip(&shares))
                .filter(|&(_, share)| share * counts[own[0]] >= 0.999 || *share == 1.0)
                .map(|(&x, share)| (x, share.log10()))
                .collect(),
            Kind::Line | Kind::Fan => edge(0),
        };
        let bands = if kind == Kind::Fan { vec![[edge(1), edge(2)], [edge(3), edge(4)]] } else { Vec::new() };
        let name = flags.by.as_ref().map(|by| format!("{} = {}", printable(by), name_at(&table, own[0])));
        Curve { name: name.unwrap_or_default(), line, bands }
    });
    let y_label = match (kind, flags.y.as_deref().map(printable)) {
        (Kind::Fan, Some(y)) => format!("{y}: median, middle 50% and 90%"),
        (_, Some(y)) => y.to_string(),
        (Kind::Histogram, None) => "rows".into(),
        (_, None) => "share of rows above".into(),
    };
    Ok(Chart {
        x_label: printable(&flags.x).to_string(),
        y_label,
        is_time,
        is_logarithmic: kind == Kind::Exceedance,
        curves: curves.collect(),
    })
}
