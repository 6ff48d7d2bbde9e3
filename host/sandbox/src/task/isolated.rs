//! A stand-in task for code that is not a node, such as a reducer. Its host denies every request.

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use osier_graph::{Failure, FailureKind, Grants, Json, Limits, MemoryItem, MemoryQuery, MemoryWrite, Tenant, Usage};

use super::host::{Host, LiveEvent, ReadError, Task};
use crate::journal::JournalEntry;

struct DenyingHost;

pub fn task() -> Task {
    static NO_GRANTS: LazyLock<Arc<Grants>> = LazyLock::new(Arc::default);
    let limits = Limits::default();
    Task {
        function: Arc::default(),
        input: Json::null(),
        config: Json::empty_object(),
        context: Json::empty_object(),
        grants: NO_GRANTS.clone(),
        limits: Limits { timeout: limits.cpu, ..limits },
        tenant: Tenant::default(),
        journal: Vec::new(),
        host: Arc::new(DenyingHost),
    }
}

pub fn denial() -> Failure {
    FailureKind::Denied.because("only a node can read state, pause or make calls; a reducer has just its arguments")
}

#[async_trait]
impl Host for DenyingHost {
    fn keys(&self) -> Vec<String> {
        Vec::new()
    }

    fn read(&self, _: &str) -> Result<Option<String>, ReadError> {
        Err(ReadError::Failed(denial()))
    }

    fn tail(&self, _: &str, _: u32) -> Result<String, ReadError> {
        Err(ReadError::Failed(denial()))
    }

    fn count(&self, _: &str) -> Result<u32, ReadError> {
        Err(ReadError::Failed(denial()))
    }

    fn choose(&self, _: &str, _: Option<Json>) -> Result<(), Failure> {
        Err(denial())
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
        Err(denial())
    }

    fn used(&self, _: Usage) {}

    async fn recall(&self, _: MemoryQuery) -> Result<Vec<MemoryItem>, Failure> {
        Err(denial())
    }

    fn remember(&self, _: MemoryWrite, _: Vec<JournalEntry>) {}
}
