//! A loaded plugin.

use std::fmt;
use std::sync::Arc;

use osier_graph::{Code, Digest};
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
    /// The same code in the overflow engine, once a task has needed it there.
    overflow: OnceCell<Arc<LinkedPlugin>>,
}

impl Plugin {
    pub(crate) fn new(code: Code, linked: Arc<LinkedPlugin>, functions: Option<Vec<String>>) -> Self {
        Self(Arc::new(PluginInner { digest: code.digest(), code, functions, linked, overflow: OnceCell::new() }))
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

    pub(crate) fn linked(&self) -> &Arc<LinkedPlugin> {
        &self.0.linked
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
