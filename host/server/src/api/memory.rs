//! LangGraph's store, over the memory that nodes share.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use osier::Json;
use osier::catalog::DatedMemory;
use osier::graph::{MemoryQuery, MemoryWrite};

use super::Shared;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, Params};
use crate::wire::{Reply, object, time};

const MAX_NAME_BYTES: usize = 1_024;

pub async fn put(State(app): Shared, mut fields: Fields) -> Result<StatusCode> {
    let (namespace, key) = take_place(&mut fields)?;
    let value = Some(fields.present("value").ok_or_else(|| ApiError::invalid("`value` is missing"))?);
    let ttl = fields.take::<f64>("ttl")?.map(|minutes| {
        let ttl = Duration::try_from_secs_f64(minutes * 60.0).ok().filter(|ttl| !ttl.is_zero());
        ttl.ok_or_else(|| ApiError::invalid("`ttl` is a number of minutes above 0"))
    });
    fields.finish()?;
    app.catalog.remember(MemoryWrite { namespace, key, value, ttl: ttl.transpose()? }).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn delete(State(app): Shared, mut fields: Fields) -> Result<StatusCode> {
    let (namespace, key) = take_place(&mut fields)?;
    fields.finish()?;
    app.catalog.remember(MemoryWrite { namespace, key, value: None, ttl: None }).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn get(State(app): Shared, params: Params) -> Result<Reply> {
    if params.flag("refresh_ttl") {
        return Err(ApiError::unsupported("`refresh_ttl`"));
    }
    let segments = Vec::from_iter(params.text("namespace").unwrap_or_default().split('.').map(str::to_owned));
    let (namespace, key) = (joined(&segments)?, Some(params.text("key").unwrap_or_default().to_owned()));
    let query = MemoryQuery { namespace, key, prefix: String::new(), filter: None, limit: 1, offset: 0 };
    Ok(Reply(app.catalog.recall(&query)?.first().map_or_else(Json::null, item)))
}

pub async fn search(State(app): Shared, mut fields: Fields) -> Result<Reply> {
    let (namespace, filter) = (joined(&fields.list("namespace_prefix")?)?, fields.object("filter")?);
    let (limit, offset) = fields.page(10)?;
    fields.finish()?;
    if filter.iter().flat_map(Json::entries).flatten().any(|(_, wanted)| wanted.text().starts_with("{\"$")) {
        return Err(ApiError::unsupported("operators such as `$gt` in a `filter`"));
    }
    let query = MemoryQuery { namespace, key: None, prefix: String::new(), filter, limit, offset };
    app.aside(move |app| Ok(Reply(object! {"items": Vec::from_iter(app.catalog.recall(&query)?.iter().map(item))})))
        .await
}

pub async fn namespaces(State(app): Shared, mut fields: Fields) -> Result<Reply> {
    let (prefix, suffix) = (fields.list::<String>("prefix")?, fields.list::<String>("suffix")?);
    let (depth, (limit, offset)) = (fields.take("max_depth")?.unwrap_or(usize::MAX), fields.page(100)?);
    fields.finish()?;
    let all = app.aside(|app| Ok(app.catalog.namespaces()?)).await?;
    let fits = |(wanted, segment): (&String, &str)| wanted == "*" || wanted == segment;
    let matching = all.iter().filter(|namespace| {
        namespace.split('/').count() >= prefix.len().max(suffix.len())
            && prefix.iter().zip(namespace.split('/')).all(fits)
            && suffix.iter().rev().zip(namespace.rsplit('/')).all(fits)
    });
    let found: BTreeSet<Vec<_>> = matching.map(|namespace| namespace.split('/').take(depth).collect()).collect();
    Ok(Reply(object! {"namespaces": Vec::from_iter(found.iter().skip(offset as usize).take(limit as usize))}))
}

fn take_place(fields: &mut Fields) -> Result<(String, String)> {
    let (namespace, key) = (joined(&fields.list("namespace")?)?, fields.require::<String>("key")?);
    if namespace.is_empty() || namespace.len().max(key.len()) > MAX_NAME_BYTES {
        return Err(ApiError::invalid(format!(
            "an item needs a `namespace` and a `key`, each of up to {MAX_NAME_BYTES} bytes"
        )));
    }
    Ok((namespace, key))
}

fn joined(segments: &[String]) -> Result<String> {
    if segments.iter().any(|segment| segment.is_empty() || segment.contains(['/', '.', '\0'])) {
        return Err(ApiError::invalid("each segment of a namespace is a name without `/` or `.`"));
    }
    Ok(segments.join("/"))
}

fn item(DatedMemory { item, created, updated }: &DatedMemory) -> Json {
    object! {
        "namespace": Vec::from_iter(item.namespace.split('/')), "key": item.key, "value": item.value,
        "created_at": time(*created), "updated_at": time(*updated),
    }
}
