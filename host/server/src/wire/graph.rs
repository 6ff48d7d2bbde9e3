//! A graph as an assistant: its record, its drawing and its schemas.

use indexmap::IndexMap;
use osier::Json;
use osier::graph::state::Reducer;
use osier::graph::{Body, Graph, Key, Link, Name, NodeId};

use super::{merged, object, time};

const START: &str = "__start__";
const END: &str = "__end__";

pub fn assistant(graph: &Graph, since: i64) -> Json {
    object! {
        "assistant_id": graph.name, "graph_id": graph.name, "name": graph.name, "description": graph.description,
        "version": 1, "config": Json::empty_object(), "context": Json::empty_object(),
        "metadata": object! {"created_by": "system"}, "created_at": time(since), "updated_at": time(since),
    }
}

/// Nodes and edges, with subgraphs opened to this `depth`.
pub fn drawing(graph: &Graph, depth: u32) -> Json {
    let mut drawing = Drawing::default();
    drawing.add(graph, "", depth);
    object! {"nodes": drawing.nodes, "edges": drawing.edges}
}

#[derive(Default)]
struct Drawing {
    nodes: Vec<Json>,
    edges: Vec<Json>,
}

impl Drawing {
    fn add(&mut self, graph: &Graph, prefix: &str, depth: u32) {
        let opened = |name: &str| match &graph.nodes.get(name)?.body {
            Body::Subgraph(child) if depth > 0 => Some(child),
            _ => None,
        };
        for name in [START].into_iter().chain(graph.nodes.keys().map(|name| &**name)).chain([END]) {
            let id = format!("{prefix}{name}");
            match opened(name) {
                Some(child) => self.add(child, &format!("{id}:"), depth - 1),
                None => self.nodes.push(object! {"id": id, "type": "runnable", "data": object! {"name": id}}),
            }
        }
        // An arrow leaves an opened subgraph from its end, and arrives at its start.
        let port = |node: Option<NodeId>, own, inner| match node.map_or(own, |id| &*graph.node(id).name) {
            name if opened(name).is_some() => format!("{prefix}{name}:{inner}"),
            name => format!("{prefix}{name}"),
        };
        for Link { from, to, label, is_conditional } in graph.links() {
            let (source, target) = (port(from, START, END), port(to, END, START));
            let label = Some(label).filter(|label| !label.is_empty());
            let is_conditional = is_conditional || label.is_some();
            self.edges.push(object! {"source": source, "target": target, "data": label, "conditional": is_conditional});
        }
    }
}

pub fn schemas(graph: &Graph) -> Json {
    let schema = |keys: &mut dyn Iterator<Item = &Name>| {
        let properties: IndexMap<_, _> = keys.map(|name| (name, key_schema(name, &graph.keys[name]))).collect();
        object! {"title": graph.name, "type": "object", "properties": properties}
    };
    object! {
        "graph_id": graph.name,
        "input_schema": schema(&mut graph.key_names(&graph.input)),
        "output_schema": schema(&mut graph.key_names(&graph.output)),
        "state_schema": schema(&mut graph.keys.keys()),
        "config_schema": (),
        "context_schema": (),
    }
}

fn key_schema(name: &str, key: &Key) -> Json {
    let implied = match key.reducer {
        Reducer::Append | Reducer::Union | Reducer::Messages => object! {"type": "array"},
        Reducer::Merge => object! {"type": "object"},
        Reducer::Sum | Reducer::Min | Reducer::Max => object! {"type": "number"},
        Reducer::Replace | Reducer::Custom => Json::empty_object(),
    };
    let stated = key.schema.as_ref().map_or(implied, |schema| Json::of(&schema.json));
    merged(&object! {"title": name, "x-reducer": key.reducer}, &stated)
}

/// The schemas of each subgraph, by the nodes that lead to it.
pub fn subgraphs(graph: &Graph, recurse: bool) -> IndexMap<String, Json> {
    let mut found = IndexMap::new();
    for node in graph.nodes.values() {
        if let Body::Subgraph(child) = &node.body {
            found.insert(node.name.to_string(), schemas(child));
            let deeper = recurse.then(|| subgraphs(child, true)).into_iter().flatten();
            found.extend(deeper.map(|(path, schemas)| (format!("{}|{path}", node.name), schemas)));
        }
    }
    found
}
