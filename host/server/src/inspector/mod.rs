//! The inspector: its files, which `build.rs` makes, and the endpoints that only it reads.
//!
//! Everything that the page changes, it changes through the API that other clients use.

mod outline;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::routing::get;
use osier::catalog::{Listed, Order, Search, Standing};
use osier::{Json, Runtime};

use crate::app::App;
use crate::error::{ApiError, Result};
use crate::fields::Params;
use crate::wire::{Reply, object};

/// Plugins choose much of what the page shows, so nothing may run, load or become markup but the page's own files.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const FILES: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!(concat!(env!("OUT_DIR"), "/index.html"))),
    ("/inspector/app.js", "text/javascript; charset=utf-8", include_str!(concat!(env!("OUT_DIR"), "/app.js"))),
    ("/inspector/app.css", "text/css; charset=utf-8", include_str!(concat!(env!("OUT_DIR"), "/app.css"))),
    ("/inspector/icon.svg", "image/svg+xml", include_str!("../../inspector/src/icon.svg")),
];

const MAX_THREADS: u32 = 200;
const MAX_WRITES: usize = 200;

type Shared = State<Arc<App>>;

pub fn router() -> Router<Arc<App>> {
    let endpoints = Router::new()
        .route("/inspector/api/graphs", get(graphs))
        .route("/inspector/api/threads", get(threads))
        .route("/inspector/api/state", get(state))
        .route("/inspector/api/steps", get(steps))
        .route("/inspector/api/explain", get(explain));
    FILES.into_iter().fold(endpoints, |router, (path, kind, text)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get(async move || (headers, text)))
    })
}

/// Whether `path` is one of the page's own files. They are the same on every server, and a browser must load
/// them before it can ask for the key.
pub fn is_file(path: &str) -> bool {
    FILES.iter().any(|(known, ..)| *known == path)
}

async fn graphs(State(app): Shared) -> Reply {
    Reply::list(app.graphs().iter().map(|runtime| outline::of(runtime.graph())))
}

async fn threads(State(app): Shared, params: Params) -> Result<Reply> {
    let standings = match params.text("status") {
        None => Vec::new(),
        Some("done") => vec![Standing::Done],
        Some("paused") => vec![Standing::Paused],
        Some("running") => vec![Standing::Running],
        Some("failed") => vec![Standing::Failed, Standing::Cancelled],
        Some(_) => return Err(ApiError::invalid("`status` is `running`, `paused`, `failed` or `done`")),
    };
    let graphs = params.text("graph").map_or_else(|| Ok(app.graphs()), |name| app.graph(name).map(|it| vec![it]))?;
    let search = Search {
        graphs: graphs.iter().map(|runtime| runtime.graph().name.clone()).collect(),
        standings,
        order: Order::Updated,
        limit: params.number("limit", MAX_THREADS)?.min(MAX_THREADS),
        offset: params.number("offset", 0)?,
        ..Search::default()
    };
    let summary = |it: &Listed| {
        let status = if it.has_begun { it.standing.name() } else { "new" };
        object! {
            "thread": it.name, "graph": it.graph, "status": status, "updated": it.updated,
            "interrupts": it.interrupts, "error": it.error,
        }
    };
    app.aside(move |app| {
        let threads: Vec<_> = app.catalog.search(&search)?.iter().map(summary).collect();
        Ok(Reply(object! {"total": app.catalog.count(&search)?, "threads": threads}))
    })
    .await
}

async fn state(app: Shared, params: Params) -> Result<Reply> {
    read(app, params, |runtime, thread, params| {
        let state = params.text("checkpoint").map_or_else(|| runtime.state(thread), |at| runtime.state_at(thread, at));
        Ok(Json::of(&state?))
    })
    .await
}

async fn steps(app: Shared, params: Params) -> Result<Reply> {
    read(app, params, |runtime, thread, params| Ok(Json::of(&runtime.steps(thread, params.text("around"))?))).await
}

async fn explain(app: Shared, params: Params) -> Result<Reply> {
    read(app, params, |runtime, thread, params| {
        let writes = runtime.explain(thread, required(params, "key")?)?;
        Ok(object! {"total": writes.len(), "writes": Vec::from_iter(writes.iter().rev().take(MAX_WRITES))})
    })
    .await
}

async fn read(State(app): Shared, params: Params, query: fn(&Runtime, &str, &Params) -> Result<Json>) -> Result<Reply> {
    app.aside(move |app| {
        query(&app.graph(required(&params, "graph")?)?, required(&params, "thread")?, &params).map(Reply)
    })
    .await
}

fn required<'a>(params: &'a Params, name: &str) -> Result<&'a str> {
    params.text(name).ok_or_else(|| ApiError::invalid(format!("`{name}` is missing")))
}
