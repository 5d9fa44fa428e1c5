//! `belfry backup`.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use clap::Args;
use tempfile::NamedTempFile;

use crate::failure::{Kind, Outcome};
use crate::{Context, Run, output};

#[derive(Args)]
#[command(after_help = "To restore it, unpack it into an empty data folder: tar -xf FILE -C DIR")]
pub(crate) struct Backup {
    /// The tar archive to write, or - for standard output. It must not exist
    file: PathBuf,
}

impl Run for Backup {
    fn run(self, context: &Context) -> Outcome {
        let file = &self.file;
        if file == Path::new("-") {
            if io::stdout().is_terminal() {
                return Err(Kind::Usage.because("standard output is a terminal: redirect it, or name a file"));
            }
            return download(context, output::write).map(drop);
        }
        if file.exists() {
            return Err(Kind::Other.because(format!("{} exists already: name a new file", file.display())));
        }
        let unwritable =
            |error: io::Error| Kind::Other.because(format!("cannot write {}: {error}", file.display()));
        let folder = std::path::absolute(file).map_err(unwritable)?.with_file_name("");
        // It gets its name only once it is whole and on disk.
        let mut draft = NamedTempFile::new_in(&folder).map_err(unwritable)?;
        let size = download(context, |chunk| draft.write_all(chunk).map_err(unwritable))?;
        draft.as_file().sync_all().map_err(unwritable)?;
        draft.persist_noclobber(file).map_err(|failure| unwritable(failure.error))?;
        File::open(folder).and_then(|folder| folder.sync_all()).map_err(unwritable)?;
        context.output.done(&format!("Wrote {}, {}", file.display(), ByteSize(size)))
    }
}

fn download(context: &Context, mut write: impl FnMut(&[u8]) -> Outcome) -> Outcome<u64> {
    let (mut archive, mut chunk, mut size) =
        (context.api.post(&["backup"]).call()?.into_reader(), vec![0; 1 << 18], 0);
    loop {
        match archive.read(&mut chunk) {
            Ok(0) => return Ok(size),
            Ok(length) => {
                write(&chunk[..length])?;
                size += length as u64;
            }
            Err(error) => return Err(Kind::Unreachable.because(format!("the backup broke off: {error}"))),
        }
    }
}
