//! Turning sources, uploads and stored code into plugins that the sandbox can run.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use osier_capabilities::McpConnections;
use osier_graph::{Blob, Code, Digest, Environment, Failure, Function, Graph, Json, Source, suggest};
use osier_plugin::{Builder, Upload};
use osier_sandbox::{Plugin, Sandbox};
use osier_store::{Store, StoredCode};

use super::WithheldFiles;
use crate::Options;
use crate::blocking::off_worker;

/// An engine's builder and sandbox. Each starts on first use, so that reading a thread pays for neither.
pub(crate) struct PluginLoader {
    options: Options,
    builder: OnceLock<Result<Builder, Failure>>,
    sandbox: OnceLock<Result<Sandbox, Failure>>,
    pub mcp: McpConnections,
}

/// A plugin that was built from a source that a graph names.
#[derive(Clone)]
pub(crate) struct BuiltPlugin {
    pub plugin: Plugin,
    /// See [`Builder::origin`].
    pub origin: Digest,
}

/// Why a plugin cannot run the function that a node names.
pub(crate) struct MissingFunction {
    pub problem: String,
    pub advice: String,
}

impl PluginLoader {
    pub fn new(options: Options) -> Self {
        Self { options, builder: OnceLock::new(), sandbox: OnceLock::new(), mcp: McpConnections::default() }
    }

    pub fn builder(&self) -> Result<&Builder, Failure> {
        let start = || {
            let progress = self.options.progress.clone().unwrap_or_else(|| Arc::new(|_| {}));
            Ok(Builder::new(self.cache_dir()?, progress))
        };
        self.builder.get_or_init(start).as_ref().map_err(Clone::clone)
    }

    pub fn sandbox(&self) -> Result<&Sandbox, Failure> {
        let start = || {
            let compiler = self.options.compiler.clone();
            let max_memory = self.options.max_memory;
            let sandbox = Sandbox::new(osier_sandbox::Options { cache_dir: self.cache_dir()?, compiler, max_memory })?;
            let mut capabilities = osier_capabilities::built_in(sandbox.worker());
            self.mcp.register(&mut capabilities);
            Ok(sandbox.with_capabilities(capabilities.merge(&self.options.capabilities)?))
        };
        self.sandbox.get_or_init(start).as_ref().map_err(Clone::clone)
    }

    /// Builds a source that `top` or one of its subgraphs names.
    pub async fn build(
        &self,
        source: &Source,
        top_level: &Arc<Environment>,
        top: &Graph,
    ) -> Result<BuiltPlugin, Failure> {
        let builder = self.builder()?;
        let code = if let Source::UntrustedScript(file) = source {
            let withheld = WithheldFiles::of(top);
            builder.build_untrusted(file, top.folder(), move |path| withheld.contains(path)).await?
        } else {
            builder.build(source, top.folder()).await?
        };
        let plugin = self.sandbox()?.load_in(&code, top_level).await?;
        Ok(BuiltPlugin { plugin, origin: builder.origin(source, &code) })
    }

    /// The graph that the plugin `from` describes. It is cached, so that reading a thread loads no plugin.
    pub async fn describe(&self, from: &Function, folder: &Path) -> Result<Json, Failure> {
        let builder = self.builder()?;
        let code = builder.build(&from.source, folder).await?;
        let key = Digest::of(Json::of(&(code.digest(), from.top_level.digest(), &from.name)).text());
        if let Some(description) = builder.cached_description(key) {
            return Ok(description);
        }
        let sandbox = self.sandbox()?;
        let description = sandbox.describe(&sandbox.load_in(&code, &from.top_level).await?, &from.name).await?;
        builder.cache_description(key, &description)?;
        Ok(description)
    }

    pub async fn load_upload(&self, upload: Upload<'_>, top_level: &Arc<Environment>) -> Result<Plugin, Failure> {
        let code = self.builder()?.build_upload(upload).await?;
        self.sandbox()?.load_in(&code, top_level).await
    }

    /// Loads code that the store keeps, from the build cache if that still has it.
    pub async fn load_stored(
        &self,
        store: &Store,
        code: &StoredCode,
        top_level: &Arc<Environment>,
    ) -> Result<Plugin, Failure> {
        let component = self.stored_file(store, code.component).await?;
        let script = match code.script {
            Some(digest) => Some(self.stored_file(store, digest).await?),
            None => None,
        };
        self.sandbox()?.load_in(&Code { component, script }, top_level).await
    }

    async fn stored_file(&self, store: &Store, digest: Digest) -> Result<Blob, Failure> {
        let builder = self.builder()?.clone();
        if let Some(blob) = builder.cached(digest) {
            return Ok(blob);
        }
        let store = store.clone();
        off_worker(move || builder.adopt(&store.read(|reader| reader.file(digest))?)).await
    }

    fn cache_dir(&self) -> Result<std::path::PathBuf, Failure> {
        self.options.cache_dir.clone().map_or_else(osier_plugin::cache_dir, Ok)
    }
}

/// Fails if the plugin lists its functions and `function` is not among them.
pub(crate) fn check_function(plugin: &Plugin, function: &Function) -> Result<(), MissingFunction> {
    // A described function's name is the plugin's own affair.
    if function.graph.is_some() && plugin.holds_graphs() {
        return Ok(());
    }
    let function = &*function.name;
    let Some(known) = plugin.functions() else { return Ok(()) };
    let has = |wanted: &str| known.iter().any(|name| name == wanted);
    if has(function) || (function.is_empty() && (known.len() == 1 || has("default"))) {
        return Ok(());
    }
    let problem = if function.is_empty() {
        "this plugin does not have exactly one function, so name one after a `#`".to_owned()
    } else {
        format!("this plugin has no function `{function}`")
    };
    let advice = if known.is_empty() {
        "it has none: JavaScript needs `export`, Python a `def` at the top level, and Rust `export!`".to_owned()
    } else {
        suggest(function, known.iter().map(String::as_str))
    };
    Err(MissingFunction { problem, advice })
}
