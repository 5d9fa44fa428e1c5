//! One fault in a log that RocksDB must not meet. A flipped bit can give a record the type of a
//! recycled log's. RocksDB acts on that before it looks at the checksum: it takes it for the end of
//! the log, or reads it again for ever. The layout is that of its `log_format.h`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::JournalError;
use crate::error::Result;

const BLOCK: u64 = 32 * 1024;
const RECYCLED_TYPES: [u8; 6] = [5, 6, 7, 8, 11, 131];
const ORDINARY_TYPE: u8 = 1;

pub(super) fn check(journal: &Path) -> Result<()> {
    for path in fs::read_dir(journal).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if is_log(&path)
            && let Some(offset) = stray_types(&path)?.first()
        {
            return Err(JournalError::Damaged(format!(
                "{} has a bad record at byte {offset}",
                path.display()
            )));
        }
    }
    Ok(())
}

/// Such a record is then sound again, or fails its checksum.
pub(super) fn defuse(log: &Path) -> io::Result<()> {
    let copy = File::options().write(true).open(log)?;
    stray_types(log)?.into_iter().try_for_each(|offset| copy.write_all_at(&[ORDINARY_TYPE], offset))
}

pub(super) fn is_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".log") || name.starts_with("MANIFEST-")
}

fn stray_types(path: &Path) -> io::Result<Vec<u64>> {
    let (file, mut block, mut found) = (File::open(path)?, Vec::new(), Vec::new());
    for start in (0..file.metadata()?.len()).step_by(BLOCK as usize) {
        block.clear();
        (&file).take(BLOCK).read_to_end(&mut block)?;
        let mut at = 0;
        // Four bytes of checksum, two of length and the type.
        while let Some(&[_, _, _, _, low, high, kind]) = block.get(at..at + 7) {
            if RECYCLED_TYPES.contains(&kind) {
                found.push(start + at as u64 + 6);
            }
            at += 7 + usize::from(u16::from_le_bytes([low, high]));
        }
    }
    Ok(found)
}
