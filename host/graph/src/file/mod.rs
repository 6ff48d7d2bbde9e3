//! From `graph.toml` to a checked [`Graph`].

mod allow;
mod calls;
mod code;
mod crons;
mod described;
mod edges;
mod environment;
mod error;
mod forms;
mod keys;
mod mcp;
mod memory;
mod models;
mod nodes;
mod retention;
mod schema;
mod standalone;
mod subgraphs;
mod syntax;
mod tools;
mod trust;
mod values;
mod wiring;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::mem::{replace, take};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use described::Describer;
pub use error::GraphError;
use forms::{Form, Spanned};
pub use schema::json_schema;
use serde::Deserialize;
use syntax::Text;
use toml::de::DeTable;
pub use wiring::Wiring;

use crate::route::Edges;
use crate::topology::Topology;
use crate::{
    Body, ByName, Digest, Failure, Function, GrantedFiles, Grants, Graph, HostVariables, Json, Key, KeyScope, Limits,
    McpServers, MemoryIndex, Model, Name, Node, NodeId, Template,
};

const DEFAULT_MAX_STEPS: u64 = 10_000;

/// Names that mean something where a node's could stand, and so cannot be that of a described node.
const RESERVED_NAMES: [&str; 5] = ["__end__", "__parent__", "__input__", "__update__", "__graph__"];

/// The files around a graph, which the caller reads so that this crate does no I/O.
pub trait Files {
    fn read(&self, path: &Path) -> io::Result<String>;
    fn exists(&self, path: &Path) -> bool;
    /// The files at or under `path`, which an `allow.files` of the graph file `graph` names, without `env_file`.
    fn granted(&self, graph: &Path, path: &str, env_file: &Path) -> io::Result<Arc<GrantedFiles>>;
    /// The host's variables, with those in `env_file`.
    fn variables(&self, env_file: &Path) -> HostVariables;

    /// The description that the plugin `from`, which the graph file `graph` names, gives of its graph.
    fn describe(&self, graph: &Path, from: &Function) -> Result<Json, Failure>;
}

impl Graph {
    /// A longer file is refused, so [`Files::read`] may stop one byte past this.
    pub const MAX_FILE_BYTES: u64 = 16 << 20;

    /// Reads and checks the graph file at `path`, and its subgraphs.
    pub fn load(path: &Path, files: &dyn Files) -> Result<Arc<Self>, GraphError> {
        let mut loader = Loader {
            files,
            env_file: PathBuf::new(),
            variables: HostVariables::default(),
            loaded: HashMap::new(),
            depth: 0,
        };
        loader.load(path, Inherited::default())
    }

    /// Checks that each plugin's file and each granted file was there. Loading does not, so that history opens without them.
    pub fn check_files(&self) -> Result<(), GraphError> {
        for graph in self.with_subgraphs() {
            if let Some((span, message)) = graph.unreadable_grant.clone() {
                return Err(graph.error_at(span, message, None));
            }
            if let Some((span, path)) = graph.functions().find_map(|it| Some((it.span.clone(), it.missing.as_ref()?))) {
                let help = match &graph.text[span.clone()] {
                    run if run.contains('\\') => "folders are separated by `/`",
                    run if run.contains(':') && !run.contains('#') => "a function follows `#`, as in `nodes.py#reply`",
                    _ => "paths in a graph file are relative to that file",
                };
                return Err(graph.error_at(
                    span,
                    format!("`{}` does not exist", path.display()),
                    Some(help.to_owned()),
                ));
            }
        }
        Ok(())
    }
}

struct Loader<'a> {
    files: &'a dyn Files,
    env_file: PathBuf,
    variables: HostVariables,
    loaded: HashMap<PathBuf, Vec<(Inherited, Arc<Graph>)>>,
    depth: usize,
}

/// What a subgraph takes from the graph around it, unless it has its own of the same name.
#[derive(Clone, Default, PartialEq)]
struct Inherited {
    memory_index: Option<Arc<MemoryIndex>>,
    models: IndexMap<String, Model>,
    mcp: McpServers,
    env: IndexMap<String, Template>,
    secret_names: BTreeSet<String>,
}

/// What checking one file has found so far.
struct Checker<'a, 'f> {
    loader: &'a mut Loader<'f>,
    path: &'a Path,
    text: Arc<str>,
    describer: Option<Describer>,
    keys: ByName<Key>,
    node_names: IndexSet<String>,
    models: IndexMap<String, Model>,
    mcp: McpServers,
    memory_index: Option<Arc<MemoryIndex>>,
    tools: IndexMap<String, tools::Declared>,
    /// The top-level `allow` and `env`.
    default_grants: Grants,
    default_limits: Limits,
    /// This graph's, which is also the most for a subgraph within its description.
    max_steps: u64,
    /// The variables that this file or one around it uses as a secret or as a model's key.
    secret_names: BTreeSet<String>,
    granted_files: HashMap<String, Arc<GrantedFiles>>,
    unreadable_grant: Option<(Range<usize>, String)>,
}

