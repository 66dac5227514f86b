//! Draws curves as SVG, or in braille for a terminal.

use std::fmt::Write;
use std::ops::Range;

use plotters::prelude::*;
use sortilege::arrow::temporal_conversions::timestamp_s_to_datetime;
use textplots::{LabelBuilder, LabelFormat, Plot, Shape};

use super::curves::{Chart, Curve, Points};

/// In pixels, and in dots.
const SVG_SIZE: (u32, u32) = (800, 480);
const TEXT_SIZE: (u32, u32) = (130, 56);

impl Curve {
    fn lines(&self) -> impl Iterator<Item = &Points> {
        self.bands.as_flattened().iter().chain([&self.line])
    }
}

impl Chart {
    /// That of all points along one axis. It is never empty.
    fn range(&self, axis: fn(&(f64, f64)) -> f64) -> Range<f64> {
        let values =
            self.curves.iter().flat_map(Curve::lines).flatten().map(|point| axis(point).clamp(-1e300, 1e300));
        let range = values.fold(f64::INFINITY..f64::NEG_INFINITY, |range, value| {
            range.start.min(value)..range.end.max(value)
        });
        let room = (1e-9 * range.start.abs()).max(if range.is_empty() { 0.5 } else { 1e-300 });
        if range.end - range.start > room { range } else { range.start - room..range.end + room }
    }

    fn x_text(&self, x: f64, range: &Range<f64>) -> String {
        let format = if range.end - range.start > 864_000.0 { "%F" } else { "%F %R" };
        let time = timestamp_s_to_datetime(x as i64).filter(|_| self.is_time);
        time.map_or_else(|| number(x, range.end - range.start), |time| time.format(format).to_string())
    }
}

/// With as many digits as tell apart the ticks of an axis of this length.
fn number(value: f64, length: f64) -> String {
    let decimals = 2.0 - length.log10().floor();
    let rounded: f64 = format!("{value:.*}", decimals.clamp(0.0, 320.0) as usize).parse().unwrap_or(value);
    if rounded == 0.0 || (1e-4..1e9).contains(&rounded.abs()) {
        (rounded + 0.0).to_string()
    } else {
        format!("{rounded:.3e}")
    }
}

fn y_text(y: f64, length: f64, is_logarithmic: bool) -> String {
    if is_logarithmic { number(10f64.powf(y), 10f64.powf(y + 1.0)) } else { number(y, length) }
}

pub(super) fn svg(chart: &Chart) -> Result<String, Box<dyn std::error::Error>> {
    let mut text = String::new();
    let xs = chart.range(|point| point.0);
    let ys = chart.range(|point| point.1);
    {
        let area = SVGBackend::with_string(&mut text, SVG_SIZE).into_drawing_area();
        area.fill(&WHITE)?;
        let mut builder = ChartBuilder::on(&area);
        let mut axes = builder
            .margin(24)
            .x_label_area_size(44)
            .y_label_area_size(72)
            .build_cartesian_2d(xs.clone(), ys.clone())?;
        (axes.configure_mesh())
            .max_light_lines(0)
            .x_labels(if chart.is_time { 5 } else { 10 })
            .y_labels(8)
            .label_style(("sans-serif", 16))
            .x_desc(&chart.x_label)
            .y_desc(&chart.y_label)
            .x_label_formatter(&|&x| chart.x_text(x, &xs))
            .y_label_formatter(&|&y| y_text(y, ys.end - ys.start, chart.is_logarithmic))
            .draw()?;
        for (number, curve) in chart.curves.iter().enumerate() {
            // The palette's yellow is too pale for a line.
            let colour = Palette99::pick([3, 0, 1, 4, 5, 6, 7, 10, 12, 14, 16, 18][number % 12]).to_rgba();
            let outline = |[lower, upper]: &[Points; 2]| {
                lower.iter().chain(upper.iter().rev()).copied().collect::<Points>()
            };
            axes.draw_series(curve.bands.iter().map(|band| Polygon::new(outline(band), colour.mix(0.18))))?;
            let line = axes.draw_series(
                LineSeries::new(curve.line.clone(), colour.stroke_width(2))
                    .point_size(if curve.line.len() == 1 { 3 } else { 0 }),
            )?;
            if !curve.name.is_empty() {
                line.label(&curve.name)
                    .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(2)));
            }
        }
        if chart.curves.iter().any(|curve| !curve.name.is_empty()) {
            (axes.configure_series_labels())
                .position(SeriesLabelPosition::UpperRight)
                .label_font(("sans-serif", 16))
                .background_style(WHITE.mix(0.8))
                .draw()?;
        }
        area.present()?;
    }
    Ok(text)
}

/// Each curve gets a panel of its own, as a terminal may have no colours. All have the same axes.
pub(super) fn text(chart: &Chart) -> String {
    let xs = chart.range(|point| point.0);
    let ys = chart.range(|point| point.1);
    // The library works in float32, so it is given shares of the ranges.
    let share =
        |value: f64, range: &Range<f64>| 1.0 + ((value - range.start) / (range.end - range.start)) as f32;
    let ends = [xs.start, xs.end].map(|x| chart.x_text(x, &xs));
    let sides = [ys.start, ys.end].map(|y| y_text(y, ys.end - ys.start, chart.is_logarithmic));
    let label = |texts: &[String; 2]| {
        let texts = texts.clone();
        LabelFormat::Custom(Box::new(move |share| texts[usize::from(share > 1.5)].clone()))
    };
    let mut text = String::new();
    for curve in &chart.curves {
        let lines =
            curve.lines().map(|line| line.iter().map(|&(x, y)| (share(x, &xs), share(y, &ys))).collect());
        let lines: Vec<Vec<_>> = lines.collect();
        let shapes: Vec<_> = lines
            .iter()
            .map(|line| if line.len() == 1 { Shape::Points(line) } else { Shape::Lines(line) })
            .collect();
        let mut panel = textplots::Chart::new_with_y_range(TEXT_SIZE.0, TEXT_SIZE.1, 1.0, 2.0, 1.0, 2.0);
        let panel = shapes.iter().fold(&mut panel, |panel, shape| panel.lineplot(shape));
        let panel = panel.x_label_format(label(&ends)).y_label_format(label(&sides));
        panel.figures();
        let name = if curve.name.is_empty() { String::new() } else { format!(", where {}", curve.name) };
        let _ = writeln!(text, "{} over {}{name}\n{panel}", chart.y_label, chart.x_label);
    }
    text
}
