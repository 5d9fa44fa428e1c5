//! Reads a file twice: once to find any error, and then in batches to publish. All of this blocks.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use belfry_dialect::Body;
use belfry_message::Draft;
use tokio_util::sync::CancellationToken;

use super::FileSource;
use super::checkpoint::Progress;
use super::folder::ListedFile;
use super::format::{FileError, Format};
use super::messages::{FileMessage, FileMessages};
use crate::runtime::draft;

/// Large enough that a sync is a small part of a batch's time, and small enough that other
/// clients' sends do not wait long behind it.
const BATCH_RECORDS: usize = 4096;
const BATCH_BYTES: usize = 1 << 20;

/// Reads one file in batches, skipping the records that were already sent.
pub(super) struct BatchReader {
    source: Arc<FileSource>,
    file: ListedFile,
    max_message_size: usize,
    messages: Option<FileMessages>,
    read: Progress,
    /// The records that were already sent. They are read to check that the file still begins with them.
    sent: Progress,
    /// Cancelled when the loader no longer wants the result.
    cancelled: CancellationToken,
    pass: Pass,
}

/// Which of the two readings is under way.
enum Pass {
    /// Returns no records, and keeps the largest so far.
    Checking(Option<FileMessage>),
    Loading,
}

/// The records from one call of [`BatchReader::next`].
pub(super) struct Batch {
    pub(super) records: Vec<BatchRecord>,
    /// `None` if the pass has more.
    pub(super) end: Option<PassEnd>,
}

/// One record, ready to publish.
pub(super) struct BatchRecord {
    pub(super) draft: Draft,
    pub(super) line: u64,
    /// The file's progress once this record is sent.
    pub(super) progress: Progress,
}

/// Why a pass over the file ended.
pub(super) enum PassEnd {
    /// The first pass found no error. If the broker accepts this largest record, it accepts them all.
    Checked(Option<Box<BatchRecord>>),
    Complete,
    Invalid(FileError),
    /// The file was written to, replaced or removed.
    Changed,
    /// The file does not begin with the records that were sent.
    PrefixDiffers,
}

impl BatchReader {
    pub(super) fn new(
        source: Arc<FileSource>,
        file: ListedFile,
        max_message_size: usize,
        sent: Progress,
        cancelled: CancellationToken,
    ) -> Self {
        // A single record cannot be sent in part, so it needs no first pass.
        let pass =
            if matches!(source.format, Format::Whole { .. }) { Pass::Loading } else { Pass::Checking(None) };
        Self {
            source,
            file,
            max_message_size,
            messages: None,
            read: Progress::default(),
            sent,
            cancelled,
            pass,
        }
    }

    /// Reads the next batch. `Err` is an I/O failure to retry. An error in the content is in
    /// [`Batch::end`].
    pub(super) fn next(&mut self) -> io::Result<Batch> {
        let mut records = Vec::new();
        let end = match self.fill(&mut records) {
            Err(FileError::Unreadable(error)) if error.kind() != ErrorKind::PermissionDenied => {
                return Err(error);
            }
            Err(FileError::Content { .. }) if self.read.records < self.sent.records => {
                Some(PassEnd::PrefixDiffers)
            }
            Err(error) => Some(PassEnd::Invalid(error)),
            Ok(end) => end,
        };
        // The last record of a file that is still being written may be half of one.
        Ok(match self.file.is_unchanged()? {
            true => Batch { records, end },
            false => Batch { records: Vec::new(), end: Some(PassEnd::Changed) },
        })
    }

    fn fill(&mut self, records: &mut Vec<BatchRecord>) -> Result<Option<PassEnd>, FileError> {
        let messages = match &mut self.messages {
            Some(messages) => messages,
            None => {
                let Some(file) = self.file.open()? else { return Ok(Some(PassEnd::Changed)) };
                let file = CancellableFile { file, cancelled: self.cancelled.clone() };
                self.messages.insert(self.source.messages(&self.file.name(), file, self.max_message_size)?)
            }
        };
        let (format, mut bytes) = (&self.source.format, 0);
        for _ in 0..BATCH_RECORDS {
            let is_sent = self.read.records < self.sent.records;
            let Some(message) = messages.next().transpose()? else {
                if is_sent {
                    return Ok(Some(PassEnd::PrefixDiffers));
                }
                let Pass::Checking(largest) = std::mem::replace(&mut self.pass, Pass::Loading) else {
                    return Ok(Some(PassEnd::Complete));
                };
                let largest = largest.map(|it| Box::new(BatchRecord::new(it, messages, format, self.read)));
                (self.messages, self.read) = (None, Progress::default());
                return Ok(Some(PassEnd::Checked(largest)));
            };
            (self.read, bytes) = (self.read.after(&message.body), bytes + message.body.len());
            if message.number == self.sent.records && self.read != self.sent {
                return Ok(Some(PassEnd::PrefixDiffers));
            }
            match &mut self.pass {
                _ if is_sent => {}
                Pass::Checking(Some(largest)) if size(largest) >= size(&message) => {}
                Pass::Checking(largest) => *largest = Some(message),
                Pass::Loading => records.push(BatchRecord::new(message, messages, format, self.read)),
            }
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        Ok(None)
    }
}

impl BatchRecord {
    fn new(message: FileMessage, file: &FileMessages, format: &Format, progress: Progress) -> Self {
        let FileMessage { number, line, body } = message;
        let number = number.to_string();
        let is_text =
            !matches!(format, Format::Whole { .. }) || Body::is_text(Some(format.content_type()), &body);
        let own =
            [("record_number", number.as_str()), ("amq-msg-type", if is_text { "text" } else { "bytes" })];
        let draft = draft(file.properties().chain(own), body).expect("no header has a value to parse");
        Self { draft, line, progress }
    }
}

/// The size of the parts that differ between a file's messages: the body and the record's number.
fn size(message: &FileMessage) -> usize {
    message.body.len() + message.number.ilog10() as usize
}

/// A file whose reads fail once cancelled. Shutdown waits for blocking tasks, and the next record may be
/// gigabytes away.
struct CancellableFile {
    file: File,
    cancelled: CancellationToken,
}

impl Read for CancellableFile {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.cancelled.is_cancelled() { Err(io::Error::other("abandoned")) } else { self.file.read(into) }
    }
}
