//! Making, finding, labelling, copying and deleting threads.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use osier::catalog::{Listed, Order, Search, check_name};
use osier::{FailureKind, Json};

use super::{Shared, next_page};
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::fields::Fields;
use crate::runs::cancel_all;
use crate::wire::messages::values_out;
use crate::wire::state::{STATUSES, thread};
use crate::wire::{Reply, selected};

const MAX_METADATA_BYTES: usize = 64 << 10;
const MAX_FILTERS: usize = 32;

pub async fn create(State(app): Shared, mut fields: Fields) -> Result<Reply> {
    let name = fields.take("thread_id")?.unwrap_or_else(|| uuid::Uuid::now_v7().to_string());
    let may_exist = fields.either("if_exists", ["raise", "do_nothing"])?;
    let (graph, metadata) = take_metadata(&mut fields)?;
    fields.finish()?;
    check_name(&name)?;
    match app.catalog.create(&name, graph, metadata).await {
        Err(taken) if taken.kind == FailureKind::Input && !may_exist => Err(ApiError::conflict(taken)),
        Err(failure) if failure.kind != FailureKind::Input => Err(failure.into()),
        _ => get(State(app), Path(name)).await,
    }
}

pub async fn get(State(app): Shared, Path(name): Path<String>) -> Result<Reply> {
    // Asked first, so that a thread that shows as idle has the state that its last run left.
    let is_busy = app.runs.is_busy(&name)?;
    app.aside(move |app| shown(app, &app.thread(&name)?, is_busy, &[]).map(Reply)).await
}

pub async fn patch(State(app): Shared, Path(name): Path<String>, mut fields: Fields) -> Result<Reply> {
    let (graph, metadata) = take_metadata(&mut fields)?;
    fields.finish()?;
    app.catalog.label(&app.thread(&name)?, graph, metadata).await?;
    get(State(app), Path(name)).await
}

pub async fn copy(State(app): Shared, Path(name): Path<String>) -> Result<Reply> {
    let copy = uuid::Uuid::now_v7().to_string();
    app.catalog.copy(&app.thread(&name)?, &copy).await?;
    get(State(app), Path(copy)).await
}

pub async fn delete(State(app): Shared, Path(name): Path<String>) -> Result<StatusCode> {
    cancel_all(&app, &app.runs.line(Some(&name))?, false).await?;
    app.catalog.delete(&app.thread(&name)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn search(State(app): Shared, mut fields: Fields) -> Result<impl IntoResponse> {
    let (page, select) = (fields.page(10)?, fields.list::<String>("select")?);
    let ascending = fields.either("sort_order", ["desc", "asc"])?;
    let order = match fields.take::<String>("sort_by")?.as_deref() {
        None | Some("created_at") => Order::Created,
        Some("updated_at" | "state_updated_at") => Order::Updated,
        Some("thread_id") => Order::Name,
        Some("status") => Order::Standing,
        Some(other) => return Err(ApiError::unsupported(format!("sorting threads by `{other:.100}`"))),
    };
    let search = Search { order, ascending, limit: page.0, offset: page.1, ..filter(&app, fields)? };
    app.aside(move |app| {
        let found = app.catalog.search(&search)?;
        let threads = found.iter().map(|it| shown(app, it, app.runs.is_busy(&it.name)?, &select));
        Ok((next_page(found.len(), page), Reply::list(threads.collect::<Result<Vec<_>>>()?)))
    })
    .await
}

pub async fn count(State(app): Shared, fields: Fields) -> Result<Reply> {
    let search = filter(&app, fields)?;
    app.aside(move |app| Ok(Reply(Json::of(&app.catalog.count(&search)?)))).await
}

fn filter(app: &App, mut fields: Fields) -> Result<Search> {
    let (graph, metadata) = take_metadata(&mut fields)?;
    let entries = metadata.entries().unwrap_or_default();
    if entries.len() > MAX_FILTERS {
        return Err(ApiError::invalid(format!("a search has at most {MAX_FILTERS} entries of `metadata`")));
    }
    let standings = fields.take::<String>("status")?.map(|wanted| {
        let known = STATUSES.iter().find(|(status, _)| *status == wanted).map(|(_, standings)| standings.to_vec());
        known.ok_or_else(|| ApiError::invalid("a thread's `status` is `idle`, `busy`, `interrupted` or `error`"))
    });
    let served = || app.graphs().iter().map(|it| it.graph().name.clone()).collect();
    let search = Search {
        unassigned: graph.is_none(),
        graphs: graph.map_or_else(served, |graph| vec![graph]),
        names: fields.take("ids")?,
        standings: standings.transpose()?.unwrap_or_default(),
        metadata: entries.into_iter().collect(),
        ..Search::default()
    };
    fields.finish().map(|()| search)
}

/// The graph that the metadata names, and the rest of it.
fn take_metadata(fields: &mut Fields) -> Result<(Option<String>, Json)> {
    let mut metadata = fields.nested("metadata")?;
    let graph = metadata.take("graph_id")?.or(metadata.take("assistant_id")?);
    match Json::of(&metadata.rest()) {
        rest if rest.text().len() > MAX_METADATA_BYTES => {
            Err(ApiError::invalid("`metadata` is past the limit of 64 KiB"))
        }
        rest => Ok((graph, rest)),
    }
}

fn shown(app: &App, listed: &Listed, is_busy: bool, select: &[String]) -> Result<Json> {
    let wants_values = select.is_empty() || select.iter().any(|name| name == "values");
    let state = match app.graph_of(listed)?.filter(|_| wants_values).map(|runtime| runtime.state(&listed.name)) {
        // It has been deleted since it was listed.
        Some(Err(error)) if error.failure().kind == FailureKind::Input => None,
        state => state.transpose()?,
    };
    Ok(selected(thread(listed, is_busy, state.map(|state| values_out(&state.state))), select))
}
