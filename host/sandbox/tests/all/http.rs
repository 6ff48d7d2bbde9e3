use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse as _, Redirect};
use osier_graph::{HttpGrant, Json, Template};
use osier_sandbox::{JournalEntry, TaskOutcome};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{BEGIN, Bench, CALL, SECRET, done, failed, serve};

struct Server {
    origin: String,
    requests: Arc<Mutex<Vec<HeaderMap>>>,
}

impl Server {
    /// Starts one, and grants its `/api` with a secret header.
    async fn start(bench: &mut Bench) -> Self {
        let requests = Arc::<Mutex<Vec<HeaderMap>>>::default();
        let seen = requests.clone();
        let respond = move |uri: Uri, headers: HeaderMap| async move {
            seen.lock().push(headers.clone());
            match uri.path() {
                "/api/cut" => Body::from_stream(futures::stream::iter([Ok("a"), Err("cut")])).into_response(),
                "/api/moved" => Redirect::to("/admin").into_response(),
                "/api/large" => "x".repeat(17 << 20).into_response(),
                _ => headers["authorization"].to_str().unwrap().to_owned().into_response(),
            }
        };
        let origin = serve(axum::Router::new().fallback(respond)).await;
        let headers = [("Authorization".to_owned(), Template(format!("Bearer {}", SECRET.0)))].into();
        let url = Template(format!("{origin}/api"));
        bench.grants.http.push(HttpGrant { url, headers, ..HttpGrant::default() });
        Self { origin, requests }
    }

    fn request(&self, method: &str, path: &str) -> Value {
        json!({"method": method, "url": format!("{}{path}", self.origin), "headers": {"authorization": "mine"}})
    }

    fn received(&self, header: &str) -> Vec<String> {
        let values = |headers: &HeaderMap| headers.get_all(header).into_iter().cloned().collect::<Vec<_>>();
        self.requests.lock().iter().flat_map(values).map(|value| value.to_str().unwrap().to_owned()).collect()
    }
}

#[tokio::test]
async fn a_secret_is_sent_and_never_comes_back() {
    let mut bench = Bench::new();
    let server = Server::start(&mut bench).await;
    assert_eq!(done(bench.run(CALL, "http", &server.request("GET", "/api/echo")).await)["body"], "Bearer [redacted]");
    assert_eq!(server.received("authorization"), [format!("Bearer {}", SECRET.1)]);
    assert!(!bench.traces().contains(SECRET.1));
}

#[tokio::test]
async fn nothing_outside_the_grant_is_reached() {
    let mut bench = Bench::new();
    let server = Server::start(&mut bench).await;
    assert!(failed(bench.run(CALL, "http", &server.request("GET", "/api/../admin")).await).starts_with("denied: "));
    assert_eq!(done(bench.run(CALL, "http", &server.request("GET", "/api/moved")).await)["status"], 303);
    assert_eq!(server.requests.lock().len(), 1);
    let failure = failed(bench.run(CALL, "http", &server.request("GET", "/api/large")).await);
    assert_eq!(failure, "limit: passed the body size limit of 16 MiB");
}

#[tokio::test]
async fn a_post_in_flight_when_its_task_fails_is_recorded_and_not_repeated() {
    let mut bench = Bench::new();
    let server = Server::start(&mut bench).await;
    let post = server.request("POST", "/api/book");
    assert!(failed(bench.run(&format!("{BEGIN} unreachable"), "http", &post).await).starts_with("node: "));
    bench.run.journal.lock().push(JournalEntry::failed());
    assert_eq!(done(bench.run(CALL, "http", &post).await)["status"], 200);
    assert_eq!(server.requests.lock().len(), 1);
}

#[tokio::test]
async fn a_post_that_is_cut_off_is_resent_only_by_decision_or_grant() {
    let mut bench = Bench::new();
    let server = Server::start(&mut bench).await;
    let post = server.request("POST", "/api/cut");
    for _ in 0..2 {
        assert!(matches!(bench.run(CALL, "http", &post).await, TaskOutcome::Paused(_)));
    }
    let TaskOutcome::Paused(question) = bench.run(CALL, "http", &post).await else { panic!("it did not pause") };
    assert_eq!(server.requests.lock().len(), 1);
    bench.run.journal.lock().push(question.answer(Json::of("retry")).unwrap());
    assert!(matches!(bench.run(CALL, "http", &post).await, TaskOutcome::Paused(_)));
    assert_eq!(server.requests.lock().len(), 2);

    bench.grants.http[0].idempotent = true;
    assert!(failed(bench.run(CALL, "http", &post).await).contains("got no whole response"));
    let keys = server.received("idempotency-key");
    assert_eq!(keys, vec![keys[0].clone(); 6]);
}

#[tokio::test]
async fn a_post_that_was_never_sent_is_a_plain_error() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let mut bench = Bench::new();
    let grant = HttpGrant { url: Template(url.clone()), headers: [].into(), ..HttpGrant::default() };
    bench.grants.http.push(grant);
    assert!(
        failed(bench.run(CALL, "http", &json!({"method": "POST", "url": url})).await).contains("could not be sent")
    );
}
