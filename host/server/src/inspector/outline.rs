//! A graph as the page draws it. Of a grant's headers it has only the names, since the values may be secrets.

use osier::Json;
use osier::graph::state::Reducer;
use osier::graph::{Body, Graph, HttpGrant, KeySet, Link, MemoryGrant, Node, NodeId};
use serde::Serialize;

#[derive(Serialize)]
pub struct Outline<'a> {
    name: &'a str,
    keys: Vec<KeyOutline<'a>>,
    nodes: Vec<NodeOutline<'a>>,
    edges: Vec<EdgeOutline<'a>>,
}

#[derive(Serialize)]
struct KeyOutline<'a> {
    name: &'a str,
    reducer: Reducer,
    schema: Option<Json>,
    is_input: bool,
}

#[derive(Serialize)]
struct NodeOutline<'a> {
    name: &'a str,
    run: &'a str,
    is_join: bool,
    /// Each is a heading and its entries.
    grants: Vec<(&'static str, Vec<String>)>,
    inner: Option<Outline<'a>>,
}

#[derive(Serialize)]
struct EdgeOutline<'a> {
    from: Option<&'a str>,
    to: Option<&'a str>,
    label: String,
}

impl<'a> Outline<'a> {
    /// Grants name the operator's addresses and variables, so users are not shown them.
    pub fn new(graph: &'a Graph, with_grants: bool) -> Self {
        let keys = graph.keys.iter().map(|(name, key)| KeyOutline {
            name,
            reducer: key.reducer,
            schema: key.schema.as_ref().map(|schema| Json::of(&schema.json)),
            is_input: graph.has_key(&graph.input, name),
        });
        let nodes = graph.node_ids().map(|id| {
            let node = graph.node(id);
            let inner = if let Body::Subgraph(child) = &node.body { Some(Self::new(child, with_grants)) } else { None };
            let grants = if with_grants { grants(graph, node) } else { Vec::new() };
            NodeOutline { name: &node.name, run: &node.run, is_join: graph.is_join(id), grants, inner }
        });
        let name = |id: Option<NodeId>| id.map(|id| &*graph.node(id).name);
        let edge = |link: Link| EdgeOutline { from: name(link.from), to: name(link.to), label: link.label };
        let edges = graph.links().into_iter().map(edge).collect();
        Self { name: &graph.name, keys: keys.collect(), nodes: nodes.collect(), edges }
    }
}

fn grants(graph: &Graph, node: &Node) -> Vec<(&'static str, Vec<String>)> {
    let keys = |set: &KeySet| graph.key_names(set).map(ToString::to_string).collect();
    let http = |grant: &HttpGrant| match Vec::from_iter(grant.headers.keys().chain(&grant.secrets).cloned()).join(", ")
    {
        headers if headers.is_empty() => grant.url.0.clone(),
        headers => format!("{} (with {headers})", grant.url.0),
    };
    let memory = |grant: &MemoryGrant| {
        let shared = if grant.shared { " (shared)" } else { "" };
        grant.namespace.clone() + shared + if grant.read_only { " (read only)" } else { "" }
    };
    let allow = &node.grants;
    let limits = node.limits;
    let rewrite = if node.is_trusted() { keys(&node.writes) } else { allow.rewrite.clone() };
    vec![
        ("reads", keys(&node.reads)),
        ("writes", keys(&node.writes)),
        ("overwrites", rewrite),
        ("roles", allow.roles.clone()),
        ("http", allow.http.iter().map(http).collect()),
        ("models", allow.models.keys().cloned().collect()),
        ("memory", allow.memory.iter().map(memory).collect()),
        ("files", allow.files.iter().map(|path| format!("./{path}")).collect()),
        ("env", allow.env.keys().cloned().collect()),
        ("capabilities", allow.capabilities.keys().cloned().collect()),
        ("context", Vec::from_iter(allow.context.then(|| "visible".to_owned()))),
        ("limits", vec![format!("{} MiB, {:?} of CPU, {:?} in all", limits.memory >> 20, limits.cpu, limits.timeout)]),
    ]
}
