//! `belfry backup`.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use clap::Args;
use tempfile::NamedTempFile;

use crate::context::{Context, Run};
use crate::error::{CliResult, ErrorKind};
use crate::output;

/// The arguments of `backup`.
#[derive(Args)]
#[command(after_help = "To restore it, unpack it into an empty data folder: tar -xf FILE -C DIR")]
pub(crate) struct Backup {
    /// The tar archive to write, or - for standard output. It must not exist
    file: PathBuf,
}

impl Run for Backup {
    fn run(self, context: &Context) -> CliResult {
        let file = &self.file;
        if file == Path::new("-") {
            if io::stdout().is_terminal() {
                return Err(
                    ErrorKind::Usage.error("standard output is a terminal: redirect it, or name a file")
                );
            }
            return download(context, output::write).map(drop);
        }
        if file.exists() {
            return Err(ErrorKind::Other.error(format!("{} exists already: name a new file", file.display())));
        }
        let unwritable =
            |error: io::Error| ErrorKind::Other.error(format!("cannot write {}: {error}", file.display()));
        let folder = std::path::absolute(file).map_err(unwritable)?.with_file_name("");
        // The archive gets its final name only once it is complete and synced.
        let mut temporary = NamedTempFile::new_in(&folder).map_err(unwritable)?;
        let size = download(context, |chunk| temporary.write_all(chunk).map_err(unwritable))?;
        temporary.as_file().sync_all().map_err(unwritable)?;
        temporary.persist_noclobber(file).map_err(|failure| unwritable(failure.error))?;
        File::open(folder).and_then(|folder| folder.sync_all()).map_err(unwritable)?;
        context.output.done(&format!("Wrote {}, {}", file.display(), ByteSize(size)))
    }
}

/// Streams the archive to `write`, and returns its size.
fn download(context: &Context, mut write: impl FnMut(&[u8]) -> CliResult) -> CliResult<u64> {
    let (mut archive, mut chunk, mut size) = (context.api.post(&["backup"]).call()?, vec![0; 1 << 18], 0);
    loop {
        match archive.read(&mut chunk) {
            Ok(0) => return Ok(size),
            Ok(length) => {
                write(&chunk[..length])?;
                size += length as u64;
            }
            Err(error) => return Err(ErrorKind::Unreachable.error(format!("the backup broke off: {error}"))),
        }
    }
}
