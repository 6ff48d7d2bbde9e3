//! Searching memory by meaning.
//!
//! Vectors are stored in the order of their namespaces, and a search streams just those of its own past the query,
//! keeping the best so far. So it is exact under any filter, sees one snapshot whichever process wrote it, and holds
//! only the names of its results. Its time grows with the number of values in the namespace.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use osier_graph::{Embeddings, Failure, FailureKind, MemoryFilter, MemoryItem, MemoryQuery};

use super::Reader;
use super::memory::{Cursor, PAGE_ROWS, cursors, key_range, parse_filter, too_large};
use crate::backend::{Damaged, Row, values};
use crate::vectors::UnitVector;
use crate::{MAX_RECALL_BYTES, now_ms};

/// The most that `offset` and `limit` may add up to.
const MAX_RANKED: usize = 10_000;
/// How many values one statement scores.
const SCAN_ROWS: u32 = 4_096;
/// How many of them are loaded one by one for a filter. Past that, reading them all in order is cheaper.
const MAX_LOOKUPS: usize = 64;

/// A result of a search by meaning, without its value.
#[derive(PartialEq)]
struct Ranked {
    score: f32,
    namespace: String,
    key: String,
    /// The model and dimensions of its vectors, if they are not the query's. It then outranks all others, and fails
    /// the search if it passes the filter.
    other_model: Option<(String, i64)>,
}

/// The best results so far.
struct Ranking<'a> {
    reader: &'a Reader,
    model: &'a str,
    query: UnitVector,
    filter: MemoryFilter,
    keys: Range<Vec<u8>>,
    size: usize,
    /// Whether the filter has refused so many values that loading them one by one is no longer worth trying.
    is_filter_narrow: bool,
    /// The worst is on top.
    best: BinaryHeap<Ranked>,
}

impl Reader {
    /// The nearest values first, and then those that have no vector, in the order of namespace and key.
    pub(super) fn recall_similar(&self, query: &MemoryQuery, to: &Embeddings) -> Result<Vec<MemoryItem>, Failure> {
        let (offset, limit) = (query.offset as usize, query.limit as usize);
        if offset + limit > MAX_RANKED {
            let why = format!("with `query`, `offset` and `limit` may add up to at most {MAX_RANKED}");
            return Err(FailureKind::Input.because(why));
        }
        let ranked = self.rank(query, to)?;

        let mut items = Vec::new();
        let mut bytes_left = MAX_RECALL_BYTES;
        for Ranked { score, namespace, key, .. } in ranked.iter().skip(offset) {
            let item = self.load_memory(namespace, key)?;
            let bytes = namespace.len() + key.len() + item.value.text().len();
            if bytes > bytes_left && !items.is_empty() {
                return Err(too_large(items.len()));
            }
            self.charge(bytes)?;
            bytes_left = bytes_left.saturating_sub(bytes);
            items.push(MemoryItem { score: Some(*score), ..item });
        }

        if items.len() < limit {
            // Every value that has a vector and passes the filter is in the ranking, since it has room to spare.
            let rest = MemoryQuery {
                offset: offset.saturating_sub(ranked.len()) as u32,
                limit: (limit - items.len()) as u32,
                ..query.clone()
            };
            let excluded = ranked.iter().map(|ranked| (&*ranked.namespace, &*ranked.key)).collect();
            let page = self.recall_except(&rest, &excluded, bytes_left)?;
            items.extend(page.items);
            if page.is_cut {
                return Err(too_large(items.len()));
            }
        }
        Ok(items)
    }

    /// The `offset + limit` nearest values that pass the filter, in order.
    fn rank(&self, query: &MemoryQuery, to: &Embeddings) -> Result<Vec<Ranked>, Failure> {
        let mut ranking = Ranking {
            reader: self,
            model: &to.model,
            query: UnitVector::new(to.vectors.first().map_or(&[], Vec::as_slice)),
            filter: parse_filter(query)?,
            keys: key_range(query),
            size: query.offset as usize + query.limit as usize,
            is_filter_narrow: false,
            best: BinaryHeap::new(),
        };
        for first in cursors(query, &ranking.keys, None) {
            let mut next = Some(first);
            while let Some(cursor) = next {
                let (contenders, rest) = ranking.score_page(&cursor)?;
                ranking.admit(contenders, cursor)?;
                next = rest;
            }
        }
        Ok(ranking.best.into_sorted_vec())
    }
}

