//! Loads plugins and calls them, each time in a fresh instance.
//!
//! Each slot of an engine costs a system call when it starts, which for thousands is longer than a short
//! run takes. So the first engine is small, and a large one is started when tasks overflow it.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use osier_graph::json::{MAX_JSON_BYTES, MAX_JSON_DEPTH};
use osier_graph::{Blob, Code, Environment, Failure, FailureKind, Json, JsonError, Tenant};
use tokio::sync::OnceCell;
use wasmtime::component::{ComponentExportIndex, Linker};
use wasmtime::{Engine, Module};

use crate::capability::Capabilities;
use crate::compile::{CodeCache, run_blocking};
use crate::instance::{
    self, Guest, GuestResult, Instance, InstanceEnd, InstanceSlots, LinkedPlugin, Shortage, Spares, TaskPoller, Ticker,
};
use crate::plugin::Plugin;
use crate::resources::{MemoryBound, Permit, Pool};
use crate::script::{self, ImageKind, Interpreter, Interpreters};
use crate::task::{Abort, RunningTask, Task, TaskOutcome, bad_json, parse_json};
use crate::worker::ChildWorker;
use crate::{engine, limits};

const FIRST_SLOTS: usize = 128;
const OVERFLOW_SLOTS: usize = 896;

#[derive(Clone, Debug)]
pub struct Options {
    /// Compiled code is kept in a private folder under this one.
    pub cache_dir: PathBuf,
    /// The program to start as a [`ChildWorker`], such as an installed `osier`. By default it is this executable.
    pub compiler: Option<PathBuf>,
    /// The bound on the process's memory, in bytes. By default its container's limit, or the machine's memory.
    pub max_memory: Option<u64>,
}

/// How a sandbox's instances are used.
#[derive(Clone, Copy, Debug)]
pub struct InstanceLoad {
    pub in_use: usize,
    /// The tasks that wait for an instance or for memory.
    pub queued: usize,
    /// How often a waiting task has given up its instance.
    pub given_up: u64,
}

/// Room for one instance of a task's plugin.
struct Slot<'a> {
    pool: &'a InstancePool,
    linked: &'a Arc<LinkedPlugin>,
    _permit: Permit,
}

/// Loads plugins and runs their tasks. Clones share the instance pool and the cache.
#[derive(Clone)]
pub struct Sandbox {
    pool: Arc<InstancePool>,
    capabilities: Capabilities,
}

/// One Wasmtime engine, and all that its instances share.
struct InstancePool {
    engine: Engine,
    linker: OnceLock<Linker<Guest>>,
    cache: Arc<CodeCache>,
    interpreters: Interpreters,
    shortage: Arc<Shortage>,
    ticker: Arc<Ticker>,
    slots: InstanceSlots,
    spares: Arc<Spares>,
    options: Options,
    /// The large pool, once it has been needed. It holds `None` if it failed to start.
    overflow: OnceCell<Option<Box<InstancePool>>>,
}

impl Sandbox {
    /// A sandbox with no capabilities.
    pub fn new(options: Options) -> Result<Self, Failure> {
        let shortage = Arc::new(Shortage {
            memory: MemoryBound::new(options.max_memory)?,
            first_slots: Pool::new(FIRST_SLOTS),
            overflow_slots: Pool::new(OVERFLOW_SLOTS),
            given_up: AtomicU64::new(0),
        });
        let idle_bytes = shortage.memory.bytes() / 4;
        let pool = InstancePool::start(options, shortage.first_slots.clone(), idle_bytes, shortage, None)?;
        Ok(Self { pool: Arc::new(pool), capabilities: Capabilities::default() })
    }

    /// A sandbox that shares this one's pool and plugins, and whose tasks can call `capabilities`.
    #[must_use]
    pub fn with_capabilities(&self, capabilities: Capabilities) -> Self {
        Self { pool: self.pool.clone(), capabilities }
    }

    pub fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    pub fn memory(&self) -> &Arc<MemoryBound> {
        &self.pool.shortage.memory
    }

    pub fn instance_load(&self) -> InstanceLoad {
        let Shortage { memory, first_slots, overflow_slots, given_up } = &*self.pool.shortage;
        InstanceLoad {
            in_use: first_slots.held() + overflow_slots.held(),
            queued: first_slots.queued() + overflow_slots.queued() + memory.guests.queued(),
            given_up: given_up.load(Relaxed),
        }
    }

