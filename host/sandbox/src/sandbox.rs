//! Loads plugins and calls them, each time in a fresh instance.
//!
//! Each slot of an engine costs a system call when it starts, which for thousands is longer than a short
//! run takes. So the first engine is small, and a large one is started when tasks overflow it.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use osier_graph::json::{MAX_JSON_BYTES, MAX_JSON_DEPTH};
use osier_graph::{Blob, Code, Failure, FailureKind, Json, JsonError};
use tokio::sync::{OnceCell, SemaphorePermit};
use wasmtime::Engine;
use wasmtime::component::{ComponentExportIndex, Linker};

use crate::cache::Cache;
use crate::compiler::off_thread;
use crate::driver::Driver;
use crate::guest::{self, Guest};
use crate::instance::{self, Instance};
use crate::network::Network;
use crate::plugin::{Linked, Plugin, Returned};
use crate::pool::{Pool, Slots};
use crate::script::{self, Interpreters};
use crate::session::Session;
use crate::spares::Spares;
use crate::stop::{Stop, bad_json, parse_json};
use crate::task::{Task, TaskOutcome};
use crate::ticker::Ticker;
use crate::{engine, limits};

const FIRST_SLOTS: u32 = 128;
const OVERFLOW_SLOTS: u32 = 2048;

#[derive(Clone, Debug)]
pub struct Options {
    /// Compiled code is kept in a private folder under this one.
    pub cache_dir: PathBuf,
    /// A program that, given the argument `compile-worker`, calls [`compile_worker`](crate::compile_worker).
    /// Without one, components are compiled in this process, under no limits.
    pub compiler: Option<PathBuf>,
}

/// The engine and all that its instances share. Cloning is cheap.
#[derive(Clone)]
pub struct Sandbox(Arc<Shared>);

struct Shared {
    engine: Engine,
    linker: OnceLock<Linker<Guest>>,
    cache: Arc<Cache>,
    interpreters: Interpreters,
    pool: Arc<Pool>,
    network: Arc<Network>,
    ticker: Ticker,
    slots: Slots,
    spares: Arc<Spares>,
    options: Options,
    overflow: OnceCell<Option<Sandbox>>,
}

impl Sandbox {
    pub fn new(options: Options) -> Result<Self, Failure> {
        Self::start(options, FIRST_SLOTS, Arc::new(Pool::new()), Arc::default())
    }

    fn start(options: Options, slots: u32, pool: Arc<Pool>, network: Arc<Network>) -> Result<Self, Failure> {
        let start = || -> wasmtime::Result<Shared> {
            let engine = engine::for_running(slots)?;
            Ok(Shared {
                linker: OnceLock::new(),
                cache: Arc::new(Cache::new(engine.clone(), &options.cache_dir, options.compiler.clone())),
                interpreters: Interpreters::default(),
                slots: Slots::new(slots),
                spares: Spares::new(),
                ticker: Ticker::start(engine.clone())?,
                overflow: OnceCell::new(),
                pool,
                network,
                options,
                engine,
            })
        };
        let advice = "it reserves much address space, so check `ulimit -v`";
        let failed = |error| FailureKind::Limit.because(format_args!("the sandbox cannot start: {error:#}; {advice}"));
        Ok(Self(Arc::new(start().map_err(failed)?)))
    }

    /// Compiles `code`, or takes it from the cache, and checks it against the node contract.
    pub async fn load(&self, code: &Code) -> Result<Plugin, Failure> {
        let linked = self.link(code).await?;
        let functions = match &linked.functions {
            Some(export) => Some(self.list_functions(&linked, export).await?),
            None => None,
        };
        Ok(Plugin::new(code.clone(), linked, functions))
    }

    /// Runs one task. Dropping the future cancels the task and its calls.
    pub async fn run(&self, plugin: &Plugin, task: Task) -> TaskOutcome {
        let (sandbox, linked, slot) = match self.0.slots.try_for_task(plugin.linked().needs.slots) {
            Some(slot) => (self, plugin.linked(), slot),
            None => Box::pin(self.admit_elsewhere(plugin)).await,
        };
        let session = Session::new(task, self.0.network.clone());
        let Shared { spares, ticker, pool, .. } = &*sandbox.0;
        let call = Box::pin(async {
            let _slot = slot;
            let guest = Guest::new(&session, Some(pool.clone()), linked.needs.shared_bytes);
            let mut instance = match spares.take(linked) {
                Some(spare) => spare.adopt(guest).await?,
                None => Instance::new(linked, guest).await?,
            };
            let (delta,): Returned = instance.call(&linked.run, (&*session.task.function,)).await?;
            spares.discard(linked, instance, ticker.is_alone());
            Ok(parse_json("the delta", &delta.map_err(Stop::Raised)?, FailureKind::Delta)?)
        });
        let returned = Driver::new(&session, ticker).run(call).await;
        session.outcome(returned)
    }

