//! Graph files in memory, and a thread that takes deltas one step at a time.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use osier_graph::state::{Author, EvalError, Occasion, Seen, State, TaskDelta, Write, check_delta, fold, setup};
use osier_graph::{
    Failure, FailureKind, Files, Function, GrantedFile, GrantedFiles, Graph, GraphError, HostVariables, Json,
};

/// The given files, beside an `n.js` and an `n.wasm`.
struct Folder<'a>(&'a [(&'a str, &'a str)]);

impl Files for Folder<'_> {
    fn read(&self, path: &Path) -> io::Result<String> {
        let mut files = self.0.iter().chain(&[("n.js", ""), ("n.wasm", "")]);
        let file = files.find(|(name, _)| Path::new(name) == path);
        file.map(|(_, text)| text.to_string()).ok_or(io::ErrorKind::NotFound.into())
    }

    fn exists(&self, path: &Path) -> bool {
        self.read(path).is_ok()
    }

    fn granted(&self, _: &Path, path: &str, _: &Path) -> io::Result<Arc<GrantedFiles>> {
        let file = GrantedFile::new(self.read(Path::new(path))?.into_bytes());
        Ok(Arc::new([(path.to_owned(), file)].into()))
    }

    fn variables(&self, _: &Path) -> HostVariables {
        HostVariables::default()
    }

    /// The graph `name` of any plugin is the file `name.json`.
    fn describe(&self, _: &Path, from: &Function) -> Result<Json, Failure> {
        let text = self.read(Path::new(&format!("{}.json", from.name)));
        Ok(Json::parse(&text.map_err(|_| FailureKind::Graph.because("there is no such graph"))?).unwrap())
    }
}

/// Loads the first of `files`.
pub fn load_files(files: &[(&str, &str)]) -> Result<Arc<Graph>, GraphError> {
    let graph = Graph::load(Path::new(files[0].0), &Folder(files))?;
    graph.check_files().map(|()| graph)
}

pub fn try_load(text: &str) -> Result<Arc<Graph>, GraphError> {
    load_files(&[("graph.toml", text)])
}

#[track_caller]
pub fn load(text: &str) -> Arc<Graph> {
    try_load(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// A graph with the given `[state]` and one node, `n`, which `state` may go on to add others to.
#[track_caller]
pub fn with_state(state: &str) -> Arc<Graph> {
    load(&format!("start = 'n'\nnodes.n.run = 'n.js'\n[state]\n{state}"))
}

#[track_caller]
pub fn json(text: &str) -> Json {
    Json::parse(text).unwrap_or_else(|error| panic!("{text} {error}"))
}

/// The state as one object, with its keys in order of name.
pub fn shown(state: &State) -> String {
    Json::of(&state.iter().map(|(key, cell)| (key, cell.json())).collect::<std::collections::BTreeMap<_, _>>())
        .to_string()
}

/// Stands for a sandboxed reducer: it keeps the last three writes, and throws on `"throw"`.
pub fn last_three(_: &Function, current: Option<&Json>, write: &Json) -> Result<Json, Failure> {
    if write.text() == r#""throw""# {
        return Err(FailureKind::Node.because("the reducer threw"));
    }
    let mut items = current.and_then(Json::items).unwrap_or_default();
    items.push(write.clone());
    Ok(Json::of(&items[items.len().saturating_sub(3)..]))
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: Result<T, Failure>, kind: FailureKind, says: &str) {
    let failure = result.expect_err(says);
    assert!(failure.kind == kind && failure.message.contains(says), "expected {kind} with {says:?}, got {failure:?}");
}

pub struct Thread {
    pub graph: Arc<Graph>,
    pub state: State,
    /// Every write so far, as it would be stored.
    pub log: Vec<Write>,
    ids: AtomicU64,
}

impl Thread {
    #[track_caller]
    pub fn new(graph: Arc<Graph>) -> Self {
        let mut thread = Self { graph: graph.clone(), state: State::default(), log: Vec::new(), ids: 1.into() };
        thread.take_up(graph, Occasion::NewInput).unwrap();
        thread
    }

    /// Goes on under `graph`.
    pub fn take_up(&mut self, graph: Arc<Graph>, occasion: Occasion) -> Result<(), Failure> {
        let writes = setup(&graph, &self.state, occasion, &mut || self.new_id())?;
        writes.iter().for_each(|write| self.state.apply(write).unwrap());
        self.log.extend(writes);
        self.graph = graph;
        Ok(())
    }

    pub fn check(&self, author: Author<'_>, delta: &str) -> Result<Vec<Write>, Failure> {
        check_delta(&self.graph, author, &json(delta), &self.state.view(), &mut || self.new_id())
            .map_err(EvalError::into_failure)
    }

    pub fn check_task(&self, node: &str, seen: &[Seen], delta: &str) -> Result<Vec<Write>, Failure> {
        self.check(Author::Task { node: &self.graph.nodes[node], seen, earlier: None }, delta)
    }

    /// One step, in which tasks named `a`, `b` and so on return `deltas`.
    pub fn step(&mut self, deltas: &[impl AsRef<str>]) -> Result<(), Failure> {
        let writes = deltas.iter().map(|delta| self.check_task("n", &[], delta.as_ref()));
        self.commit(&writes.collect::<Result<Vec<_>, _>>()?)
    }

    pub fn commit(&mut self, tasks: &[Vec<Write>]) -> Result<(), Failure> {
        let writer = |(writes, node)| TaskDelta { node, writes };
        let writers: Vec<_> = tasks.iter().map(Vec::as_slice).zip(["a", "b", "c", "d"]).map(writer).collect();
        let folded = fold(&self.graph, &writers, None, |key| self.state.get(key).cloned(), &last_three)
            .map_err(|rejected| rejected.failure)?;
        folded.cells.into_iter().for_each(|(key, cell)| self.state.set(key, cell));
        self.log.extend(folded.writes.into_iter().flatten());
        Ok(())
    }

    pub fn value(&self, key: &str) -> String {
        self.state.get(key).map_or("unset".to_owned(), |cell| cell.text())
    }

    fn new_id(&self) -> String {
        format!("m{}", self.ids.fetch_add(1, Ordering::Relaxed))
    }
}

/// A thread whose one key, `k`, is declared as `key`, after a step for each of `writes`.
#[track_caller]
pub fn written(key: &str, writes: &[&str]) -> Result<Thread, Failure> {
    let mut thread = Thread::new(with_state(&format!("k = {key}")));
    writes.iter().try_for_each(|write| thread.step(&[format!(r#"{{"k":{write}}}"#)]))?;
    Ok(thread)
}
