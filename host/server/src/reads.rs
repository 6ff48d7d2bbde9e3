//! Reading the store for clients, in bounded memory and off the async workers.
//!
//! A read runs on a blocking thread and writes its JSON into a [`ReplyWriter`]. It is first tried in the *small* lane,
//! which stops it once it has loaded or written a few megabytes. It then runs again in the *large* lane, which has
//! only two slots. So large reads never run many at once, and small ones never queue behind them. The bytes of a reply
//! stay charged to their lane until the socket has taken them.
//!
//! A list is sent a page at a time. Each page is a read of its own that starts from a cursor, and is made only when
//! the client has taken the page before. So a slow client holds no transaction, connection or slot, and nothing more
//! is read for a client that has left.

use std::io;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use osier::catalog::{ReadLimits, ThreadKey};
use osier::graph::log_targets::FAILURE_MESSAGES;
use osier::{CancellationToken, Json, ThreadSummary};
use serde::Serialize;
use tokio::sync::Semaphore;

use crate::app::App;
use crate::budget::{ByteBudget, Charge};
use crate::error::{ApiError, Result};
use crate::users::Caller;
use crate::wire::selected;

/// The most that a reply, or one page of a list, may have.
const MAX_REPLY_MIB: usize = 128;

#[derive(Clone)]
pub struct Reads(Arc<Lanes>);

struct Lanes {
    app: Arc<App>,
    small: Lane,
    large: Lane,
}

struct Lane {
    slots: Arc<Semaphore>,
    /// For replies that clients have not yet taken.
    unsent: ByteBudget,
    /// The most that one read may load from the store.
    max_loaded_bytes: usize,
    max_written_bytes: usize,
    /// A page of a list ends once it is this long.
    page_bytes: usize,
}

/// Collects the JSON of one reply, or of one page of a list.
pub struct ReplyWriter {
    buffer: LimitedBuffer,
    page_bytes: usize,
    /// Whether the reply already has an item, in this page or an earlier one.
    has_items: bool,
}

struct LimitedBuffer {
    bytes: Vec<u8>,
    limit: usize,
    is_exceeded: bool,
}

/// How far a list has come.
#[derive(Clone)]
struct Progress<C> {
    cursor: C,
    has_items: bool,
    is_large: bool,
}

struct ChargedBytes {
    bytes: Vec<u8>,
    _charge: Charge,
}

impl Reads {
    pub fn new(app: Arc<App>) -> Self {
        let small = Lane {
            slots: Arc::new(Semaphore::new(8)),
            unsent: ByteBudget::new(32 << 20),
            max_loaded_bytes: 2 << 20,
            max_written_bytes: 2 << 20,
            page_bytes: 256 << 10,
        };
        let large = Lane {
            slots: Arc::new(Semaphore::new(2)),
            unsent: ByteBudget::new(96 << 20),
            // A read may go through a whole thread, but it holds only a state and a page of checkpoints at a time.
            max_loaded_bytes: usize::MAX,
            max_written_bytes: MAX_REPLY_MIB << 20,
            page_bytes: 4 << 20,
        };
        Self(Arc::new(Lanes { app, small, large }))
    }

