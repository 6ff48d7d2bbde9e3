//! The states that edits give a thread, as they are made.

use futures::{Stream, StreamExt, TryStreamExt, stream};
use osier::{Cause, Json, Runtime, StateQuery};
use osier_runs::{Runs, StreamEvent};
use serde::Serialize;

use crate::error::{ApiError, Result};
use crate::reads::Reads;
use crate::users::Caller;
use crate::wire::protocol::checkpoint_number;
use crate::wire::state::{StateParts, WireState};

#[derive(Serialize)]
struct StateUpdate<'a> {
    state: WireState<'a>,
    thread_id: &'a str,
}

/// An event for each edit that is made after this returns.
pub async fn edits(
    runs: &Runs,
    reads: Reads,
    caller: Caller,
    thread: String,
) -> Result<impl Stream<Item = Result<StreamEvent>> + use<>> {
    let changes = runs.thread_changes(&thread);
    let reader = EditReader { reads, caller, thread };
    let (_, seen) = reader.edited_after(i64::MAX).await?;
    let labels = stream::try_unfold((changes, reader.clone(), seen), async |(mut changes, reader, seen)| {
        changes.next().await;
        let (labels, seen) = reader.edited_after(seen).await?;
        Ok::<_, ApiError>(Some((stream::iter(labels).map(Ok), (changes, reader, seen))))
    });
    Ok(labels.try_flatten().try_filter_map(move |label| reader.clone().event(label)))
}

#[derive(Clone)]
struct EditReader {
    reads: Reads,
    caller: Caller,
    thread: String,
}

impl EditReader {
    /// The edits after the checkpoint with this number, oldest first, and the number of the newest checkpoint.
    async fn edited_after(&self, seen: i64) -> Result<(Vec<String>, i64)> {
        let found = self.read(move |runtime, thread| {
            let Some(newest) =
                runtime.states_before(thread, StateQuery { from: None, before: None, limit: 1 }, |_| false)?.next
            else {
                return Ok((Vec::new(), 0));
            };
            let (mut labels, mut before) = (Vec::new(), None);
            let newest = checkpoint_number(&newest);
            let mut unread = newest - seen;
            while unread > 0 {
                let limit = unread.try_into().unwrap_or(u32::MAX);
                let query = StateQuery { from: None, before: before.as_deref(), limit };
                let page = runtime.states_before(thread, query, |source| source.cause == Cause::Update)?;
                labels.extend(page.states.into_iter().map(|state| state.checkpoint));
                before = page.next;
                unread = before.as_deref().map_or(0, |oldest| checkpoint_number(oldest) - 1 - seen);
            }
            labels.retain(|label| (seen + 1..=newest).contains(&checkpoint_number(label)));
            labels.reverse();
            Ok((labels, newest))
        });
        Ok(found.await?.unwrap_or_default())
    }

    async fn event(self, label: String) -> Result<Option<StreamEvent>> {
        self.read(move |runtime, thread_id| {
            let state = runtime.state_at(thread_id, &label)?;
            let state = WireState::new(&state, StateParts { values: true, subgraphs: false });
            let data = Json::of(&StateUpdate { state, thread_id });
            Ok(StreamEvent { channel: None, name: "state_update".to_owned(), data })
        })
        .await
    }

    /// `None` if the thread has no state yet.
    async fn read<T: Send + 'static>(
        &self,
        read: impl Fn(&Runtime, &str) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Option<T>> {
        let (caller, thread) = (self.caller.clone(), self.thread.clone());
        let load = self.reads.load(move |app| {
            app.graph_of(&app.thread(&caller, &thread)?)?.map(|runtime| read(&runtime, &thread)).transpose()
        });
        load.await
    }
}
