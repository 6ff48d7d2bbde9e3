//! Reusing a task's output for as long as the call, and the values that it read, are the same.

use osier_graph::state::EvalError;
use osier_graph::{Cache, Digest, Json, Name};
use osier_store::{Cached, Op};

use super::StopReason;
use super::code::TaskCode;
use super::host::{PluginOutput, ReadExtent, TaskHost};

pub(super) async fn look_up(host: &TaskHost, code: &TaskCode) -> Result<Option<PluginOutput>, StopReason> {
    let run = host.run();
    let last_write = run.last_cache_write.lock().clone();
    if let Some(receipt) = last_write {
        receipt.on_disk().await?;
    }
    let call = call_digest(host, code);
    for reads in run.store.read(|reader| reader.cached_reads(call))? {
        let extents: Vec<(Name, ReadExtent)> = match serde_json::from_str(&reads) {
            Ok(extents) => extents,
            Err(error) => {
                tracing::warn!(%error, "a cached result lists its reads in an unknown form, and is not used");
                continue;
            }
        };
        // A key may be blocked by an earlier step. The task might not read it this time, so it runs instead of waiting.
        let Ok(values) = values_digest(host, &extents) else { continue };
        let Some(stored) = run.store.read(|reader| reader.cached(call, &reads, values))? else { continue };
        match stored.to() {
            Ok(output) => return Ok(Some(output)),
            Err(_) => tracing::warn!("a cached result is in an unknown form, and is not used"),
        }
    }
    Ok(None)
}

pub(super) fn store(host: &TaskHost, code: &TaskCode, output: &PluginOutput, setting: Cache) {
    let Ok(values) = values_digest(host, &output.reads) else { return };
    let run = host.run();
    run.lease.write([Op::Cache(Cached {
        call: call_digest(host, code),
        reads: Json::of(&output.reads),
        values,
        result: Json::of(output),
        ttl: setting.ttl,
    })]);
    *run.last_cache_write.lock() = Some(run.lease.receipt());
}

/// A digest of all that the task is given besides state.
fn call_digest(host: &TaskHost, code: &TaskCode) -> Digest {
    let graph = &host.frame.graph;
    let node = host.node();
    // An output must not be reused under other grants, `goto` targets or readable keys.
    let goto: Vec<_> = node.goto.iter().map(|&id| &graph.node(id).name).collect();
    let permissions = (format!("{:?}", code.grants), goto, Vec::from_iter(graph.key_names(&node.reads)));
    let input = host.plugin_input().ok();
    let call = (code.plugin.digest(), &code.function, &node.config, input, &host.run().context, permissions);
    match &host.run().tenant.user {
        Some(user) => Digest::of(Json::of(&(user, call)).text()),
        None => Digest::of(Json::of(&call).text()),
    }
}

/// A digest of what these reads would give now.
fn values_digest(host: &TaskHost, reads: &[(Name, ReadExtent)]) -> Result<Digest, EvalError> {
    let mut values = Vec::new();
    for (key, extent) in reads {
        let cell = host.read_state(host.readable_key(key)?)?;
        values.push(cell.map(|cell| {
            let whole = extent.all.then(|| Digest::of(cell.text()));
            (whole, cell.tail(extent.tail as usize), extent.count.then(|| cell.count()))
        }));
    }
    Ok(Digest::of(Json::of(&values).text()))
}
