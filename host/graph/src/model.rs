//! A checked graph. Every name in it resolves, so running it can only fail for reasons of data.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fixedbitset::FixedBitSet;
use indexmap::IndexMap;

use crate::code::CodeSettings;
use crate::route::Edges;
use crate::state::{Reducer, Schema};
use crate::topology::Topology;
use crate::{
    Digest, Environment, Failure, FailureKind, GrantedFiles, Grants, GraphError, HostVariables, Json, Limits,
    MemoryIndex, Retention, Source, Tool, suggest,
};

/// The name of a node or of a state key.
pub type Name = Arc<str>;

/// A map with a fast hash. Its keys come only from the graph file, so it need not resist crafted collisions.
pub type ByName<T> = IndexMap<Name, T, foldhash::fast::RandomState>;

/// A node's place in [`Graph::nodes`], which is also its place in the fold order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(crate) usize);

#[derive(Debug)]
pub struct Graph {
    pub name: String,
    pub description: Option<String>,
    pub path: PathBuf,
    pub text: Arc<str>,
    /// The plugin that describes it, if the graph file has `from`.
    pub from: Option<Function>,
    /// Whether it is a subgraph within such a description, and so has no file of its own.
    pub is_nested: bool,
    /// What `from` returned.
    pub(crate) described_as: Option<Json>,
    /// Of this file's text and description, and those of its subgraphs.
    pub digest: Digest,
    /// Of its keys' schemas, if any has one.
    pub schemas: Option<Digest>,
    /// In the order declared.
    pub keys: ByName<Key>,
    /// Those whose scope is one step.
    pub(crate) step_keys: Vec<Name>,
    /// In the order of their names.
    pub nodes: ByName<Node>,
    pub start: Edges,
    pub input: KeySet,
    pub output: KeySet,
    pub max_steps: u64,
    pub max_concurrency: Option<usize>,
    pub budget: Budget,
    pub retention: Retention,
    pub crons: Vec<crate::DeclaredCron>,
    pub webhooks: crate::Webhooks,
    pub fail_fast: bool,
    pub schedule: Schedule,
    /// Where `host_variables` were read from.
    pub env_file: PathBuf,
    pub host_variables: HostVariables,
    pub memory_index: Option<Arc<MemoryIndex>>,
    /// Its own `[mcp]`, and those of the graphs around it.
    pub mcp: crate::McpServers,
    /// By each path in an `allow.files` of this file.
    pub granted_files: HashMap<String, Arc<GrantedFiles>>,
    /// Where the file has such a path that could not be read, and why.
    pub(crate) unreadable_grant: Option<(Range<usize>, String)>,
    pub(crate) topology: Topology,
}

#[derive(Debug)]
pub struct Key {
    pub reducer: Reducer,
    /// The function behind [`Reducer::Custom`].
    pub custom: Option<Function>,
    /// What the key starts as, unless that is unset.
    pub initial: Option<Json>,
    pub schema: Option<Schema>,
    pub scope: KeyScope,
    pub allow_repeats: bool,
    pub renamed_from: Option<Name>,
}

#[derive(Debug)]
pub struct Node {
    pub name: Name,
    /// `run` as it was written.
    pub run: String,
    pub body: Body,
    pub reads: KeySet,
    pub writes: KeySet,
    pub edges: Edges,
    /// Chooses in place of `edges` where the node's own function has not run.
    pub router: Option<Function>,
    pub goto: Vec<NodeId>,
    /// Whether it may also choose any node that `goto` does not list.
    pub goes_anywhere: bool,
    /// It runs whenever all the nodes of one of these lists have.
    pub wait_for: Vec<Vec<NodeId>>,
    /// The nodes that have this one in their `wait_for`.
    pub awaited_by: Vec<NodeId>,
    pub defer: bool,
    pub on_error: Option<NodeId>,
    pub tool: Option<Tool>,
    /// Set if it runs the programs that it is given.
    pub code: Option<CodeSettings>,
    /// The tools that it lists.
    pub tools: Vec<NodeId>,
    /// The nodes that it may run as child tasks, its tools included.
    pub calls: Vec<NodeId>,
    /// The keys that its tasks may write besides `writes`, since the tools that they call do.
    pub(crate) writes_through_calls: FixedBitSet,
    pub pause: Option<Pause>,
    pub retry: Retry,
    pub cache: Option<Cache>,
    pub config: Json,
    pub grants: Arc<Grants>,
    pub limits: Limits,
    pub renamed_from: Option<Name>,
    pub(crate) join: Option<bool>,
}

