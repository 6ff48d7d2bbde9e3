//! Trying a new plugin on a node's recent tasks, with no effect on anything.

use std::collections::HashSet;

use osier_graph::state::{Reducer, Write, delta_json};
use osier_graph::{Failure, Json};
use osier_store::{Cause, Checkpoint, Reader, Thread};
use serde::Serialize;

use super::task::Past;
use crate::request::Control;
use crate::thread::{Tip, Tree, locate};
use crate::{Error, Runtime};

/// One recorded task, and what the new plugin made of it.
#[derive(Clone, Debug, Serialize)]
pub struct Replayed {
    pub thread: String,
    /// The checkpoint that holds the task's delta.
    pub checkpoint: String,
    pub step: u64,
    pub recorded: Json,
    /// `None` if the new plugin failed, asked something new, or tried a call that the journal does not have.
    pub delta: Option<Json>,
    pub error: Option<Failure>,
    pub differs: bool,
}

struct Recorded {
    replayed: Replayed,
    writes: Vec<Write>,
    /// As the task's step began, with that task alone to come.
    tip: Tip,
    journal: Vec<Json>,
}

impl Runtime {
    /// Replays up to `limit` of `node`'s latest tasks on `component`, from their journals.
    pub async fn dry_run(&self, node: &str, component: &[u8], limit: usize) -> Result<Vec<Replayed>, Error> {
        let plugin = self.load_upload(node, component).await?;
        let recorded = self.store()?.read(|reader| {
            let (mut threads, mut recorded) = (reader.threads(&self.graph().name)?, Vec::new());
            threads.sort_by_key(|thread| thread.updated);
            while let Some(thread) = threads.pop().filter(|_| recorded.len() < limit) {
                let tree = Tree::read(reader, thread.key, thread.head)?;
                for checkpoint in tree.checkpoints.values().rev().filter(|it| it.cause == Cause::Step) {
                    let wanted = limit - recorded.len();
                    recorded.extend(self.recorded(reader, &thread, checkpoint, node, wanted)?);
                }
            }
            Ok(recorded)
        })?;
        let mut all = Vec::new();
        for Recorded { replayed, writes, tip, journal } in recorded {
            let past = Past { journal, trial: Some(plugin.clone()), ..Past::default() };
            all.push(match self.run_alone(&tip, past, Control::default()).await {
                Ok(new) => Replayed { differs: gist(&new) != gist(&writes), delta: Some(delta_json(&new)), ..replayed },
                Err(failure) => Replayed { error: Some(failure), ..replayed },
            });
        }
        Ok(all)
    }

    fn recorded(
        &self,
        reader: &Reader,
        thread: &Thread,
        closed: &Checkpoint,
        node: &str,
        wanted: usize,
    ) -> Result<Vec<Recorded>, Failure> {
        let path = closed.within.iter().flat_map(|within| &within.path).map(|name| &**name);
        let is_wanted =
            |name: &str| Vec::from_iter(path.clone().map(str::to_owned).chain([name.to_owned()])).join("/") == node;
        let Some(parent) = closed.parent.filter(|_| wanted > 0 && closed.writes.iter().any(|it| is_wanted(&it.node)))
        else {
            return Ok(Vec::new());
        };
        let Some(before) = locate(reader, &self.0.graph, thread.key, parent)?.pop() else { return Ok(Vec::new()) };
        let mut notes = crate::thread::Notes::default();
        reader
            .notes_of_step(thread.key, before.scope, before.position.step_index)?
            .into_iter()
            .for_each(|(task, note)| notes.add(&before, task, note));
        let carried: HashSet<_> = before.carried.iter().map(|(hash, _)| *hash).collect();
        let tasks = before.position.tasks.iter().filter(|task| !carried.contains(&task.hash())).zip(&closed.writes);
        let recorded = tasks.filter(|(_, written)| is_wanted(&written.node)).take(wanted).map(|(task, written)| {
            let mut tip = Tip { carried: Vec::new(), ..before.clone() };
            tip.position.tasks = vec![task.clone()];
            let (thread, checkpoint, recorded) =
                (thread.name.clone(), thread.key.label(closed.id), delta_json(&written.delta));
            let replayed =
                Replayed { thread, checkpoint, step: closed.step, recorded, delta: None, error: None, differs: true };
            let journal = notes.journals.remove(&tip.address(task.hash()).task).unwrap_or_default();
            Recorded { replayed, writes: written.delta.clone(), tip, journal }
        });
        Ok(recorded.collect())
    }
}

/// Writes in a form that can be compared: in any order, and without message ids, which are new each time.
fn gist(writes: &[Write]) -> String {
    let without_id =
        |message: Json| Json::of(&message.entries().map(|mut fields| (fields.shift_remove("id"), fields).1));
    let plain = |write: &Write| match write.reducer {
        Reducer::Messages => Write {
            value: Json::of(&Vec::from_iter(write.value.listed().into_iter().map(without_id))),
            ..write.clone()
        },
        _ => write.clone(),
    };
    delta_json(&Vec::from_iter(writes.iter().map(plain))).canonical()
}
