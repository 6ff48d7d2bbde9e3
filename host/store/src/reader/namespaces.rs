//! Listing the namespaces of memory.

use std::collections::BTreeSet;

use osier_graph::{Failure, FailureKind};

use super::memory::{MAX_RECALL_BYTES, NEXT, PAGE_ROWS, PAST, PAST_CHILDREN, with_suffix};
use super::{Reader, show_bytes};
use crate::backend::values;
use crate::now_ms;

/// Which namespaces to list. In `prefix` and `suffix`, the segment `*` matches any.
#[derive(Clone, Debug, Default)]
pub struct NamespaceQuery {
    pub prefix: Vec<String>,
    pub suffix: Vec<String>,
    /// How many of the first segments the caller is not shown, and `suffix` so does not match.
    pub hidden_depth: usize,
    /// A deeper namespace is listed as its first so many segments.
    pub max_depth: Option<usize>,
    pub limit: u32,
    pub offset: u32,
}

/// The smallest namespaces seen so far, by segments. The index has another order: `a-b` comes before `a/b` there.
struct Smallest {
    /// With NUL in place of `/`, which makes byte order the order of segments.
    names: BTreeSet<String>,
    capacity: usize,
    bytes: usize,
}

impl Reader {
    /// The namespaces that hold a value, with their segments joined by `/`, in the order of their segments.
    pub fn namespaces(&self, query: &NamespaceQuery) -> Result<Vec<String>, Failure> {
        let fixed: Vec<_> = query.prefix.iter().map(String::as_str).take_while(|segment| *segment != "*").collect();
        let mut start = with_suffix(&fixed.join("/"), b"");
        let end = if fixed.is_empty() { PAST.to_vec() } else { with_suffix(&fixed.join("/"), PAST_CHILDREN) };
        let capacity = query.offset as usize + query.limit as usize;
        let mut smallest = Smallest { names: BTreeSet::new(), capacity, bytes: 0 };

        // Each page starts after the last namespace of the one before, and so skips the rest of a large one.
        let sql =
            "SELECT namespace FROM memory WHERE namespace >= ? AND namespace < ? AND (expires IS NULL OR expires > ?)
                   ORDER BY namespace LIMIT ?";
        while !smallest.is_final_at(&start) {
            self.check_cancelled()?;
            let page =
                self.connection.rows(sql, values![&start[..], &end[..], now_ms(), PAGE_ROWS], |row| row.text(0))?;
            for namespace in page.iter().filter(|namespace| query.matches(namespace)) {
                let segments: Vec<_> = namespace.split('/').take(query.max_depth.unwrap_or(usize::MAX)).collect();
                smallest.add(segments.join("\0"))?;
            }
            match page.last() {
                Some(last) if page.len() == PAGE_ROWS as usize => start = with_suffix(last, NEXT),
                _ => break,
            }
        }
        Ok(smallest.names.iter().skip(query.offset as usize).map(|name| name.replace('\0', "/")).collect())
    }
}

impl NamespaceQuery {
    fn matches(&self, namespace: &str) -> bool {
        let fits = |(wanted, segment): (&String, &str)| wanted == "*" || wanted == segment;
        namespace.split('/').count() >= self.prefix.len().max(self.hidden_depth + self.suffix.len())
            && self.prefix.iter().zip(namespace.split('/')).all(fits)
            && self.suffix.iter().rev().zip(namespace.rsplit('/')).all(fits)
    }
}

impl Smallest {
    fn add(&mut self, name: String) -> Result<(), Failure> {
        let bytes = size_of::<String>() + name.len();
        if self.names.insert(name) {
            self.bytes += bytes;
        }
        if self.names.len() > self.capacity
            && let Some(largest) = self.names.pop_last()
        {
            self.bytes -= size_of::<String>() + largest.len();
        }
        if self.bytes > MAX_RECALL_BYTES {
            let limit = show_bytes(MAX_RECALL_BYTES);
            return Err(FailureKind::Limit.because(format!(
                "the namespace list size limit was passed ({limit}, counting those that `offset` skips); give a `prefix`"
            )));
        }
        Ok(())
    }

    /// Whether no namespace from `position` on in the index could be among the smallest.
    fn is_final_at(&self, position: &[u8]) -> bool {
        if self.names.len() < self.capacity {
            return false;
        }
        let Some(largest) = self.names.last() else { return true };
        let largest = largest.replace('\0', "/");
        // A later namespace can be smaller only by having `/` where this one has a byte that is less than `/`.
        match largest.find(|character| character < '/') {
            Some(index) => *position >= *with_suffix(&largest[..index], PAST_CHILDREN),
            None => position > largest.as_bytes(),
        }
    }
}
