//! Keeping the stored crons of each graph file in step with the file.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use osier::graph::{DeclaredCron, Digest, Graph};
use osier::{Failure, FailureKind, Json};
use osier_store::{Cron, CronFilter, CronOp, CronOrder};

use super::{blank, derived_id, save};
use crate::app::App;
use crate::wire::cron::CronRequest;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct DeclaredCrons {
    /// The version of each graph whose crons this server last stored.
    stored: HashMap<String, Digest>,
}

impl DeclaredCrons {
    /// Stores the crons of each graph that has changed. False if that must be tried again.
    pub async fn update(&mut self, app: &App) -> bool {
        let mut is_done = true;
        for runtime in app.graphs() {
            let graph = runtime.graph();
            if self.stored.get(&graph.name) == Some(&graph.digest) {
                continue;
            }
            match store_all(app, graph).await {
                Ok(()) => _ = self.stored.insert(graph.name.clone(), graph.digest),
                Err(failure) => {
                    tracing::warn!(graph = graph.name, %failure, "a graph file's crons were not stored");
                    is_done = false;
                }
            }
        }
        is_done
    }

    pub async fn follow_reloads(mut self, app: Arc<App>) {
        loop {
            let pause = if self.update(&app).await { POLL_INTERVAL } else { RETRY_PAUSE };
            tokio::time::sleep(pause).await;
        }
    }
}

async fn store_all(app: &App, graph: &Graph) -> Result<(), Failure> {
    let filter = CronFilter { graph: Some(graph.name.clone()), only_declared: true, ..CronFilter::default() };
    let ids = app.runs.records().read(move |reader| reader.cron_ids(&filter, CronOrder::Id, true, u32::MAX, 0)).await?;
    let declared: HashSet<_> = graph.crons.iter().map(|declared| id_of(graph, declared)).collect();
    for id in ids.into_iter().filter(|id| !declared.contains(id)) {
        app.catalog.store().commit(vec![CronOp::Delete { id }.into()]).await?;
    }
    for declared in &graph.crons {
        loop {
            match store(app, graph, declared).await {
                Err(Failure { kind: FailureKind::Busy, .. }) => {}
                outcome => break outcome?,
            }
        }
    }
    Ok(())
}

async fn store(app: &App, graph: &Graph, declared: &DeclaredCron) -> Result<(), Failure> {
    let id = id_of(graph, declared);
    let mut cron = Cron {
        name: Some(declared.name.clone()),
        thread: declared.thread.clone(),
        ..blank(id.clone(), graph.name.clone())
    };
    let applied = CronRequest::of_declared(declared).and_then(|request| request.apply_to(&mut cron));
    applied.map_err(|error| FailureKind::Graph.because(format!("the cron `{}`: {}", declared.name, error.detail)))?;

    let stored = app.runs.records().read(move |reader| reader.cron(&id)).await?;
    if let Some(stored) = &stored {
        let Cron { version, created, updated, next, .. } = *stored;
        cron = Cron { version, created, updated, next, last: stored.last.clone(), ..cron };
        if Json::of(&cron).text() == Json::of(stored).text() {
            return Ok(());
        }
    }
    save(app, stored.as_ref(), cron).await.map(drop)
}

fn id_of(graph: &Graph, declared: &DeclaredCron) -> String {
    derived_id(&[&graph.name, &declared.name])
}