#[derive(Debug)]
pub enum Body {
    Plugin(Function),
    Subgraph(Arc<Graph>),
}

/// One function of one plugin.
#[derive(Clone, Debug)]
pub struct Function {
    pub source: Source,
    /// Whether the graph's author vouches for it, so that it has the graph's default grants and every key.
    pub trusted: bool,
    /// What follows `#`, or "".
    pub name: Name,
    /// The plugin's graph that it belongs to, if it comes from a description.
    pub graph: Option<Name>,
    /// Where the graph file names it.
    pub span: Range<usize>,
    /// What its script sees while its top level runs.
    pub top_level: Arc<Environment>,
    /// Its file or folder, if that was not there.
    pub(crate) missing: Option<PathBuf>,
}

/// Some of a graph's keys, by their place in [`Graph::keys`].
#[derive(Clone, Debug)]
pub struct KeySet {
    pub(crate) members: FixedBitSet,
    /// False where the graph file left the list out, and so meant every key.
    pub stated: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    /// A step begins when all of the step before has ended. This is the default.
    #[default]
    Barrier,
    /// A task starts as soon as its own predecessors are done.
    Eager,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Pause {
    /// The thread pauses before the node's step.
    Before,
    /// The thread pauses after the node's step.
    After,
    /// The thread pauses before the node's step, and after it.
    Both,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum KeyScope {
    /// The key keeps its value from run to run. This is the default.
    #[default]
    Thread,
    /// The key starts afresh with each new input.
    Run,
    /// The key holds only what the last step wrote to it.
    Step,
}

/// The most that one run may use, subgraphs included.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// How many tasks it may start.
    pub tasks: Option<u64>,
    /// How many calls to models it may make.
    pub model_calls: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Retry {
    /// In all, the first included.
    pub attempts: u32,
    pub backoff: Duration,
    pub max_backoff: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Cache {
    pub ttl: Option<Duration>,
}

impl Graph {
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }

    pub fn node_id(&self, name: &str) -> Option<NodeId> {
        self.nodes.get_index_of(name).map(NodeId)
    }

    /// The node that a caller asked for by name.
    pub fn named(&self, name: &str) -> Result<NodeId, Failure> {
        self.node_id(name).ok_or_else(|| {
            let advice = suggest(name, self.nodes.keys().map(|name| &**name));
            FailureKind::Input.because(format!("the graph `{}` has no node `{name:.100}`; {advice}", self.name))
        })
    }

    /// Fails unless a caller may have the node `name` run next. A tool runs only when it is called.
    pub fn check_destination(&self, name: &str) -> Result<(), Failure> {
        if name != crate::route::END && self.node(self.named(name)?).tool.is_some() {
            return Err(FailureKind::Input.because(format!("`{name}` is a tool, which runs only when it is called")));
        }
        Ok(())
    }

    pub fn node_ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len()).map(NodeId)
    }

    /// The node that stored history knows as `name`, and which may have been renamed since.
    pub fn successor_of(&self, name: &str) -> Option<NodeId> {
        let renamed = || self.nodes.values().position(|node| node.renamed_from.as_deref() == Some(name));
        self.node_id(name).or_else(|| renamed().map(NodeId))
    }

    /// The same for a key.
    pub fn key_successor_of(&self, name: &str) -> Option<&Name> {
        let renamed = || self.keys.iter().find(|(_, key)| key.renamed_from.as_deref() == Some(name));
        self.keys.get_key_value(name).or_else(renamed).map(|(name, _)| name)
    }

    /// Whether `input` is what `on_error` hands to `handler`, as opposed to a fan-out item.
    pub fn is_error_report(&self, handler: &Node, input: &Json) -> bool {
        let Some(name) = input.get("node").and_then(|name| name.string()) else { return false };
        let Some(failed) = self.successor_of(&name) else { return false };
        self.node(failed).on_error.is_some_and(|id| self.node(id).name == handler.name) && input.get("error").is_some()
    }

    pub fn is_join(&self, id: NodeId) -> bool {
        self.topology.joins.contains_key(&id)
    }

