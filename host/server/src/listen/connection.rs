//! The open connections, and the life of each.

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, Incoming, SizeHint};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use osier::CancellationToken;
use osier::graph::Tenant;
use osier::resources::{Permit, descriptors};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::Notify;

use super::Timeouts;
use super::socket::{TimedSocket, close_gently};

const MAX_HEADER_BYTES: usize = 32 << 10;
/// The most that one connection buffers of a request, and copies of a reply.
const MAX_BUFFER_BYTES: usize = 64 << 10;
/// A connection is not evicted sooner than this, so that a new client has time to send its request.
const MIN_IDLE: Duration = Duration::from_millis(500);
const EVICTION_RETRY_DELAY: Duration = Duration::from_millis(50);

/// What all the connections of one listener share.
pub(super) struct ConnectionSettings {
    pub router: Router,
    pub timeouts: Timeouts,
    pub closing: CancellationToken,
}

pub(super) struct Connections {
    limit: usize,
    next_id: AtomicU64,
    open: Mutex<HashMap<u64, Arc<Activity>>>,
    closed: Notify,
}

/// One connection's place among those that are open.
pub(super) struct ConnectionSlot {
    connections: Arc<Connections>,
    id: u64,
    activity: Arc<Activity>,
    _descriptor: Permit,
}

/// What a connection is doing, which decides whether it may be evicted.
pub(super) struct Activity {
    phase: Mutex<Phase>,
    evicted: CancellationToken,
}

#[derive(Clone, Copy)]
enum Phase {
    /// Requests without the key leave a connection idle, so that strangers cannot hold its slot.
    IdleSince(Instant),
    Replying,
    /// The reply is complete, but some of it may still be buffered.
    Flushing,
}

struct ReplyInProgress(Arc<Activity>);

/// A reply's body. hyper drops it when it has taken the last part.
pub(super) struct TrackedBody<T> {
    pub body: Body,
    pub _in_progress: T,
}

/// Keeps a connection from eviction once the guard has let its request in. A stranger's stays idle meanwhile.
#[derive(Clone)]
pub struct PendingReply {
    activity: Arc<Activity>,
    begun: Arc<std::sync::OnceLock<ReplyInProgress>>,
}

impl PendingReply {
    pub fn begin(&self) {
        self.begun.get_or_init(|| self.activity.begin_reply());
    }
}

impl Connections {
    pub fn new(limit: usize) -> Self {
        Self { limit, next_id: AtomicU64::new(0), open: Mutex::default(), closed: Notify::new() }
    }

    /// Waits for a free slot, and evicts an idle connection to make one. Only the accepting task calls this.
    pub async fn take_slot(self: &Arc<Self>) -> ConnectionSlot {
        loop {
            let closed = self.closed.notified();
            if self.open.lock().len() < self.limit {
                break;
            }
            self.evict_longest_idle();
            tokio::select! {
                () = closed => {}
                () = tokio::time::sleep(EVICTION_RETRY_DELAY) => {}
            }
        }
        let descriptor = self.take_descriptor().await;
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let phase = Mutex::new(Phase::IdleSince(Instant::now()));
        let activity = Arc::new(Activity { phase, evicted: CancellationToken::new() });
        self.open.lock().insert(id, activity.clone());
        ConnectionSlot { connections: self.clone(), id, activity, _descriptor: descriptor }
    }

    /// All clients together have a share of the process's descriptors, as each graph's outside calls do.
    async fn take_descriptor(&self) -> Permit {
        let clients = Tenant::default();
        let mut descriptor = pin!(descriptors().take(&clients, 1));
        loop {
            match tokio::time::timeout(EVICTION_RETRY_DELAY, &mut descriptor).await {
                Ok(descriptor) => return descriptor,
                Err(_) => self.evict_longest_idle(),
            }
        }
    }

    pub fn evict_longest_idle(&self) {
        let open = self.open.lock();
        let idle = open.values().filter_map(|activity| Some((activity.idle_since()?, activity)));
        if let Some((since, activity)) = idle.min_by_key(|(since, _)| *since)
            && since.elapsed() >= MIN_IDLE
        {
            activity.evicted.cancel();
        }
    }

    pub async fn all_closed(&self) {
        loop {
            let closed = self.closed.notified();
            if self.open.lock().is_empty() {
                return;
            }
            closed.await;
        }
    }
}

impl ConnectionSlot {
    pub async fn serve(self, mut stream: TcpStream, endpoint: Arc<ConnectionSettings>) {
        let life = async {
            if let Err(error) = self.exchange(&mut stream, &endpoint).await {
                tracing::debug!(%error, "a connection ended early");
            }
            endpoint.closing.run_until_cancelled(close_gently(&mut stream)).await;
        };
        if self.activity.evicted.run_until_cancelled(life).await.is_none() {
            tracing::debug!("an idle connection was closed to make room for a new one");
        }
    }

    /// Answers requests until the client leaves, a timeout passes or the server stops.
    async fn exchange(&self, stream: &mut TcpStream, endpoint: &ConnectionSettings) -> Result<(), axum::BoxError> {
        stream.set_nodelay(true)?;
        let has_request = AtomicBool::new(false);
        let router = TowerToHyperService::new(endpoint.router.clone());
        let service = service_fn(|mut request: hyper::Request<Incoming>| {
            has_request.store(true, Ordering::Relaxed);
            let in_progress = PendingReply { activity: self.activity.clone(), begun: Arc::default() };
            request.extensions_mut().insert(in_progress.clone());
            let response = router.call(request);
            async move { Ok::<_, Infallible>(response.await?.map(|body| TrackedBody { body, _in_progress: in_progress })) }
        });
        let socket = TokioIo::new(TimedSocket::new(stream, endpoint.timeouts.write, &self.activity));
        let http = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(endpoint.timeouts.idle)
            .max_header_size(MAX_HEADER_BYTES)
            .max_buf_size(MAX_BUFFER_BYTES)
            .serve_connection(socket, service);
        let mut http = pin!(http);
        let first_request_is_late = async {
            tokio::time::sleep(endpoint.timeouts.first_request).await;
            if has_request.load(Ordering::Relaxed) {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            outcome = &mut http => return Ok(outcome?),
            () = first_request_is_late => return Err("no request came in time".into()),
            () = endpoint.closing.cancelled() => {}
        }
        http.as_mut().graceful_shutdown();
        Ok(http.await?)
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.connections.open.lock().remove(&self.id);
        self.connections.closed.notify_waiters();
    }
}

impl Activity {
    fn idle_since(&self) -> Option<Instant> {
        match *self.phase.lock() {
            Phase::IdleSince(since) => Some(since),
            Phase::Replying | Phase::Flushing => None,
        }
    }

    fn begin_reply(self: &Arc<Self>) -> ReplyInProgress {
        *self.phase.lock() = Phase::Replying;
        ReplyInProgress(self.clone())
    }

    /// Records that nothing is buffered any more.
    pub fn flushed(&self) {
        let mut phase = self.phase.lock();
        if let Phase::Flushing = *phase {
            *phase = Phase::IdleSince(Instant::now());
        }
    }
}

impl Drop for ReplyInProgress {
    fn drop(&mut self) {
        *self.0.phase.lock() = Phase::Flushing;
    }
}

impl<T: Unpin> HttpBody for TrackedBody<T> {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
