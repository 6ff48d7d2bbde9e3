//! Following and cancelling a run that a worker has, through the store.

use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use osier::catalog::{CancelMode, Dispatch, Lines, PartId, Topic};
use osier::{Failure, Json};

use super::Cluster;
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::runs::{Parts, RunHandle, stored_result};
use crate::wire::events::Part;

const PAGE: u32 = 128;
/// How many reads in a row may fail, as when the database restarts, before a client is told.
const MAX_FAILURES: usize = 3;
/// Lower than any worker's, so it takes only a run that none has.
const SERVERS_ATTEMPT: i64 = 1;

pub(super) struct Remote {
    pub cluster: Cluster,
    /// As it was when it was found.
    pub dispatch: Dispatch,
}

/// Reads a run again each time that it may have moved.
struct Watch {
    lines: Lines,
    run: String,
    changes: BoxStream<'static, ()>,
}

impl Remote {
    fn watch(&self) -> Watch {
        let (lines, run) = (self.cluster.lines.clone(), self.dispatch.run.clone());
        Watch { changes: lines.changes(&Topic::Progress(run.clone())).boxed(), lines, run }
    }
}

#[async_trait]
impl RunHandle for Remote {
    fn thread(&self) -> &str {
        &self.dispatch.thread
    }

    fn id(&self) -> &str {
        &self.dispatch.run
    }

    fn is_temporary(&self) -> bool {
        self.dispatch.is_temporary
    }

    fn has_started(&self) -> bool {
        self.dispatch.is_taken
    }

    fn is_over(&self) -> bool {
        self.dispatch.is_closed
    }

    async fn accepted(&self) -> Result<()> {
        Ok(())
    }

    fn parts(&self, last_id: Option<&str>) -> Option<Parts> {
        let seen =
            last_id.and_then(|id| id.split_once('-')).and_then(|(one, two)| one.parse().ok().zip(two.parse().ok()));
        let pages = |watch| {
            stream::unfold(Some((watch, seen)), async |reader| {
                let (mut watch, mut seen): (Watch, _) = reader?;
                let (parts, has_more) =
                    watch.page(&mut seen).await.unwrap_or_else(|it| (vec![(None, Part::error(&it))], false));
                Some((stream::iter(parts), has_more.then_some((watch, seen))))
            })
        };
        self.dispatch.streams.then(|| pages(self.watch()).flatten().boxed())
    }

    async fn result(&self, app: &Arc<App>) -> Result<Json> {
        let closed = |run: Option<Dispatch>| run.map_or(Some(None), |run| run.is_closed.then_some(run.result));
        if let Some(result) = self.watch().until(|lines, run| lines.find(run).map(closed)).await? {
            return Ok(result);
        }
        match app.catalog.run(self.thread(), self.id())? {
            Some(record) => stored_result(app, record).await,
            // It was rolled back, or its thread deleted.
            None => Ok(Json::empty_object()),
        }
    }

    async fn cancel(&self, app: &Arc<App>, roll_back: bool) -> Result<()> {
        let (cluster, app, run) = (self.cluster.clone(), app.clone(), self.dispatch.clone());
        let cancel = tokio::spawn(async move {
            cluster.lines.halt(&run, if roll_back { CancelMode::RollBack } else { CancelMode::Stop }).await?;
            // One that is queued need not wait for its turn, or for a worker, only to end. If this fails, it does.
            if !run.is_taken {
                cluster.attempt(&app, &run.run, SERVERS_ATTEMPT, false).await.ok();
            }
            Ok(())
        });
        cancel.await.map_err(ApiError::internal)?
    }
}

impl Watch {
    async fn until<T>(&mut self, read: impl Fn(&Lines, &str) -> Result<Option<T>, Failure>) -> Result<T, Failure> {
        let mut failures = 0;
        loop {
            match read(&self.lines, &self.run) {
                Ok(Some(found)) => return Ok(found),
                Ok(None) => failures = 0,
                Err(failure) if failures == MAX_FAILURES => return Err(failure),
                Err(_) => failures += 1,
            }
            self.changes.next().await;
        }
    }

    /// The next parts after `seen`, and whether there may be more.
    async fn page(&mut self, seen: &mut Option<PartId>) -> Result<(Vec<(Option<String>, Part)>, bool), Failure> {
        let after = seen.unwrap_or_default();
        let news = |(parts, is_open): (Vec<_>, bool)| (!parts.is_empty() || !is_open).then_some((parts, is_open));
        let (stored, is_open) = self.until(|lines, run| lines.parts(run, after, PAGE).map(news)).await?;
        let (has_more, mut parts) = (is_open || stored.len() == PAGE as usize, Vec::new());
        for ((attempt, number), part) in stored {
            // Each attempt numbers its parts from 1.
            let follows = number == 1 || seen.is_none_or(|seen| seen == (attempt, number - 1));
            let Some(part) = part.to().ok().filter(|_| follows) else {
                parts.push((None, Part::left_behind()));
                return Ok((parts, false));
            };
            parts.push((Some(format!("{attempt}-{number}")), part));
            *seen = Some((attempt, number));
        }
        Ok((parts, has_more))
    }
}
