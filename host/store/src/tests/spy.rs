//! A real database behind a layer that records what passes, and can hold up or break a commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::backend::{
    Backend, Connection, Dialect, Lock, Owner, Role, Row, Signals, StoreError, StoreErrorKind, Topic, Value,
};

/// Runs in place of a commit, and is given the real connection.
type CommitHook = Box<dyn FnOnce(&(dyn Connection + 'static)) -> Result<(), StoreError> + Send>;

#[derive(Default)]
pub struct Spy {
    /// Every statement, with its parameters.
    pub statements: Mutex<Vec<(String, Vec<Value<'static>>)>>,
    /// The size of all the rows that have been read.
    pub bytes_read: AtomicUsize,
    next_commit: Mutex<Option<CommitHook>>,
}

pub struct Spied<T> {
    pub inner: T,
    pub spy: Arc<Spy>,
}

impl Spy {
    pub fn on_next_commit(
        &self,
        hook: impl FnOnce(&(dyn Connection + 'static)) -> Result<(), StoreError> + Send + 'static,
    ) {
        *self.next_commit.lock() = Some(Box::new(hook));
    }

    /// Breaks the connection during the next commit, either after it has held or before.
    pub fn lose_next_commit(&self, has_held: bool) {
        self.on_next_commit(move |connection| {
            if has_held { connection.commit() } else { connection.roll_back() }?;
            Err(StoreError::new(StoreErrorKind::ConnectionLost, "the connection broke"))
        });
    }

    /// How many statements began with `text`.
    pub fn count(&self, text: &str) -> usize {
        self.statements.lock().iter().filter(|(sql, _)| sql.starts_with(text)).count()
    }

    fn record(&self, sql: &str, values: &[Value<'_>]) {
        self.statements.lock().push((sql.to_owned(), values.iter().map(Value::to_owned_value).collect()));
    }
}

impl Backend for Spied<Arc<dyn Backend>> {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn reader(&self, cancel: Option<&CancellationToken>) -> Result<Box<dyn Connection>, StoreError> {
        Ok(Box::new(Spied { inner: self.inner.reader(cancel)?, spy: self.spy.clone() }))
    }

    fn writer(&self, owner: Owner) -> Result<Box<dyn Connection>, StoreError> {
        Ok(Box::new(Spied { inner: self.inner.writer(owner)?, spy: self.spy.clone() }))
    }

    fn shrink(&self, thorough: bool) -> Result<(), StoreError> {
        self.inner.shrink(thorough)
    }

    fn is_shared(&self) -> bool {
        self.inner.is_shared()
    }

    fn signals(&self) -> Option<Signals> {
        self.inner.signals()
    }
}

impl Connection for Spied<Box<dyn Connection>> {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn dialect(&self) -> &'static Dialect {
        self.inner.dialect()
    }

    fn send(&self, sql: &str, values: &[Value<'_>]) -> Result<(), StoreError> {
        self.spy.record(sql, values);
        let hook = self.spy.next_commit.lock().take_if(|_| sql == "COMMIT");
        match hook {
            Some(hook) => hook(&*self.inner),
            None => self.inner.send(sql, values),
        }
    }

    fn settle(&self) -> Result<Vec<u64>, StoreError> {
        self.inner.settle()
    }

    fn scan(
        &self,
        sql: &str,
        values: &[Value<'_>],
        visit: &mut dyn FnMut(&dyn Row) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        self.spy.record(sql, values);
        self.inner.scan(sql, values, &mut |row| {
            self.spy.bytes_read.fetch_add(row.size(), Ordering::Relaxed);
            visit(row)
        })
    }

    fn roll_back(&self) -> Result<(), StoreError> {
        self.inner.roll_back()
    }

    fn lock(&self, locks: &[Lock<'_>]) -> Result<(), StoreError> {
        self.inner.lock(locks)
    }

    fn signal(&self, topics: &[Topic]) {
        self.inner.signal(topics);
    }

    fn is_alive(&self, owner: Owner) -> Result<bool, StoreError> {
        self.inner.is_alive(owner)
    }

    fn set_role(&self, role: Option<Role>) -> Result<bool, StoreError> {
        self.inner.set_role(role)
    }

    fn is_lost(&self) -> bool {
        self.inner.is_lost()
    }
}
