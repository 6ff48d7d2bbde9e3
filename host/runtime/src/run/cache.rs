//! Reusing a result for as long as the call, and the values that it read, are the same.

use osier_graph::state::EvalError;
use osier_graph::{Cache, Digest, Json, Name};
use osier_store::{Cached, Op};

use super::Stall;
use super::host::{Part, Returned, TaskHost};
use super::pin::Chosen;

pub(super) async fn look_up(host: &TaskHost, chosen: &Chosen) -> Result<Option<Returned>, Stall> {
    let (run, call) = (&host.frame.run, call_digest(host, chosen));
    let latest = run.cached.lock().clone();
    if let Some(receipt) = latest {
        receipt.on_disk().await?;
    }
    for reads in run.store.read(|reader| reader.cached_reads(call))? {
        let Ok(parts) = serde_json::from_str::<Vec<(Name, Part)>>(&reads) else { continue };
        // Running a task that would not be blocked is better than waiting to learn that it need not run.
        let Ok(values) = values_digest(host, &parts) else { continue };
        if let Some(result) = run.store.read(|reader| reader.cached(call, &reads, values))? {
            return Ok(result.to().ok());
        }
    }
    Ok(None)
}

pub(super) fn keep(host: &TaskHost, chosen: &Chosen, returned: &Returned, Cache { ttl }: Cache) {
    let Ok(values) = values_digest(host, &returned.reads) else { return };
    let (call, reads, result) = (call_digest(host, chosen), Json::of(&returned.reads), Json::of(returned));
    let run = &host.frame.run;
    run.lease.write([Op::Cache(Cached { call, reads, values, result, ttl })]);
    *run.cached.lock() = Some(run.lease.receipt());
}

fn call_digest(host: &TaskHost, chosen: &Chosen) -> Digest {
    let (frame, node) = (&host.frame, host.node());
    // A result must not outlive the grants, the choices or the keys that it was made under.
    let goto: Vec<_> = node.goto.iter().map(|&id| &frame.graph.node(id).name).collect();
    let setting = (format!("{:?}", chosen.grants), goto, Vec::from_iter(frame.graph.key_names(&node.reads)));
    Digest::of(
        Json::of(&(
            chosen.plugin.digest(),
            &chosen.function,
            &node.config,
            &host.plugin_input().ok(),
            &frame.run.context,
            setting,
        ))
        .text(),
    )
}

fn values_digest(host: &TaskHost, reads: &[(Name, Part)]) -> Result<Digest, EvalError> {
    let mut values = Vec::new();
    for (key, part) in reads {
        let cell = host.frame.read(host.id.step_index, host.readable(key)?)?;
        values.push(cell.map(|cell| {
            let all = part.all.then(|| Digest::of(cell.text()));
            (all, cell.tail(part.tail as usize), part.count.then(|| cell.count()))
        }));
    }
    Ok(Digest::of(Json::of(&values).text()))
}
