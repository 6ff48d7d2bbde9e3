//! A graph as the page draws it. Of a grant's headers it has only the names, since the values may be secrets.

use osier::Json;
use osier::graph::route::Edges;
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
    let edge = |from, to, label: &str| object! {"from": name(from), "to": name(to), "label": label};
    let routed = |from, Edges(arms): &Edges| {
        let mut all = Vec::new();
        for arm in arms {
            let when = arm.when.as_ref().map(|when| when.text.clone()).or((arms.len() > 1).then(|| "else".to_owned()));
            let each = arm.each.as_ref().map(|each| format!("each of {}", each.text));
            let label = Vec::from_iter(when.into_iter().chain(each)).join(", ");
            let targets = arm.to.iter().copied().map(Some).chain(arm.to.is_empty().then_some(None));
            all.extend(targets.map(|to| edge(from, to, &label)));
        }
        all
    };
    let mut all = routed(None, &graph.start);
    for id in graph.node_ids() {
        let (from, node) = (Some(id), graph.node(id));
        all.extend(routed(from, &node.edges));
        all.extend(node.goto.iter().map(|&to| edge(from, Some(to), "goto")));
        all.extend(node.on_error.map(|to| edge(from, Some(to), "on error")));
        if node.tool.is_some() {
            let callers = graph.node_ids().filter(|&caller| graph.node(caller).goto.contains(&id));
            all.extend(callers.map(|caller| edge(from, Some(caller), "")));
        } else if node.edges.0.is_empty() {
            all.push(edge(from, None, ""));
        }
    }
    all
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
