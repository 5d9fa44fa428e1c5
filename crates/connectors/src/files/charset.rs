//! The encoding that a file is said to have, and the checks that decoding alone does not make.

use encoding_rs::{Encoding, UTF_8};

/// `encoding_rs` follows browsers in taking these for Windows-1252, in which any byte is valid.
const ASCII_LABELS: [&str; 3] = ["ascii", "us-ascii", "ansi_x3.4-1968"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Charset {
    Ascii,
    Other(&'static Encoding),
}

/// Notices a file that declares a single-byte encoding, in which nothing is invalid, and holds UTF-8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Declaration {
    Trusted,
    /// With the first line that is beyond ASCII, as long as all such text is also valid UTF-8.
    Doubted(Option<u64>),
}

impl Charset {
    pub(super) fn for_label(label: &str) -> Option<Self> {
        if ASCII_LABELS.iter().any(|ascii| ascii.eq_ignore_ascii_case(label.trim())) {
            return Some(Self::Ascii);
        }
        Encoding::for_label_no_replacement(label.as_bytes()).map(Self::Other)
    }

    pub(super) fn encoding(self) -> &'static Encoding {
        match self {
            Self::Ascii => UTF_8,
            Self::Other(encoding) => encoding,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ascii => "US-ASCII",
            Self::Other(encoding) => encoding.name(),
        }
    }
}

impl Declaration {
    /// `line_at` gives the line of a place in `text`.
    pub(super) fn see(&mut self, text: &str, encoding: &'static Encoding, line_at: impl Fn(usize) -> u64) {
        let Self::Doubted(line) = self else { return };
        let Some(at) = text.find(|symbol: char| !symbol.is_ascii()) else { return };
        line.get_or_insert(line_at(at));
        if str::from_utf8(&encoding.encode(text).0).is_err() {
            *self = Self::Trusted;
        }
    }
}
