//! Moving a run under way to a reloaded graph, between two of its steps.

use std::sync::atomic::Ordering;

use osier_graph::Failure;
use osier_graph::schedule::Scheduler;

use super::{Shared, frame};
use crate::Runtime;
use crate::thread::{Draft, Notes, Tip};

impl Runtime {
    /// Moves a run to the latest runtime, keeping its edges. If its state does not fit that graph, it stays on this one.
    pub(super) fn hand_over(
        &self,
        run: &Shared,
        tip: &mut Tip,
        steps_left: u64,
    ) -> Result<(Runtime, (Scheduler, Notes)), Failure> {
        let latest = self.latest();
        let moved = run.store.read(|reader| {
            let reducers = latest.reducers();
            let mut draft = Draft::new(&reducers, || run.lease.next_id());
            let mut moved = Tip { graph: latest.graph_wired_as(&tip.graph.wiring()), ..tip.clone() };
            let mut notes = Notes::read(reader, run.thread, &moved)?;
            draft.ops = notes.forget_early(reader, run.thread, &moved)?;
            draft.fit(&mut moved, &mut notes)?;
            Ok((frame::scheduler(&moved, notes, steps_left)?, moved, draft.ops))
        });
        if let Ok((scheduler, moved, ops)) = moved {
            run.lease.write(ops);
            *tip = moved;
            return Ok((latest, scheduler));
        }
        run.stays.store(true, Ordering::Relaxed);
        let notes = run.store.read(|reader| Notes::read(reader, run.thread, tip))?;
        Ok((self.clone(), frame::scheduler(tip, notes, steps_left)?))
    }
}
