//! Statements on a Postgres connection. They are pipelined, so a whole commit takes few round trips.
//!
//! The client sends a request when its future is first polled, and the answers come in the order of the requests.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Deref;
use std::pin::{Pin, pin};
use std::sync::Arc;

use deadpool::managed::Object;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use tokio::runtime::Runtime;
use tokio_postgres::{RowStream, Statement};
use tokio_util::sync::CancellationToken;

use super::address::Address;
use super::pool::{Connector, PreparedClient};
use super::value::{type_of, with_dollars};
use super::{Postgres, classify, wait_unless_cancelled};
use crate::backend::{Connection, Dialect, Lock, Owner, Role, Row, StoreError, StoreErrorKind, Topic, Value, values};

const DIALECT: Dialect = Dialect {
    begin_read: "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    begin_write: "BEGIN",
    list: "(SELECT unnest(?) AS value)",
    unindexed: "",
    // Postgres reads the whole of each side of an `INTERSECT`. It merges this form, and can stop at a `LIMIT`.
    intersect: |select, count, order| {
        let sides = vec![format!("({select} ORDER BY {order})"); count].join(" UNION ALL ");
        format!(
            "SELECT since, thread FROM ({sides}) sides GROUP BY since, thread HAVING count(*) = {count} ORDER BY {order}"
        )
    },
    columns: "SELECT table_name::text, column_name::text, data_type::text FROM information_schema.columns
              WHERE table_schema = 'osier' ORDER BY table_name, ordinal_position",
    size: "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
           WHERE relnamespace = 'osier'::regnamespace AND relkind = 'r'",
    as_given: "OVERRIDING SYSTEM VALUE",
    after_copy: Some(
        "SELECT setval(pg_get_serial_sequence('notes', 'seq'), greatest(1, max(seq)))
         FROM (SELECT seq FROM notes UNION ALL SELECT seq FROM deleted_notes) copied",
    ),
    has_dispatches: true,
};

// These advisory locks have two keys, the first of which spells "OSI" and a letter. An owner's lock has one key, so
// it can never be one of them.
pub(super) const LOCK_SCHEMA: &str = "SELECT pg_advisory_xact_lock(1330858317, 0)";
pub(super) const ROLE_LOCK: &str = "1330858322, 0";
const ROW_LOCKS: &str = "1330858324";

/// Values share this many locks, since one transaction may write any number of values and a server has few locks.
const VALUE_LOCKS: u32 = 1_024;
/// When a scan stops early, this much of the rest is read and dropped. Past it, a new connection is cheaper.
const MAX_DISCARDED_BYTES: usize = 4 << 20;

type Answer<T> = Result<T, tokio_postgres::Error>;

pub(super) enum Checkout {
    /// It goes back to the pool when it is dropped.
    Pooled(Object<Connector>),
    Detached(PreparedClient),
}

pub(super) struct PostgresConnection {
    address: Arc<Address>,
    sockets: &'static Runtime,
    checkout: Arc<Checkout>,
    cancel: Option<CancellationToken>,
    /// The statements that have been sent, and whose answers have not been read.
    unanswered: RefCell<VecDeque<BoxFuture<'static, Answer<u64>>>>,
    /// How many rows each statement since the last `settle` changed or found.
    row_counts: RefCell<Vec<u64>>,
    role: Cell<Option<Role>>,
    has_broken: Cell<bool>,
}

impl PostgresConnection {
    pub fn new(store: &Postgres, checkout: Checkout, cancel: Option<CancellationToken>) -> Self {
        Self {
            address: store.address.clone(),
            sockets: store.sockets,
            checkout: Arc::new(checkout),
            cancel,
            unanswered: RefCell::default(),
            row_counts: RefCell::default(),
            role: Cell::new(None),
            has_broken: Cell::new(false),
        }
    }

