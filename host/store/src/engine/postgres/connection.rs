//! Statements on a Postgres connection. They are pipelined, so a whole commit takes few round trips.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::error::Error;
use std::fmt::Write;
use std::pin::pin;
use std::sync::Arc;

use bytes::BytesMut;
use deadpool_postgres::{ClientWrapper, Object};
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use tokio::runtime::Runtime;
use tokio_postgres::Statement;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use super::{Postgres, fault, wait};
use crate::engine::signals::CHANNELS;
use crate::engine::{Connection, Damaged, Dialect, Done, Fault, Lock, Owner, Role, Row, Topic, Trouble, Value, values};

const DIALECT: Dialect = Dialect {
    begin_read: "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    begin_write: "BEGIN",
    list: "(SELECT unnest(?))",
    unindexed: "",
    has_dispatches: true,
};

// Advisory locks have two keys here, so none is ever an owner's, which has one. The first spells "OSI" and a letter.
pub(super) const LOCK_SCHEMA: &str = "SELECT pg_advisory_xact_lock(1330858317, 0)";
const ROLE: &str = "1330858322, 0";
const ROWS: &str = "1330858324";

/// Values share this many locks, since one transaction may write any number and a server has only so many.
const VALUE_LOCKS: u32 = 1_024;

type Answer<T> = Result<T, tokio_postgres::Error>;

pub(super) enum Client {
    Pooled(Object),
    Own(ClientWrapper),
}

pub(super) struct PostgresConnection {
    store: Arc<str>,
    sockets: &'static Runtime,
    client: Arc<Client>,
    unanswered: RefCell<VecDeque<BoxFuture<'static, Answer<u64>>>>,
    counts: RefCell<Vec<u64>>,
    role: Cell<Option<Role>>,
    has_broken: Cell<bool>,
}

impl PostgresConnection {
    pub fn new(store: &Postgres, client: Client) -> Self {
        let (unanswered, counts, role, has_broken) = Default::default();
        Self {
            store: store.name.clone(),
            sockets: store.sockets,
            client: client.into(),
            unanswered,
            counts,
            role,
            has_broken,
        }
    }