    pub fn is_reachable(&self, id: NodeId) -> bool {
        self.topology.reachable.contains(id.0) || self.nodes.values().any(|node| node.goes_anywhere)
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub fn key_names<'a>(&'a self, set: &'a KeySet) -> impl Iterator<Item = &'a Name> {
        set.members.ones().filter_map(|index| Some(self.keys.get_index(index)?.0))
    }

    pub fn has_key(&self, set: &KeySet, key: &str) -> bool {
        self.keys.get_index_of(key).is_some_and(|index| set.members.contains(index))
    }

    /// Whether loading this again, as `other`, has changed anything.
    pub fn differs_from(&self, other: &Graph) -> bool {
        let mut graphs = self.with_subgraphs().into_iter().zip(other.with_subgraphs());
        self.digest != other.digest
            || self.path != other.path
            || self.host_variables != other.host_variables
            || graphs.any(|(own, other)| own.granted_files != other.granted_files)
    }

    /// This graph and all of its subgraphs. A file comes twice only if it inherits different settings.
    pub fn with_subgraphs(&self) -> Vec<&Graph> {
        let mut graphs = vec![self];
        let mut seen = HashSet::new();
        let mut visited = 0;
        while let Some(&graph) = graphs.get(visited) {
            visited += 1;
            for node in graph.nodes.values() {
                if let Body::Subgraph(child) = &node.body
                    && seen.insert(Arc::as_ptr(child))
                {
                    graphs.push(child);
                }
            }
        }
        graphs
    }

    /// Every function that this file names, without those of its subgraphs. With `from`, that is the only one.
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        let reducers = self.keys.values().filter_map(|key| key.custom.as_ref());
        let all = self.nodes.values().filter_map(Node::function).chain(reducers);
        all.filter(|function| function.graph.is_none()).chain(&self.from)
    }

    /// A value of this graph's as people and clients see it.
    pub fn shown(&self, value: Json) -> Json {
        if self.from.is_some() { value.untyped() } else { value }
    }

    /// An error that points at a place in the graph file.
    pub fn error_at(&self, span: Range<usize>, message: String, help: Option<String>) -> GraphError {
        GraphError::new(&self.path, &self.text, Some(span), message, help)
    }
}

impl Function {
    /// The name under which its plugin is built and checked. All the functions of a described graph share one.
    pub fn build_name(&self) -> &Name {
        self.graph.as_ref().unwrap_or(&self.name)
    }
}

impl Key {
    /// Whether it folds writes as `other` does.
    pub fn has_reducer_of(&self, other: &Key) -> bool {
        let function = |key: &Key| key.custom.as_ref().map(|function| function.name.clone());
        self.reducer == other.reducer && function(self) == function(other)
    }

    /// Whether a write of the right shape may still be rejected, depending on the key's value.
    pub(crate) fn can_fail_to_fold(&self) -> bool {
        self.custom.is_some() || self.schema.as_ref().is_some_and(|schema| !schema.holds_per_write(self.reducer))
    }
}

impl Node {
    pub fn function(&self) -> Option<&Function> {
        match &self.body {
            Body::Plugin(function) => Some(function),
            Body::Subgraph(_) => None,
        }
    }

    pub fn is_subgraph(&self) -> bool {
        matches!(self.body, Body::Subgraph(_))
    }

    pub fn is_trusted(&self) -> bool {
        let code = match &self.body {
            Body::Plugin(function) => Some(function),
            Body::Subgraph(child) => child.from.as_ref().filter(|_| child.is_nested),
        };
        code.is_none_or(|function| function.trusted)
    }

    /// Whether it is a tool that may choose what runs in its caller's place.
    pub fn hands_off(&self) -> bool {
        self.tool.as_ref().is_some_and(|tool| tool.hands_off)
    }

    /// The nodes that it may return to as their tool.
    pub fn returns_to(&self) -> &[NodeId] {
        self.tool.as_ref().map_or(&[], |tool| &tool.callers)
    }

    /// Every node that it may lead to, other than through `goto = "*"`.
    pub fn successors(&self) -> impl Iterator<Item = NodeId> {
        let others = self.goto.iter().chain(self.returns_to()).chain(&self.on_error).chain(&self.awaited_by);
        self.edges.destinations().chain(others.copied())
    }

    /// Whether it has a breakpoint there.
    pub fn pauses(&self, when: Pause) -> bool {
        self.pause.is_some_and(|pause| pause == when || pause == Pause::Both)
    }
}

impl Retry {
    /// The wait after `failures` failed attempts. `jitter`, from 0 to 1, spreads it over its upper half.
    pub fn delay(&self, failures: u32, jitter: f64) -> Duration {
        let doubled = self.backoff.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
        doubled.min(self.max_backoff).mul_f64(0.5 + jitter / 2.0)
    }
}