    fn prepare(&self, sql: &str, values: &[Value<'_>]) -> Result<Statement, StoreError> {
        let types: Vec<_> = values.iter().map(type_of).collect();
        self.answer(self.checkout.client.prepare_typed_cached(&with_dollars(sql), &types))
    }

    /// Sends `request` and waits for its answer, reading those of earlier statements first.
    fn answer<T>(&self, request: impl Future<Output = Answer<T>>) -> Result<T, StoreError> {
        let mut request = pin!(request);
        match request.as_mut().now_or_never() {
            Some(Ok(answer)) => Ok(answer),
            // It may have failed only because an earlier statement did, whose error is then the one to report.
            Some(Err(error)) => {
                self.wait(self.read_answers())?;
                Err(self.failed(&error))
            }
            None => self.wait(async {
                self.read_answers().await?;
                request.await
            }),
        }
    }

    async fn read_answers(&self) -> Answer<()> {
        for request in self.unanswered.take() {
            let rows = request.await?;
            self.row_counts.borrow_mut().push(rows);
        }
        Ok(())
    }

    fn wait<T>(&self, work: impl Future<Output = Answer<T>>) -> Result<T, StoreError> {
        match wait_unless_cancelled(self.sockets, self.cancel.as_ref(), work) {
            Ok(answer) => answer.map_err(|error| self.failed(&error)),
            Err(cancelled) => {
                self.checkout.abandon(self.sockets);
                Err(cancelled)
            }
        }
    }

    fn failed(&self, error: &tokio_postgres::Error) -> StoreError {
        let error = classify(self.name(), error);
        if error.kind == StoreErrorKind::ConnectionLost {
            self.has_broken.set(true);
        }
        error
    }

    /// Keeps the rows that nobody wants from holding up the connection's next user.
    fn discard(&self, mut rows: Pin<&mut RowStream>) {
        let mut bytes = 0;
        while bytes <= MAX_DISCARDED_BYTES {
            match self.answer(rows.try_next()) {
                Ok(Some(row)) => bytes += row.size(),
                // The scan already has an error to report.
                Ok(None) | Err(_) => return,
            }
        }
        self.checkout.abandon(self.sockets);
    }

    fn is_true(&self, condition: &str, values: &[Value<'_>]) -> Result<bool, StoreError> {
        <dyn Connection>::any(self, &format!("SELECT 1 WHERE {condition}"), values)
    }
}

impl Connection for PostgresConnection {
    fn name(&self) -> &str {
        &self.address.name
    }

    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn send(&self, sql: &str, values: &[Value<'_>]) -> Result<(), StoreError> {
        let statement = self.prepare(sql, values)?;
        let checkout = self.checkout.clone();
        let values: Vec<_> = values.iter().map(Value::to_owned_value).collect();
        let mut request = async move { checkout.client.execute_raw(&statement, values).await }.boxed();
        if let Some(answer) = request.as_mut().now_or_never() {
            request = std::future::ready(answer).boxed();
        }
        self.unanswered.borrow_mut().push_back(request);
        Ok(())
    }

    fn settle(&self) -> Result<Vec<u64>, StoreError> {
        self.wait(self.read_answers())?;
        Ok(self.row_counts.take())
    }

    fn scan(
        &self,
        sql: &str,
        values: &[Value<'_>],
        visit: &mut dyn FnMut(&dyn Row) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let statement = self.prepare(sql, values)?;
        let mut rows = pin!(self.answer(self.checkout.client.query_raw(&statement, values))?);
        while let Some(row) = self.answer(rows.try_next())? {
            if let Err(error) = visit(&row) {
                self.discard(rows);
                return Err(error);
            }
        }
        Ok(())
    }

    /// Its answer is not waited for, since whatever is sent next runs after it.
    fn roll_back(&self) -> Result<(), StoreError> {
        self.unanswered.take();
        self.row_counts.take();
        match self.checkout.client.batch_execute("ROLLBACK").now_or_never() {
            Some(Err(error)) => Err(self.failed(&error)),
            Some(Ok(())) | None => Ok(()),
        }
    }

    /// Every transaction takes all its locks first, in the order of their keys, so there are no deadlocks.
    fn lock(&self, locks: &[Lock<'_>]) -> Result<(), StoreError> {
        let mut is_shared_by_key = BTreeMap::new();
        for lock in locks {
            let (key, is_shared) = match lock {
                Lock::Thread(name) | Lock::Swaps(name) => (crc32fast::hash(name.as_bytes()), false),
                Lock::Value(hash) => (1 + hash % VALUE_LOCKS, false),
                Lock::Files { is_shared } => (0, *is_shared),
            };
            *is_shared_by_key.entry(key as i32).or_insert(true) &= is_shared;
        }
        let locks = Vec::from_iter(is_shared_by_key);
        for same_mode in locks.chunk_by(|(_, is_shared), (_, next_is_shared)| is_shared == next_is_shared) {
            let (_, is_shared) = same_mode[0];
            let mode = if is_shared { "_shared" } else { "" };
            let sql = format!("SELECT pg_advisory_xact_lock{mode}({ROW_LOCKS}, key::integer) FROM unnest(?) key");
            self.send(&sql, &[Value::List(same_mode.iter().map(|(key, _)| key.to_string()).collect())])?;
        }
        Ok(())
    }

    /// Sent after the commit and not within it, since Postgres commits transactions that notify one at a time.
    fn signal(&self, topics: &[Topic]) {
        if topics.is_empty() {
            return;
        }
        let channels = topics.iter().map(|topic| topic.channel().name().to_owned()).collect();
        let payloads = topics.iter().map(Topic::payload).collect();
        let sql = "SELECT pg_notify(channel, name) FROM unnest(?, ?) topics (channel, name)";
        if let Err(error) = self.send(sql, &[Value::List(channels), Value::List(payloads)]) {
            tracing::debug!("a signal was not sent: {}", error.failure.message);
        }
        self.unanswered.take();
    }

    fn is_alive(&self, owner: Owner) -> Result<bool, StoreError> {
        let is_locked =
            "CASE WHEN pg_try_advisory_lock_shared(?1) THEN NOT pg_advisory_unlock_shared(?1) ELSE true END";
        self.is_true(is_locked, values![owner.0])
    }

    fn set_role(&self, role: Option<Role>) -> Result<bool, StoreError> {
        let mode = |role| if role == Role::Member { "_shared" } else { "" };
        if let Some(held) = self.role.take() {
            self.is_true(&format!("pg_advisory_unlock{}({ROLE_LOCK})", mode(held)), &[])?;
        }
        let Some(wanted) = role else { return Ok(true) };
        let is_granted = self.is_true(&format!("pg_try_advisory_lock{}({ROLE_LOCK})", mode(wanted)), &[])?;
        if is_granted {
            self.role.set(role);
        }
        Ok(is_granted)
    }

    fn is_lost(&self) -> bool {
        let is_closed = self.has_broken.get() || self.checkout.client.is_closed();
        // A reader's connection is abandoned on purpose, and its read is not to be repeated.
        match &*self.checkout {
            Checkout::Pooled(client) => is_closed && !client.is_abandoned(),
            Checkout::Detached(client) => is_closed || client.is_abandoned(),
        }
    }
}

impl Deref for Checkout {
    type Target = PreparedClient;

    fn deref(&self) -> &PreparedClient {
        match self {
            Self::Pooled(client) => client,
            Self::Detached(client) => client,
        }
    }
}
