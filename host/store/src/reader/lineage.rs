//! Reading the checkpoints that it takes to rebuild a state.
//!
//! Parent links lead from the newest checkpoint to the oldest, and a replay needs them the other way round. A lineage
//! that fits in one segment is read once. A longer one is first walked back, remembering only where each segment
//! ends, and its segments are then read again in order. So a replay never holds more than one segment.

use osier_graph::Failure;

use super::Reader;
use super::log::checkpoint;
use crate::backend::values;
use crate::{Checkpoint, CheckpointId, Snapshot, ThreadKey};

/// A segment ends with the checkpoint that takes it past this size.
const SEGMENT_BYTES: i64 = 16 << 20;

/// A checkpoint and those that led to it, oldest first, from a snapshot or from the first.
pub struct Lineage<'a> {
    /// The state at the first of the checkpoints, whose own writes it includes.
    pub snapshot: Option<Snapshot>,
    reader: &'a Reader,
    thread: ThreadKey,
    /// What is left of the segment being replayed, newest first.
    segment: Vec<Checkpoint>,
    /// The newest checkpoint of each segment that is still to come, newest first.
    later_segments: Vec<CheckpointId>,
}

impl Reader {
    pub fn lineage(&self, thread: ThreadKey, id: CheckpointId) -> Result<Lineage<'_>, Failure> {
        let mut later_segments = Vec::new();
        let mut newest = id;
        loop {
            let segment = self.lineage_segment(thread, newest)?;
            let oldest = &segment[segment.len() - 1];
            let sql = "SELECT body, crc FROM snapshots WHERE thread = ? AND id = ?";
            let name = || format!("the snapshot at checkpoint {}", thread.label(oldest.id));
            let snapshot = self.row(sql, values![thread.0, oldest.id.0], |row| row.decode(name))?;
            match oldest.parent {
                Some(parent) if snapshot.is_none() => {
                    if parent >= oldest.id {
                        return Err(self.missing_checkpoint(thread, parent));
                    }
                    later_segments.push(newest);
                    newest = parent;
                }
                _ => return Ok(Lineage { snapshot, reader: self, thread, segment, later_segments }),
            }
        }
    }

    /// `newest` and its ancestors, newest first, up to a snapshot or the size of a segment. It is never empty.
    fn lineage_segment(&self, thread: ThreadKey, newest: CheckpointId) -> Result<Vec<Checkpoint>, Failure> {
        let sql = "WITH RECURSIVE line (body, crc, id, parent, bytes) AS (
                       SELECT body, crc, id, parent, CAST(octet_length(body) AS BIGINT)
                       FROM checkpoints WHERE thread = ?1 AND id = ?2
                       UNION ALL
                       SELECT c.body, c.crc, c.id, c.parent, line.bytes + octet_length(c.body)
                       FROM line JOIN checkpoints c ON c.thread = ?1 AND c.id = line.parent
                       WHERE line.parent < line.id AND line.bytes < ?3
                           AND NOT EXISTS (SELECT 1 FROM snapshots WHERE thread = ?1 AND id = line.id)
                   ) SELECT body, crc, id FROM line";
        let segment = self.rows(sql, values![thread.0, newest.0, SEGMENT_BYTES], |row| checkpoint(thread, row))?;
        if segment.is_empty() {
            return Err(self.missing_checkpoint(thread, newest));
        }
        // The query follows the `parent` column, which has no checksum, so compare it with the bodies.
        let mut expected = Some(newest);
        for checkpoint in &segment {
            if expected != Some(checkpoint.id) {
                return Err(self.missing_checkpoint(thread, expected.unwrap_or(newest)));
            }
            expected = checkpoint.parent;
        }
        Ok(segment)
    }

    fn missing_checkpoint(&self, thread: ThreadKey, id: CheckpointId) -> Failure {
        self.damaged(&format!("checkpoint {} is missing", thread.label(id)))
    }
}

impl Iterator for Lineage<'_> {
    type Item = Result<Checkpoint, Failure>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.segment.is_empty() {
            match self.reader.lineage_segment(self.thread, self.later_segments.pop()?) {
                Ok(segment) => self.segment = segment,
                Err(failure) => return Some(Err(failure)),
            }
        }
        self.segment.pop().map(Ok)
    }
}
