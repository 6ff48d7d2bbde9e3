//! The inspector: its files, which `build.rs` makes, and the endpoints that only it reads.
//!
//! Everything that the page changes, it changes through the API that other clients use.

mod endpoints;
mod outline;

use axum::http::header;
use osier::Json;

use crate::openapi::about;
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
        .get(
            "/inspector/api/graphs",
            Users,
            endpoints::graphs,
            about("For the inspector: outline the graphs").reply::<Json>(),
        )
        .get(
            "/inspector/api/threads",
            Users,
            endpoints::threads,
            about("For the inspector: list threads").reply::<Json>(),
        )
        .get("/inspector/api/state", Users, endpoints::state, about("For the inspector: get a state").reply::<Json>())
        .get("/inspector/api/steps", Users, endpoints::steps, about("For the inspector: list steps").reply::<Json>())
        .get(
            "/inspector/api/explain",
            Users,
            endpoints::explain,
            about("For the inspector: explain a key").reply::<Json>(),
        );
    for (path, content_type, text) in FILES {
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        let operation = about("A file of the inspector").reply_of_type(content_type);
        routes = routes.get(path, Anyone, async move || (headers, text), operation);
    }
    routes
}

/// Whether `path` is one of the page's own files. They are the same on every server, and a browser must load
/// them before it can ask for the key.
pub fn is_file(path: &str) -> bool {
    FILES.iter().any(|(known, ..)| *known == path)
}
