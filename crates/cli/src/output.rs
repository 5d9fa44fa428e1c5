//! Results go to standard output, and all else to standard error.

use std::io::{self, IsTerminal, Write};

use belfry_api_model::Page;
use clap::Args;
use clap::builder::RangedU64ValueParser;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::Request;
use crate::failure::{Failure, Outcome};
use crate::table::{Report, Table};
use crate::text;

const PAGE: usize = 1000;
const DEFAULT_LIMIT: usize = 100;

pub(crate) struct Output {
    pub(crate) json: bool,
}

impl Output {
    /// Reports an action to which the API gives no answer.
    pub(crate) fn done(&self, sentence: &str) -> Outcome {
        if self.json { Ok(()) } else { write_line(&text::line(sentence)) }
    }

    pub(crate) fn answer(&self, answer: &impl Serialize, sentence: &str) -> Outcome {
        write_line(&if self.json { text::json(answer) } else { text::line(sentence) })
    }

    pub(crate) fn report<T: Serialize>(&self, subject: &T, report: impl FnOnce(&T) -> Report) -> Outcome {
        if self.json { write_line(&text::json(subject)) } else { write(report(subject).as_str().as_bytes()) }
    }

    /// Follows the pages of a list, and prints them as one table or one JSON array.
    pub(crate) fn list<T: Serialize + DeserializeOwned, const N: usize>(
        &self,
        request: Request<'_>,
        limit: Limit,
        mut table: Table<N>,
        row: impl Fn(T) -> [String; N],
    ) -> Outcome {
        let limit = if limit.all { usize::MAX } else { limit.limit.unwrap_or(DEFAULT_LIMIT) };
        let (mut listed, mut cursor) = (0, None);
        loop {
            let request = request.clone().query("limit", PAGE.min(limit - listed)).query_if("cursor", cursor);
            let page: Page<T> = request.call()?.json()?;
            let mut printed = String::new();
            for item in page.items.into_iter().take(limit - listed) {
                if self.json {
                    printed.extend([if listed == 0 { "[\n" } else { ",\n" }, &text::json(&item)]);
                } else {
                    table.push(row(item));
                }
                listed += 1;
            }
            cursor = page.next;
            let last = cursor.is_none() || listed == limit;
            if self.json && last {
                printed += if listed == 0 { "[]\n" } else { "\n]\n" };
            } else if !self.json && (last || table.pending() >= PAGE) {
                printed = table.take("");
            }
            write(printed.as_bytes())?;
            if last {
                break;
            }
        }
        if cursor.is_some() {
            note(&format!("stopped after {limit}, and there may be more: see --limit and --all"));
        }
        Ok(())
    }
}

#[derive(Args, Clone, Copy, Default, PartialEq)]
pub(crate) struct Limit {
    /// List at most this many [default: 100]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    limit: Option<usize>,
    /// List all
    #[arg(long, conflicts_with = "limit")]
    all: bool,
}

impl Limit {
    pub(crate) const NONE: Self = Self { limit: None, all: true };
}

/// A file or a pipe gets the exact bytes.
pub(crate) fn write_body(body: &[u8]) -> Outcome {
    if io::stdout().is_terminal() {
        let shown = text::block(body);
        write_line(shown.strip_suffix('\n').unwrap_or(&shown))
    } else {
        write(body)
    }
}

pub(crate) fn write_line(line: &str) -> Outcome {
    write(format!("{line}\n").as_bytes())
}

pub(crate) fn write(bytes: &[u8]) -> Outcome {
    let mut output = io::stdout().lock();
    output.write_all(bytes).and_then(|()| output.flush()).map_err(Failure::of_output)
}

pub(crate) fn note(note: &str) {
    write_aside(&format!("belfry: {}\n", text::line(note)));
}

/// Unlike `eprint!`, this does not panic if nobody is listening.
pub(crate) fn write_aside(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
