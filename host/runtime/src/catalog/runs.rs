//! The records of accepted runs.

use std::sync::Arc;

use osier_graph::Failure;
use osier_store::{CatalogOp, Ending, QueuedRun, RunRecord, Stage};

use super::{Catalog, check_name};

impl Catalog {
    /// Records a run as pending. One that is given its ticket in its [`RunOptions`](crate::Terms) records the rest itself.
    pub async fn accept(&self, ticket: &Arc<QueuedRun>) -> Result<(), Failure> {
        check_name(&ticket.thread)?;
        self.change(CatalogOp::Accept(ticket.clone())).await
    }

    /// Records the end of a run that was refused or cancelled before it could begin.
    pub async fn end(&self, ticket: &Arc<QueuedRun>, ending: Ending) -> Result<(), Failure> {
        check_name(&ticket.thread)?;
        self.store
            .commit(vec![CatalogOp::Accept(ticket.clone()).into(), CatalogOp::End(ticket.clone(), ending).into()])
            .await
    }

    pub async fn forget(&self, ticket: &Arc<QueuedRun>) -> Result<(), Failure> {
        self.change(CatalogOp::Forget(ticket.clone())).await
    }

    /// Forgets a thread's latest run, which has ended, and puts the thread back as it was before it.
    pub async fn roll_back(&self, ticket: &Arc<QueuedRun>) -> Result<(), Failure> {
        self.change(CatalogOp::RollBack(ticket.clone())).await
    }

    pub fn run(&self, thread: &str, id: &str) -> Result<Option<RunRecord>, Failure> {
        self.store.read(|reader| reader.run(thread, id))
    }

    /// Newest first. With no `stages`, those at any stage.
    pub fn runs(&self, thread: &str, stages: &[Stage], limit: u32, offset: u32) -> Result<Vec<RunRecord>, Failure> {
        self.store.read(|reader| reader.runs(thread, stages, limit, offset))
    }

    /// The runs that have been accepted and have not ended, oldest first.
    pub fn open_runs(&self) -> Result<Vec<RunRecord>, Failure> {
        self.store.read(osier_store::Reader::open_runs)
    }
}