impl Ranking<'_> {
    /// Returns the values that are near enough to enter the ranking, and where the next page starts.
    ///
    /// The rows are not charged to the read limits, since no vector is kept.
    fn score_page(&self, cursor: &Cursor) -> Result<(Vec<Ranked>, Option<Cursor>), Failure> {
        self.reader.check_cancelled()?;
        let (range, mut values) = cursor.condition(&self.keys);
        values.extend_from_slice(values![now_ms()]);
        let sql = format!(
            "SELECT namespace, key, model, dims, crc, vectors FROM memory_vectors
             WHERE {range} AND (expires IS NULL OR expires > ?{}) ORDER BY namespace, key LIMIT {SCAN_ROWS}",
            values.len()
        );
        let mut contenders = Vec::new();
        let mut rest = None;
        let mut rows = 0;
        let mut visit = |row: &dyn Row| {
            contenders.extend(self.score(row)?);
            rows += 1;
            if rows == SCAN_ROWS {
                rest.insert(cursor.clone()).move_past(&row.text(0)?, &row.text(1)?);
            }
            Ok(())
        };
        let damaged = |Damaged(what)| self.reader.damaged(&what).into();
        self.reader.connection.scan(&sql, &values, &mut |row| visit(row).map_err(damaged))?;
        Ok((contenders, rest))
    }

    /// `None` if the row is too far away to enter the ranking.
    fn score(&self, row: &dyn Row) -> Result<Option<Ranked>, Damaged> {
        let vectors = row.maybe_bytes(5).unwrap_or_default();
        if row.maybe_integer(4) != Some(crc32fast::hash(vectors).into()) {
            let name = super::memory::row_name("memory_vectors", row.maybe_integer(4));
            return Err(Damaged(format!("{name} does not match its checksum")));
        }
        let dims = row.integer(3)?;
        let is_comparable = row.maybe_bytes(2) == Some(self.model.as_bytes()) && dims == self.query.dims() as i64;
        let score = if is_comparable { self.query.best_cosine(vectors) } else { f32::INFINITY };
        if !self.has_room_for(score) {
            return Ok(None);
        }
        let other_model = if is_comparable { None } else { Some((row.text(2)?, dims)) };
        Ok(Some(Ranked { score, namespace: row.text(0)?, key: row.text(1)?, other_model }))
    }

    /// Adds those of one page's contenders that pass the filter. The nearest go first, which spares loading most.
    fn admit(&mut self, mut contenders: Vec<Ranked>, page: Cursor) -> Result<(), Failure> {
        contenders.sort_unstable();
        let mut lookups_left = if self.is_filter_narrow && contenders.len() > MAX_LOOKUPS { 0 } else { MAX_LOOKUPS };
        let mut contenders = contenders.into_iter();
        while lookups_left > 0 {
            let Some(ranked) = contenders.next().filter(|ranked| self.has_room_for(ranked.score)) else {
                return Ok(());
            };
            if !self.filter.is_empty() {
                lookups_left -= 1;
                if !self.filter.accepts(&self.reader.load_memory(&ranked.namespace, &ranked.key)?.value) {
                    continue;
                }
            }
            self.add(ranked)?;
        }
        self.is_filter_narrow = true;
        let left = contenders.filter(|ranked| self.has_room_for(ranked.score));
        self.admit_in_order(left.map(|it| ((it.namespace.clone(), it.key.clone()), it)).collect(), page)
    }

    /// Filters contenders by reading through the values that lie among them.
    fn admit_in_order(
        &mut self,
        mut contenders: BTreeMap<(String, String), Ranked>,
        mut cursor: Cursor,
    ) -> Result<(), Failure> {
        while let Some(((namespace, key), _)) = contenders.first_key_value() {
            cursor.move_to(namespace, key);
            let page = self.reader.candidates(&cursor, &self.keys, PAGE_ROWS)?;
            let Some(last) = page.last().map(|last| (last.namespace.clone(), last.key.clone())) else { break };
            for mut candidate in page {
                if let Some(ranked) = contenders.remove(&(candidate.namespace.clone(), candidate.key.clone()))
                    && self.has_room_for(ranked.score)
                    && self.filter.accepts(&self.reader.load(&mut candidate)?.value)
                {
                    self.add(ranked)?;
                }
            }
            // Any that were passed over have expired since they were scored.
            contenders = contenders.split_off(&last);
        }
        Ok(())
    }

    fn has_room_for(&self, score: f32) -> bool {
        self.best.len() < self.size || self.best.peek().is_some_and(|worst| score >= worst.score)
    }

    fn add(&mut self, ranked: Ranked) -> Result<(), Failure> {
        if let Ranked { namespace, key, other_model: Some((model, dims)), .. } = &ranked {
            return Err(FailureKind::Input.because(format!(
                "the memory `{key}` in `{namespace}` was embedded by `{model}` in {dims} dimensions, and the query by \
                 `{}` in {}, so they cannot be compared; set `[memory.index]` back, or put the values again",
                self.model,
                self.query.dims(),
            )));
        }
        self.best.push(ranked);
        if self.best.len() > self.size {
            self.best.pop();
        }
        Ok(())
    }
}

impl Eq for Ranked {}

/// The better result comes first. Ties go by name, so that pages of one search never overlap.
impl Ord for Ranked {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_name = || (&self.namespace, &self.key).cmp(&(&other.namespace, &other.key));
        other.score.partial_cmp(&self.score).unwrap_or(Ordering::Equal).then_with(by_name)
    }
}

impl PartialOrd for Ranked {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
