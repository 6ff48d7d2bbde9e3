//! Sends a fixed number of requests to a server on loopback, and prints how long they took.
//!
//! `osier-load PORT CLIENTS ROUNDS (PATH BODY EXPECTED)...`: in each round one client posts each body in turn,
//! with `{n}` replaced by the round's number, and the answer must contain what is expected.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use http_body_util::BodyExt;
use hyper::Request;
use hyper::client::conn::http1::handshake;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [port, clients, rounds, posts @ ..] = &arguments[..] else {
        bail!("usage: osier-load PORT CLIENTS ROUNDS (PATH BODY EXPECTED)...")
    };
    let port = port.parse()?;
    let rounds = rounds.parse()?;
    let next = AtomicUsize::new(0);
    let started = Instant::now();
    let clients = (0..clients.parse()?).map(|_: u32| client(port, rounds, &next, posts.as_chunks().0));
    let mut times = futures::future::try_join_all(clients).await?.concat();
    let seconds = started.elapsed().as_secs_f64();
    times.sort_by(f64::total_cmp);
    println!("{}", serde_json::json!({"seconds": seconds, "p99": times.get(times.len() * 99 / 100)}));
    Ok(())
}

/// Takes rounds until none is left, and returns the time of each.
async fn client(port: u16, rounds: usize, next: &AtomicUsize, posts: &[[String; 3]]) -> Result<Vec<f64>> {
    let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    socket.set_nodelay(true)?;
    let (mut sender, connection) = handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    let mut times = Vec::new();
    loop {
        let round = next.fetch_add(1, Ordering::Relaxed);
        if round >= rounds {
            return Ok(times);
        }
        let round = round.to_string();
        let started = Instant::now();
        for [path, body, expected] in posts {
            let request = Request::post(path.replace("{n}", &round)).header("host", "localhost");
            sender.ready().await?;
            let response = sender.send_request(request.body(body.replace("{n}", &round))?).await?;
            let status = response.status();
            let answer = response.collect().await?.to_bytes();
            let answer = str::from_utf8(&answer)?;
            ensure!(status.is_success() && answer.contains(expected), "wrong answer to {path} ({status}): {answer}");
        }
        times.push(started.elapsed().as_secs_f64());
    }
}
