//! LangGraph's store, over the memory that nodes share.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use osier::Json;
use osier::catalog::NamespaceQuery;
use osier::graph::json::present;
use osier::graph::{
    Embeddings, HostVariables, IndexedFields, MemoryIndex, MemoryItem, MemoryQuery, MemoryWrite, UserMemory,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::openapi::Object;
use crate::reads::Reads;
use crate::request::field::{object, one_or_many, or_default};
use crate::request::{JsonBody, Page, QueryParams, query};
use crate::users::Caller;
use crate::wire::time;

const MAX_NAME_BYTES: usize = 1_024;
const EMBED_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "ItemPut")]
pub struct PutRequest {
    #[serde(default, deserialize_with = "one_or_many")]
    namespace: Vec<String>,
    key: String,
    /// `null` is a value too.
    #[serde(default, deserialize_with = "present")]
    value: Option<Json>,
    /// In minutes.
    ttl: Option<f64>,
    index: Option<Json>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "ItemDelete")]
pub struct DeleteRequest {
    #[serde(default, deserialize_with = "one_or_many")]
    namespace: Vec<String>,
    key: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GetParams {
    /// Its segments, joined by `.`.
    namespace: String,
    key: String,
    /// Starts the item's TTL again.
    #[serde(deserialize_with = "query::flag")]
    refresh_ttl: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "ItemSearch")]
