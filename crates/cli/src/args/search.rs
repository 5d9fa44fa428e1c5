//! The search text of a `list` command.

use clap::Args;

use crate::api::Request;
use crate::context::Context;

/// Optional text that narrows a list.
#[derive(Args, Default)]
pub(crate) struct Search {
    /// Only those that contain this text
    search: Option<String>,
}

impl Search {
    /// The request that lists the matching items of `collection`.
    pub(crate) fn request<'a>(self, collection: &str, context: &'a Context) -> Request<'a> {
        context.api.get(&[collection]).query_if("search", self.search)
    }
}
