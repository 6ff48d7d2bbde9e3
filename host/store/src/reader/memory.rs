//! Reading the memory that threads share.
//!
//! A search reads the index a page at a time. Each row has its value's size, and the value itself only if it is small.
//! A large value is loaded alone, when a filter must see it or once it is known to fit in the result.

use std::ops::Range;

use osier_graph::{Failure, FailureKind, Json, MemoryItem, MemoryQuery};

use super::{Reader, show_bytes};
use crate::backend::{Damaged, Row, Value, values};
use crate::now_ms;

/// The most that one search may return, counting namespaces, keys and values.
pub const MAX_RECALL_BYTES: usize = 32 << 20;

pub(super) const PAGE_ROWS: u32 = 256;
const SMALL_VALUE_BYTES: usize = 16 << 10;
/// Added to a text, this makes the first text that sorts after it.
pub(super) const NEXT: &[u8] = b"\0";
/// Added to a text, this sorts after all texts that begin with it, since UTF-8 has no such byte.
pub(super) const PAST: &[u8] = b"\xFF";
/// The byte after `/`. Added to a namespace, it sorts after all the namespaces below it.
pub(super) const PAST_CHILDREN: &[u8] = b"0";

/// The first results of a search.
pub struct MemoryPage {
    pub items: Vec<MemoryItem>,
    /// Whether it stops short of the query's `limit` because the next item would not fit.
    pub is_cut: bool,
}

/// A row of the index.
struct Candidate {
    namespace: String,
    key: String,
    value_bytes: usize,
    /// `None` for a large value that has not been loaded.
    loaded: Option<MemoryItem>,
}

/// The part of one range of the index that a search has yet to read.
struct Cursor {
    /// The namespace and key of the first row.
    start: (Vec<u8>, Vec<u8>),
    /// The namespace that the range ends before. `None` if it has only the namespace that it starts in.
    end: Option<Vec<u8>>,
}

/// The rows that a search has chosen so far.
struct Selection<'a> {
    query: &'a MemoryQuery,
    /// The entries that a value must have, with their values in canonical form.
    filter: Vec<(String, String)>,
    to_skip: u32,
    bytes_left: usize,
    chosen: Vec<Candidate>,
    is_cut: bool,
}

impl Reader {
    /// In the order of namespace, then key. Fails as `limit` if the result would pass [`MAX_RECALL_BYTES`].
    pub fn recall(&self, query: &MemoryQuery) -> Result<Vec<MemoryItem>, Failure> {
        let selection = self.select(query, None, MAX_RECALL_BYTES)?;
        if selection.is_cut {
            return Err(FailureKind::Limit.because(format!(
                "the memory search size limit was passed ({}): only the first {} results fit; \
                 lower `limit`, and use `offset` for the rest",
                show_bytes(MAX_RECALL_BYTES),
                selection.chosen.len(),
            )));
        }
        self.load_chosen(selection.chosen)
    }

    /// As many results as fit in `max_bytes`, and at least one if there is any.
    ///
    /// To go on, pass the last item's namespace and key as `after`, with no `offset` and what is left of the `limit`.
    pub fn recall_page(
        &self,
        query: &MemoryQuery,
        after: Option<(&str, &str)>,
        max_bytes: usize,
    ) -> Result<MemoryPage, Failure> {
        let Selection { chosen, is_cut, .. } = self.select(query, after, max_bytes)?;
        Ok(MemoryPage { items: self.load_chosen(chosen)?, is_cut })
    }

    fn select<'a>(
        &self,
        query: &'a MemoryQuery,
        after: Option<(&str, &str)>,
        max_bytes: usize,
    ) -> Result<Selection<'a>, Failure> {
        let mut selection = Selection::new(query, max_bytes);
        let keys = key_range(query);
        // The first page is enough unless a filter rejects some of it.
        let mut page_rows = query.offset.saturating_add(query.limit).min(PAGE_ROWS);
        for mut cursor in cursors(query, &keys, after) {
            while !selection.is_complete() {
                let page = self.candidates(&cursor, &keys, page_rows)?;
                let is_last_page = page.len() < page_rows as usize;
                if let Some(last) = page.last() {
                    cursor.start = position_after(&last.namespace, &last.key);
                }
                for candidate in page {
                    if !selection.is_complete() {
                        selection.consider(self, candidate)?;
                    }
                }
                if is_last_page {
                    break;
                }
                page_rows = PAGE_ROWS;
            }
        }
        Ok(selection)
    }

    /// These rows are not charged to the read limits, since most may be rejected. A page has a fixed size.
    fn candidates(&self, cursor: &Cursor, keys: &Range<Vec<u8>>, rows: u32) -> Result<Vec<Candidate>, Failure> {
        self.check_cancelled()?;
        let (namespace, key) = &cursor.start;
        let mut values: Vec<Value<'_>> =
            vec![namespace[..].into(), key[..].into(), keys.end[..].into(), now_ms().into(), rows.into()];
        let range = match &cursor.end {
            None => "namespace = ?1 AND key >= ?2",
            Some(end) => {
                values.extend([end[..].into(), keys.start[..].into()]);
                "(namespace, key) >= (?1, ?2) AND namespace < ?6 AND key >= ?7"
            }
        };
        // Neither backend reads a value to learn its size. SQLite would to reach the columns that follow it.
        let if_small = ["body", "crc", "created", "updated"]
            .map(|column| format!("CASE WHEN octet_length(body) <= {SMALL_VALUE_BYTES} THEN {column} END"));
        let sql = format!(
            "SELECT {}, namespace, key, octet_length(body) FROM memory
             WHERE {range} AND key < ?3 AND (expires IS NULL OR expires > ?4) ORDER BY namespace, key LIMIT ?5",
            if_small.join(", ")
        );
        Ok(self.connection.rows(&sql, &values, |row| {
            let value_bytes = row.integer(6)? as usize;
            let loaded = if value_bytes <= SMALL_VALUE_BYTES { Some(read_memory(row)?) } else { None };
            Ok(Candidate { namespace: row.text(4)?, key: row.text(5)?, value_bytes, loaded })
        })?)
    }

    fn load_chosen(&self, chosen: Vec<Candidate>) -> Result<Vec<MemoryItem>, Failure> {
        chosen.into_iter().map(|mut candidate| self.load(&mut candidate)).collect()
    }

    /// Takes the candidate's value, reading it if need be.
    fn load(&self, candidate: &mut Candidate) -> Result<MemoryItem, Failure> {
        if let Some(memory) = candidate.loaded.take() {
            return Ok(memory);
        }
        self.check_cancelled()?;
        let Candidate { namespace, key, .. } = candidate;
        let sql = "SELECT body, crc, created, updated, namespace, key FROM memory WHERE namespace = ? AND key = ?";
        let memory = self.connection.row(sql, values![namespace.as_bytes(), key.as_bytes()], read_memory)?;
        memory.ok_or_else(|| self.damaged(&format!("the memory `{key}` in `{namespace}` is missing")))
    }
}