    fn prepare(&self, sql: &str, values: &[Value<'_>]) -> Result<Statement, Fault> {
        let types: Vec<_> = values.iter().map(type_of).collect();
        self.answer(self.client.get().prepare_typed_cached(&with_dollars(sql), &types))
    }

    /// The first poll of a request sends it. Answers come in order, so the earlier ones are then read first.
    fn answer<T>(&self, request: impl Future<Output = Answer<T>>) -> Result<T, Fault> {
        let mut request = pin!(request);
        let answer = match request.as_mut().now_or_never() {
            Some(Ok(answer)) => Ok(answer),
            // It may have failed only because an earlier one did.
            Some(Err(error)) => wait(self.sockets, self.catch_up()).and(Err(error)),
            None => wait(self.sockets, async {
                self.catch_up().await?;
                request.await
            }),
        };
        answer.map_err(|error| self.fault(&error))
    }

    async fn catch_up(&self) -> Answer<()> {
        for request in self.unanswered.take() {
            let count = request.await?;
            self.counts.borrow_mut().push(count);
        }
        Ok(())
    }

    fn fault(&self, error: &tokio_postgres::Error) -> Fault {
        let fault = fault(&self.store, error);
        self.has_broken.update(|earlier| earlier || fault.trouble == Trouble::Lost);
        fault
    }

    fn ask(&self, question: &str, values: &[Value<'_>]) -> Result<bool, Fault> {
        <dyn Connection>::any(self, &format!("SELECT 1 WHERE {question}"), values)
    }
}

impl Connection for PostgresConnection {
    fn name(&self) -> &str {
        &self.store
    }

    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn send(&self, sql: &str, values: &[Value<'_>]) -> Done {
        let (statement, client) = (self.prepare(sql, values)?, self.client.clone());
        let values: Vec<_> = values.iter().map(owned).collect();
        let mut request = async move { client.get().execute_raw(&statement, values).await }.boxed();
        if let Some(answer) = request.as_mut().now_or_never() {
            request = std::future::ready(answer).boxed();
        }
        self.unanswered.borrow_mut().push_back(request);
        Ok(())
    }

    fn settle(&self) -> Result<Vec<u64>, Fault> {
        wait(self.sockets, self.catch_up()).map_err(|error| self.fault(&error))?;
        Ok(self.counts.take())
    }

    fn scan(&self, sql: &str, values: &[Value<'_>], visit: &mut dyn FnMut(&dyn Row) -> Result<(), Damaged>) -> Done {
        let statement = self.prepare(sql, values)?;
        let mut rows = pin!(self.answer(self.client.get().query_raw(&statement, values))?);
        while let Some(row) = self.answer(rows.try_next())? {
            visit(&row).map_err(|Damaged(what)| Fault::damaged(&self.store, what))?;
        }
        Ok(())
    }

    /// Nobody waits for its answer: whatever is sent next comes after it.
    fn roll_back(&self) -> Done {
        self.unanswered.take();
        self.counts.take();
        self.client.get().batch_execute("ROLLBACK").now_or_never().transpose().map_err(|it| self.fault(&it))?;
        Ok(())
    }

    /// Every transaction takes its locks first and in one order, so none waits on another that waits on it.
    fn lock(&self, locks: &[Lock<'_>]) -> Done {
        let mut keys = BTreeMap::new();
        for lock in locks {
            let (key, is_shared) = match lock {
                Lock::Thread(name) | Lock::Swaps(name) => (crc32fast::hash(name.as_bytes()), false),
                Lock::Value(hash) => (1 + hash % VALUE_LOCKS, false),
                Lock::Files { is_shared } => (0, *is_shared),
            };
            *keys.entry(key as i32).or_insert(true) &= is_shared;
        }
        let keys = Vec::from_iter(keys);
        keys.chunk_by(|one, next| one.1 == next.1).try_for_each(|keys| {
            let mode = if keys[0].1 { "_shared" } else { "" };
            let sql = format!("SELECT pg_advisory_xact_lock{mode}({ROWS}, key::integer) FROM unnest(?) key");
            self.send(&sql, &[Value::List(keys.iter().map(|(key, _)| key.to_string()).collect())])
        })
    }

    /// Sent after the commit and not within it, since Postgres commits those that notify one at a time.
    fn signal(&self, topics: &[Topic]) {
        if topics.is_empty() {
            return;
        }
        let (channels, names) =
            topics.iter().map(Topic::address).map(|(at, name)| (CHANNELS[at].to_owned(), name)).unzip();
        let sql = "SELECT pg_notify(channel, name) FROM unnest(?, ?) topics (channel, name)";
        self.send(sql, &[Value::List(channels), Value::List(names)]).ok();
        self.unanswered.take();
    }

    fn is_alive(&self, owner: Owner) -> Result<bool, Fault> {
        self.ask(
            "CASE WHEN pg_try_advisory_lock_shared(?1) THEN NOT pg_advisory_unlock_shared(?1) ELSE true END",
            values![owner.0],
        )
    }

    fn set_role(&self, role: Option<Role>) -> Result<bool, Fault> {
        let mode = |role| if role == Role::Member { "_shared" } else { "" };
        if let Some(held) = self.role.take() {
            self.ask(&format!("pg_advisory_unlock{}({ROLE})", mode(held)), &[])?;
        }
        let Some(wanted) = role else { return Ok(true) };
        let is_taken = self.ask(&format!("pg_try_advisory_lock{}({ROLE})", mode(wanted)), &[])?;
        self.role.set(role.filter(|_| is_taken));
        Ok(is_taken)
    }

    fn is_lost(&self) -> bool {
        self.has_broken.get() || self.client.get().is_closed()
    }
}

impl Client {
    fn get(&self) -> &ClientWrapper {
        match self {
            Self::Pooled(client) => client,
            Self::Own(client) => client,
        }
    }
}

impl From<Object> for Client {
    fn from(client: Object) -> Self {
        Self::Pooled(client)
    }
}

impl From<ClientWrapper> for Client {
    fn from(client: ClientWrapper) -> Self {
        Self::Own(client)
    }
}

/// Turns the marks `?` and `?1` into `$1`. No statement mixes the two, or has a `?` of another meaning.
fn with_dollars(sql: &str) -> String {
    let mut parts = sql.split('?');
    let mut turned = parts.next().unwrap_or_default().to_owned();
    for (number, part) in (1..).zip(parts) {
        let is_numbered = part.starts_with(|it: char| it.is_ascii_digit());
        if is_numbered { write!(turned, "${part}") } else { write!(turned, "${number}{part}") }.ok();
    }
    turned
}

fn type_of(value: &Value<'_>) -> Type {
    match value {
        Value::Integer(_) => Type::INT8,
        Value::Text(_) => Type::TEXT,
        Value::Bytes(_) => Type::BYTEA,
        Value::List(_) => Type::TEXT_ARRAY,
    }
}

fn owned(value: &Value<'_>) -> Value<'static> {
    match value.clone() {
        Value::Integer(number) => Value::Integer(number),
        Value::Text(text) => Value::Text(text.map(|text| text.into_owned().into())),
        Value::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
        Value::List(texts) => Value::List(texts),
    }
}

/// Postgres refuses NUL in text. JSON escapes it and no stored name has a control character, so one can only be in a
/// name that is looked up, which must simply not be found.
fn without_nul(text: &str) -> Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "\u{1}").into() } else { text.into() }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        match self {
            Self::Integer(number) => number.to_sql(kind, out),
            Self::Text(text) => text.as_deref().map(without_nul).to_sql(kind, out),
            Self::Bytes(bytes) => bytes.to_sql(kind, out),
            Self::List(texts) => Vec::from_iter(texts.iter().map(|text| without_nul(text))).to_sql(kind, out),
        }
    }

    /// Each statement is prepared with the types of its values.
    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// A column's bytes, whether it is text or not.
struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self(raw))
    }

    fn accepts(kind: &Type) -> bool {
        [Type::TEXT, Type::BYTEA].contains(kind)
    }
}

impl Row for tokio_postgres::Row {
    fn maybe_integer(&self, column: usize) -> Option<i64> {
        self.try_get(column).ok()?
    }

    fn maybe_bytes(&self, column: usize) -> Option<&[u8]> {
        self.try_get::<_, Option<Raw<'_>>>(column).ok()?.map(|raw| raw.0)
    }
}
