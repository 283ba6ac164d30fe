//! Renders curves as SVG, with a transparent background and colors that are legible in light and
//! dark themes.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::case::{Axis, Case};
use crate::measure::{PERCENTILES, get_columns};
use crate::report::Row;

const FOREGROUND_COLOR: RGBColor = RGBColor(125, 133, 144);
const SERIES_COLORS: [RGBColor; 3] = [
    RGBColor(47, 129, 247),
    RGBColor(46, 160, 67),
    RGBColor(219, 109, 40),
];
const PANEL_SIZE: (u32, u32) = (310, 250);

/// One chart, with an evenly spaced point for each entry of `labels`.
struct Panel<'a> {
    title: &'a str,
    axis: &'a str,
    labels: &'a [String],
    logarithmic: bool,
    /// Each series' name and its value for each label.
    lines: Vec<(&'a str, Vec<f64>)>,
}

/// Plots throughput, CPU cost and p99 latency against `axis`.
pub(crate) fn draw_curve(
    file: &Path,
    case: &Case,
    axis: Axis,
    points: &[(usize, Vec<Row>)],
) -> Result<()> {
    let format_label = |&(point, _): &(usize, _)| match point {
        1024.. if axis == Axis::BodyBytes => format!("{}K", point / 1024),
        _ => point.to_string(),
    };
    let labels: Vec<_> = points.iter().map(format_label).collect();
    let plotted_columns = ["Requests/s", "Cost, µs", "p99, µs"];
    let columns = get_columns(case.metric).iter().enumerate();
    let panels = columns
        .filter(|(_, column)| plotted_columns.contains(&column.0))
        .map(|(column, &(title, _))| {
            let create_series = |(server, row): (usize, &Row)| {
                let values = points
                    .iter()
                    .map(|(_, rows)| rows[server].compute_median(column));
                (row.server.0, values.collect())
            };
            Panel {
                title,
                axis: axis.name(),
                labels: &labels,
                logarithmic: title.starts_with('p') && axis == Axis::Connections,
                lines: points[0].1.iter().enumerate().map(create_series).collect(),
            }
        });
    draw(file, &panels.collect::<Vec<_>>())
}

/// Plots the latency of undelayed requests by percentile.
pub(crate) fn draw_latency(file: &Path, rate: u32, rows: &[Row]) -> Result<()> {
    let create_series = |row: &Row| {
        (
            row.server.0,
            Vec::from_iter((0..PERCENTILES.len()).map(|column| row.compute_median(column))),
        )
    };
    let panel = Panel {
        title: &format!("Latency at {rate} requests/s, µs"),
        axis: "Percentile of undelayed requests",
        labels: &PERCENTILES.map(|percent| percent.to_string()),
        logarithmic: true,
        lines: rows.iter().map(create_series).collect(),
    };
    draw(file, &[panel])
}

fn draw(file: &Path, panels: &[Panel<'_>]) -> Result<()> {
    let canvas = SVGBackend::new(file, (PANEL_SIZE.0 * panels.len() as u32, PANEL_SIZE.1))
        .into_drawing_area();
    for (index, area) in canvas.split_evenly((1, panels.len())).iter().enumerate() {
        panels[index].draw(area, index == 0)?;
    }
    Ok(canvas.present()?)
}

impl Panel<'_> {
    fn draw(&self, area: &DrawingArea<SVGBackend<'_>, Shift>, has_legend: bool) -> Result<()> {
        let create_font = |size| ("sans-serif", size).into_font().color(&FOREGROUND_COLOR);
        let scale_value = |value: &f64| {
            if self.logarithmic {
                value.log10()
            } else {
                *value
            }
        };
        let scaled_values = || self.lines.iter().flat_map(|line| &line.1).map(scale_value);
        let (min_value, max_value) = (
            scaled_values().fold(f64::MAX, f64::min),
            scaled_values().fold(0.0, f64::max),
        );
        let (range, tick_count) = if self.logarithmic {
            (
                min_value.floor()..max_value.ceil(),
                (max_value.ceil() - min_value.floor()) as usize + 1,
            )
        } else {
            (0.0..max_value * 1.1, 6)
        };
        let mut chart = ChartBuilder::on(area)
            .caption(self.title, create_font(17))
            .margin(6)
            .margin_right(18)
            .x_label_area_size(38)
            .y_label_area_size(40)
            .build_cartesian_2d(0..self.labels.len() - 1, range)?;
        let format_tick = |&scaled: &f64| match if self.logarithmic {
            10f64.powf(scaled)
        } else {
            scaled
        } {
            value @ 999.0.. => format!("{}k", (value / 100.0).round() / 10.0),
            value => format!("{}", (value * 10.0).round() / 10.0),
        };
        chart
            .configure_mesh()
            .disable_x_mesh()
            .light_line_style(TRANSPARENT)
            .bold_line_style(FOREGROUND_COLOR.mix(0.25))
            .axis_style(FOREGROUND_COLOR)
            .label_style(create_font(14))
            .x_desc(self.axis)
            .x_label_formatter(&|&index| self.labels[index].clone())
            .y_labels(tick_count)
            .y_label_formatter(&format_tick)
            .draw()?;
        for (name, values) in self.lines.iter().rev() {
            let color = SERIES_COLORS[match *name {
                "wf" => 0,
                "nginx" => 1,
                _ => 2,
            }];
            let (points, style) = (
                values.iter().map(scale_value).enumerate(),
                color.stroke_width(2),
            );
            let line = chart.draw_series(LineSeries::new(points, style.filled()).point_size(2))?;
            line.label(*name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        }
        if has_legend {
            let legend_position = if self.logarithmic {
                SeriesLabelPosition::UpperLeft
            } else {
                SeriesLabelPosition::UpperMiddle
            };
            chart
                .configure_series_labels()
                .position(legend_position)
                .label_font(create_font(15))
                .draw()?;
        }
        Ok(())
    }
}