impl Loader<'_> {
    fn load(&mut self, path: &Path, inherited: Inherited) -> Result<Arc<Graph>, GraphError> {
        if let Some((_, graph)) = self.loaded.get(path).into_iter().flatten().find(|(known, _)| *known == inherited) {
            return Ok(graph.clone());
        }
        let text = self.files.read(path).and_then(|text| match text.len() as u64 {
            0..=Graph::MAX_FILE_BYTES => Ok(text),
            _ => Err(io::Error::other("it is past the size limit of 16 MiB")),
        });
        let text: Arc<str> = text.map_err(|error| GraphError::unreadable(path, &error))?.into();
        let malformed = |error| GraphError::from_toml(path, &text, &error);
        let table = DeTable::parse(&text).map_err(malformed)?;
        let entry = |key: &str| {
            let value = table.get_ref().get(key).cloned().map(toml::de::ValueDeserializer::from);
            value.map(Text::deserialize).transpose().map_err(malformed)
        };
        let from = entry("from")?;
        let env_file = if self.depth == 0 { entry("env_file")? } else { None };
        if self.depth == 0 {
            self.env_file = beside(path, env_file.as_ref().map_or(".env", |it| it.get_ref()));
            self.variables = self.files.variables(&self.env_file);
        }

        self.depth += 1;
        let mut checker = Checker::new(self, path, text.clone(), &inherited);
        if let Some(env_file) = env_file {
            checker.check_env_file(&env_file)?;
        }
        let file = checker.parse(from, table)?;
        let graph = checker.graph(file)?;
        self.depth -= 1;
        self.loaded.entry(path.to_owned()).or_default().push((inherited, graph.clone()));
        Ok(graph)
    }
}

impl<'a, 'f> Checker<'a, 'f> {
    fn new(loader: &'a mut Loader<'f>, path: &'a Path, text: Arc<str>, inherited: &Inherited) -> Self {
        Self {
            loader,
            path,
            text,
            describer: None,
            keys: ByName::default(),
            node_names: IndexSet::new(),
            models: inherited.models.clone(),
            mcp: inherited.mcp.clone(),
            memory_index: inherited.memory_index.clone(),
            tools: IndexMap::new(),
            default_grants: Grants { env: inherited.env.clone(), ..Grants::default() },
            default_limits: Limits::default(),
            max_steps: DEFAULT_MAX_STEPS,
            secret_names: inherited.secret_names.clone(),
            granted_files: HashMap::new(),
            unreadable_grant: None,
        }
    }

    /// The file is boxed, since it is large and is held at each level of subgraphs.
    fn parse(
        &mut self,
        from: Option<Text>,
        table: toml::Spanned<DeTable<'_>>,
    ) -> Result<Box<syntax::File>, GraphError> {
        let malformed = |error| GraphError::from_toml(self.path, &self.text, &error);
        let Some(from) = from else {
            return Box::deserialize(toml::de::Deserializer::from(table)).map_err(malformed);
        };
        let head = syntax::Head::deserialize(toml::de::Deserializer::from(table.clone())).map_err(malformed)?;
        let describer = self.describe(&from, head)?;
        let file = self.merge(&describer, table.into_inner())?;
        self.describer = Some(describer);
        Ok(Box::new(file))
    }

    /// Each level of subgraphs has a stack frame of this function, so the steps around its nodes are kept out of it.
    fn graph(mut self, mut file: Box<syntax::File>) -> Result<Arc<Graph>, GraphError> {
        self.add_top_level_settings(&mut file)?;
        file.nodes.sort_by(|a, _, b, _| a.get_ref().cmp(b.get_ref()));
        self.node_names = file.nodes.keys().map(|name| name.get_ref().clone()).collect();
        let code_nodes = self.declare_code_nodes(&mut file.nodes)?;
        self.declare_tools(&mut file.nodes)?;
        let mut nodes = ByName::default();
        let mut callers = Vec::new();
        let mut call_lists = Vec::new();
        for (name, mut node) in take(&mut file.nodes) {
            let servers = self.take_mcp_entries(&mut node)?;
            if let Some(tools) = node.tools.take() {
                callers.push((NodeId(nodes.len()), tools));
            }
            call_lists.extend(node.calls.take().map(|names| (NodeId(nodes.len()), names)));
            let mut node = self.node(&name, node)?;
            Arc::make_mut(&mut node.grants).mcp.extend(servers);
            nodes.insert(node.name.clone(), node);
        }
        let start = self.start(replace(&mut file.start, Spanned::new(0..0, Form::List(Vec::new()))))?;
        let callers = self.connect_tools(&mut nodes, callers)?;
        self.connect_calls(&mut nodes, call_lists)?;
        self.connect_returns(&mut nodes, callers, &start)?;
        self.connect_waits(&mut nodes, file.schedule)?;
        self.set_top_level_environments(&mut nodes);
        self.connect_code_nodes(&mut nodes, code_nodes)?;
        self.into_graph(file, nodes, start)
    }

