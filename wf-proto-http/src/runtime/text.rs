//! Decodes a body to text, by the `charset` parameter of its Content-Type.

use encoding_rs::{Encoding, UTF_8};
use wf_comm::{Error, ErrorKind, Result};

/// Decodes `bytes` by the Encoding Standard. The default charset is UTF-8.
pub(super) fn decode_text(bytes: &[u8], content_type: Option<&str>) -> Result<String> {
    let create_error = |message: String| Error::new(ErrorKind::Protocol, message);
    let label = content_type.and_then(find_charset).unwrap_or("utf-8");
    // Servers send labels such as `none` and `binary`, which do not matter for ASCII.
    let encoding = Encoding::for_label(label.as_bytes())
        .or_else(|| bytes.is_ascii().then_some(UTF_8))
        .ok_or_else(|| create_error(format!("the body's charset {label:?} is not supported")))?;
    let (text, encoding, is_malformed) = encoding.decode(bytes);
    if is_malformed {
        return Err(create_error(format!(
            "the body is not valid {}",
            encoding.name()
        )));
    }
    Ok(text.into_owned())
}

fn find_charset(content_type: &str) -> Option<&str> {
    content_type.split(';').skip(1).find_map(|parameter| {
        let (name, value) = parameter.split_once('=')?;
        let label = value.trim().trim_matches(['"', '\'']);
        (name.trim().eq_ignore_ascii_case("charset") && !label.is_empty()).then_some(label)
    })
}
