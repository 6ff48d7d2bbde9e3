//! Reading the memory that threads share.
//!
//! A search reads the index a page at a time. Each row has its value's size, and the value itself only if it is small.
//! A large value is loaded alone, when a filter must see it or once it is known to fit in the result.

use std::collections::HashSet;
use std::ops::Range;

use osier_graph::{Failure, FailureKind, MemoryFilter, MemoryItem, MemoryQuery};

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

/// Namespaces and keys.
type Names<'a> = HashSet<(&'a str, &'a str)>;

/// The first results of a search.
pub struct MemoryPage {
    pub items: Vec<MemoryItem>,
    /// Whether it stops short of the query's `limit` because the next item would not fit.
    pub is_cut: bool,
}

/// A row of the index.
pub(super) struct Candidate {
    pub namespace: String,
    pub key: String,
    value_bytes: usize,
    /// `None` for a large value that has not been loaded.
    loaded: Option<MemoryItem>,
}

/// The part of one range of the index that a search has yet to read.
#[derive(Clone)]
pub(super) struct Cursor {
    /// The namespace and key of the first row.
    start: (Vec<u8>, Vec<u8>),
    /// The namespace that the range ends before. `None` if it has only the namespace that it starts in.
    end: Option<Vec<u8>>,
}

/// The rows that a search has chosen so far.
struct Selection<'a> {
    query: &'a MemoryQuery,
    filter: MemoryFilter,
    excluded: Option<&'a Names<'a>>,
    to_skip: u32,
    bytes_left: usize,
    chosen: Vec<Candidate>,
    is_cut: bool,
}

impl Reader {
    /// In the order of namespace, then key, unless the query has `similar_to`. Fails as `limit` if the result would
    /// pass [`MAX_RECALL_BYTES`].
    pub fn recall(&self, query: &MemoryQuery) -> Result<Vec<MemoryItem>, Failure> {
        if let Some(embeddings) = &query.similar_to {
            return self.recall_similar(query, embeddings);
        }
        let selection = self.select(query, None, None, MAX_RECALL_BYTES)?;
        if selection.is_cut {
            return Err(too_large(selection.chosen.len()));
        }
        self.load_chosen(selection.chosen)
    }

    /// As many results as fit in `max_bytes`, and at least one if there is any. It ignores `similar_to`.
    ///
    /// To go on, pass the last item's namespace and key as `after`, with no `offset` and what is left of the `limit`.
    pub fn recall_page(
        &self,
        query: &MemoryQuery,
        after: Option<(&str, &str)>,
        max_bytes: usize,
    ) -> Result<MemoryPage, Failure> {
        let Selection { chosen, is_cut, .. } = self.select(query, after, None, max_bytes)?;
        Ok(MemoryPage { items: self.load_chosen(chosen)?, is_cut })
    }

    pub(super) fn recall_except(
        &self,
        query: &MemoryQuery,
        excluded: &Names<'_>,
        max_bytes: usize,
    ) -> Result<MemoryPage, Failure> {
        let Selection { chosen, is_cut, .. } = self.select(query, None, Some(excluded), max_bytes)?;
        Ok(MemoryPage { items: self.load_chosen(chosen)?, is_cut })
    }

