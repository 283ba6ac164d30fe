//! Normalizes route patterns, so that they match normalized paths.

use crate::runtime::path::{push_normalized_escapes, remove_redundant_segments};

/// Normalizes the literal text of `pattern`, and keeps its `{parameters}`.
/// Unbalanced braces are kept too, for the matcher to report.
pub(super) fn normalize_pattern(pattern: &str) -> String {
    let (mut output, mut rest) = (String::new(), pattern);
    while !rest.is_empty() {
        let length = match rest.as_bytes() {
            [b'{', b'{', ..] | [b'}', b'}', ..] => {
                push_normalized_escapes(&mut output, &rest[..1]);
                2
            }
            [b'{' | b'}', ..] => {
                let length = rest.find('}').map_or(rest.len(), |index| index + 1);
                output.push_str(&rest[..length]);
                length
            }
            _ => {
                let length = rest.find(['{', '}']).unwrap_or(rest.len());
                push_normalized_escapes(&mut output, &rest[..length]);
                length
            }
        };
        rest = &rest[length..];
    }
    remove_redundant_segments(&output)
}
