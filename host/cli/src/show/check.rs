//! What each node can read, write and reach.

use osier::graph::{Body, Graph, KeySet, Name, Node, Schedule};
use serde::Serialize;

use super::{node_path, table};
use crate::terminal::inert;

#[derive(Serialize)]
pub struct CheckReport {
    graph: String,
    nodes: Vec<NodeAccess>,
    warnings: Vec<String>,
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
}

impl CheckReport {
    pub fn of(graph: &Graph) -> Self {
        let mut report = Self { graph: graph.name.clone(), nodes: Vec::new(), warnings: Vec::new() };
        report.add(graph, &[]);
        report
    }

    fn add(&mut self, graph: &Graph, path: &[Name]) {
        let keys = |set: &KeySet| graph.key_names(set).cloned().collect();
        for id in graph.node_ids() {
            let node = graph.node(id);
            let name = node_path(path, &node.name);
            if !graph.is_reachable(id) {
                self.warnings.push(format!("no edge leads to `{name}` from the start"));
            }
            if graph.schedule == Schedule::Eager && !node.writes.stated {
                self.warnings.push(format!(
                    "`{name}` has no `writes`, which defeats `eager`: while it may run, later steps wait at their first read"
                ));
            }
            for variable in node.grants.unset_variables().into_iter().filter(|_| node.function().is_some()) {
                self.warnings
                    .push(format!("`{name}` needs the variable `{variable}`, which is not set here or in `.env`"));
            }
            self.nodes.push(NodeAccess {
                node: node.name.clone(),
                path: path.to_vec(),
                run: node.run.clone(),
                trusted: node.is_trusted(),
                reads: keys(&node.reads),
                writes: keys(&node.writes),
                reaches: reaches(node),
                key_count: graph.keys.len(),
            });
            if let Body::Subgraph(child) = &node.body {
                self.add(child, &[path, std::slice::from_ref(&node.name)].concat());
            }
        }
    }

    pub fn text(&self) -> String {
        let row = |access: &NodeAccess| {
            let keys = |keys: &[Name]| match keys.len() {
                0 => "-".to_owned(),
                count if count == access.key_count && count > 3 => "every key".to_owned(),
                _ => keys.join(", "),
            };
            let run = if access.trusted { access.run.clone() } else { format!("{} (untrusted)", access.run) };
            let reaches = if access.reaches.is_empty() { "-".to_owned() } else { access.reaches.join("\n") };
            vec![node_path(&access.path, &access.node), run, keys(&access.reads), keys(&access.writes), reaches]
        };
        let table = table(&["NODE", "RUNS", "READS", "WRITES", "REACHES"], self.nodes.iter().map(row));
        let warnings: String = self.warnings.iter().map(|warning| format!("warning: {warning}\n")).collect();
        format!("{table}\n\n{}", inert(format!("{warnings}The graph `{}` is valid.", self.graph)))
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
    let files = grants.files.iter().map(|path| format!("files ./{path}"));
    let env = grants.env.keys().map(|name| format!("env {name}"));
    let capabilities = grants.capabilities.keys().map(|name| format!("capability {name}"));
    let models = grants.models.keys().map(|name| format!("model {name}"));
    let memory = grants
        .memory
        .iter()
        .map(|it| format!("memory {}{}", it.namespace, if it.read_only { " (read only)" } else { "" }));
    let context = (grants.context && !node.is_trusted()).then(|| "context".to_owned());
    let rewrite = grants.rewrite.iter().map(|key| format!("rewrite {key}"));
    http.chain(models).chain(memory).chain(files).chain(env).chain(capabilities).chain(context).chain(rewrite).collect()
}
