//! Cuts lists into pages, by the query parameters `cursor` and `limit`.

use std::fmt::Display;
use std::str::FromStr;
use std::time::{Duration, Instant};

use axum::Json;
use belfry_vhost::Refusal;

use super::error::{ApiError, ApiResult};
use crate::model::{ListQuery, Page};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

/// After this long, a search returns what it has found so far and a cursor to continue from.
const SEARCH_TIME: Duration = Duration::from_secs(1);

/// The result of a handler that lists something.
pub(super) type PageResult<T> = ApiResult<Json<Page<T>>>;

fn checked_limit(limit: Option<usize>) -> ApiResult<usize> {
    match limit.unwrap_or(DEFAULT_LIMIT) {
        limit @ 1..=MAX_LIMIT => Ok(limit),
        limit => Err(ApiError::invalid(format_args!("limit must be from 1 to {MAX_LIMIT}, not {limit}"))),
    }
}

/// One page of a list that is in memory. `names` returns the text that `search` is matched against.
pub(super) fn page_of_list<T>(
    mut items: Vec<T>,
    query: &ListQuery,
    names: impl Fn(&T) -> String,
) -> PageResult<T> {
    if let Some(search) = query.search.as_deref().map(str::to_lowercase) {
        items.retain(|item| names(item).to_lowercase().contains(&search));
    }
    let cursor = query.cursor.as_deref().unwrap_or("0");
    let start: usize = (cursor.parse())
        .map_err(|_| ApiError::invalid(format_args!("'{cursor}' is not the `next` of an earlier page")))?;
    let (limit, total) = (checked_limit(query.limit)?, items.len());
    let next = Some(start.saturating_add(limit)).filter(|end| *end < total).map(|end| end.to_string());
    Ok(Json(Page {
        items: items.into_iter().skip(start).take(limit).collect(),
        next,
        total: Some(total as u64),
    }))
}

/// One page of a list that is on disk. `read` takes a cursor and a limit, and returns items and the next
/// cursor.
pub(super) async fn page_of_store<T, Cursor, Read>(
    cursor: Option<&str>,
    limit: Option<usize>,
    read: impl Fn(Option<Cursor>, usize) -> Read,
) -> PageResult<T>
where
    Cursor: Copy + Display + FromStr<Err = Refusal>,
    Read: Future<Output = ApiResult<(Vec<T>, Option<Cursor>)>>,
{
    let (limit, started) = (checked_limit(limit)?, Instant::now());
    let (mut items, mut next) = (Vec::new(), cursor.map(str::parse).transpose()?);
    loop {
        let found;
        (found, next) = read(next, limit - items.len()).await?;
        items.extend(found);
        if next.is_none() || items.len() >= limit || started.elapsed() > SEARCH_TIME {
            return Ok(Json(Page { items, next: next.map(|next| next.to_string()), total: None }));
        }
    }
}
