//! Applies one action to each id on the command line.

use crate::context::Context;
use crate::error::{CliResult, ErrorKind};

/// Acts on each id in turn, and stops at the first that fails. `done` is the verb to print, such as "Held".
pub(crate) fn for_each_id(
    ids: &[String],
    done: &str,
    context: &Context,
    act: impl Fn(&str) -> CliResult,
) -> CliResult {
    for (index, id) in ids.iter().enumerate() {
        act(id).map_err(|error| match ids.len() {
            1 => error,
            all => error.with_note(&format!("stopped at {id}, after {index} of {all}")),
        })?;
        match context.output.done(&format!("{done} {id}.")) {
            // A closed pipe must not leave the remaining ids undone.
            Err(error) if error.kind == ErrorKind::OutputClosed => {}
            reported => reported?,
        }
    }
    Ok(())
}
