//! Results by epoch as SVG, with a chart for the metric and one for each declared figure: a run's `curve.svg`, and the
//! picture of `nerv compare`.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::history::{DATA_SETS, Epoch, History};

/// They differ to colour-blind readers too. Within one run, the first three are for training, validation and test.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
const CHART_SIZE: (u32, u32) = (720, 420);
const FONT: (&str, i32) = ("sans-serif", 16);
const KEY_ROW_HEIGHT: u32 = 22;
/// Beyond this the axis's own arithmetic would overflow.
const LARGEST: f64 = 1e30;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

#[derive(Clone, Copy)]
struct Point {
    epoch: usize,
    value: f64,
    is_accepted: bool,
}

struct Curve {
    points: Vec<Point>,
    stroke: ShapeStyle,
    /// For the legend within the chart.
    label: Option<&'static str>,
}

/// `dataset` is a position in [`DATA_SETS`].
fn points(History(epochs): &History, name: &str, dataset: usize) -> Vec<Point> {
    let point = |epoch: &Epoch| {
        let value = epoch.results(name)[dataset].filter(|value| value.abs() < LARGEST)?;
        Some(Point { epoch: epoch.epoch, value, is_accepted: epoch.accepted })
    };
    epochs.iter().filter_map(point).collect()
}

pub fn draw(history: &History) -> Result<String> {
    let curves = |name: &str| {
        let curve = |k: usize| Curve {
            points: points(history, name, k),
            stroke: COLOURS[k].stroke_width(2),
            label: Some(DATA_SETS[k]),
        };
        (0..DATA_SETS.len()).map(curve).collect()
    };
    draw_picture(&[], history.0.iter(), curves)
}

/// Each run has a colour, which is strong for its validation and faint for its training.
pub fn draw_together(runs: &[(&str, &History)]) -> Result<String> {
    let strokes = |colour: RGBAColor| [colour.mix(0.4).stroke_width(1), colour.stroke_width(2)];
    let curves = |name: &str| {
        let curve = |dataset: usize, run: usize| Curve {
            points: points(runs[run].1, name, dataset),
            stroke: strokes(colour_of_run(run))[dataset],
            label: None,
        };
        (0..2).flat_map(|dataset| (0..runs.len()).map(move |run| curve(dataset, run))).collect()
    };
    let mut key: Vec<_> = runs.iter().enumerate().map(|(k, run)| (run.0, Some(strokes(colour_of_run(k))[1]))).collect();
    key.push(("Strong lines show validation, faint ones training, and crosses what was rolled back.", None));
    draw_picture(&key, runs.iter().flat_map(|(_, history)| &history.0), curves)
}

fn colour_of_run(k: usize) -> RGBAColor {
    // Steps of the golden ratio keep any number of hues apart.
    COLOURS.get(k).map_or_else(|| HSLColor((k as f64 * 0.618).fract(), 0.7, 0.35).to_rgba(), Color::to_rgba)
}

