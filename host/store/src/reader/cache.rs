//! Reading cached results of tasks.

use osier_graph::{Digest, Failure, Json};

use super::Reader;
use crate::backend::values;
use crate::now_ms;

/// A node that reads something different each time would otherwise make every lookup slower than the last.
const MAX_READ_SETS: usize = 256;

impl Reader {
    /// The distinct sets of reads that the cached results of `call` made, up to [`MAX_READ_SETS`] of them.
    pub fn cached_reads(&self, call: Digest) -> Result<Vec<String>, Failure> {
        // Seeking from one set to the next skips the many results that share each.
        let sql = "SELECT reads FROM cache WHERE call = ? AND shape > ? ORDER BY shape LIMIT 1";
        let mut read_sets = Vec::new();
        let mut last_shape = Digest([0; 32]);
        while read_sets.len() < MAX_READ_SETS
            && let Some(reads) = self.row(sql, values![call, last_shape], |row| row.text(0))?
        {
            let shape = Digest::of(&reads);
            if shape <= last_shape {
                return Err(self.damaged("a cached result does not match its digest"));
            }
            last_shape = shape;
            read_sets.push(reads);
        }
        Ok(read_sets)
    }

    /// The result of `call` when `reads` gave the values whose digest is `values`.
    pub fn cached(&self, call: Digest, reads: &str, values: Digest) -> Result<Option<Json>, Failure> {
        let sql = "SELECT body, crc FROM cache WHERE call = ? AND shape = ? AND input = ? AND (expires IS NULL OR expires > ?)";
        self.row(sql, values![call, Digest::of(reads), values, now_ms()], |row| row.decode(|| "a cached result".into()))
    }
}
