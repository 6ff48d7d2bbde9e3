//! Reading what threads share: memory, and cached results.

use std::ops::Range;

use osier_graph::{Digest, Failure, Json, MemoryItem, MemoryQuery};

use super::Reader;
use crate::engine::{Damaged, Row, values};
use crate::now_ms;

/// How many values a search reads at a time, once its first page has not been enough.
const PAGE: u32 = 256;
/// After some text, these make the very next text, and what comes after all that begin with it.
const NEXT: &[u8] = b"\0";
const PAST: &[u8] = b"\xFF";

pub struct DatedMemory {
    pub item: MemoryItem,
    pub created: i64,
    pub updated: i64,
}

impl Reader {
    /// The different sets of reads that cached results of `call` made.
    pub fn cached_reads(&self, call: Digest) -> Result<Vec<String>, Failure> {
        let sql = "SELECT reads FROM cache WHERE call = ? AND shape > ? ORDER BY shape LIMIT 1";
        let (mut all, mut after) = (Vec::new(), Digest([0; 32]));
        // Seeking from one to the next skips the many results that share each.
        while let Some(reads) = self.row(sql, values![call, after], |row| row.text(0))? {
            let shape = Digest::of(&reads);
            if shape <= after {
                return Err(self.damaged("a cached result does not match its digest"));
            }
            after = shape;
            all.push(reads);
        }
        Ok(all)
    }

    pub fn cached(&self, call: Digest, reads: &str, values: Digest) -> Result<Option<Json>, Failure> {
        let sql = "SELECT body, crc FROM cache WHERE call = ? AND shape = ? AND input = ? AND (expires IS NULL OR expires > ?)";
        self.row(sql, values![call, Digest::of(reads), values, now_ms()], |row| row.decode(|| "a cached result".into()))
    }

    /// In the order of namespace, then key.
    pub fn recall(&self, query: &MemoryQuery) -> Result<Vec<MemoryItem>, Failure> {
        Ok(self.recall_dated(query)?.into_iter().map(|dated| dated.item).collect())
    }

    /// As [`Reader::recall`], with the times at which each value was written.
    pub fn recall_dated(&self, query: &MemoryQuery) -> Result<Vec<DatedMemory>, Failure> {
        let filter = query.filter.as_ref().and_then(Json::entries).unwrap_or_default();
        let filter: Vec<_> = filter.iter().map(|(name, wanted)| (name, wanted.canonical())).collect();
        let is_wanted = |DatedMemory { item, .. }: &DatedMemory| {
            filter.iter().all(|(name, wanted)| item.value.get(name).is_some_and(|it| it.canonical() == *wanted))
        };
        let (keys, limit) = (keys(query), query.limit as usize);
        let (mut found, mut to_skip) = (Vec::new(), query.offset);
        let mut page = query.offset.saturating_add(query.limit).min(PAGE);
        for (mut start, end) in stretches(query, &keys.start) {
            // Postgres ends a scan by a pair's first column alone.
            let scope = if start.0 == end {
                "namespace = ?1 AND key >= ?2"
            } else {
                "(namespace, key) >= (?1, ?2) AND namespace < ?3"
            };
            let sql = format!(
                "SELECT body, crc, namespace, key, created, updated FROM memory WHERE {scope} AND key >= ?4 AND key < ?5
                 AND (expires IS NULL OR expires > ?6) ORDER BY namespace, key LIMIT ?7"
            );
            while found.len() < limit {
                let bounds = [&start.0, &start.1, &end, &keys.start, &keys.end].map(|it| it[..].into());
                let rows = self.rows(&sql, &[&bounds[..], values![now_ms(), page]].concat(), dated)?;
                let last = rows.last().filter(|_| rows.len() == page as usize).map(|last| &last.item);
                let next = last.map(|last| (joined(&last.namespace, b""), joined(&last.key, NEXT)));
                for row in rows.into_iter().filter(is_wanted) {
                    match to_skip.checked_sub(1) {
                        Some(fewer) => to_skip = fewer,
                        None => found.push(row),
                    }
                }
                let Some(next) = next else { break };
                (start, page) = (next, PAGE);
            }
        }
        found.truncate(limit);
        Ok(found)
    }

    /// The namespaces that hold a value, in order.
    pub fn namespaces(&self) -> Result<Vec<String>, Failure> {
        let sql = "SELECT DISTINCT namespace FROM memory WHERE expires IS NULL OR expires > ? ORDER BY namespace";
        self.rows(sql, values![now_ms()], |row| row.text(0))
    }
}

fn keys(MemoryQuery { key, prefix, .. }: &MemoryQuery) -> Range<Vec<u8>> {
    key.as_ref().map_or_else(|| joined(prefix, b"")..joined(prefix, PAST), |key| joined(key, b"")..joined(key, NEXT))
}

/// The parts of the index that a query covers: its own namespace, and then those below it. Each is a namespace and
/// key to start from, and the namespace that it is or ends before.
fn stretches(query: &MemoryQuery, first_key: &[u8]) -> impl Iterator<Item = ((Vec<u8>, Vec<u8>), Vec<u8>)> {
    let stretch =
        |(start, end), key: &[u8]| ((joined(&query.namespace, start), key.to_vec()), joined(&query.namespace, end));
    // `0` is the character after `/`.
    let below: (&[u8], &[u8]) = if query.namespace.is_empty() { (NEXT, PAST) } else { (b"/", b"0") };
    [stretch((b"", b""), first_key)].into_iter().chain(query.key.is_none().then(|| stretch(below, b"")))
}

fn joined(text: &str, suffix: &[u8]) -> Vec<u8> {
    [text.as_bytes(), suffix].concat()
}

fn dated(row: &dyn Row) -> Result<DatedMemory, Damaged> {
    let (namespace, key) = (row.text(2)?, row.text(3)?);
    let value = row.decode(|| format!("the memory `{key}` in `{namespace}`"))?;
    Ok(DatedMemory { item: MemoryItem { namespace, key, value }, created: row.integer(4)?, updated: row.integer(5)? })
}