    /// Runs a read whose result is not itself the reply. `read` may run twice.
    pub async fn load<T: Send + 'static>(&self, read: impl Fn(&App) -> Result<T> + Send + Sync + 'static) -> Result<T> {
        let (loaded, _, _) = self.run(false, Arc::new(move |app: &App, _: &mut ReplyWriter| read(app))).await?;
        Ok(loaded)
    }

    /// The thread of this name, without its state.
    pub async fn thread(&self, caller: &Caller, name: &str) -> Result<ThreadSummary> {
        let (caller, name) = (caller.clone(), name.to_owned());
        self.load(move |app| app.thread(&caller, &name)).await
    }

    /// See [`App::may_use`].
    pub async fn may_use(&self, caller: &Caller, name: &str) -> Result<bool> {
        if caller.user().is_none() {
            return Ok(true);
        }
        let (caller, name) = (caller.clone(), name.to_owned());
        self.load(move |app| app.may_use(&caller, &name)).await
    }

    /// Replies with the one value that `read` writes. `read` may run twice.
    pub async fn reply(
        &self,
        read: impl Fn(&App, &mut ReplyWriter) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Response> {
        Ok(json_response(self.bytes(read).await?.into()))
    }

    /// What `read` writes, which stays charged until it is dropped. `read` may run twice.
    pub async fn bytes(
        &self,
        read: impl Fn(&App, &mut ReplyWriter) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Bytes> {
        let ((), bytes, _) = self.run(false, Arc::new(read)).await?;
        Ok(bytes)
    }

    /// Replies with a list. `read_page` writes the items from a cursor on until the writer [is
    /// full](ReplyWriter::is_full), and returns the cursor to go on from, or `None` at the end.
    pub async fn list<C, F>(&self, first: C, read_page: F) -> Result<Response>
    where
        C: Clone + Send + Sync + 'static,
        F: Fn(&App, C, &mut ReplyWriter) -> Result<Option<C>> + Send + Sync + 'static,
    {
        self.list_between("[".to_owned(), "]", first, read_page).await
    }

    /// As [`Reads::list`], for a list that is the last field of an object. `others` has the fields before it.
    pub async fn list_field<C, F>(&self, others: &Json, name: &str, first: C, read_page: F) -> Result<Response>
    where
        C: Clone + Send + Sync + 'static,
        F: Fn(&App, C, &mut ReplyWriter) -> Result<Option<C>> + Send + Sync + 'static,
    {
        let unclosed = others.text().strip_suffix('}').ok_or_else(|| ApiError::internal("a reply is not an object"))?;
        let comma = if unclosed == "{" { "" } else { "," };
        self.list_between(format!("{unclosed}{comma}{}:[", Json::of(name)), "]}", first, read_page).await
    }

    async fn list_between<C, F>(
        &self,
        opening: String,
        closing: &'static str,
        first: C,
        read_page: F,
    ) -> Result<Response>
    where
        C: Clone + Send + Sync + 'static,
        F: Fn(&App, C, &mut ReplyWriter) -> Result<Option<C>> + Send + Sync + 'static,
    {
        let read_page = Arc::new(read_page);
        // Read before the status is sent, so that a request that cannot be answered gets a proper error.
        let start = Progress { cursor: first, has_items: false, is_large: false };
        let (first_page, progress) = self.page(start, opening, closing, read_page.clone()).await?;
        if progress.is_none() {
            return Ok(json_response(first_page.into()));
        }
        let reads = self.clone();
        let later_pages = stream::try_unfold(progress, move |progress| {
            let reads = reads.clone();
            let read_page = read_page.clone();
            async move {
                let Some(progress) = progress else { return Ok(None) };
                // An error breaks the connection, so the client cannot take what it has for the whole list.
                reads.page(progress, String::new(), closing, read_page).await.map(Some).map_err(|error| {
                    tracing::warn!(status = %error.status, "a list failed part of the way");
                    tracing::info!(target: FAILURE_MESSAGES, error = error.detail, "a list's error");
                    error.detail
                })
            }
        });
        Ok(json_response(Body::from_stream(stream::iter([Ok(first_page)]).chain(later_pages))))
    }

    async fn page<C, F>(
        &self,
        progress: Progress<C>,
        opening: String,
        closing: &'static str,
        read_page: Arc<F>,
    ) -> Result<(Bytes, Option<Progress<C>>)>
    where
        C: Clone + Send + Sync + 'static,
        F: Fn(&App, C, &mut ReplyWriter) -> Result<Option<C>> + Send + Sync + 'static,
    {
        let Progress { cursor, has_items, is_large } = progress;
        let read = move |app: &App, out: &mut ReplyWriter| {
            out.has_items = has_items;
            out.buffer.bytes.extend(opening.as_bytes());
            let next = read_page(app, cursor.clone(), out)?;
            if next.is_none() {
                out.buffer.bytes.extend(closing.as_bytes());
            }
            Ok((next, out.has_items))
        };
        let ((next, has_items), bytes, is_large) = self.run(is_large, Arc::new(read)).await?;
        Ok((bytes, next.map(|cursor| Progress { cursor, has_items, is_large })))
    }

    /// Returns what `read` returned, what it wrote, and whether it needed the large lane.
    async fn run<T: Send + 'static>(&self, is_large: bool, read: Arc<ReadFn<T>>) -> Result<(T, Bytes, bool)> {
        let Lanes { app, small, large } = &*self.0;
        if !is_large && let Some((value, bytes)) = small.run(app.clone(), read.clone()).await? {
            return Ok((value, bytes, false));
        }
        let Some((value, bytes)) = large.run(app.clone(), read).await? else {
            return Err(ApiError::invalid(format!(
                "the reply size limit was passed ({MAX_REPLY_MIB} MiB for one state or item); \
                 leave out `values` with `select`, ask for no `subgraphs`, or read it with `osier state`"
            )));
        };
        Ok((value, bytes, true))
    }
}

