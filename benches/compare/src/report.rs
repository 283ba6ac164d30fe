//! Formats a case's runs as a Markdown table of medians.

use wf_bench::compute_median;

use crate::case::{Axis, Case, MIN_COMPUTE_RETAINED, ServerSpec, Target};
use crate::measure::{COMPUTE_RETAINED_COLUMN, get_columns};

/// The marker for a missed target.
pub(crate) const MISSED: &str = "**missed**";

/// A server and the measurements of each of its runs.
pub(crate) struct Row {
    pub(crate) server: &'static ServerSpec,
    pub(crate) runs: Vec<Vec<f64>>,
}

impl Row {
    fn iter_column(&self, index: usize) -> impl Iterator<Item = f64> {
        self.runs.iter().map(move |run| run[index])
    }

    pub(crate) fn compute_median(&self, index: usize) -> f64 {
        compute_median(self.iter_column(index))
    }

    fn is_wf(&self) -> bool {
        self.server.0 == "wf"
    }
}

pub(crate) fn format_heading(case: &Case) -> String {
    let connections = match (case.traffic.connections, case.traffic.keep_alive) {
        _ if matches!(case.sweep, Some((Axis::Connections, _))) => "by connections".into(),
        (1, true) => "1 connection".into(),
        (count, true) => format!("{count} connections"),
        (count, false) => format!("a new connection per request, {count} at once"),
    };
    format!("{}: {}; {connections}", case.name, case.title)
}

pub(crate) fn format_table(case: &Case, rows: &[Row]) -> String {
    let columns = get_columns(case.metric);
    let wf = rows.iter().find(|row| row.is_wf());
    let mut headings = vec!["Server"];
    headings.extend(columns.iter().map(|(heading, _)| heading));
    headings.insert(2, "Range");
    headings.extend(["wf / peer", "Target"]);
    let mut lines = Vec::new();
    for row in rows {
        let mut cells = vec![row.server.0.to_owned()];
        for (index, (_, precision)) in columns.iter().enumerate() {
            cells.push(format!("{:.precision$}", row.compute_median(index)).replace("NaN", "n/a"));
        }
        let minimum = row.iter_column(0).fold(f64::INFINITY, f64::min);
        let maximum = row.iter_column(0).fold(f64::NEG_INFINITY, f64::max);
        cells.insert(2, format!("{minimum:.0$} to {maximum:.0$}", columns[0].1));
        cells.extend(
            match (
                wf,
                columns
                    .iter()
                    .position(|&column| column == COMPUTE_RETAINED_COLUMN),
            ) {
                (Some(wf), _) if !row.is_wf() => {
                    evaluate_target(wf.compute_median(0) / row.compute_median(0), row.server.2)
                }
                (Some(wf), Some(retained_column)) => {
                    let minimum = 100.0 * MIN_COMPUTE_RETAINED;
                    let is_met = format_outcome(wf.compute_median(retained_column) >= minimum);
                    [
                        String::new(),
                        format!("compute retains {minimum:.0}%: {is_met}"),
                    ]
                }
                _ => Default::default(),
            },
        );
        lines.push(cells);
    }
    format_markdown(&headings, &lines)
}

/// Formats one table that contains all points of a curve.
pub(crate) fn format_curve(case: &Case, axis: Axis, points: &[(usize, Vec<Row>)]) -> String {
    let mut lines = String::new();
    for (index, (point, rows)) in points.iter().enumerate() {
        let (table, point) = (format_table(case, rows), point.to_string());
        let mut first_cells = [axis.name(), "---"]
            .into_iter()
            .chain(std::iter::repeat(&*point));
        for (number, (line, cell)) in table.lines().zip(&mut first_cells).enumerate() {
            if index == 0 || number >= 2 {
                lines += &format!("| {cell} {line}\n");
            }
        }
    }
    lines
}

pub(crate) fn format_markdown(headings: &[&str], rows: &[Vec<String>]) -> String {
    let header_rows = [
        headings.join(" | "),
        vec!["---"; headings.len()].join(" | "),
    ];
    let lines = header_rows
        .into_iter()
        .chain(rows.iter().map(|row| row.join(" | ")));
    lines.map(|line| format!("| {line} |\n")).collect()
}

/// Formats the ratio cell (wf divided by the peer) and the target cell.
pub(crate) fn evaluate_target(ratio: f64, target: Target) -> [String; 2] {
    let round_bound = |bound: f64| (bound * 1000.0).round() / 1000.0;
    let target = match target {
        Target::Unset => String::new(),
        Target::AtMost(bound) => format!(
            "at most {}: {}",
            round_bound(bound),
            format_outcome(ratio <= bound)
        ),
        Target::Below(bound) => format!("below {bound}: {}", format_outcome(ratio < bound)),
    };
    [format!("{ratio:.3}"), target]
}

fn format_outcome(is_met: bool) -> &'static str {
    if is_met { "met" } else { MISSED }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cases::CASES;

    /// Formats the table of case `name`, using each value in `measurements` for all columns of a
    /// run.
    fn format_test_table(name: &str, measurements: &[&[f64]]) -> String {
        let case = CASES.iter().find(|case| case.name == name).unwrap();
        let rows = case
            .servers
            .iter()
            .zip(measurements)
            .map(|(server, runs)| Row {
                server,
                runs: runs.iter().map(|&value| vec![value; 5]).collect(),
            });
        format_table(case, &rows.collect::<Vec<_>>())
    }

    #[test]
    fn targets_are_evaluated_on_medians() {
        let table = format_test_table("t3", &[&[1.0, 6.0, 90.0], &[5.8], &[6.0]]);
        assert!(
            table.contains("| wf | 6.000 | 1.000 to 90.000 |"),
            "{table}"
        );
        assert!(table.contains("| 1.034 | at most 1.05: met |"), "{table}");
        assert!(table.contains("| 1.000 | below 1: **missed** |"), "{table}");
    }

    #[test]
    fn compute_starvation_misses_the_target_despite_low_latency() {
        let table = format_test_table("t5", &[&[89.0], &[4000.0]]);
        assert!(table.contains("at most 0.1: met"), "{table}");
        assert!(table.contains("compute retains 90%: **missed**"), "{table}");
    }
}
