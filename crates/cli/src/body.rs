//! A message's body and properties, as given on the command line.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use clap::Args;

use crate::failure::{Kind, Outcome};
use crate::output;

/// The most that `max_message_size` can be.
const MAX_SIZE: u64 = 1 << 30;

#[derive(Args)]
pub(crate) struct BodySource {
    /// The body, or - for standard input
    #[arg(allow_negative_numbers = true)]
    body: Option<OsString>,
    /// Read the body from this file, byte for byte
    #[arg(short, long, value_name = "FILE", conflicts_with = "body")]
    file: Option<PathBuf>,
}

impl BodySource {
    /// `None` if the command line names no source.
    pub(crate) fn read(self) -> Outcome<Option<Vec<u8>>> {
        match (self.body, self.file) {
            (Some(body), _) if body == "-" => read_standard_input().map(Some),
            (Some(body), _) => Ok(Some(body.into_vec())),
            (None, Some(file)) if file == Path::new("-") => read_standard_input().map(Some),
            (None, Some(file)) => read_file(&file).map(Some),
            (None, None) => Ok(None),
        }
    }
}

pub(crate) fn read_file(path: &Path) -> Outcome<Vec<u8>> {
    read_all(File::open(path), &path.display().to_string())
}

pub(crate) fn read_standard_input() -> Outcome<Vec<u8>> {
    if io::stdin().is_terminal() {
        output::note("type the body, and end it with Ctrl-D");
    }
    read_all(Ok(io::stdin()), "standard input")
}

fn read_all(source: io::Result<impl Read>, name: &str) -> Outcome<Vec<u8>> {
    let mut body = Vec::new();
    match source.and_then(|source| source.take(MAX_SIZE + 1).read_to_end(&mut body)) {
        Ok(size) if size as u64 > MAX_SIZE => {
            Err(Kind::Refused.because(format!("{name} holds more than 1 GiB, which no broker takes")))
        }
        Ok(_) => Ok(body),
        Err(error) => Err(Kind::Other.because(format!("cannot read {name}: {error}"))),
    }
}

pub(crate) fn parse_property(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