type ReadFn<T> = dyn Fn(&App, &mut ReplyWriter) -> Result<T> + Send + Sync;

impl Lane {
    /// `None` if the read is too large for this lane. Dropping the future cancels the read.
    async fn run<T: Send + 'static>(&self, app: Arc<App>, read: Arc<ReadFn<T>>) -> Result<Option<(T, Bytes)>> {
        let slot = self.slots.clone().acquire_owned().await.map_err(ApiError::internal)?;
        let buffer = LimitedBuffer { bytes: Vec::new(), limit: self.max_written_bytes, is_exceeded: false };
        let mut out = ReplyWriter { buffer, page_bytes: self.page_bytes, has_items: false };
        let cancel = CancellationToken::new();
        let _cancel_on_drop = cancel.clone().drop_guard();
        let limits = ReadLimits::new(cancel, self.max_loaded_bytes);
        // The slot goes with the thread, so that a cancelled read keeps it until it has really stopped.
        let work = tokio::task::spawn_blocking(move || {
            let outcome = limits.apply(|| read(&app, &mut out));
            let fits = !out.buffer.is_exceeded && !limits.is_exceeded();
            (fits.then_some((outcome, out.buffer.bytes)), slot)
        });
        let (finished, _slot) = work.await.map_err(ApiError::internal)?;
        let Some((outcome, mut bytes)) = finished else { return Ok(None) };
        let value = outcome?;
        bytes.shrink_to_fit();
        let _charge = self.unsent.charge(bytes.len()).await;
        Ok(Some((value, Bytes::from_owner(ChargedBytes { bytes, _charge }))))
    }
}

impl ReplyWriter {
    /// Writes the reply's value, or the next item of its list.
    pub fn write(&mut self, value: &impl Serialize) -> Result<()> {
        self.write_selected(value, &[])
    }

    /// Writes only the fields of `value` that are named or, if none are, all of them.
    pub fn write_selected(&mut self, value: &impl Serialize, names: &[String]) -> Result<()> {
        if std::mem::replace(&mut self.has_items, true) {
            self.buffer.bytes.push(b',');
        }
        let start = self.buffer.bytes.len();
        serde_json::to_writer(&mut self.buffer, value).map_err(ApiError::internal)?;
        if !names.is_empty() {
            let whole: Json = serde_json::from_slice(&self.buffer.bytes[start..]).map_err(ApiError::internal)?;
            self.buffer.bytes.truncate(start);
            self.buffer.bytes.extend(selected(whole, names).text().as_bytes());
        }
        Ok(())
    }

    /// For a reply that is not JSON.
    pub fn write_bytes(&mut self, pieces: &[Bytes]) -> Result<()> {
        pieces.iter().try_for_each(|piece| io::Write::write_all(&mut self.buffer, piece)).map_err(ApiError::internal)
    }

    /// Whether the page should end here.
    pub fn is_full(&self) -> bool {
        self.buffer.bytes.len() >= self.page_bytes
    }

    /// Writes the threads from `keys[first]` on until the page is full, and returns where the next page starts.
    pub fn write_threads(
        &mut self,
        app: &App,
        keys: &[ThreadKey],
        first: usize,
        write: impl Fn(&ThreadSummary, &mut Self) -> Result<()>,
    ) -> Result<Option<usize>> {
        let (threads, used) = app.catalog.threads(&keys[first..], self.page_bytes)?;
        for thread in &threads {
            if self.is_full() {
                return Ok(keys.iter().position(|key| *key == thread.key()));
            }
            write(thread, self)?;
        }
        Ok(Some(first + used).filter(|next| *next < keys.len()))
    }

    /// About how many bytes to load for one page.
    pub fn page_bytes(&self) -> usize {
        self.page_bytes
    }
}

impl io::Write for LimitedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len().saturating_add(bytes.len()) > self.limit {
            self.is_exceeded = true;
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn json_response(body: Body) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}
