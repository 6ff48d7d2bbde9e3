//! Capabilities by name.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use osier_graph::{Failure, FailureKind, Grants, Json, suggest};

use super::definition::{Capability, GrantCheck};
use super::function::{CapabilityCall, CapabilityError, FnCapability, Repeat};
use super::handle::CallHandle;
use super::{call, child, interrupt};
use crate::limits::{self, passed};
use crate::task::{Abort, RunningTask};
use crate::text::clip;

/// The capabilities that nodes can call, by name. Cloning is cheap.
#[derive(Clone, Default)]
pub struct Capabilities(Arc<[(String, Arc<dyn AnyCapability>)]>);

/// A [`Capability`] without its associated types, so that different ones fit in one list.
pub(super) trait AnyCapability: Send + Sync {
    fn grant(&self) -> GrantCheck;
    fn start(self: Arc<Self>, name: &str, task: &Arc<RunningTask>, request: &Json) -> Result<CallHandle, Abort>;
}

impl<C: Capability> AnyCapability for C {
    fn grant(&self) -> GrantCheck {
        C::GRANT
    }

    fn start(self: Arc<Self>, name: &str, task: &Arc<RunningTask>, request: &Json) -> Result<CallHandle, Abort> {
        call::start(self, name, task, request)
    }
}

impl Capabilities {
    /// Adds `call`, with which a node runs another as a child task.
    pub fn register_child_calls(&mut self) -> &mut Self {
        self.insert(child::NAME, Arc::new(child::CallNode))
    }

    /// Adds `interrupt`, with which a node asks a question that has a deadline.
    pub fn register_timed_questions(&mut self) -> &mut Self {
        self.insert(interrupt::NAME, Arc::new(interrupt::Interrupt))
    }

    /// Adds `capability` under `name`, in place of any that has that name already.
    pub fn register(&mut self, name: &str, capability: impl Capability) -> &mut Self {
        self.insert(name, Arc::new(capability))
    }

    fn insert(&mut self, name: &str, capability: Arc<dyn AnyCapability>) -> &mut Self {
        let mut entries = self.0.to_vec();
        entries.retain(|(known, _)| known != name);
        entries.push((name.to_owned(), capability));
        self.0 = entries.into();
        self
    }

    /// Adds an async function from JSON to JSON, which a node calls as `ctx.capability(name, request)`.
    ///
    /// The node needs `name` in its `allow.capabilities`. Each reply is journalled, so a task that is
    /// resumed gets it again without a second call.
    ///
    /// ```
    /// use osier_graph::Json;
    /// use osier_sandbox::capability::{Capabilities, NoEffect, Repeat};
    ///
    /// let mut capabilities = Capabilities::default();
    /// // In the graph file: allow.capabilities.refund = { max = 100 }
    /// capabilities.register_fn("refund", Repeat::Unsafe, |call| async move {
    ///     let amount: u32 = call.request.to().map_err(NoEffect::new)?;
    ///     let max: u32 = call.grant.get("max").and_then(|max| max.to().ok()).unwrap_or(0);
    ///     if amount > max {
    ///         return Err(NoEffect::denied(format!("a refund is at most {max}")).into());
    ///     }
    ///     println!("refunding {amount}, with the idempotency key {}", call.idempotency_key);
    ///     Ok(Json::of("refunded"))
    /// });
    /// ```
    pub fn register_fn<F, Fut>(&mut self, name: &str, repeat: Repeat, function: F) -> &mut Self
    where
        F: Fn(CapabilityCall) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Json, CapabilityError>> + Send,
    {
        self.register(name, FnCapability { name: name.to_owned(), repeat, function })
    }

    /// These capabilities and the `others`. Fails if a name is in both.
    pub fn merge(&self, others: &Self) -> Result<Self, Failure> {
        if let Some((name, _)) = others.0.iter().find(|(name, _)| self.get(name).is_some()) {
            let message = format!("there is already a capability named `{name}`; register yours under another name");
            return Err(FailureKind::Input.because(message));
        }
        Ok(Self(self.0.iter().chain(others.0.iter()).cloned().collect()))
    }

    /// Checks that each name in a node's `allow.capabilities` is registered, and is granted that way.
    pub fn check_grants(&self, grants: &Grants) -> Result<(), Failure> {
        for name in grants.capabilities.keys() {
            let problem = match self.get(name).map(|capability| capability.grant()) {
                Some(GrantCheck::ByName) => continue,
                Some(GrantCheck::OwnKey(key)) => format!("is granted by `{key}` instead"),
                Some(GrantCheck::Unrestricted) => "needs no grant".to_owned(),
                None => {
                    let by_name = self.0.iter().filter(|(_, capability)| capability.grant() == GrantCheck::ByName);
                    let advice = suggest(name, by_name.map(|(name, _)| name.as_str()));
                    format!("is not registered in this program's `Options::capabilities`; {advice}")
                }
            };
            return Err(FailureKind::Graph.because(format_args!("`allow.capabilities` has `{name}`, which {problem}")));
        }
        Ok(())
    }

    /// Starts a call for a guest. A malformed `request` still counts against the limit on calls.
    pub(crate) fn start(
        &self,
        task: &Arc<RunningTask>,
        name: &str,
        request: Result<Json, Failure>,
    ) -> Result<CallHandle, Abort> {
        if task.call_count.fetch_add(1, Relaxed) >= limits::CALLS {
            return Err(passed("outside call", format_args!("{} calls per task", limits::CALLS)).into());
        }
        if let Err(denial) = task.require_node() {
            return CallHandle::refused(denial);
        }
        let Some(capability) = self.get(name) else {
            let message = format!("there is no capability `{}`; {}", clip(name, 100), suggest(name, self.names()));
            return CallHandle::refused(FailureKind::Node.because(message));
        };
        match request {
            Ok(request) => capability.clone().start(name, task, &request),
            Err(failure) => CallHandle::refused(failure),
        }
    }

    fn get(&self, name: &str) -> Option<&Arc<dyn AnyCapability>> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, capability)| capability)
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }
}

impl fmt::Debug for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.names()).finish()
    }
}
