//! A thread's state: reading it, its history, and editing it.

use axum::extract::{Path, State};
use osier::{Json, Update};

use super::Shared;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, Params};
use crate::wire::messages::delta_in;
use crate::wire::state::{checkpoint, metadata, no_snapshot, snapshot};
use crate::wire::{Reply, checkpoint_id, checkpoint_label, has_all, object, selected, take_checkpoint};

pub async fn latest(app: Shared, Path(thread): Path<String>, params: Params) -> Result<Reply> {
    read(app, thread, None, params.flag("subgraphs"), params.list("select")?).await
}

pub async fn at_id(app: Shared, Path((thread, id)): Path<(String, String)>, params: Params) -> Result<Reply> {
    read(app, thread, Some(checkpoint_label(&id)), params.flag("subgraphs"), params.list("select")?).await
}

pub async fn at_checkpoint(app: Shared, Path(thread): Path<String>, mut fields: Fields) -> Result<Reply> {
    let (label, subgraphs, select) = (take_checkpoint(&mut fields)?, fields.take("subgraphs")?, fields.list("select")?);
    fields.finish()?;
    read(app, thread, label, subgraphs.unwrap_or(false), select).await
}

async fn read(
    app: Shared,
    thread: String,
    label: Option<String>,
    subgraphs: bool,
    select: Vec<String>,
) -> Result<Reply> {
    app.aside(move |app| {
        let moment = app.graph_of(&app.thread(&thread)?)?.map(|it| it.moment(&thread, label.as_deref())).transpose()?;
        Ok(Reply(selected(moment.map_or_else(no_snapshot, |moment| snapshot(&thread, &moment, subgraphs)), &select)))
    })
    .await
}

pub async fn history(State(app): Shared, Path(thread): Path<String>, mut fields: Fields) -> Result<Reply> {
    let ((limit, _), select, wanted) = (fields.page(10)?, fields.list("select")?, fields.object("metadata")?);
    // An id, a checkpoint, or a config that holds a checkpoint.
    let before = fields.json("before").map(|before| before.get("configurable").unwrap_or(before));
    let before = before.map(|before| before.get("checkpoint_id").unwrap_or(before).string().unwrap_or_default());
    let mut before = before.as_deref().map(checkpoint_label);
    let mut scope = fields.nested("checkpoint")?;
    scope.skip(&["thread_id"]);
    [fields, scope].into_iter().try_for_each(Fields::finish)?;
    app.aside(move |app| {
        let Some(runtime) = app.graph_of(&app.thread(&thread)?)? else { return Ok(Reply::list([])) };
        let mut found = Vec::new();
        while found.len() < limit as usize {
            let page = runtime.moments(&thread, before.as_deref(), limit)?;
            let Some(oldest) = page.last() else { break };
            before = Some(oldest.checkpoint.clone());
            let matching =
                page.iter().filter(|moment| wanted.is_none() || has_all(&metadata(&thread, moment), wanted.as_ref()));
            let room = limit as usize - found.len();
            found.extend(matching.take(room).map(|moment| selected(snapshot(&thread, moment, false), &select)));
            if page.len() < limit as usize {
                break;
            }
        }
        Ok(Reply::list(found))
    })
    .await
}

pub async fn update(State(app): Shared, Path(name): Path<String>, mut fields: Fields) -> Result<Reply> {
    let delta = fields.json("values").unwrap_or_else(Json::empty_object);
    let (label, node) = (take_checkpoint(&mut fields)?, fields.take::<String>("as_node")?);
    fields.finish()?;
    let thread = app.thread(&name)?;
    if app.runs.is_busy(&name)? {
        return Err(ApiError::conflict(format!("thread `{name}` has a run; wait for it or cancel it, and then edit")));
    }
    let no_graph = || format!("thread `{name}` has no graph yet; run it first, or set `graph_id` in its metadata");
    let runtime = app.graph(thread.graph.as_ref().ok_or_else(|| ApiError::invalid(no_graph()))?)?;
    if !thread.has_begun {
        runtime.prepare(&name).await?;
    }
    let update = node.into_iter().fold(Update::new(&name, delta_in(runtime.graph(), &delta)), Update::as_node);
    let label = runtime.update(label.into_iter().fold(update, Update::checkpoint)).await?.checkpoint;
    let checkpoint = checkpoint(&name, &[], &label);
    Ok(Reply(object! {"checkpoint": checkpoint, "configurable": checkpoint, "checkpoint_id": checkpoint_id(&label)}))
}
