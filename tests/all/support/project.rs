//! A graph in a temporary folder, and the `osier` commands that act on it.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use osier::{Options, Runtime};
use tempfile::TempDir;

use super::{Database, Outcome, Process, Server, Value, cache_dir, items, pluck, text};

/// Commands act on the thread `t`, unless [`Project::on`] picks another.
#[derive(Clone)]
pub struct Project {
    folder: Arc<TempDir>,
    pub database: Arc<Database>,
    thread: String,
    env: Vec<(String, String)>,
}

impl Project {
    pub fn empty() -> Self {
        // Every test also shows that such paths work.
        let folder = TempDir::with_prefix("osier café ").unwrap();
        let database = Database::for_this_run(folder.path()).into();
        Self { folder: folder.into(), database, thread: "t".to_owned(), env: Vec::new() }
    }

    /// With a `graph.toml` and a `nodes.js`.
    pub fn new(graph: &str, nodes: &str) -> Self {
        Self::empty().with_graph("graph.toml", graph).with("nodes.js", nodes)
    }

    pub fn with_graph(self, name: &str, graph: &str) -> Self {
        self.write_graph(name, graph);
        self
    }

    /// A node with no `run` gets the function of its own name in `nodes.js`.
    pub fn write_graph(&self, name: &str, graph: &str) {
        let mut completed: toml::Table = graph.parse().unwrap_or_default();
        let nodes = completed.get_mut("nodes").and_then(toml::Value::as_table_mut).into_iter().flatten();
        let mut is_complete = true;
        for (name, node) in nodes.filter(|(_, node)| node.get("run").is_none()) {
            node.as_table_mut().unwrap().insert("run".to_owned(), format!("nodes.js#{name}").into());
            is_complete = false;
        }
        self.write(name, if is_complete { graph.to_owned() } else { completed.to_string() });
    }

    pub fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.write(name, content);
        self
    }

    pub fn with_database(self, database: Database) -> Self {
        Self { database: database.into(), ..self }
    }

    /// For a test of what is particular to that store.
    pub fn in_sqlite(self) -> Self {
        let database = Database::sqlite(self.root());
        self.with_database(database)
    }

    pub fn with_env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Lets grants name `server` as `${SERVER}`, and gives `./server.js` the exports `SERVER`, `get(ctx, path)`
    /// and `post(ctx, path, body)`. The last two resolve to the response's body.
    pub fn with_server(self, server: &Server) -> Self {
        let calls = r#"
            export const get = async (ctx, path) => (await ctx.http({ url: SERVER + path })).body;
            export const post = async (ctx, path, body) =>
              (await ctx.http({ method: "POST", url: SERVER + path, body })).body;"#;
        self.with("server.js", format!("export const SERVER = {:?};{calls}", server.url()))
            .with_env("SERVER", server.url())
    }

    /// The same project, acting on another thread.
    pub fn on(&self, thread: impl Display) -> Self {
        Self { thread: thread.to_string(), ..self.clone() }
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn store_path(&self) -> PathBuf {
        self.path(".osier/osier.db")
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    #[track_caller]
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        let content = fs::read_to_string(self.path(name)).unwrap();
        assert!(content.contains(old), "{name} has no {old:?}");
        self.write(name, content.replace(old, new));
    }

    /// `program`, in the project's folder and environment, with its output piped.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.root()).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.env_remove("OSIER_STORE").envs(self.database.url().map(|url| ("OSIER_STORE", url)));
        command.env("OSIER_CACHE_DIR", cache_dir()).env("NO_COLOR", "1").envs(self.env.iter().cloned());
        command
    }

    /// `osier ARGS`.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_osier"));
        command.args(args);
        command
    }

    /// Starts `run --stream`.
    pub fn stream(&self, input: impl Display) -> Process {
        self.start("run", &["--stream", "--input", &input.to_string()])
    }

    /// Runs `osier ARGS`.
    pub fn osier(&self, args: &[&str]) -> Outcome {
        Process::start(&mut self.command(args)).finish()
    }

    /// Starts `osier VERB . --thread THREAD --json ARGS`.
    pub fn start(&self, verb: &str, args: &[&str]) -> Process {
        Process::start(self.command(&[verb, ".", "--thread", &self.thread, "--json"]).args(args))
    }

    /// Runs `osier VERB . --thread THREAD --json ARGS`.
    pub fn exec(&self, verb: &str, args: &[&str]) -> Outcome {
        self.start(verb, args).finish()
    }

    /// `input` is a `json!` value or JSON text, as are answers and deltas below.
    pub fn run(&self, input: impl Display) -> Outcome {
        self.exec("run", &["--input", &input.to_string()])
    }

    pub fn resume(&self) -> Outcome {
        self.exec("resume", &[])
    }

    pub fn answer(&self, answer: impl Display) -> Outcome {
        self.exec("resume", &["--answer", &answer.to_string()])
    }

    /// `interrupt` is one of those that [`Outcome::paused`] returns.
    pub fn answer_to(&self, interrupt: &Value, answer: impl Display) -> Outcome {
        self.exec("resume", &["--interrupt", text(&interrupt["id"]), "--answer", &answer.to_string()])
    }

    pub fn fork(&self, checkpoint: &Value) -> Outcome {
        self.exec("resume", &["--checkpoint", text(checkpoint)])
    }

    pub fn update(&self, delta: impl Display) -> Outcome {
        self.exec("update", &["--delta", &delta.to_string()])
    }

    /// All that `state` prints: status, checkpoint, state, next, interrupts and error.
    #[track_caller]
    pub fn inspect(&self) -> Value {
        self.exec("state", &[]).ok()
    }

    #[track_caller]
    pub fn state(&self) -> Value {
        self.inspect()["state"].take()
    }

    #[track_caller]
    pub fn state_at(&self, checkpoint: &Value) -> Value {
        self.exec("state", &["--checkpoint", text(checkpoint)]).ok()["state"].take()
    }

    #[track_caller]
    pub fn history(&self) -> Value {
        self.exec("history", &[]).ok()
    }

    /// The first checkpoint of the current branch that holds a write by `node`.
    #[track_caller]
    pub fn checkpoint_after(&self, node: &str) -> Value {
        let history = self.history();
        let found = items(&history).iter().find(|entry| items(&entry["writes"]).iter().any(|w| w["node"] == node));
        found.unwrap_or_else(|| panic!("{node} wrote nothing in {history:#}"))["checkpoint"].clone()
    }

    #[track_caller]
    pub fn explain(&self, key: &str) -> Value {
        self.exec("explain", &[key]).ok()
    }

    /// The project as the library opens it.
    pub fn runtime(&self) -> Runtime {
        Runtime::open_with(self.root(), self.options()).unwrap()
    }

    pub fn options(&self) -> Options {
        Options { store: self.database.url().map(Into::into), cache_dir: Some(cache_dir()), ..Options::default() }
    }

    pub fn stored_bytes(&self) -> Vec<u8> {
        self.database.bytes()
    }

    /// The nodes that wrote in each step of the top graph, as in `"a | b c | d"`.
    #[track_caller]
    pub fn steps(&self) -> String {
        let history = self.history();
        let steps = items(&history).iter().filter(|entry| entry["cause"] == "step" && items(&entry["path"]).is_empty());
        let nodes =
            |step: &Value| items(&pluck(&step["writes"], "node")).iter().map(text).collect::<Vec<_>>().join(" ");
        steps.map(nodes).collect::<Vec<_>>().join(" | ")
    }
}
