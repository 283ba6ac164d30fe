//! Rendering a trace as a terminal waterfall.

use std::fmt;
use std::time::Duration;

use super::{Span, Status, Trace, format_indented_name, replace_control_chars};

const BAR_WIDTH: usize = 40;

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done => f.write_str("ok"),
            Self::Failed(error) => write!(f, "failed: {error}"),
            Self::Cancelled => f.write_str("cancelled"),
            Self::Skipped => f.write_str("skipped"),
        }
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<String> = self.spans.iter().map(format_indented_name).collect();
        let width = names
            .iter()
            .map(|name| name.chars().count())
            .fold(4, usize::max);
        let millis = |time: Duration| time.as_secs_f64() * 1e3;
        writeln!(
            f,
            "  {:width$} {:>9} {:>9} {:>9}  {:BAR_WIDTH$}  outcome",
            "task", "start ms", "queued ms", "ran ms", "* critical path, · queued"
        )?;
        for (span, name) in self.spans.iter().zip(names) {
            writeln!(
                f,
                "{} {name:width$} {:9.3} {:9.3} {:9.3}  {:BAR_WIDTH$}  {}",
                if span.critical { '*' } else { ' ' },
                millis(span.start),
                millis(span.queued),
                millis(span.ran),
                render_bar(span, self.duration()),
                replace_control_chars(&span.status.to_string()),
            )?;
        }
        if self.omitted > 0 {
            writeln!(f, "  and {} more that were not recorded", self.omitted)?;
        }
        Ok(())
    }
}

fn render_bar(span: &Span, total: Duration) -> String {
    if let Status::Skipped = span.status {
        return String::new();
    }
    let column =
        |time: Duration| (time.as_nanos() * BAR_WIDTH as u128 / total.as_nanos().max(1)) as usize;
    let start = column(span.start).min(BAR_WIDTH - 1);
    let running = column(span.start + span.queued).min(BAR_WIDTH - 1);
    let end = column(span.end()).clamp(running + 1, BAR_WIDTH);
    let fill = if span.critical { "█" } else { "▒" };
    " ".repeat(start) + &"·".repeat(running - start) + &fill.repeat(end - running)
}