    pub fn worker(&self) -> ChildWorker {
        ChildWorker::new(self.pool.options.compiler.clone())
    }

    /// Compiles `code`, or takes it from the cache, and checks it against the node contract.
    pub async fn load(&self, code: &Code) -> Result<Plugin, Failure> {
        self.load_in(code, &Arc::default()).await
    }

    /// As [`Sandbox::load`], where a script's top level sees `environment`.
    pub async fn load_in(&self, code: &Code, environment: &Arc<Environment>) -> Result<Plugin, Failure> {
        let linked = self.pool.link(code, environment).await?;
        let functions = match &linked.functions {
            Some(export) => Some(self.pool.list_functions(&linked, export).await?),
            None => None,
        };
        Ok(Plugin::new(code.clone(), environment.clone(), linked, functions))
    }

    /// `plugin` as it loads in `environment`. That is itself, unless it is a script that was loaded in another.
    pub async fn in_environment(&self, plugin: &Plugin, environment: &Arc<Environment>) -> Result<Plugin, Failure> {
        match plugin.variant(environment) {
            Some(variant) => {
                Box::pin(variant.get_or_try_init(|| self.load_in(plugin.code(), environment))).await.cloned()
            }
            None => Ok(plugin.clone()),
        }
    }

    /// Runs one task. Dropping the future cancels the task and its calls.
    pub async fn run(&self, plugin: &Plugin, task: Task) -> TaskOutcome {
        let slot = self.pool.slot(plugin, &task.tenant).await;
        let task = RunningTask::new(task, self.memory().clone());
        let returned =
            TaskPoller::new(&task, &self.pool.ticker).run(Box::pin(self.run_guest(plugin, &task, slot))).await;
        task.outcome(returned)
    }

    /// Runs the guest in `slot`, and in another each time that it has given up its instance.
    async fn run_guest<'a>(
        &'a self,
        plugin: &'a Plugin,
        task: &Arc<RunningTask>,
        mut slot: Slot<'a>,
    ) -> Result<Json, Abort> {
        let mut last_wait = None;
        loop {
            let ended = self.pool.shortage.run_until_needed(task, last_wait, pin!(self.call_run(task, &slot))).await?;
            drop(slot);
            match ended {
                InstanceEnd::Returned(delta) => return Ok(delta),
                InstanceEnd::GivenUp(wait) => last_wait = Some(wait.ended().await),
            }
            task.calls.lock().is_blocked = false;
            task.is_queued.store(true, Relaxed);
            slot = self.pool.slot(plugin, &task.spec.tenant).await;
            task.is_queued.store(false, Relaxed);
            task.rewind();
        }
    }

    async fn call_run(&self, task: &Arc<RunningTask>, &Slot { pool, linked, .. }: &Slot<'_>) -> Result<Json, Abort> {
        let guest = Guest::new(task, self.capabilities.clone(), linked.needs.shared_bytes);
        let mut instance = match pool.spares.take(linked) {
            Some(spare) => spare.adopt(guest).await?,
            None => Instance::new(linked, guest).await?,
        };
        let (delta,): GuestResult = instance.call(&linked.run, (&*task.spec.function,)).await?;
        pool.spares.discard(linked, instance, pool.ticker.is_alone());
        Ok(parse_json("the delta", &delta.map_err(Abort::Raised)?, FailureKind::Delta)?)
    }

    /// The plugin's description of its graph `name`. It sees what a script's top level does, under the same limits.
    pub async fn describe(&self, plugin: &Plugin, name: &str) -> Result<Json, Failure> {
        let linked = plugin.linked();
        let missing = || FailureKind::Graph.because("the plugin holds no graph: it does not export `describe`");
        let export = linked.describe.ok_or_else(missing)?;
        let _slot = self.pool.slots.for_loading(linked.needs.slots).await;
        let task = RunningTask::top_level(plugin.top_level());
        let (linked, guest, name) = (linked.clone(), Guest::uncharged(&task), name.to_owned());
        let describe = async move {
            let mut instance = Instance::new(&linked, guest).await?;
            let (description,): GuestResult = instance.call(&export, (name,)).await?;
            Ok(parse_json("the description", &description.map_err(Abort::Raised)?, FailureKind::Graph)?)
        };
        let described = self.pool.run_for_loading(&task, describe).await;
        described.map_err(|abort| Failure { kind: FailureKind::Graph, ..task.failure(abort) })
    }

    /// Folds `write` into `current` with a plugin's reducer, on this thread. A long one takes turns with other work.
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
        let task = RunningTask::reducing(current.into_iter().chain([write]).cloned().collect());
        let reduced = TaskPoller::new(&task, &self.pool.ticker).run_blocking(async {
            let guest = Guest::reducing(&task, self.memory().clone(), linked.needs.shared_bytes);
            let instance = Instance::new(linked, guest).await?;
            let mut instance = instance.with_transfer_limit(task.spec.limits.memory as usize);
            let (value,): GuestResult =
                instance.call(export, (function, current.map(Json::text), write.text())).await?;
            let value = parse_any_size(&value.map_err(Abort::Raised)?);
            Ok(value.map_err(|error| bad_json("the reducer's result", &error, FailureKind::Delta))?)
        });
        reduced.map_err(|abort| task.failure(abort))
    }
}

