//! Errors in the configuration, with their file, line and key.

use std::path::Path;
use std::{fmt, io};

/// A configuration that cannot be used: where the fault is, and what would be right.
#[derive(Debug, thiserror::Error)]
#[error("{location}: {reason}")]
pub struct ConfigError {
    location: String,
    reason: String,
}

impl ConfigError {
    pub(super) fn of(setting: &str, reason: String) -> Self {
        Self { location: setting.to_owned(), reason }
    }

    pub(super) fn unreadable(file: &Path, cause: &io::Error) -> Self {
        let reason = match cause.kind() {
            io::ErrorKind::InvalidData => {
                "the file is not UTF-8, which TOML requires; save it as UTF-8".to_owned()
            }
            _ => format!("the file cannot be read: {cause}"),
        };
        Self { location: file.display().to_string(), reason }
    }

    pub(super) fn invalid(file: &Path, text: &str, fault: &toml::de::Error) -> Self {
        Self::at(file, text, fault.span().map_or(0, |span| span.start), fault.message())
    }

    pub(super) fn at(file: &Path, text: &str, offset: usize, message: &str) -> Self {
        let before = text.get(..offset).unwrap_or_default();
        let line = before.split('\n').count();
        let key = KeyBefore(before.rsplit('\n').next().unwrap_or_default());
        let hint = text.split('\n').nth(line - 1).and_then(invisible_character_hint).unwrap_or_default();
        Self { location: format!("{}:{line}{key}", file.display()), reason: in_toml_terms(message) + hint }
    }
}

/// Names a character from a word processor or a web page, which breaks a line that looks right.
fn invisible_character_hint(line: &str) -> Option<&'static str> {
    let code = line.split('#').next().unwrap_or_default();
    if line.trim_end_matches('\r').contains('\r') {
        Some("; save the file with LF or CRLF line ends")
    } else if code.contains(|symbol: char| symbol.is_whitespace() && !symbol.is_ascii()) {
        Some("; the line has a no-break or other special space, which must be a plain one")
    } else if code.contains(['“', '”', '„', '‘', '’']) {
        Some("; the line has typographic quotes, which must be plain ones")
    } else {
        None
    }
}

/// The start of a line, shown as the key that it sets if it gets as far as the `=`.
struct KeyBefore<'a>(&'a str);

impl fmt::Display for KeyBefore<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.split_once('=') {
            Some((key, _)) => write!(formatter, ": {}", key.trim_start_matches('\u{feff}').trim()),
            None => Ok(()),
        }
    }
}

/// Rewords serde's messages, which name Rust's types.
fn in_toml_terms(message: &str) -> String {
    [
        ("unknown field", "unknown key"),
        ("missing field", "missing key"),
        ("unknown variant", "unknown choice"),
        ("expected u32", "expected a whole number from 0 up, without quotes"),
        ("expected u64", "expected a whole number from 0 up, without quotes"),
        ("expected a boolean", "expected true or false, without quotes"),
        ("expected a sequence", "expected a list in [brackets]"),
        ("type: map", "type: table"),
        ("type: sequence", "type: list"),
        ("\n", ", "),
    ]
    .iter()
    .fold(message.to_owned(), |message, (serde, toml)| message.replace(serde, toml))
}
