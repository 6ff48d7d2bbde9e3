//! A loopback HTTP server that records each request and answers as the test says.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Method, Response, Uri};
use futures::{StreamExt as _, stream};
use tokio::net::TcpListener;
use tokio::runtime::{self, Runtime};

use super::{Value, eventually};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// With its query.
    pub path: String,
    pub headers: HeaderMap,
    /// Empty if the bytes are not UTF-8.
    pub body: String,
    pub bytes: Vec<u8>,
    /// Counts the requests to this path, from 1.
    pub nth: usize,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

pub struct Reply(Option<Response<Body>>);

impl Reply {
    pub fn ok(body: impl ToString) -> Self {
        Self::status(200, body)
    }

    pub fn status(status: u16, body: impl ToString) -> Self {
        Self(Some(Response::builder().status(status).body(body.to_string().into()).unwrap()))
    }

    pub fn bytes(status: u16, body: &[u8]) -> Self {
        Self(Some(Response::builder().status(status).body(body.to_vec().into()).unwrap()))
    }

    /// Closes the connection with no response, which leaves the request's outcome unknown.
    pub fn hang_up() -> Self {
        Self(None)
    }

    /// Holds the response open after its body, and breaks the connection once `gate` opens.
    pub fn breaks_at(self, gate: &Gate) -> Self {
        self.then(gate, Err(axum::Error::new("broken on purpose")))
    }

    /// Holds the response open after its body, and sends `rest` once `gate` opens.
    pub fn continues_at(self, gate: &Gate, rest: &'static str) -> Self {
        self.then(gate, Ok(rest.into()))
    }

    fn then(self, gate: &Gate, last: Result<Bytes, axum::Error>) -> Self {
        let gate = gate.clone();
        let last = stream::once(async move {
            _ = tokio::task::spawn_blocking(move || gate.wait()).await;
            last
        });
        Self(self.0.map(|response| response.map(|body| Body::from_stream(body.into_data_stream().chain(last)))))
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.0.as_mut().unwrap().headers_mut().append(name, value.parse().unwrap());
        self
    }
}

pub struct Server {
    url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    runtime: Option<Runtime>,
}

impl Server {
    /// Answers each request with how many its path has had.
    pub fn counting() -> Self {
        Self::new(|request| Reply::ok(request.nth))
    }

    /// As [`Self::counting`], but requests to `/gate` wait until the gate is opened.
    pub fn gated() -> (Self, Gate) {
        let gate = Gate::default();
        let waiting = gate.clone();
        let server = Self::new(move |request| {
            if request.path == "/gate" {
                waiting.wait();
            }
            Reply::ok(request.nth)
        });
        (server, gate)
    }

    /// `answer` may block: each call has a thread of its own.
    pub fn new(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let (seen, answer) = (requests.clone(), Arc::new(answer));
        let handle = move |method: Method, uri: Uri, headers: HeaderMap, bytes: Bytes| async move {
            let bytes = bytes.to_vec();
            let body = String::from_utf8(bytes.clone()).unwrap_or_default();
            let request = {
                let (mut seen, path) = (seen.lock().unwrap(), uri.to_string());
                let nth = 1 + seen.iter().filter(|request| request.path == path).count();
                seen.push_mut(Request { method: method.to_string(), path, headers, body, bytes, nth }).clone()
            };
            let Reply(response) = tokio::task::spawn_blocking(move || answer(&request)).await.unwrap();
            // Unwinding ends the connection's task, which is the one way to make axum send nothing.
            response.unwrap_or_else(|| std::panic::resume_unwind(Box::new(())))
        };
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(handle)).into_future());
        Self { url, requests, runtime: Some(runtime) }
    }

    /// With no slash at the end.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn requests_to(&self, path: &str) -> Vec<Request> {
        self.requests().into_iter().filter(|request| request.path == path).collect()
    }

    pub fn count(&self, path: &str) -> usize {
        self.requests_to(path).len()
    }

    #[track_caller]
    pub fn wait_for(&self, path: &str, count: usize) {
        eventually(&format!("{path} has had {count} requests"), || self.count(path) >= count);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // A request may still be waiting at a gate.
        self.runtime.take().unwrap().shutdown_background();
    }
}

/// Holds a request until the test lets it go, so that tests order events without a clock.
#[derive(Clone, Default)]
pub struct Gate(Arc<AtomicBool>);

impl Gate {
    pub fn open(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn wait(&self) {
        eventually("the gate opens", || self.0.load(Ordering::SeqCst));
    }
}
