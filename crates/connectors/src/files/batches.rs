//! Reads a file twice: to its end, to find any fault, and then in batches of drafts. All of this blocks.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use belfry_dialect::Body;
use belfry_message::Draft;
use tokio_util::sync::CancellationToken;

use super::FileSource;
use super::fault::FileFault;
use super::folder::Found;
use super::messages::{FileMessage, FileMessages};
use super::position::Progress;
use super::settings::Format;
use crate::link::draft;

/// Large enough that a sync is a small part of a batch's time, and small enough that other
/// clients' sends do not wait long behind it.
const BATCH_RECORDS: usize = 4096;
const BATCH_BYTES: usize = 1 << 20;

pub(super) struct Batches {
    source: Arc<FileSource>,
    file: Found,
    max_message_size: usize,
    messages: Option<FileMessages>,
    read: Progress,
    /// These are read again, to see that the file still begins with them, but not handed out.
    sent: Progress,
    abandoned: CancellationToken,
    pass: Pass,
}

enum Pass {
    /// It hands out nothing, and keeps the largest record so far.
    Checking(Option<FileMessage>),
    Loading,
}

pub(super) struct Batch {
    pub(super) entries: Vec<Entry>,
    pub(super) end: Option<End>,
}

pub(super) struct Entry {
    pub(super) draft: Draft,
    pub(super) line: u64,
    /// Once this one is sent.
    pub(super) progress: Progress,
}

pub(super) enum End {
    /// The first reading found no fault. If the broker takes this largest record, it takes them all.
    Checked(Option<Box<Entry>>),
    Complete,
    Faulty(FileFault),
    /// It was written to, replaced or removed.
    Changed,
    /// It does not begin with the records that were sent.
    Different,
}

impl Batches {
    pub(super) fn new(
        source: Arc<FileSource>,
        file: Found,
        max_message_size: usize,
        sent: Progress,
        abandoned: CancellationToken,
    ) -> Self {
        // A single record is sent or not, so it needs no reading ahead.
        let pass =
            if matches!(source.format, Format::Whole { .. }) { Pass::Loading } else { Pass::Checking(None) };
        Self {
            source,
            file,
            max_message_size,
            messages: None,
            read: Progress::default(),
            sent,
            abandoned,
            pass,
        }
    }

    /// An error is not the file's fault.
    pub(super) fn next(&mut self) -> io::Result<Batch> {
        let mut entries = Vec::new();
        let end = match self.fill(&mut entries) {
            Err(FileFault::Unreadable(error)) if error.kind() != ErrorKind::PermissionDenied => {
                return Err(error);
            }
            Err(FileFault::Content { .. }) if self.read.records < self.sent.records => Some(End::Different),
            Err(fault) => Some(End::Faulty(fault)),
            Ok(end) => end,
        };
        // The last record of a file that is still being written may be half of one.
        Ok(match self.file.is_unchanged()? {
            true => Batch { entries, end },
            false => Batch { entries: Vec::new(), end: Some(End::Changed) },
        })
    }

    fn fill(&mut self, entries: &mut Vec<Entry>) -> Result<Option<End>, FileFault> {
        let messages = match &mut self.messages {
            Some(messages) => messages,
            None => {
                let Some(file) = self.file.open()? else { return Ok(Some(End::Changed)) };
                let file = Abandonable { file, abandoned: self.abandoned.clone() };
                self.messages.insert(self.source.messages(&self.file.name(), file, self.max_message_size)?)
            }
        };
        let (format, mut bytes) = (&self.source.format, 0);
        for _ in 0..BATCH_RECORDS {
            let is_sent = self.read.records < self.sent.records;
            let Some(message) = messages.next().transpose()? else {
                if is_sent {
                    return Ok(Some(End::Different));
                }
                let Pass::Checking(largest) = std::mem::replace(&mut self.pass, Pass::Loading) else {
                    return Ok(Some(End::Complete));
                };
                let largest = largest.map(|it| Box::new(Entry::new(it, messages, format, self.read)));
                (self.messages, self.read) = (None, Progress::default());
                return Ok(Some(End::Checked(largest)));
            };
            (self.read, bytes) = (self.read.after(&message.body), bytes + message.body.len());
            if message.number == self.sent.records && self.read != self.sent {
                return Ok(Some(End::Different));
            }
            match &mut self.pass {
                _ if is_sent => {}
                Pass::Checking(Some(largest)) if size(largest) >= size(&message) => {}
                Pass::Checking(largest) => *largest = Some(message),
                Pass::Loading => entries.push(Entry::new(message, messages, format, self.read)),
            }
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        Ok(None)
    }
}

impl Entry {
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

/// Of the parts that differ between a file's messages: the body and the record's number.
fn size(message: &FileMessage) -> usize {
    message.body.len() + message.number.ilog10() as usize
}

/// The program does not end before its blocking tasks, and the next record may be gigabytes away.
struct Abandonable {
    file: File,
    abandoned: CancellationToken,
}

impl Read for Abandonable {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.abandoned.is_cancelled() { Err(io::Error::other("abandoned")) } else { self.file.read(into) }
    }
}
