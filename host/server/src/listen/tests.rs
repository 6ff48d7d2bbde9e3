//! Clients that stall, against a listener on loopback whose timeouts are short.

use std::convert::Infallible;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::routing::{get, post};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::*;
use crate::request::RawBody;

const SHORT: Duration = Duration::from_millis(100);
const NEVER: Duration = Duration::from_secs(3_600);
const PATIENT: Timeouts = Timeouts { first_request: NEVER, idle: NEVER, body: NEVER, write: NEVER };
const GET: &str = "GET /ok HTTP/1.1\r\nhost: localhost\r\n\r\n";
const LAST_GET: &str = "GET /ok HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n";
const ENDLESS: &str = "GET /endless HTTP/1.1\r\nhost: localhost\r\n\r\n";

/// Gives the address, and a channel that closes with the body of the one reply from `/endless`.
async fn listen(max_connections: usize, timeouts: Timeouts) -> (SocketAddr, mpsc::Receiver<()>) {
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    let (sender, receiver) = mpsc::channel::<()>(1);
    let sender = Arc::new(parking_lot::Mutex::new(Some(sender)));
    let endless = async move || {
        let sender = sender.lock().take();
        Body::from_stream(futures::stream::repeat_with(move || {
            let _held_by_the_body = &sender;
            Ok::<_, Infallible>(Bytes::from_static(&[b'x'; 1 << 16]))
        }))
    };
    let router = Router::new()
        .route("/ok", get(async || "fine"))
        .route("/length", post(async |RawBody(body)| body.text().len().to_string()))
        .route("/endless", get(endless));
    let guard = Guard::new(None, None, &[], &[address]).unwrap();
    let listener = Listener { socket, address, guard, max_connections, timeouts };
    tokio::spawn(listener.serve(Endpoints { router, table: Default::default() }, CancellationToken::new()));
    (address, receiver)
}

async fn send(address: SocketAddr, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

async fn read_until_closed(mut stream: TcpStream) -> String {
    let mut reply = String::new();
    let read = tokio::time::timeout(Duration::from_secs(60), stream.read_to_string(&mut reply)).await;
    read.expect("the server closes the connection").unwrap();
    reply
}

fn post_of(length: usize, start: &str) -> String {
    format!("POST /length HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{start}")
}

#[tokio::test]
async fn a_client_that_stalls_is_disconnected() {
    let cases = [
        (Timeouts { first_request: SHORT, ..PATIENT }, String::new(), ""),
        (Timeouts { first_request: SHORT, ..PATIENT }, "GET /ok HTTP/1.1\r\nhost: loc".to_owned(), ""),
        (Timeouts { idle: SHORT * 10, ..PATIENT }, GET.to_owned(), "HTTP/1.1 200"),
        (Timeouts { idle: SHORT * 10, ..PATIENT }, format!("{GET}GET /ok HT"), "HTTP/1.1 200"),
        (Timeouts { body: SHORT, ..PATIENT }, post_of(9, "[1,"), "HTTP/1.1 408"),
    ];
    let check = async |(timeouts, request, start): (Timeouts, String, &str)| {
        let (address, _) = listen(8, timeouts).await;
        let reply = read_until_closed(send(address, &request).await).await;
        assert!(reply.starts_with(start), "{request}: {reply}");
    };
    futures::future::join_all(cases.map(check)).await;
}

#[tokio::test]
async fn a_client_that_never_reads_is_disconnected() {
    let (address, mut body_is_alive) = listen(8, Timeouts { write: SHORT, ..PATIENT }).await;
    let _client = send(address, ENDLESS).await;
    assert_eq!(tokio::time::timeout(Duration::from_secs(60), body_is_alive.recv()).await, Ok(None));
}

#[tokio::test]
async fn a_new_client_replaces_an_idle_connection_and_never_a_busy_one() {
    let (address, body_is_alive) = listen(2, PATIENT).await;
    let mut busy = send(address, ENDLESS).await;
    busy.read_u8().await.unwrap();
    let mut idle = send(address, GET).await;
    idle.read_u8().await.unwrap();
    assert!(read_until_closed(send(address, LAST_GET).await).await.ends_with("fine"));
    read_until_closed(idle).await;
    assert!(!body_is_alive.is_closed());
}

#[tokio::test]
async fn large_bodies_wait_for_room_and_small_ones_do_not() {
    let (address, _) = listen(64, PATIENT).await;
    let start = format!("\"{}", "x".repeat(40_000));
    let mut stalled = Vec::new();
    for _ in 0..8 {
        stalled.push(send(address, &post_of(16 << 20, &start)).await);
    }
    assert!(read_until_closed(send(address, &post_of(2, "[]")).await).await.ends_with("\r\n2"));
    let large = send(address, &post_of(start.len() + 1, &format!("{start}\""))).await;
    drop(stalled);
    assert!(read_until_closed(large).await.ends_with("\r\n40002"));
}

#[tokio::test]
async fn a_body_past_the_limit_is_refused_before_it_is_sent() {
    let (address, _) = listen(8, PATIENT).await;
    let reply = read_until_closed(send(address, &post_of((16 << 20) + 1, "")).await).await;
    assert!(reply.starts_with("HTTP/1.1 413") && reply.contains("16 MiB"), "{reply}");
}
