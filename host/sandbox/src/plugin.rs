//! A loaded plugin.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use osier_graph::{Code, Digest, Environment};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::instance::LinkedPlugin;

/// Loaded code. Cloning is cheap, and the code is unloaded with the last clone.
#[derive(Clone)]
pub struct Plugin(Arc<PluginInner>);

struct PluginInner {
    code: Code,
    digest: Digest,
    functions: Option<Vec<String>>,
    linked: Arc<LinkedPlugin>,
    /// What the top level of its script saw.
    top_level: Arc<Environment>,
    /// The same script as it loads in other environments, by their digests.
    variants: Mutex<HashMap<Option<Digest>, Arc<OnceCell<Plugin>>>>,
    /// The same code in the overflow engine, once a task has needed it there.
    overflow: OnceCell<Arc<LinkedPlugin>>,
}

impl Plugin {
    pub(crate) fn new(
        code: Code,
        top_level: Arc<Environment>,
        linked: Arc<LinkedPlugin>,
        functions: Option<Vec<String>>,
    ) -> Self {
        let digest = code.digest();
        let variants = Mutex::default();
        Self(Arc::new(PluginInner { digest, code, functions, linked, top_level, variants, overflow: OnceCell::new() }))
    }

    pub fn digest(&self) -> Digest {
        self.0.digest
    }

    pub fn code(&self) -> &Code {
        &self.0.code
    }

    /// The names of its nodes and reducers, if it lists them.
    pub fn functions(&self) -> Option<&[String]> {
        self.0.functions.as_deref()
    }

    /// Whether it exports `describe`.
    pub fn holds_graphs(&self) -> bool {
        self.0.linked.describe.is_some()
    }

    pub(crate) fn linked(&self) -> &Arc<LinkedPlugin> {
        &self.0.linked
    }

    pub(crate) fn top_level(&self) -> &Arc<Environment> {
        &self.0.top_level
    }

    /// Where the plugin for `environment` is kept. `None` if this one serves for it.
    pub(crate) fn variant(&self, environment: &Environment) -> Option<Arc<OnceCell<Plugin>>> {
        let differs = self.0.code.script.is_some() && self.0.top_level.digest() != environment.digest();
        differs.then(|| self.0.variants.lock().entry(environment.digest()).or_default().clone())
    }

    pub(crate) fn overflow(&self) -> &OnceCell<Arc<LinkedPlugin>> {
        &self.0.overflow
    }
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plugin").field(&self.0.digest).finish()
    }
}
