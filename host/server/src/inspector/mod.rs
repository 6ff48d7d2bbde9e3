//! The inspector: its files, which `build.rs` makes, and the endpoints that only it reads.
//!
//! Everything that the page changes, it changes through the API that other clients use.

mod endpoints;
mod outline;

use axum::Router;
use axum::http::header;
use axum::routing::get;

use crate::api::ApiState;

/// Plugins choose much of what the page shows, so nothing may run, load or become markup but the page's own files.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const FILES: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!(concat!(env!("OUT_DIR"), "/index.html"))),
    ("/inspector/app.js", "text/javascript; charset=utf-8", include_str!(concat!(env!("OUT_DIR"), "/app.js"))),
    ("/inspector/app.css", "text/css; charset=utf-8", include_str!(concat!(env!("OUT_DIR"), "/app.css"))),
    ("/inspector/icon.svg", "image/svg+xml", include_str!("../../inspector/src/icon.svg")),
];

pub fn router() -> Router<ApiState> {
    let mut router = Router::new()
        .route("/inspector/api/graphs", get(endpoints::graphs))
        .route("/inspector/api/threads", get(endpoints::threads))
        .route("/inspector/api/state", get(endpoints::state))
        .route("/inspector/api/steps", get(endpoints::steps))
        .route("/inspector/api/explain", get(endpoints::explain));
    for (path, content_type, text) in FILES {
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router = router.route(path, get(async move || (headers, text)));
    }
    router
}

/// Whether `path` is one of the page's own files. They are the same on every server, and a browser must load
/// them before it can ask for the key.
pub fn is_file(path: &str) -> bool {
    FILES.iter().any(|(known, ..)| *known == path)
}