impl InstancePool {
    fn start(
        options: Options,
        slots: Arc<Pool>,
        idle_bytes: usize,
        shortage: Arc<Shortage>,
        ticker: Option<Arc<Ticker>>,
    ) -> Result<Self, Failure> {
        let cannot_start = |error: wasmtime::Error| {
            let advice = "it reserves much address space, so check `ulimit -v`";
            FailureKind::Limit.because(format_args!("the sandbox cannot start: {error:#}; {advice}"))
        };
        let engine = engine::for_running(slots.capacity() as u32, idle_bytes).map_err(cannot_start)?;
        let ticker = match ticker {
            Some(ticker) => {
                ticker.add_engine(&engine);
                ticker
            }
            None => Arc::new(Ticker::start(engine.clone()).map_err(|error| cannot_start(error.into()))?),
        };
        let worker = ChildWorker::new(options.compiler.clone());
        Ok(Self {
            linker: OnceLock::new(),
            cache: Arc::new(CodeCache::new(engine.clone(), &options.cache_dir, worker)),
            interpreters: Interpreters::default(),
            slots: InstanceSlots::new(slots),
            spares: Spares::new(),
            ticker,
            overflow: OnceCell::new(),
            shortage,
            options,
            engine,
        })
    }

    async fn slot<'a>(&'a self, plugin: &'a Plugin, tenant: &Tenant) -> Slot<'a> {
        let linked = plugin.linked();
        match self.slots.tasks.try_take(tenant, linked.needs.slots as usize) {
            Some(permit) => Slot { pool: self, linked, _permit: permit },
            None => Box::pin(self.wait_for_slot(plugin, tenant)).await,
        }
    }

    /// Finds a slot when this pool has none for `tenant`: in the overflow pool or, if that is unusable, here later.
    async fn wait_for_slot<'a>(&'a self, plugin: &'a Plugin, tenant: &Tenant) -> Slot<'a> {
        let (pool, linked) = self.in_overflow(plugin).await.unwrap_or((self, plugin.linked()));
        Slot { pool, linked, _permit: pool.slots.tasks.take(tenant, linked.needs.slots as usize).await }
    }

