//! Assistants: what a run's `assistant_id` names.
//!
//! Each served graph has a default assistant, whose id is the graph's name and which is not stored. The others have a
//! UUID and an owner. A run is given a copy of its assistant's settings as it is submitted, so nothing later reads the
//! assistant again, and the run queue knows only graphs.

use osier::graph::Graph;
use osier::{Json, Runtime};
use osier_store::{Assistant, AssistantVersion};
use uuid::Uuid;

use crate::app::App;
use crate::error::{ApiError, Result};

/// What an `assistant_id` stands for.
pub struct Resolved {
    pub runtime: Runtime,
    /// `None` for a graph's default assistant.
    pub stored: Option<Assistant>,
}

/// Finds the assistant that `user`, or with `None` the operator, means by `id`. A graph's name costs no read.
pub async fn resolve(app: &App, user: Option<&str>, id: &str) -> Result<Resolved> {
    let key = match (app.graph(id), stored_id(id)) {
        (Err(_), Some(key)) => key,
        (runtime, _) => return Ok(Resolved { runtime: runtime?, stored: None }),
    };
    let assistant = visible(app.runs.records().read(move |reader| reader.assistant(&key)).await?, user, id)?;
    Ok(Resolved { runtime: app.graph(&assistant.current.graph)?, stored: Some(assistant) })
}

/// The assistant, default or stored, whether or not its graph is served. It waits for the store.
pub fn load(app: &App, user: Option<&str>, id: &str) -> Result<Assistant> {
    match (app.graph(id), stored_id(id)) {
        (Err(_), Some(key)) => visible(app.catalog.store().read(|reader| reader.assistant(&key))?, user, id),
        (runtime, _) => Ok(default_of(runtime?.graph(), app.started)),
    }
}

/// `since` is when the server started.
pub fn default_of(graph: &Graph, since: i64) -> Assistant {
    let current = AssistantVersion {
        number: 1,
        created: since,
        graph: graph.name.clone(),
        name: graph.name.clone(),
        description: graph.description.clone(),
        is_shared: true,
        metadata: serde_json::json!({"created_by": "system"}).into(),
        config: Json::empty_object(),
        context: Json::empty_object(),
    };
    Assistant {
        id: graph.name.clone(),
        user: None,
        revision: 0,
        created: since,
        updated: since,
        last_version: 1,
        current,
    }
}

/// The form in which `id` is stored, if it is a UUID.
pub fn stored_id(id: &str) -> Option<String> {
    Uuid::try_parse(id).ok().map(|id| id.to_string())
}

/// Users choose their assistants' ids. So an id alone never hands them the operator's run, in case it was the operator's once.
pub fn needs_owners_thread(id: &str) -> ApiError {
    ApiError::conflict(format!(
        "assistant `{id:.100}` is a user's, so it runs only on a thread that this user already has"
    ))
}

/// Another's looks like none, unless the operator has shared it.
fn visible(found: Option<Assistant>, user: Option<&str>, id: &str) -> Result<Assistant> {
    let may_see = |it: &Assistant| user.is_none() || it.user.as_deref() == user || it.current.is_shared;
    found.filter(may_see).ok_or_else(|| ApiError::not_found(format!("there is no assistant `{id:.100}`")))
}