    fn add_top_level_settings(&mut self, file: &mut syntax::File) -> Result<(), GraphError> {
        let of_nodes = file.nodes.values().flat_map(|node| &node.allow).map(|allow| allow.get_ref());
        self.add_secret_names(of_nodes.chain([&file.allow]), &file.models);
        self.secret_names.extend(file.webhooks.iter().flat_map(|table| table.get_ref().secret_names()));
        for (name, key) in take(&mut file.state) {
            let name = self.name(&name, "key")?;
            let key = self.key(key)?;
            self.keys.insert(name, key);
        }
        self.add_models(take(&mut file.models))?;
        self.add_mcp_servers(take(&mut file.mcp))?;
        self.set_memory_index(take(&mut file.memory))?;
        self.default_grants = self.grants(take(&mut file.allow), take(&mut file.env), true)?;
        self.default_limits = self.limits(file.limits);
        if let Some(steps) = file.max_steps.map(u64::from) {
            self.max_steps = if self.is_nested(file) { steps.min(self.max_steps) } else { steps };
        }
        Ok(())
    }

    fn is_nested(&self, file: &syntax::File) -> bool {
        self.describer.is_some() && file.from.is_none()
    }

    fn into_graph(self, file: Box<syntax::File>, nodes: ByName<Node>, start: Edges) -> Result<Arc<Graph>, GraphError> {
        let is_nested = self.is_nested(&file);
        let retention = self.retention(file.retention)?;
        let input = self.key_set(file.input)?;
        let crons = self.crons(file.crons, &input)?;
        let webhooks = self.webhooks(file.webhooks)?;
        let subgraphs = nodes.values().filter_map(|node| match &node.body {
            Body::Subgraph(graph) => Some(graph.digest.0),
            Body::Plugin(_) => None,
        });
        let own = self.describer.as_ref().map_or_else(|| Digest::of(&*self.text), |describer| describer.digest);
        let digest = Digest::of(Vec::from_iter(subgraphs.chain([own.0]).flatten()));
        let step_keys = self.keys.iter().filter(|(_, key)| key.scope == KeyScope::Step);
        let stem = || self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Arc::new(Graph {
            name: file.name.unwrap_or_else(stem),
            description: file.description,
            path: self.path.to_owned(),
            is_nested,
            from: self.describer.as_ref().map(|describer| describer.from.clone()),
            described_as: self.describer.as_ref().map(|describer| describer.description.clone()),
            digest,
            step_keys: step_keys.map(|(name, _)| name.clone()).collect(),
            schemas: keys::schemas_digest(&self.keys),
            input,
            output: self.key_set(file.output)?,
            max_steps: self.max_steps,
            max_concurrency: file.max_concurrency.map(Into::into),
            budget: file.budget,
            retention,
            crons,
            webhooks,
            fail_fast: file.fail_fast,
            schedule: file.schedule,
            topology: Topology::of(&start, &nodes),
            env_file: self.loader.env_file.clone(),
            host_variables: self.loader.variables.clone(),
            memory_index: self.memory_index,
            mcp: self.mcp,
            granted_files: self.granted_files,
            unreadable_grant: self.unreadable_grant,
            text: self.text,
            keys: self.keys,
            nodes,
            start,
        }))
    }

    fn name(&self, name: &Text, what: &str) -> Result<Name, GraphError> {
        let text = name.get_ref();
        let is_described_node = what == "node" && self.describer.is_some() && !RESERVED_NAMES.contains(&text.as_str());
        let problem = if text.is_empty() || text.contains(char::is_control) {
            "a name is visible text"
        } else if text.starts_with("__") && !is_described_node {
            "names that begin with `__` are Osier's own"
        } else if what == "node" && text == "end" && !is_described_node {
            "`end` is how a route ends its branch"
        } else if what == "node" && text.contains('/') {
            "`/` separates a subgraph's name from its nodes'"
        } else {
            return Ok(text.as_str().into());
        };
        Err(self.advise(name.span(), format!("{text:?} cannot name a {what}"), problem))
    }

    fn error(&self, span: Range<usize>, message: impl Into<String>) -> GraphError {
        GraphError::new(self.path, &self.text, Some(span), message.into(), None)
    }

    fn advise(&self, span: Range<usize>, message: impl Into<String>, help: impl Into<String>) -> GraphError {
        GraphError::new(self.path, &self.text, Some(span), message.into(), Some(help.into()))
    }

    fn unknown<'k>(&self, what: &str, name: &Text, known: impl IntoIterator<Item = &'k str>) -> GraphError {
        let text = name.get_ref();
        self.advise(name.span(), format!("unknown {what} `{text}`"), crate::suggest(text, known))
    }
}

/// The path `place` of the graph file `graph`.
fn beside(graph: &Path, place: &str) -> PathBuf {
    graph.parent().unwrap_or(Path::new("")).join(place).components().collect()
}