    async fn in_overflow<'a>(&'a self, plugin: &'a Plugin) -> Option<(&'a Self, &'a Arc<LinkedPlugin>)> {
        let pool = self.overflow.get_or_init(|| self.start_overflow()).await.as_deref()?;
        match plugin.overflow().get_or_try_init(|| pool.link(plugin.code(), plugin.top_level())).await {
            Ok(linked) => Some((pool, linked)),
            Err(error) => {
                tracing::warn!(%error, "a plugin cannot be loaded in the overflow pool; its task waits for a slot");
                None
            }
        }
    }

    async fn start_overflow(&self) -> Option<Box<Self>> {
        let options = self.options.clone();
        let shortage = self.shortage.clone();
        let ticker = Some(self.ticker.clone());
        match run_blocking(|| Self::start(options, shortage.overflow_slots.clone(), 0, shortage, ticker)).await {
            Ok(pool) => Some(Box::new(pool)),
            Err(error) => {
                tracing::warn!(%error, "the overflow pool cannot start; at most {FIRST_SLOTS} tasks will run at once");
                None
            }
        }
    }

    async fn link(&self, code: &Code, environment: &Arc<Environment>) -> Result<Arc<LinkedPlugin>, Failure> {
        Ok(Arc::new(match &code.script {
            Some(script) => self.link_script(code, script, environment).await?,
            None => LinkedPlugin::new(self.linker(), &self.cache.component(&code.component).await?)?,
        }))
    }

    async fn link_script(
        &self,
        code: &Code,
        script: &Blob,
        environment: &Arc<Environment>,
    ) -> Result<LinkedPlugin, Failure> {
        let interpreter = self.interpreters.get(&self.cache, &code.component).await?;
        let Some((first, second)) = script::read_layers(script).await? else {
            let take_image = async {
                self.take_image(&interpreter, None, &script::read(script).await?, ImageKind::Final, environment).await
            };
            let image = self.cache.get_or_compile(script::image_key(code, environment), take_image).await?;
            return interpreter.link(self.linker(), None, Some(&image));
        };
        let take_base = self.take_image(&interpreter, None, &first, ImageKind::Base, environment);
        let base = self.cache.get_or_compile(script::layer_key(code, &first, environment), take_base).await?;
        let take_image = self.take_image(&interpreter, Some(&base), &second, ImageKind::Final, environment);
        let image = self.cache.get_or_compile(script::based_image_key(code, environment, &base), take_image).await?;
        interpreter.link(self.linker(), Some(&base), Some(&image))
    }

    /// The image that loading `script` leaves, on top of the image `base` if there is one.
    async fn take_image(
        &self,
        interpreter: &Interpreter,
        base: Option<&Module>,
        script: &[u8],
        kind: ImageKind,
        environment: &Arc<Environment>,
    ) -> Result<Vec<u8>, Failure> {
        let start = interpreter.link(self.linker(), base, None)?;
        let _slots = self.slots.for_loading(2 * start.needs.slots).await;
        let task = RunningTask::top_level(environment);
        let new_store = || instance::new_store(&start, Guest::uncharged(&task));
        let (store, untouched, script) = (new_store(), new_store(), script.to_vec());
        let loading = async move { script::take_image(store, untouched, &start, &script, kind).await };
        self.run_for_loading(&task, loading).await.map_err(|abort| {
            FailureKind::Graph.because(format_args!("the script's top level failed: {}", task.failure(abort)))
        })
    }

    async fn list_functions(
        &self,
        linked: &Arc<LinkedPlugin>,
        export: &ComponentExportIndex,
    ) -> Result<Vec<String>, Failure> {
        let _slot = self.slots.for_loading(linked.needs.slots).await;
        let task = RunningTask::isolated();
        let (linked, guest, export) = (linked.clone(), Guest::uncharged(&task), *export);
        let list = async move {
            let instance = Instance::new(&linked, guest).await?;
            instance.with_transfer_limit(limits::MIB).call(&export, ()).await
        };
        match self.run_for_loading(&task, list).await {
            Ok((names,)) => Ok(names),
            Err(abort) => {
                Err(instance::invalid_plugin(format_args!("failed to list its functions: {}", task.failure(abort))))
            }
        }
    }

    /// Runs code that belongs to no run, on the host's own share of the processors.
    async fn run_for_loading<T: Send + 'static>(
        &self,
        task: &Arc<RunningTask>,
        guest: impl Future<Output = Result<T, Abort>> + Send + 'static,
    ) -> Result<T, Abort> {
        let (task, ticker, guest) = (task.clone(), self.ticker.clone(), Box::pin(guest));
        let polled = async move { TaskPoller::new(&task, &ticker).run(guest).await };
        crate::cpu::share(&Tenant::default(), polled).in_pool().await
    }

    fn linker(&self) -> &Linker<Guest> {
        self.linker.get_or_init(|| instance::linker(&self.engine).expect("the host's own interfaces link"))
    }
}

/// As [`Json::parse`], without the limit on size: a key's value can outgrow any one delta.
fn parse_any_size(text: &str) -> Result<Json, JsonError> {
    if text.len() <= MAX_JSON_BYTES {
        return Json::parse(text);
    }
    let value = serde_json::from_str(text)?;
    let mut bytes = text.bytes();
    let mut depth = 0;
    let mut quoted = false;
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
