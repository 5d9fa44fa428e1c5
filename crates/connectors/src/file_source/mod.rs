//! `[[file_source]]`: loads the files of a folder into a queue, one message for each record.
//!
//! `poller` picks a file, `batches` reads it on a blocking thread through `messages` and `format`,
//! `loader` commits each batch with a `checkpoint`, and `archive` moves the file away.

mod archive;
mod batches;
mod checkpoint;
mod config;
mod folder;
mod format;
mod loader;
mod messages;
mod poller;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;

use futures_util::future::BoxFuture;

use self::poller::Poller;
use crate::runtime::{Connector, Context, Exit, Identity, Kind};

pub use self::config::FileSource;
pub use self::format::FileError;
pub use self::messages::{FileMessage, FileMessages};

impl FileSource {
    /// Whether it would pick up a file of this name.
    pub fn takes(&self, file_name: &OsStr) -> bool {
        self.pattern.matches(file_name)
    }
}

impl Connector for FileSource {
    fn identity(&self) -> Identity {
        Identity {
            kind: Kind::FileSource,
            name: self.name.clone(),
            vhost: self.vhost.clone(),
            queue: Some(self.queue.0.clone()),
            source: self.directory.join(self.pattern.as_str()).display().to_string(),
            target: self.queue.0.to_string(),
            starts_active: self.active,
        }
    }

    fn run<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<(), Exit>> {
        Box::pin(async move { Poller::new(self, context)?.run_on_schedule().await })
    }
}
