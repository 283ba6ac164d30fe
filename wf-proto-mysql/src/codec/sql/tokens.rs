//! The SQL tokenizer.

#[inline]
pub(super) fn is_word_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// Splits SQL into words, quoted strings and punctuation. The content of an executable
/// comment, `/*! */`, counts as SQL, as it does on a server.
pub(super) struct Tokens<'a> {
    rest: &'a [u8],
    backslash_escapes: bool,
}

impl<'a> Tokens<'a> {
    /// `backslash_escapes` is false for the SQL mode `NO_BACKSLASH_ESCAPES`.
    pub(super) fn new(sql: &'a [u8], backslash_escapes: bool) -> Self {
        Self {
            rest: sql,
            backslash_escapes,
        }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        loop {
            let text = self.rest;
            let skip_while = |start: usize, predicate: fn(&u8) -> bool| {
                start
                    + text[start..]
                        .iter()
                        .take_while(|byte| predicate(byte))
                        .count()
            };
            let (length, is_token) = match text {
                [] => return None,
                [..=b' ', ..] => (1, false),
                [first, ..] if is_word_byte(first) => (skip_while(1, is_word_byte), true),
                [b'#', ..] | [b'-', b'-'] | [b'-', b'-', ..=b' ', ..] => {
                    (skip_while(1, |&byte| byte != b'\n'), false)
                }
                [b'/', b'*', b'!', ..] => (skip_while(3, u8::is_ascii_digit), false),
                [b'/', b'*', b'M', b'!', ..] => (skip_while(4, u8::is_ascii_digit), false),
                [b'/', b'*', comment_body @ ..] => (
                    memchr::memmem::find(comment_body, b"*/").map_or(text.len(), |end| end + 4),
                    false,
                ),
                [quote @ (b'\'' | b'"' | b'`'), ..] => (
                    measure_quoted(text, *quote, self.backslash_escapes && *quote != b'`'),
                    true,
                ),
                [b'@', b'@', ..] => (2, true),
                _ => (1, true),
            };
            let token = self.rest.split_off(..length)?;
            if is_token {
                return Some(token);
            }
        }
    }
}

/// Returns the length of the quoted string at the start of `text`. A doubled quote yields two tokens.
fn measure_quoted(text: &[u8], quote: u8, has_escapes: bool) -> usize {
    let escape = if has_escapes { b'\\' } else { quote };
    let mut offset = 1;
    while let Some(distance) = text
        .get(offset..)
        .and_then(|rest| memchr::memchr2(quote, escape, rest))
    {
        offset += distance + 1;
        if text[offset - 1] == quote {
            return offset;
        }
        offset += 1;
    }
    text.len()
}
