//! What each node can read, write and reach.

use indexmap::{IndexMap, IndexSet};
use osier::graph::{Body, Graph, KeySet, Name, Node, Schedule};
use serde::Serialize;

use super::crons::CronsReport;
use super::mcp::{self, ServerReport};
use super::{node_path, table};
use crate::init;
use crate::terminal::inert;

#[derive(Serialize)]
pub struct CheckReport {
    graph: String,
    /// The plugin that describes the graph, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<String>,
    nodes: Vec<NodeAccess>,
    #[serde(skip_serializing_if = "IndexSet::is_empty")]
    mcp_servers: IndexSet<ServerReport>,
    #[serde(flatten)]
    crons: CronsReport,
    warnings: IndexSet<String>,
}

#[derive(Serialize)]
struct NodeAccess {
    node: Name,
    path: Vec<Name>,
    run: String,
    trusted: bool,
    reads: Vec<Name>,
    writes: Vec<Name>,
    reaches: Vec<String>,
    #[serde(skip)]
    key_count: usize,
    #[serde(skip)]
    is_described: bool,
    #[serde(skip)]
    is_subgraph: bool,
}

impl CheckReport {
    pub fn of(graph: &Graph) -> Self {
        let from = graph.from.as_ref().map(|from| graph.text[from.span.clone()].trim_matches(['"', '\'']).to_owned());
        let warnings = IndexSet::from_iter(init::warnings_for(graph).into_iter().chain(super::crons::warnings(graph)));
        let mut report = Self {
            graph: graph.name.clone(),
            from,
            nodes: Vec::new(),
            mcp_servers: IndexSet::new(),
            crons: CronsReport::of(graph),
            warnings,
        };
        report.add(graph, &[]);
        report
    }

    fn add(&mut self, graph: &Graph, path: &[Name]) {
        let keys = |set: &KeySet| graph.key_names(set).cloned().collect();
        self.mcp_servers.extend(graph.mcp.iter().map(|(name, server)| ServerReport::of(name, server)));
        for id in graph.node_ids() {
            let node = graph.node(id);
            let name = node_path(path, &node.name);
            if !graph.is_reachable(id) {
                self.warnings.insert(format!("no edge leads to `{name}` from the start"));
            }
            if graph.schedule == Schedule::Eager && !node.writes.stated {
                self.warnings.insert(format!(
                    "`{name}` has no `writes`, which defeats `eager`: while it may run, later steps wait at their first read"
                ));
            }
            for variable in node.grants.unset_variables().into_iter().filter(|_| node.function().is_some()) {
                // The nodes of a described graph mostly share their grants.
                let user = if graph.from.is_some() { "the graph".to_owned() } else { format!("`{name}`") };
                let file = graph.env_file.file_name().unwrap_or_default().display();
                self.warnings
                    .insert(format!("{user} needs the variable `{variable}`, which is not set here or in `{file}`"));
            }
            self.nodes.push(NodeAccess {
                node: node.name.clone(),
                path: path.to_vec(),
                run: node.run.clone(),
                trusted: node.is_trusted(),
                reads: keys(&node.reads),
                writes: keys(&node.writes),
                reaches: node
                    .calls
                    .iter()
                    .filter(|id| !node.goto.contains(id))
                    .map(|&id| format!("calls {}", graph.node(id).name))
                    .chain(reaches(node))
                    .collect(),
                key_count: graph.keys.len(),
                is_described: graph.from.is_some(),
                is_subgraph: node.function().is_none(),
            });
            if let Body::Subgraph(child) = &node.body {
                self.add(child, &[path, std::slice::from_ref(&node.name)].concat());
            }
        }
    }

    pub fn text(&self) -> String {
        let table = if self.from.is_some() { self.table_by_access() } else { self.table_by_node() };
        let servers: String = self.mcp_servers.iter().map(ServerReport::line).chain(self.crons.lines()).collect();
        let warnings: String = self.warnings.iter().map(|warning| format!("warning: {warning}\n")).collect();
        let from = self.from.as_ref().map_or(String::new(), |from| format!(", from {from},"));
        format!("{table}\n\n{}", inert(format!("{servers}{warnings}The graph `{}`{from} is valid.", self.graph)))
    }

    fn table_by_node(&self) -> String {
        let row = |access: &NodeAccess| {
            let run = if access.trusted { access.run.clone() } else { format!("{} (untrusted)", access.run) };
            [node_path(&access.path, &access.node), run].into_iter().chain(access.cells()).collect()
        };
        table(&["NODE", "RUNS", "READS", "WRITES", "REACHES"], self.nodes.iter().map(row))
    }

    /// One plugin runs all the nodes, so those with the same access share a row.
    fn table_by_access(&self) -> String {
        let mut groups = IndexMap::<_, Vec<_>>::new();
        for access in self.nodes.iter().filter(|access| !access.is_subgraph) {
            groups.entry(access.cells()).or_default().push(node_path(&access.path, &access.node));
        }
        let rows = groups.into_iter().map(|(cells, nodes)| [nodes.join("\n")].into_iter().chain(cells).collect());
        table(&["NODES", "READ", "WRITE", "REACH"], rows)
    }
}

impl NodeAccess {
    /// What it reads, writes and reaches.
    fn cells(&self) -> [String; 3] {
        let keys = |keys: &[Name]| match keys.len() {
            0 => "-".to_owned(),
            count if count == self.key_count && (count > 3 || self.is_described) => "every key".to_owned(),
            _ => keys.join(", "),
        };
        let reaches = if self.reaches.is_empty() { "-".to_owned() } else { self.reaches.join("\n") };
        [keys(&self.reads), keys(&self.writes), reaches]
    }
}

/// Grants are shown as written, so a secret shows as the name of its variable, or not at all.
fn reaches(node: &Node) -> Vec<String> {
    let grants = &node.grants;
    let http = grants.http.iter().map(|grant| {
        let private = grant.private.then(|| "private".to_owned());
        let notes = Vec::from_iter(private.into_iter().chain(grant.secrets.iter().map(|name| format!("sends {name}"))));
        if notes.is_empty() {
            format!("http {}", grant.url.0)
        } else {
            format!("http {} ({})", grant.url.0, notes.join(", "))
        }
    });
    let http = http.chain(grants.mcp.iter().map(|(name, server)| mcp::reach(name, server)));
    let files = grants.files.iter().map(|path| format!("files ./{path}"));
    let env = grants.env.keys().map(|name| format!("env {name}"));
    let capabilities = grants.capabilities.keys().map(|name| format!("capability {name}"));
    let models = grants.models.iter().map(|(name, model)| match Vec::from_iter(model.fallback.keys().cloned()) {
        fallbacks if fallbacks.is_empty() => format!("model {name}"),
        fallbacks => format!("model {name} (then {})", fallbacks.join(", ")),
    });
    let index = grants.memory_index.iter().filter(|_| !grants.memory.is_empty());
    let models = models.chain(index.map(|index| format!("model {} (for memory)", index.model_name)));
    let memory = grants
        .memory
        .iter()
        .map(|it| format!("memory {}{}", it.namespace, if it.read_only { " (read only)" } else { "" }));
    let context = (grants.context && !node.is_trusted()).then(|| "context".to_owned());
    let rewrite = grants.rewrite.iter().map(|key| format!("rewrite {key}"));
    let roles = grants.roles.iter().map(|role| format!("role {role}"));
    let of_state = context.into_iter().chain(rewrite).chain(roles);
    http.chain(models).chain(memory).chain(files).chain(env).chain(capabilities).chain(of_state).collect()
}
