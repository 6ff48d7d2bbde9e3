//! A graph as an assistant: its record, its drawing and its schemas.

use indexmap::IndexMap;
use osier::Json;
use osier::graph::route::Edges;
use osier::graph::state::Reducer;
use osier::graph::{Body, Graph, Key, Name};

use super::{merged, object, time};

const START: &str = "__start__";
const END: &str = "__end__";

pub fn assistant(graph: &Graph, since: i64) -> Json {
    object! {
        "assistant_id": graph.name, "graph_id": graph.name, "name": graph.name, "description": (), "version": 1,
        "config": Json::empty_object(), "context": Json::empty_object(), "metadata": object! {"created_by": "system"},
        "created_at": time(since), "updated_at": time(since),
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
        let port =
            |name: &str, side| opened(name).map_or(format!("{prefix}{name}"), |_| format!("{prefix}{name}:{side}"));
        let mut connect = |from: &str, Link { to, label, conditional }| {
            let (source, target) = (port(from, END), port(to, START));
            self.edges.push(object! {"source": source, "target": target, "data": label, "conditional": conditional});
        };
        links(graph, &graph.start).into_iter().for_each(|link| connect(START, link));
        for node in graph.nodes.values() {
            let chosen = node.goto.iter().map(|id| (*id, "goto")).chain(node.on_error.map(|id| (id, "on error")));
            let chosen =
                chosen.map(|(id, label)| Link { to: &graph.node(id).name, label: Some(label), conditional: true });
            let ends = (node.edges.0.is_empty() && node.goto.is_empty()).then_some(Link {
                to: END,
                label: None,
                conditional: false,
            });
            links(graph, &node.edges).into_iter().chain(chosen).chain(ends).for_each(|link| connect(&node.name, link));
        }
    }
}

struct Link<'a> {
    to: &'a str,
    label: Option<&'a str>,
    conditional: bool,
}

fn links<'a>(graph: &'a Graph, edges: &'a Edges) -> Vec<Link<'a>> {
    let mut links = Vec::new();
    for arm in &edges.0 {
        let label = arm.when.as_ref().or(arm.each.as_ref()).map(|expression| &*expression.text);
        let targets = arm.to.iter().map(|id| &*graph.node(*id).name).chain(arm.to.is_empty().then_some(END));
        links.extend(targets.map(|to| Link { to, label, conditional: edges.0.len() > 1 || arm.each.is_some() }));
    }
    links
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