    /// Folds `write` into `current` with a plugin's reducer, on this thread and without waiting for anything.
    pub fn reduce(
        &self,
        plugin: &Plugin,
        function: &str,
        current: Option<&Json>,
        write: &Json,
    ) -> Result<Json, Failure> {
        let linked = plugin.linked();
        let missing = || FailureKind::Graph.because("the plugin has no reducers: it does not export `reduce`");
        let export = linked.reduce.as_ref().ok_or_else(missing)?;
        let session = Session::isolated();
        let reduced = Driver::new(&session, &self.0.ticker).run_blocking(async {
            let instance = Instance::new(linked, Guest::uncharged(&session)).await?;
            let arguments = (function, current.map(Json::text), write.text());
            let (value,): Returned =
                instance.transferring(session.task.limits.memory as usize).call(export, arguments).await?;
            let value = parse_any_size(&value.map_err(Stop::Raised)?);
            Ok(value.map_err(|error| bad_json("the reducer's result", &error, FailureKind::Delta))?)
        });
        reduced.map_err(|stop| session.explain(stop))
    }

    /// Finds a task room when this engine has none: in the overflow engine or, if that fails to start, here in time.
    async fn admit_elsewhere<'a>(&'a self, plugin: &'a Plugin) -> (&'a Self, &'a Arc<Linked>, SemaphorePermit<'a>) {
        let start = || {
            let (options, pool, network) = (self.0.options.clone(), self.0.pool.clone(), self.0.network.clone());
            off_thread(|| Self::start(options, OVERFLOW_SLOTS, pool, network))
        };
        let overflow = async {
            let sandbox = self.0.overflow.get_or_init(async || start().await.ok()).await.as_ref()?;
            Some((sandbox, plugin.overflow().get_or_try_init(|| sandbox.link(plugin.code())).await.ok()?))
        };
        let (sandbox, linked) = overflow.await.unwrap_or((self, plugin.linked()));
        (sandbox, linked, sandbox.0.slots.for_task(linked.needs.slots).await)
    }

    async fn link(&self, code: &Code) -> Result<Arc<Linked>, Failure> {
        Ok(Arc::new(match &code.script {
            Some(script) => self.link_script(code, script).await?,
            None => Linked::new(self.linker(), &self.0.cache.component(&code.component).await?)?,
        }))
    }

    async fn link_script(&self, code: &Code, script: &Blob) -> Result<Linked, Failure> {
        let interpreter = self.0.interpreters.get(&self.0.cache, &code.component).await?;
        let take_image = async {
            let (blank, script) = (interpreter.link(self.linker(), None)?, script::read(script).await?);
            let _slot = self.0.slots.for_loading(2 * blank.needs.slots).await;
            let session = Session::isolated();
            let stores = [(); 2].map(|()| instance::store(&blank, Guest::uncharged(&session)));
            let image =
                Driver::new(&session, &self.0.ticker).run(Box::pin(script::take_image(stores, &blank, &script))).await;
            let failed = |stop| format!("the script's top level failed: {}", session.explain(stop));
            image.map_err(|stop| FailureKind::Graph.because(failed(stop)))
        };
        let image = self.0.cache.get_or_compile(script::image_key(code), take_image).await?;
        interpreter.link(self.linker(), Some(&image))
    }

    async fn list_functions(&self, linked: &Linked, export: &ComponentExportIndex) -> Result<Vec<String>, Failure> {
        let _slot = self.0.slots.for_loading(linked.needs.slots).await;
        let session = Session::isolated();
        let list = Box::pin(async {
            Instance::new(linked, Guest::uncharged(&session)).await?.transferring(limits::MIB).call(export, ()).await
        });
        let listed = Driver::new(&session, &self.0.ticker).run(list).await;
        let failed = |stop| format!("the plugin failed to list its functions: {}", session.explain(stop));
        listed.map(|(names,)| names).map_err(|stop| FailureKind::Graph.because(failed(stop)))
    }

    fn linker(&self) -> &Linker<Guest> {
        self.0.linker.get_or_init(|| guest::linker(&self.0.engine).expect("the host's own interfaces link"))
    }
}

/// As [`Json::parse`], without the limit on size: a key's value can outgrow any one delta.
fn parse_any_size(text: &str) -> Result<Json, JsonError> {
    if text.len() <= MAX_JSON_BYTES {
        return Json::parse(text);
    }
    let value = serde_json::from_str(text)?;
    let (mut bytes, mut depth, mut quoted) = (text.bytes(), 0, false);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => quoted = !quoted,
            b'[' | b'{' if !quoted && depth == MAX_JSON_DEPTH => return Err(JsonError::TooDeep),
            b'[' | b'{' if !quoted => depth += 1,
            b']' | b'}' if !quoted => depth -= 1,
            _ => {}
        }
    }
    Ok(value)
}
