//! A graph as the page draws it. Of a grant's headers it has only the names, since the values may be secrets.

use osier::Json;
use osier::graph::{Body, Graph, HttpGrant, KeySet, MemoryGrant, Node, NodeId};

use crate::wire::object;

pub fn of(graph: &Graph) -> Json {
    let keys = graph.keys.iter().map(|(name, key)| {
        let (schema, is_input) = (key.schema.as_ref().map(|schema| &schema.json), graph.has_key(&graph.input, name));
        object! {"name": name, "reducer": key.reducer, "schema": schema, "is_input": is_input}
    });
    let nodes = graph.node_ids().map(|id| {
        let node = graph.node(id);
        let inner = if let Body::Subgraph(child) = &node.body { Some(of(child)) } else { None };
        object! {
            "name": node.name, "run": node.run, "is_join": graph.is_join(id), "grants": grants(graph, node), "inner": inner,
        }
    });
    object! {"name": graph.name, "keys": Vec::from_iter(keys), "nodes": Vec::from_iter(nodes), "edges": edges(graph)}
}

fn edges(graph: &Graph) -> Vec<Json> {
    let name = |id: Option<NodeId>| id.map(|id| &graph.node(id).name);
    graph
        .links()
        .iter()
        .map(|link| object! {"from": name(link.from), "to": name(link.to), "label": link.label})
        .collect()
}

fn grants(graph: &Graph, node: &Node) -> Vec<(&'static str, Vec<String>)> {
    let keys = |set: &KeySet| graph.key_names(set).map(ToString::to_string).collect();
    let http = |grant: &HttpGrant| match Vec::from_iter(grant.headers.keys().map(String::as_str)).join(", ") {
        headers if headers.is_empty() => grant.url.0.clone(),
        headers => format!("{} (with {headers})", grant.url.0),
    };
    let memory = |grant: &MemoryGrant| grant.namespace.clone() + if grant.read_only { " (read only)" } else { "" };
    let (allow, limits) = (&node.grants, node.limits);
    let rewrite = if node.is_trusted() { keys(&node.writes) } else { allow.rewrite.clone() };
    vec![
        ("reads", keys(&node.reads)),
        ("writes", keys(&node.writes)),
        ("overwrites", rewrite),
        ("http", allow.http.iter().map(http).collect()),
        ("models", allow.models.keys().cloned().collect()),
        ("memory", allow.memory.iter().map(memory).collect()),
        ("context", Vec::from_iter(allow.context.then(|| "visible".to_owned()))),
        ("limits", vec![format!("{} MiB, {:?} of CPU, {:?} in all", limits.memory >> 20, limits.cpu, limits.timeout)]),
    ]
}