    fn select<'a>(
        &self,
        query: &'a MemoryQuery,
        after: Option<(&str, &str)>,
        excluded: Option<&'a Names<'a>>,
        max_bytes: usize,
    ) -> Result<Selection<'a>, Failure> {
        let mut selection = Selection {
            query,
            filter: parse_filter(query)?,
            excluded,
            to_skip: query.offset,
            bytes_left: max_bytes,
            chosen: Vec::new(),
            is_cut: false,
        };
        let keys = key_range(query);
        // The first page is enough unless a filter rejects some of it.
        let mut page_rows = query.offset.saturating_add(query.limit).min(PAGE_ROWS);
        for mut cursor in cursors(query, &keys, after) {
            while !selection.is_complete() {
                let page = self.candidates(&cursor, &keys, page_rows)?;
                let is_last_page = page.len() < page_rows as usize;
                if let Some(last) = page.last() {
                    cursor.move_past(&last.namespace, &last.key);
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
    pub(super) fn candidates(
        &self,
        cursor: &Cursor,
        keys: &Range<Vec<u8>>,
        rows: u32,
    ) -> Result<Vec<Candidate>, Failure> {
        self.check_cancelled()?;
        let (range, mut values) = cursor.condition(keys);
        values.extend_from_slice(values![now_ms(), rows]);
        // Neither backend reads a value to learn its size. SQLite would to reach the columns that follow it.
        let if_small = ["body", "crc", "created", "updated"]
            .map(|column| format!("CASE WHEN octet_length(body) <= {SMALL_VALUE_BYTES} THEN {column} END"));
        let sql = format!(
            "SELECT {}, namespace, key, octet_length(body) FROM memory
             WHERE {range} AND (expires IS NULL OR expires > ?{}) ORDER BY namespace, key LIMIT ?{}",
            if_small.join(", "),
            values.len() - 1,
            values.len()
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
    pub(super) fn load(&self, candidate: &mut Candidate) -> Result<MemoryItem, Failure> {
        if let Some(memory) = candidate.loaded.take() {
            return Ok(memory);
        }
        self.load_memory(&candidate.namespace, &candidate.key)
    }

    /// Reads a value that is known to exist.
    pub(super) fn load_memory(&self, namespace: &str, key: &str) -> Result<MemoryItem, Failure> {
        self.check_cancelled()?;
        let sql = "SELECT body, crc, created, updated, namespace, key FROM memory WHERE namespace = ? AND key = ?";
        let memory = self.connection.row(sql, values![namespace.as_bytes(), key.as_bytes()], read_memory)?;
        memory.ok_or_else(|| self.damaged("a value in memory is missing"))
    }
}

impl Cursor {
    /// The SQL that chooses its rows, and the first parameters of a statement that has it.
    pub fn condition<'a>(&'a self, keys: &'a Range<Vec<u8>>) -> (&'static str, Vec<Value<'a>>) {
        let (namespace, key) = &self.start;
        let mut values = vec![namespace[..].into(), key[..].into(), keys.end[..].into()];
        let Some(end) = &self.end else { return ("namespace = ?1 AND key >= ?2 AND key < ?3", values) };
        values.extend([end[..].into(), keys.start[..].into()]);
        ("(namespace, key) >= (?1, ?2) AND key < ?3 AND namespace < ?4 AND key >= ?5", values)
    }

    pub fn move_to(&mut self, namespace: &str, key: &str) {
        self.start = (with_suffix(namespace, b""), with_suffix(key, b""));
    }

    pub fn move_past(&mut self, namespace: &str, key: &str) {
        self.start = position_after(namespace, key);
    }
}

impl Selection<'_> {
    fn is_complete(&self) -> bool {
        self.is_cut || self.chosen.len() >= self.query.limit as usize
    }

    fn consider(&mut self, reader: &Reader, mut candidate: Candidate) -> Result<(), Failure> {
        if self.excluded.is_some_and(|names| names.contains(&(&*candidate.namespace, &*candidate.key))) {
            return Ok(());
        }
        if !self.filter.is_empty() {
            let memory = reader.load(&mut candidate)?;
            if !self.filter.accepts(&memory.value) {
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
}

pub(super) fn parse_filter(query: &MemoryQuery) -> Result<MemoryFilter, Failure> {
    let filter = query.filter.as_ref().map(MemoryFilter::parse).transpose();
    Ok(filter.map_err(|why| FailureKind::Input.because(why))?.unwrap_or_default())
}

pub(super) fn too_large(fitting: usize) -> Failure {
    FailureKind::Limit
        .because(format!(
            "the memory search size limit was passed ({}): only the first {fitting} results fit; \
         lower `limit`, and use `offset` for the rest",
            show_bytes(MAX_RECALL_BYTES),
        ))
        .under("memory search size")
}

pub(super) fn key_range(query: &MemoryQuery) -> Range<Vec<u8>> {
    match &query.key {
        Some(key) => with_suffix(key, b"")..with_suffix(key, NEXT),
        None => with_suffix(&query.prefix, b"")..with_suffix(&query.prefix, PAST),
    }
}

/// The ranges that a query covers: its own namespace, and then those below it. Others, such as `a-b` after `a`,
/// sort between the two.
pub(super) fn cursors(query: &MemoryQuery, keys: &Range<Vec<u8>>, after: Option<(&str, &str)>) -> Vec<Cursor> {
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

/// Names a damaged row so that the operator can find it. The error is logged, and a namespace or a key may be state.
pub(super) fn row_name(table: &str, crc: Option<i64>) -> String {
    match crc {
        Some(crc) => format!("the row of `{table}` whose `crc` is {crc}"),
        None => format!("a row of `{table}`"),
    }
}

/// Reads the columns `body, crc, created, updated, namespace, key`.
fn read_memory(row: &dyn Row) -> Result<MemoryItem, Damaged> {
    let namespace = row.text(4)?;
    let key = row.text(5)?;
    let value = row.decode(|| row_name("memory", row.maybe_integer(1)))?;
    Ok(MemoryItem { namespace, key, value, created: row.integer(2)?, updated: row.integer(3)?, score: None })
}
