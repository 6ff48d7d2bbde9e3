//! A graph's drawing and its schemas.

use indexmap::IndexMap;
use osier::Json;
use osier::graph::state::Reducer;
use osier::graph::{Body, Graph, Key, Link, Name, NodeId};
use schemars::JsonSchema;
use serde::Serialize;

/// The schemas of subgraphs, by the nodes that lead to each.
pub type Subgraphs = IndexMap<String, GraphSchemas>;

const START: &str = "__start__";
const END: &str = "__end__";

#[derive(Default, Serialize, JsonSchema)]
pub struct Drawing {
    nodes: Vec<DrawnNode>,
    edges: Vec<DrawnEdge>,
}

#[derive(Serialize, JsonSchema)]
struct DrawnNode {
    #[serde(rename = "type")]
    kind: &'static str,
    id: String,
    data: DrawnNodeData,
}

#[derive(Serialize, JsonSchema)]
struct DrawnNodeData {
    name: String,
}

#[derive(Serialize, JsonSchema)]
struct DrawnEdge {
    source: String,
    target: String,
    /// The label.
    data: Option<String>,
    conditional: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct GraphSchemas {
    graph_id: String,
    input_schema: ObjectSchema,
    output_schema: ObjectSchema,
    state_schema: ObjectSchema,
    config_schema: Option<ObjectSchema>,
    context_schema: Option<ObjectSchema>,
}

#[derive(Serialize, JsonSchema)]
struct ObjectSchema {
    #[serde(rename = "type")]
    kind: &'static str,
    title: String,
    properties: IndexMap<Name, IndexMap<String, Json>>,
}

impl Drawing {
    /// Subgraphs are opened to this `depth`.
    pub fn new(graph: &Graph, depth: u32) -> Self {
        let mut drawing = Self::default();
        drawing.add(graph, "", depth);
        drawing
    }

    fn add(&mut self, graph: &Graph, prefix: &str, depth: u32) {
        let opened = |name: &str| match &graph.nodes.get(name)?.body {
            Body::Subgraph(child) if depth > 0 => Some(child),
            _ => None,
        };
        for name in [START].into_iter().chain(graph.nodes.keys().map(|name| &**name)).chain([END]) {
            let id = format!("{prefix}{name}");
            match opened(name) {
                Some(child) => self.add(child, &format!("{id}:"), depth - 1),
                None => self.nodes.push(DrawnNode { kind: "runnable", data: DrawnNodeData { name: id.clone() }, id }),
            }
        }
        // An arrow leaves an opened subgraph from its end, and arrives at its start.
        let endpoint = |node: Option<NodeId>, own, inner| match node.map_or(own, |id| &*graph.node(id).name) {
            name if opened(name).is_some() => format!("{prefix}{name}:{inner}"),
            name => format!("{prefix}{name}"),
        };
        for Link { from, to, label, is_conditional } in graph.links() {
            self.edges.push(DrawnEdge {
                source: endpoint(from, START, END),
                target: endpoint(to, END, START),
                conditional: is_conditional || !label.is_empty(),
                data: (!label.is_empty()).then_some(label),
            });
        }
    }
}

impl GraphSchemas {
    pub fn new(graph: &Graph) -> Self {
        Self {
            graph_id: graph.name.clone(),
            input_schema: ObjectSchema::new(graph, graph.key_names(&graph.input)),
            output_schema: ObjectSchema::new(graph, graph.key_names(&graph.output)),
            state_schema: ObjectSchema::new(graph, graph.keys.keys()),
            config_schema: None,
            context_schema: None,
        }
    }

    /// The schemas of each subgraph, by the nodes that lead to it.
    pub fn of_subgraphs(graph: &Graph, recurse: bool) -> IndexMap<String, Self> {
        let mut found = IndexMap::new();
        for node in graph.nodes.values() {
            let Body::Subgraph(child) = &node.body else { continue };
            found.insert(node.name.to_string(), Self::new(child));
            if recurse {
                for (path, schemas) in Self::of_subgraphs(child, true) {
                    found.insert(format!("{}|{path}", node.name), schemas);
                }
            }
        }
        found
    }
}

impl ObjectSchema {
    fn new<'a>(graph: &Graph, keys: impl Iterator<Item = &'a Name>) -> Self {
        let properties = keys.map(|name| (name.clone(), key_schema(name, &graph.keys[name]))).collect();
        Self { kind: "object", title: graph.name.clone(), properties }
    }
}

fn key_schema(name: &str, key: &Key) -> IndexMap<String, Json> {
    let implied_type = match key.reducer {
        Reducer::Append | Reducer::Union | Reducer::Messages => Some("array"),
        Reducer::Merge => Some("object"),
        Reducer::Sum | Reducer::Min | Reducer::Max => Some("number"),
        Reducer::Replace | Reducer::Custom => None,
    };
    let mut schema = IndexMap::new();
    schema.insert("title".to_owned(), Json::of(name));
    schema.insert("x-reducer".to_owned(), Json::of(&key.reducer));
    if let Some(stated) = &key.schema {
        schema.extend(Json::of(&stated.json).entries().unwrap_or_default());
    } else if let Some(implied_type) = implied_type {
        schema.insert("type".to_owned(), Json::of(implied_type));
    }
    schema
}
