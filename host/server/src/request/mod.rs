//! Reading a request into serde structs.
//!
//! A handler takes [`JsonBody`] or [`QueryParams`]. A body's field that its struct does not have is left to the rule in
//! `unknown`. Clients send `null` for what they leave out, so a field is an `Option` or uses one of the
//! functions in [`field`]. `flatten` and `untagged` cannot be used, since [`osier::Json`] does not survive them.

mod body;
pub mod field;
mod json;
pub mod query;
mod unknown;

use std::time::Duration;

use axum::extract::Request;
use axum::http::HeaderMap;
use axum::{Router, middleware};
pub use body::{JsonBody, RawBody, read_body};
pub use json::{parse, parse_stored};
use percent_encoding::percent_decode_str;
pub use query::QueryParams;
pub use unknown::{declared_keys, is_meant_for_state};

use crate::error::{ApiError, Result};

const MAX_PAGE_ITEMS: u32 = 1_000;

/// The part of a list that a client asks for.
#[derive(Clone, Copy)]
pub struct Page {
    pub limit: u32,
    pub offset: u32,
}

impl Page {
    pub fn new(limit: Option<u32>, offset: Option<u32>, default_limit: u32) -> Result<Self> {
        match limit.unwrap_or(default_limit) {
            limit @ 1..=MAX_PAGE_ITEMS => Ok(Self { limit, offset: offset.unwrap_or(0) }),
            _ => {
                Err(ApiError::invalid(format!("`limit` is from 1 to {MAX_PAGE_ITEMS}; ask for more a page at a time")))
            }
        }
    }

    /// The header that gives the next page's offset, if `found` items fill this page.
    pub fn next_header(self, found: usize) -> Option<[(&'static str, String); 1]> {
        let next = self.offset.saturating_add(self.limit);
        (found == self.limit as usize).then(|| [("x-pagination-next", next.to_string())])
    }
}

/// Adds the layers that the extractors rely on. A body that stalls for `body_timeout` is refused.
pub fn with_checks(router: Router, body_timeout: Duration) -> Router {
    router
        .layer(middleware::from_fn_with_state(body::BodyLimits::new(body_timeout), body::hold_charge))
        .layer(middleware::map_request(check_uri))
}

/// A header's value, which must be text.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>> {
    let Some(value) = headers.get(name) else { return Ok(None) };
    match str::from_utf8(value.as_bytes()) {
        Ok(text) => Ok(Some(text)),
        Err(_) => Err(ApiError::invalid(format!("the header `{name}` is not UTF-8 text"))),
    }
}

/// Refuses a path or query that is not text. The query's parser would put replacement characters in its place.
async fn check_uri(request: Request) -> Result<Request> {
    let uri = request.uri();
    for (part, text) in [("path", uri.path()), ("query", uri.query().unwrap_or_default())] {
        if percent_decode_str(text).decode_utf8().is_err() {
            return Err(ApiError::invalid(format!("the {part} is not percent-encoded UTF-8")));
        }
    }
    Ok(request)
}