/// The rows of the `key` stand above the charts, where no number of them can hide a curve.
fn draw_picture<'a>(
    key: &[(&str, Option<ShapeStyle>)],
    epochs: impl Iterator<Item = &'a Epoch>,
    curves: impl Fn(&str) -> Vec<Curve>,
) -> Result<String> {
    let (mut names, mut last) = (Vec::new(), 1);
    for epoch in epochs {
        last = last.max(epoch.epoch);
        for name in epoch.names() {
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    let key_height = if key.is_empty() { 0 } else { KEY_ROW_HEIGHT * key.len() as u32 + 10 };
    let (mut svg, size) = (String::new(), (CHART_SIZE.0, key_height + CHART_SIZE.1 * names.len() as u32));
    {
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        area.fill(&WHITE)?;
        for (&(text, stroke), y) in key.iter().zip((12..).step_by(KEY_ROW_HEIGHT as usize)) {
            if let Some(stroke) = stroke {
                area.draw(&PathElement::new([(20, y + 7), (44, y + 7)], stroke))?;
            }
            let (x, text) = if stroke.is_some() { (52, shortened(text)) } else { (20, text.into()) };
            area.draw(&Text::new(as_xml_text(&text), (x, y), FONT))?;
        }
        let charts = area.margin(key_height, 0, 0, 0).split_evenly((names.len(), 1));
        for (part, name) in charts.iter().zip(names) {
            draw_chart(part, name, last, &curves(name))?;
        }
        area.present()?;
    }
    Ok(svg)
}

/// The end of a path is what tells it from others.
fn shortened(name: &str) -> String {
    const LONGEST: usize = 80;
    name.char_indices().nth_back(LONGEST).map_or(name.into(), |(at, _)| format!("...{}", &name[at..]))
}

/// plotters escapes markup, but XML has no way to write these characters.
fn as_xml_text(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "?")
}

/// An untrained model or a diverged epoch is often off by orders of magnitude, and would flatten all the rest.
fn vertical_range(curves: &[Curve]) -> Range<f64> {
    let all = || curves.iter().flat_map(|curve| &curve.points);
    let span = |wanted: &dyn Fn(&Point) -> bool| {
        let shown = || all().filter(|point| wanted(point)).map(|point| point.value);
        shown().reduce(f64::min).zip(shown().reduce(f64::max))
    };
    let (lowest, highest) = span(&|_| true).unwrap_or((0.0, 1.0));
    let (low, high) = span(&|point| point.epoch > 0 && point.is_accepted).unwrap_or((lowest, highest));
    let near = 2.0 * low - high..=2.0 * high - low;
    let (low, high) = span(&|point| near.contains(&point.value)).unwrap_or((low, high));
    let margin = (0.08 * (high - low)).max(1e-3 * high.abs()).max(1e-9);
    low - margin..high + margin
}

fn draw_chart(area: &Area, name: &str, last_epoch: usize, curves: &[Curve]) -> Result<()> {
    let range = vertical_range(curves);
    let mut builder = ChartBuilder::on(area);
    builder.margin(20).x_label_area_size(44).y_label_area_size(72);
    let mut chart = builder.build_cartesian_2d(0..last_epoch, range.clone())?;
    let mut mesh = chart.configure_mesh();
    // With no light lines at all, plotters would look for their spacing for ever.
    mesh.max_light_lines(1)
        .light_line_style(TRANSPARENT)
        .bold_line_style(BLACK.mix(0.1))
        .label_style(FONT)
        .x_labels(16);
    mesh.x_desc("epoch").y_desc(as_xml_text(name)).draw()?;

    for &Curve { ref points, stroke, label } in curves {
        let shown = || points.iter().filter(|point| range.contains(&point.value));
        if shown().next().is_none() {
            continue;
        }
        let accepted = shown().filter(|point| point.is_accepted).map(|point| (point.epoch, point.value));
        let line = chart.draw_series(LineSeries::new(accepted, stroke))?;
        if let Some(label) = label {
            line.label(label).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], stroke));
        }
        chart.draw_series(shown().map(|&Point { epoch, value, is_accepted }| match is_accepted {
            true => Circle::new((epoch, value), stroke.stroke_width + 1, stroke.color.filled()).into_dyn(),
            false => Cross::new((epoch, value), 4, stroke).into_dyn(),
        }))?;
    }
    if curves.iter().all(|curve| curve.label.is_none()) {
        return Ok(());
    }
    if curves.iter().flat_map(|curve| &curve.points).any(|point| !point.is_accepted) {
        let nothing = std::iter::empty::<Cross<(usize, f64), i32>>();
        chart.draw_series(nothing)?.label("rolled back").legend(|(x, y)| Cross::new((x + 10, y), 4, BLACK));
    }
    let rises = matches!(name, "accuracy" | "correct");
    let corner = if rises { SeriesLabelPosition::LowerRight } else { SeriesLabelPosition::UpperRight };
    chart.configure_series_labels().position(corner).label_font(FONT).background_style(WHITE.mix(0.8)).draw()?;
    Ok(())
}
