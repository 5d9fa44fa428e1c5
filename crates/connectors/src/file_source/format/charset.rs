//! The encoding that a file is said to have, and the checks that decoding alone does not make.

use encoding_rs::{Encoding, UTF_8};

/// `encoding_rs` follows browsers in taking these for Windows-1252, in which any byte is valid.
const ASCII_LABELS: [&str; 3] = ["ascii", "us-ascii", "ansi_x3.4-1968"];

/// A file's character encoding. ASCII is separate because `encoding_rs` does not have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Charset {
    Ascii,
    Other(&'static Encoding),
}

/// Detects a file that declares a single-byte encoding but holds UTF-8. Decoding cannot, because every
/// byte is valid in such an encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CharsetCheck {
    /// No check is needed, or the text has proved not to be UTF-8.
    Trusted,
    /// All text so far is also valid UTF-8. Holds the first line that is not ASCII, if any.
    Doubted(Option<u64>),
}

impl Charset {
    pub(crate) fn for_label(label: &str) -> Option<Self> {
        if ASCII_LABELS.iter().any(|ascii| ascii.eq_ignore_ascii_case(label.trim())) {
            return Some(Self::Ascii);
        }
        Encoding::for_label_no_replacement(label.as_bytes()).map(Self::Other)
    }

    pub(crate) fn encoding(self) -> &'static Encoding {
        match self {
            Self::Ascii => UTF_8,
            Self::Other(encoding) => encoding,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Ascii => "US-ASCII",
            Self::Other(encoding) => encoding.name(),
        }
    }
}

impl CharsetCheck {
    /// Examines more of the decoded text. `line_at` gives the line of a byte offset in `text`.
    pub(crate) fn examine(
        &mut self,
        text: &str,
        encoding: &'static Encoding,
        line_at: impl Fn(usize) -> u64,
    ) {
        let Self::Doubted(line) = self else { return };
        let Some(at) = text.find(|symbol: char| !symbol.is_ascii()) else { return };
        line.get_or_insert(line_at(at));
        if str::from_utf8(&encoding.encode(text).0).is_err() {
            *self = Self::Trusted;
        }
    }
}
