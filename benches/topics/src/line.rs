//! The output format of one benchmark case, which the harness parses.

use std::fmt;

/// The measurements of one case. Each measurement after the first is printed with its ratio to the
/// first.
#[derive(Debug, PartialEq)]
pub struct ResultLine {
    /// The case name.
    pub case: String,
    /// The name and the nanoseconds per operation of each implementation.
    pub measurements: Vec<(String, f64)>,
}

impl ResultLine {
    /// Parses the output of [`Display`](fmt::Display). Returns `None` for any other text.
    pub fn parse(text: &str) -> Option<Self> {
        let (case, measurements) = text.split_once(" | ")?;
        let parse_cell = |cell: &str| {
            let (name, cost) = cell.rsplit_once(" ns")?.0.rsplit_once(' ')?;
            Some((name.to_owned(), cost.parse().ok()?))
        };
        Some(Self {
            case: case.trim_end().into(),
            measurements: measurements
                .split(" | ")
                .map(parse_cell)
                .collect::<Option<_>>()?,
        })
    }
}

impl fmt::Display for ResultLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<52}", self.case)?;
        for (index, (name, cost)) in self.measurements.iter().enumerate() {
            let precision = if *cost < 100.0 { 2 } else { 0 };
            write!(f, " | {name} {cost:.precision$} ns")?;
            if index > 0 {
                write!(f, " ({:.2}x)", cost / self.measurements[0].1)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_round_trips_display_and_rejects_other_text() {
        let line = ResultLine {
            case: "echo, 64 B".into(),
            measurements: vec![("wf".into(), 1.25), ("with 4 KiB".into(), 250.0)],
        };
        assert_eq!(ResultLine::parse(&line.to_string()), Some(line));
        assert_eq!(ResultLine::parse("a | b"), None);
    }
}
