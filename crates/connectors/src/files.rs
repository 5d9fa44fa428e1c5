//! File sources: each loads the files of a folder into a queue, a message for each record.
//!
//! `watching` picks a file, `batches` reads it through `messages` on a blocking thread, and
//! `loading` commits each batch with its `position`.

mod archive;
mod batches;
mod charset;
mod fault;
mod folder;
mod header;
mod interface;
mod loading;
mod messages;
mod position;
mod rows;
mod settings;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod watching;
mod well_formed;
mod xml;

use std::ffi::OsStr;

use futures_util::future::BoxFuture;

use self::watching::Watcher;
use crate::{Connector, Context, Identity, Kind, Stop};

pub use self::fault::FileFault;
pub use self::messages::{FileMessage, FileMessages};
pub use self::settings::FileSource;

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

    fn run<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<(), Stop>> {
        Box::pin(async move { Watcher::new(self, context)?.watch().await })
    }
}