impl<'a> Selection<'a> {
    fn new(query: &'a MemoryQuery, max_bytes: usize) -> Self {
        let entries = query.filter.as_ref().and_then(Json::entries).unwrap_or_default();
        let filter = entries.into_iter().map(|(name, wanted)| (name, wanted.canonical())).collect();
        Self { query, filter, to_skip: query.offset, bytes_left: max_bytes, chosen: Vec::new(), is_cut: false }
    }

    fn is_complete(&self) -> bool {
        self.is_cut || self.chosen.len() >= self.query.limit as usize
    }

    fn consider(&mut self, reader: &Reader, mut candidate: Candidate) -> Result<(), Failure> {
        if !self.filter.is_empty() {
            let memory = reader.load(&mut candidate)?;
            if !self.passes_filter(&memory.value) {
                return Ok(());
            }
            candidate.loaded = Some(memory);
        }
        if self.to_skip > 0 {
            self.to_skip -= 1;
            return Ok(());
        }
        let bytes = candidate.namespace.len() + candidate.key.len() + candidate.value_bytes;
        if bytes > self.bytes_left && !self.chosen.is_empty() {
            self.is_cut = true;
            return Ok(());
        }
        reader.charge(bytes)?;
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
        self.chosen.push(candidate);
        Ok(())
    }

    fn passes_filter(&self, value: &Json) -> bool {
        self.filter.iter().all(|(name, wanted)| value.get(name).is_some_and(|found| found.canonical() == *wanted))
    }
}

fn key_range(query: &MemoryQuery) -> Range<Vec<u8>> {
    match &query.key {
        Some(key) => with_suffix(key, b"")..with_suffix(key, NEXT),
        None => with_suffix(&query.prefix, b"")..with_suffix(&query.prefix, PAST),
    }
}

/// The ranges that a query covers: its own namespace, and then those below it. Others, such as `a-b` after `a`,
/// sort between the two.
fn cursors(query: &MemoryQuery, keys: &Range<Vec<u8>>, after: Option<(&str, &str)>) -> Vec<Cursor> {
    let resume_at = after.map(|(namespace, key)| position_after(namespace, key)).unwrap_or_default();
    let mut cursors = Vec::new();

    let start = (with_suffix(&query.namespace, b""), keys.start.clone()).max(resume_at.clone());
    if start.0 == query.namespace.as_bytes() {
        cursors.push(Cursor { start, end: None });
    }
    if query.key.is_none() {
        let below = if query.namespace.is_empty() {
            NEXT.to_vec()..PAST.to_vec()
        } else {
            with_suffix(&query.namespace, b"/")..with_suffix(&query.namespace, PAST_CHILDREN)
        };
        cursors.push(Cursor { start: (below.start, Vec::new()).max(resume_at), end: Some(below.end) });
    }
    cursors
}

fn position_after(namespace: &str, key: &str) -> (Vec<u8>, Vec<u8>) {
    (with_suffix(namespace, b""), with_suffix(key, NEXT))
}

pub(super) fn with_suffix(text: &str, suffix: &[u8]) -> Vec<u8> {
    [text.as_bytes(), suffix].concat()
}

/// Reads the columns `body, crc, created, updated, namespace, key`.
fn read_memory(row: &dyn Row) -> Result<MemoryItem, Damaged> {
    let namespace = row.text(4)?;
    let key = row.text(5)?;
    let value = row.decode(|| format!("the memory `{key}` in `{namespace}`"))?;
    Ok(MemoryItem { namespace, key, value, created: row.integer(2)?, updated: row.integer(3)? })
}
