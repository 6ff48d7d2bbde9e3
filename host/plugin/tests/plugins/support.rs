use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use osier_graph::{Code, Failure, FailureKind, Json, Limits, MemoryItem, MemoryQuery, MemoryWrite, Source, Usage};
use osier_plugin::Builder;
use osier_sandbox::{Host, JournalEntry, LiveEvent, Options, Plugin, ReadError, Sandbox, Task, TaskOutcome};
use parking_lot::Mutex;
use tempfile::TempDir;

/// What every node reads. The key `unset` is declared too.
pub const STATE: &str = r#"{"name":"Ada","greeting":"a b c","docs":[{"ranks":[3,1,2]}],"big":[9007199254740993,-1267650600228229401496703205376,0.1234567890123456,"\u0000😀中"]}"#;

pub static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| {
    let sandbox = Sandbox::new(Options { cache_dir: shared_cache(), compiler: None, max_memory: None }).unwrap();
    sandbox.with_capabilities(osier_capabilities::built_in(sandbox.worker()))
});

/// One cache for all tests, so that tools are installed and interpreters compiled once.
pub fn shared_cache() -> PathBuf {
    std::env::var_os("OSIER_CACHE_DIR").map_or_else(|| Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"), Into::into)
}

pub struct Folder {
    dir: TempDir,
    pub builder: Builder,
    /// The phrases that the builder has reported.
    pub progress: Arc<Mutex<Vec<String>>>,
}

impl Folder {
    pub fn new(files: &[(&str, &str)]) -> Self {
        Self::cached_in(shared_cache(), files)
    }

    pub fn cached_in(cache: PathBuf, files: &[(&str, &str)]) -> Self {
        let progress = Arc::<Mutex<Vec<String>>>::default();
        let heard = progress.clone();
        let builder = Builder::new(cache, Arc::new(move |phrase| heard.lock().push(phrase.to_owned())));
        let folder = Self { dir: TempDir::with_prefix("café ").unwrap(), builder, progress };
        for (name, text) in files {
            folder.write(name, text);
        }
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn edit(&self, name: &str, old: &str, new: &str) {
        self.write(name, fs::read_to_string(self.path(name)).unwrap().replace(old, new));
    }

    pub async fn build(&self, name: &str) -> Result<Code, String> {
        let path = self.path(name);
        let source = match path.extension().and_then(|extension| extension.to_str()) {
            Some("js" | "ts") => Source::JavaScript(path),
            Some("py") => Source::Python(path),
            Some("wasm") => Source::Component(path),
            _ => Source::Cargo(path),
        };
        self.builder.build(&source, self.dir.path()).await.map_err(|failure| failure.message)
    }

    pub async fn load(&self, name: &str) -> Result<Plugin, String> {
        SANDBOX.load(&self.build(name).await?).await.map_err(|failure| failure.message)
    }

    /// Runs `file#function`. Gives its delta, or the first error on the way there.
    pub async fn run(&self, node: &str) -> Result<String, String> {
        let (name, function) = node.split_once('#').unwrap_or((node, ""));
        let task = Task {
            function: function.into(),
            input: Json::null(),
            config: Json::parse(r#"{"salutation":"Hi"}"#).unwrap(),
            context: Json::empty_object(),
            grants: Arc::default(),
            limits: Limits::default(),
            tenant: osier_graph::Tenant::default(),
            journal: Vec::new(),
            host: Arc::new(FixedState),
        };
        match SANDBOX.run(&self.load(name).await?, task).await {
            TaskOutcome::Done { delta, .. } => Ok(delta.to_string()),
            TaskOutcome::Failed(failure) => Err(failure.message),
            other => panic!("{node} ended as {other:?}"),
        }
    }

    pub async fn returns(&self, node: &str, delta: &str) {
        assert_eq!(self.run(node).await.unwrap_or_else(|error| panic!("{node}: {error}")), delta, "{node}");
    }

    pub async fn fails(&self, node: &str, words: &[&str]) {
        mentions(&self.run(node).await.expect_err(node), words);
    }
}

#[track_caller]
pub fn mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "expected {word:?} in:\n{text}");
    }
}

struct FixedState;

fn undeclared(key: &str) -> ReadError {
    ReadError::Failed(FailureKind::Node.because(format_args!("there is no key `{key}`")))
}

#[async_trait]
impl Host for FixedState {
    fn keys(&self) -> Vec<String> {
        ["name", "greeting", "unset", "docs", "big"].map(String::from).into()
    }

    fn read(&self, key: &str) -> Result<Option<String>, ReadError> {
        let value = Json::parse(STATE).unwrap().get(key).map(|value| value.to_string());
        if value.is_some() || key == "unset" { Ok(value) } else { Err(undeclared(key)) }
    }

    fn tail(&self, key: &str, _: u32) -> Result<String, ReadError> {
        Err(undeclared(key))
    }

    fn count(&self, key: &str) -> Result<u32, ReadError> {
        Err(undeclared(key))
    }

    fn choose(&self, _: &str, _: Option<Json>) -> Result<(), Failure> {
        Ok(())
    }

    fn emit(&self, _: LiveEvent) {}

    fn is_current(&self) -> bool {
        true
    }

    fn record(&self, _: Vec<JournalEntry>) {}

    async fn flush(&self) -> Result<(), Failure> {
        Ok(())
    }

    fn charge_model_call(&self) -> Result<(), Failure> {
        Ok(())
    }

    fn used(&self, _: Usage) {}

    async fn recall(&self, _: MemoryQuery) -> Result<Vec<MemoryItem>, Failure> {
        Ok(Vec::new())
    }

    fn remember(&self, _: MemoryWrite, _: Vec<JournalEntry>) {}
}
