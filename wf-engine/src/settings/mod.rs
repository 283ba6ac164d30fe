//! Loads settings from a TOML file, and reloads them on SIGHUP.
//!
//! Every error names its key and line, whether the parser, serde or the application reports it.

mod hangup;

use std::fmt::{self, Display};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue, Deserializer};

#[cfg(feature = "gateway")]
pub(crate) use hangup::SighupListener;
pub use hangup::{ReloadGuard, on_hangup};
pub use wf_poller::settings::Environment;
pub use wf_poller::settings::values::{duration, limit, optional_limit};

use crate::{Context, Error, ErrorKind, Result};

/// The text of a settings file.
///
/// ```
/// let file = wf::settings::Document::new("runtime.toml", "name = 'shop'\npollers = 0");
/// let error = file.parse::<wf::RuntimeSettings>().unwrap_err();
/// assert_eq!(error.to_string(), "runtime.toml, line 2: `pollers`: it must be from 1 to 4096");
/// ```
#[derive(Clone)]
pub struct Document {
    name: String,
    text: String,
}

/// An error in a settings file. Retrieve it with [`Error::find`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SettingsError {
    /// The file name.
    pub file: String,
    /// The 1-based line number, or `None` if a top-level key is missing.
    pub line: Option<usize>,
    /// The key path, such as `routes[2].upstream`. Empty if the error applies to the entire file.
    pub key: String,
    /// The description of the error.
    pub message: String,
}

impl Document {
    /// Creates a document from `text`. Errors use `name` as the file name.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        let (name, text) = (name.into(), text.into());
        Self { name, text }
    }

    /// Reads the UTF-8 file at `path`. This call blocks.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        let text = std::fs::read_to_string(path).with_context(|| format!("reading {name}"))?;
        Ok(Self::new(name, text))
    }

    /// Deserializes the document. This call blocks if the settings refer to TLS files.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let to_settings_error = |error: &toml::de::Error, key| SettingsError {
            file: self.name.clone(),
            // An error for the entire document has an empty span, and so no line.
            line: error
                .span()
                .filter(|span| span.end > 0)
                .map(|span| self.offset_to_line(span.start)),
            key,
            message: error.message().into(),
        };
        let parsed = Deserializer::parse(&self.text).map_err(|error| {
            let line = self.offset_to_line(error.span().unwrap_or_default().start);
            SettingsError {
                line: Some(line),
                message: error.message().to_owned()
                    + &self.describe_confusable(line).unwrap_or_default(),
                ..to_settings_error(&error, self.find_nearest_key(line).into())
            }
        })?;
        serde_path_to_error::deserialize(parsed).map_err(|error| {
            let key = error.path().to_string().trim_matches('.').into();
            to_settings_error(error.inner(), key).into()
        })
    }

    /// Creates a validation error, such as for a reference to an undefined name. `key` is the key
    /// path, as in `&[&"routes", &2, &"upstream"]`. A missing key is reported at the line of its
    /// table.
    #[doc(alias = "validation_error")]
    pub fn mistake(&self, key: &[&dyn Display], problem: impl Display) -> SettingsError {
        let (key, line, _) = self.locate_key(key);
        let (file, message) = (self.name.clone(), problem.to_string());
        SettingsError {
            file,
            line,
            key,
            message,
        }
    }

    /// Returns the line number of `key`, or `None` if the document does not contain it.
    pub fn line(&self, key: &[&dyn Display]) -> Option<usize> {
        let (_, line, is_present) = self.locate_key(key);
        line.filter(|_| is_present)
    }

    /// Returns the formatted path of `key`, the line of its longest prefix that is present, and
    /// whether the complete key is present.
    fn locate_key(&self, key: &[&dyn Display]) -> (String, Option<usize>, bool) {
        let root = DeTable::parse(&self.text).map(|root| DeValue::Table(root.into_inner()));
        let (mut name, mut start, mut current_value) = (String::new(), None, root.as_ref().ok());
        for segment in key.iter().map(ToString::to_string) {
            let (formatted_segment, next) = match (current_value, segment.parse::<usize>()) {
                (Some(DeValue::Array(items)), Ok(index)) => {
                    (format!("[{index}]"), items.get(index))
                }
                _ => (
                    format!(".{segment}"),
                    current_value.and_then(|table| table.get(segment.as_str())),
                ),
            };
            name += &formatted_segment;
            start = next.map(|value| value.span().start).or(start);
            current_value = next.map(|value| value.get_ref());
        }
        let line = start.map(|start| self.offset_to_line(start));
        (
            name.trim_start_matches('.').into(),
            line,
            current_value.is_some(),
        )
    }

    fn offset_to_line(&self, offset: usize) -> usize {
        let prefix = self.text.bytes().take(offset);
        1 + prefix.filter(|&byte| byte == b'\n').count()
    }

    /// Returns a hint if `line` contains non-ASCII whitespace or a typographic quote.
    fn describe_confusable(&self, line: usize) -> Option<String> {
        let mut characters = self.text.lines().nth(line - 1)?.chars();
        let confusable =
            characters.find(|&c| !c.is_ascii() && (c.is_whitespace() || "“”‘’".contains(c)))?;
        Some(format!(
            " (the line has U+{:04X}; TOML needs plain spaces and quotes)",
            u32::from(confusable)
        ))
    }

    /// Returns the key that starts the entry at `line`, for text that cannot be parsed. The rest of
    /// the line is omitted because it may contain a secret.
    fn find_nearest_key(&self, line: usize) -> &str {
        let lines: Vec<_> = self.text.lines().take(line).collect();
        let is_key_char = |c: char| c.is_alphanumeric() || "_-.".contains(c);
        let trimmed_lines = lines
            .iter()
            .rev()
            .map(|line| line.trim_start_matches(['\u{feff}', ' ', '\t', '[']));
        let mut tokens = trimmed_lines.filter_map(|line| line.split(|c| !is_key_char(c)).next());
        tokens
            .find(|token| token.starts_with(char::is_alphabetic))
            .unwrap_or_default()
    }
}

/// Serializes `settings` to TOML that deserializes to the same value. TLS settings contain only
/// their file names.
pub fn to_toml(settings: &impl Serialize) -> Result<String> {
    toml::to_string(settings).map_err(|error| Error::new(ErrorKind::InvalidInput, error))
}

/// Omits the text, which may contain secrets.
impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Document({})", self.name)
    }
}

impl Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        if let Some(line) = self.line {
            write!(f, ", line {line}")?;
        }
        if !self.key.is_empty() {
            write!(f, ": `{}`", self.key)?;
        }
        write!(f, ": {}", self.message)
    }
}

impl std::error::Error for SettingsError {}

impl From<SettingsError> for Error {
    fn from(error: SettingsError) -> Self {
        Self::new(ErrorKind::InvalidInput, error)
    }
}