pub struct SearchRequest {
    #[serde(deserialize_with = "one_or_many")]
    namespace_prefix: Vec<String>,
    #[serde(deserialize_with = "object")]
    #[schemars(with = "Option<Object>")]
    filter: Option<Json>,
    query: Option<String>,
    limit: Option<u32>,
    offset: Option<u32>,
    /// Starts the TTL of each item that is found again.
    #[serde(deserialize_with = "or_default")]
    refresh_ttl: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NamespacesRequest {
    #[serde(deserialize_with = "one_or_many")]
    prefix: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    suffix: Vec<String>,
    max_depth: Option<usize>,
    limit: Option<u32>,
    offset: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Item")]
pub struct WireItem<'a> {
    namespace: Vec<&'a str>,
    key: &'a str,
    value: &'a Json,
    created_at: String,
    updated_at: String,
    /// Only in the results of a search, where it may be `null`.
    #[serde(skip_serializing_if = "Option::is_none")]
    score: Option<Json>,
}

#[derive(Serialize, JsonSchema)]
pub struct Items<'a> {
    items: Vec<WireItem<'a>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Namespaces<'a> {
    namespaces: Vec<Vec<&'a str>>,
}

/// What is left of a search.
#[derive(Clone)]
struct SearchCursor {
    query: MemoryQuery,
    /// The namespace and key of the last item sent.
    after: Option<(String, String)>,
}

/// The `[memory.index]` of the served graphs.
struct ServedIndex {
    index: Arc<MemoryIndex>,
    variables: HostVariables,
}

pub async fn put(caller: Caller, State(app): Shared, JsonBody(request): JsonBody<PutRequest>) -> Result<StatusCode> {
    let PutRequest { namespace, key, value, ttl, index: fields } = request;
    let namespace = stored(&caller, item_namespace(&namespace, &key)?);
    let value = value.ok_or_else(|| ApiError::invalid("`value` is missing"))?;
    let ttl = ttl.map(minutes).transpose()?;
    let fields = IndexedFields::parse(fields.as_ref()).map_err(ApiError::invalid)?;
    let index = ServedIndex::of(&app)?;
    let texts = fields.texts(index.as_ref().map(|served| &*served.index), &value).map_err(ApiError::invalid)?;
    let embeddings = match index {
        Some(index) if !texts.is_empty() => Some(index.embed(&app, &texts).await?),
        _ => None,
    };
    app.catalog.remember(MemoryWrite { namespace, key, value: Some(value), ttl, embeddings }).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn delete(
    caller: Caller,
    State(app): Shared,
    JsonBody(request): JsonBody<DeleteRequest>,
) -> Result<StatusCode> {
    let namespace = stored(&caller, item_namespace(&request.namespace, &request.key)?);
    app.catalog.remember(MemoryWrite { namespace, key: request.key, ..MemoryWrite::default() }).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn get(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    QueryParams(params): QueryParams<GetParams>,
) -> Result<Response> {
    let namespace = stored(&caller, joined(&Vec::from_iter(params.namespace.split('.').map(str::to_owned)))?);
    if params.refresh_ttl {
        app.catalog.refresh_memory(vec![(namespace.clone(), params.key.clone())]).await?;
    }
    let key = Some(params.key);
    let query = MemoryQuery { namespace, key, limit: 1, ..MemoryQuery::default() };
    reads
        .reply(move |app, out| {
            let page = app.catalog.recall(&query, None, out.page_bytes())?;
            out.write(&page.items.first().map(|item| WireItem::new(item, root_depth(&caller))))
        })
        .await
}

pub async fn search(
    caller: Caller,
    State(app): Shared,
    State(reads): State<Reads>,
    JsonBody(request): JsonBody<SearchRequest>,
) -> Result<Response> {
    let SearchRequest { namespace_prefix, filter, query: text, limit, offset, refresh_ttl } = request;
    let Page { limit, offset } = Page::new(limit, offset, 10)?;
    let namespace = stored(&caller, joined(&namespace_prefix)?);
    let mut query = MemoryQuery { namespace, filter, limit, offset, ..MemoryQuery::default() };
    if let Some(text) = text.filter(|text| !text.is_empty()) {
        let index = ServedIndex::of(&app)?.ok_or_else(|| ApiError::invalid(MemoryIndex::needed_by("query")))?;
        query.similar_to = Some(index.embed(&app, &[text]).await?);
    } else if !refresh_ttl {
        return list(&reads, root_depth(&caller), query).await;
    }

    // It is sent whole: a ranking has no cursor to go on from, and TTLs are refreshed before the reply begins.
    let (sender, found) = std::sync::mpsc::channel();
    let reply = reads.reply(move |app, out| {
        let items = app.catalog.recall_all(&query)?;
        out.write(&Items { items: items.iter().map(|item| WireItem::found(item, root_depth(&caller))).collect() })?;
        let names = Vec::from_iter(items.into_iter().map(|item| (item.namespace, item.key)));
        sender.send(names).map_err(ApiError::internal)
    });
    let reply = reply.await?;
    if let Some(names) = found.try_iter().last().filter(|names| refresh_ttl && !names.is_empty()) {
        app.catalog.refresh_memory(names).await?;
    }
    Ok(reply)
}

async fn list(reads: &Reads, root_depth: usize, query: MemoryQuery) -> Result<Response> {
    reads
        .list_field(&Json::empty_object(), "items", SearchCursor { query, after: None }, move |app, cursor, out| {
            let SearchCursor { query, after } = cursor;
            let after = after.as_ref().map(|(namespace, key)| (namespace.as_str(), key.as_str()));
            let mut page = app.catalog.recall(&query, after, out.page_bytes())?;
            for item in &page.items {
                out.write(&WireItem::found(item, root_depth))?;
            }
            let query = MemoryQuery { limit: query.limit - page.items.len() as u32, offset: 0, ..query };
            let after = page.items.pop().map(|last| (last.namespace, last.key));
            Ok(page.is_cut.then_some(SearchCursor { query, after }))
        })
        .await
}

pub async fn namespaces(
    caller: Caller,
    State(reads): State<Reads>,
    JsonBody(request): JsonBody<NamespacesRequest>,
) -> Result<Response> {
    let NamespacesRequest { prefix, suffix, max_depth, limit, offset } = request;
    let Page { limit, offset } = Page::new(limit, offset, 100)?;
    let root_depth = root_depth(&caller);
    let own_memory = caller.memory();
    let prefix = own_memory.iter().flat_map(UserMemory::root_segments).map(str::to_owned).chain(prefix).collect();
    let max_depth = max_depth.map(|depth| depth.saturating_add(root_depth));
    let query = NamespaceQuery { prefix, suffix, hidden_depth: root_depth, max_depth, limit, offset };
    reads
        .reply(move |app, out| {
            let found = app.catalog.namespaces(&query)?;
            out.write(&Namespaces { namespaces: found.iter().map(|name| segments(name, root_depth)).collect() })
        })
        .await
}

/// The namespace of an item that is to be written or deleted.
fn item_namespace(segments: &[String], key: &str) -> Result<String> {
    let namespace = joined(segments)?;
    if namespace.is_empty() || namespace.len().max(key.len()) > MAX_NAME_BYTES {
        return Err(ApiError::invalid(format!(
            "an item needs a `namespace` and a `key`, each of up to {MAX_NAME_BYTES} bytes"
        )));
    }
    Ok(namespace)
}

fn joined(segments: &[String]) -> Result<String> {
    if segments.iter().any(|segment| segment.is_empty() || segment.contains(['/', '.', '\0'])) {
        return Err(ApiError::invalid("each segment of a namespace is a name without `/` or `.`"));
    }
    Ok(segments.join("/"))
}

/// The name under which the caller's `namespace` is stored.
fn stored(caller: &Caller, namespace: String) -> String {
    match caller.memory() {
        Some(own_memory) => own_memory.stored(&namespace),
        None => namespace,
    }
}

/// How many segments of a stored namespace only say that it is the caller's.
fn root_depth(caller: &Caller) -> usize {
    caller.memory().map_or(0, |own_memory| own_memory.root_segments().count())
}

fn segments(stored: &str, root_depth: usize) -> Vec<&str> {
    stored.split_terminator('/').skip(root_depth).collect()
}

fn minutes(count: f64) -> Result<Duration> {
    match Duration::try_from_secs_f64(count * 60.0) {
        Ok(ttl) if !ttl.is_zero() => Ok(ttl),
        _ => Err(ApiError::invalid("`ttl` is a number of minutes above 0")),
    }
}

impl ServedIndex {
    /// These endpoints name no graph, so the graphs that have an index must agree on it.
    fn of(app: &App) -> Result<Option<Self>> {
        let mut first: Option<(String, Self)> = None;
        for runtime in app.graphs() {
            let graph = runtime.graph();
            let Some(index) = &graph.memory_index else { continue };
            match &first {
                Some((_, served)) if served.index == *index => {}
                Some((other, _)) => {
                    return Err(ApiError::invalid(format!(
                        "the graphs `{other}` and `{}` have a different `[memory.index]`; give them the same one",
                        graph.name
                    )));
                }
                None => {
                    let served = Self { index: index.clone(), variables: graph.host_variables.clone() };
                    first = Some((graph.name.clone(), served));
                }
            }
        }
        Ok(first.map(|(_, served)| served))
    }

    /// A failure here is the model's, and not the client's.
    async fn embed(&self, app: &App, texts: &[String]) -> Result<Embeddings> {
        let embedded = tokio::time::timeout(EMBED_TIMEOUT, app.catalog.embed(&self.index, &self.variables, texts));
        match embedded.await {
            Ok(embedded) => embedded.map_err(|failure| ApiError::new(StatusCode::FAILED_DEPENDENCY, failure)),
            Err(_) => {
                let why = format!("the model `{}` gave no embeddings in {EMBED_TIMEOUT:?}", self.index.model_name);
                Err(ApiError::new(StatusCode::FAILED_DEPENDENCY, why))
            }
        }
    }
}

impl<'a> WireItem<'a> {
    fn found(item: &'a MemoryItem, root_depth: usize) -> Self {
        Self { score: Some(Json::of(&item.score)), ..Self::new(item, root_depth) }
    }

    fn new(item: &'a MemoryItem, root_depth: usize) -> Self {
        Self {
            namespace: segments(&item.namespace, root_depth),
            key: &item.key,
            value: &item.value,
            created_at: time(item.created),
            updated_at: time(item.updated),
            score: None,
        }
    }
}
