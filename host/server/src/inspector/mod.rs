//! The inspector: its files, which `build.rs` makes, and the endpoints that only it reads.
//!
//! Everything that the page changes, it changes through the API that other clients use.

mod endpoints;
mod outline;

use axum::http::header;

use crate::routes::Access::{Anyone, Users};
use crate::routes::Routes;

/// Plugins choose much of what the page shows, so nothing may run, load or become markup but the page's own files.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const FILES: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!(concat!(env!("OUT_DIR"), "/index.html"))),
    ("/inspector/app.js", "text/javascript; charset=utf-8", include_str!(concat!(env!("OUT_DIR"), "/app.js"))),
    ("/inspector/app.css", "text/css; charset=utf-8", include_str!(concat!(env!("OUT_DIR"), "/app.css"))),
    ("/inspector/icon.svg", "image/svg+xml", include_str!("../../inspector/src/icon.svg")),
];

pub fn add_routes(routes: Routes) -> Routes {
    let mut routes = routes
        .get("/inspector/api/graphs", Users, endpoints::graphs)
        .get("/inspector/api/threads", Users, endpoints::threads)
        .get("/inspector/api/state", Users, endpoints::state)
        .get("/inspector/api/steps", Users, endpoints::steps)
        .get("/inspector/api/explain", Users, endpoints::explain);
    for (path, content_type, text) in FILES {
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        routes = routes.get(path, Anyone, async move || (headers, text));
    }
    routes
}

/// Whether `path` is one of the page's own files. They are the same on every server, and a browser must load
/// them before it can ask for the key.
pub fn is_file(path: &str) -> bool {
    FILES.iter().any(|(known, ..)| *known == path)
}
