//! Standard WASI leads to the same grants, journal and log as `ctx`.

use std::io::{self, Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use super::stranger;
use crate::support::{Project, Reply, Server, assert_mentions, json, pluck, text};

const SECRET: &str = "hunter2-hunter2";

/// A node that is granted the server's `/api`, and sends its request to `path`.
fn requesting(function: &str, server: &Server, path: &str) -> Project {
    let grant = r#"allow.http = [{ url = "${SERVER}/api", headers = { Authorization = "Bearer ${KEY}" } }]"#;
    let settings = format!("{grant}\nconfig.url = '{}{path}'", server.url());
    stranger(function, &settings).with_server(server).with_env("KEY", SECRET)
}

#[test]
fn a_request_passes_the_same_grant_check() {
    let server = Server::counting();
    for path in ["/", "/apiary", "/api/../admin", "/api/%2e%2e/admin"] {
        requesting("wasi_get", &server, path).run("{}").failed("denied", &["not granted", "allow.http"]);
    }
    assert!(server.requests().is_empty());
    assert_eq!(requesting("wasi_get", &server, "/api/a?b").run("{}").done()["found"], json!(["1"]));
    assert_eq!(server.count("/api/a?b"), 1);
}

#[test]
fn a_secret_can_be_neither_read_nor_overridden() {
    let server = Server::new(|request| Reply::ok(request.header("authorization").unwrap()));
    let project = requesting("wasi_get", &server, "/api");
    assert_eq!(project.run("{}").done()["found"], json!(["Bearer [redacted]"]));
    let sent: Vec<_> = server.requests()[0].headers.get_all("authorization").into_iter().cloned().collect();
    assert_eq!(sent, [format!("Bearer {SECRET}").as_str()]);
    assert!(!String::from_utf8_lossy(&project.stored_bytes()).contains(SECRET));
}

#[test]
fn a_post_its_clocks_and_its_randomness_replay_after_a_pause() {
    let server = Server::counting();
    let project = requesting("wasi_book", &server, "/api");
    project.run("{}").paused();
    let found = project.answer(true).done()["found"].take();
    let [post] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    assert_eq!(found, json!([post.json(), "1", true]));
    assert!(post.method == "POST" && post.header("idempotency-key").is_some(), "{post:?}");

    project.on("fresh").run("{}").paused();
    let (first, fresh) = (post.json(), server.requests()[1].json());
    for field in ["monotonic", "random", "insecure", "seed"] {
        assert_ne!(first[field], fresh[field], "{field}");
    }
    assert!(first["seconds"].as_u64() > Some(1_700_000_000), "{first}");
}

#[test]
fn a_post_of_unknown_outcome_waits_for_a_decision() {
    let server = Server::new(|request| if request.nth == 1 { Reply::hang_up() } else { Reply::ok("booked") });
    let project = requesting("wasi_book", &server, "/api");
    project.run("{}").paused();
    assert_eq!(server.count("/api"), 1);
    assert_eq!(pluck(&project.answer(r#""retry""#).paused(), "value"), json!(["keep it?"]));
    assert_eq!(project.answer(true).done()["found"][1], "booked");
    let [first, second] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    assert_eq!((&first.body, first.header("idempotency-key")), (&second.body, second.header("idempotency-key")));
}

#[test]
fn prints_become_the_tasks_log_line_by_line() {
    let outcome = stranger("wasi_print", "").stream("{}").finish();
    assert_eq!(pluck(&outcome.events("log"), "data"), json!([r"aside \xff", "one, two", "unfinished"]));
    outcome.done();
}

/// A node that is granted `origin`, and reports what a request to it gives.
fn trying(origin: &str) -> Project {
    let secure = origin.replace("http:", "https:");
    let project = stranger("wasi_try", &format!("allow.http = ['{origin}', '{secure}']\nconfig.url = '{origin}/'"));
    project.with_env("NO_PROXY", "*")
}

/// A server that answers each request with `bytes`, and then keeps the connection open until the client leaves.
fn raw_server(bytes: &'static [u8]) -> String {
    accepting(move |mut stream| {
        stream.read_exact(&mut [0])?;
        stream.write_all(bytes)?;
        io::copy(&mut stream, &mut io::sink()).map(drop)
    })
}

fn self_signed_server() -> String {
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(certified.signing_key.serialize_der());
    #[expect(deprecated, reason = "ring is the provider that the host is built with")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = builder.with_no_client_auth().with_single_cert(vec![certified.cert.der().clone()], key.into());
    let config = Arc::new(config.unwrap());
    accepting(move |mut stream| {
        rustls::ServerConnection::new(config.clone()).unwrap().complete_io(&mut stream).map(drop)
    })
}

fn accepting(serve: impl Fn(TcpStream) -> io::Result<()> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    // Every one of these connections ends in an error, when the client gives up.
    std::thread::spawn(move || listener.incoming().for_each(|stream| _ = serve(stream.unwrap())));
    origin
}

#[test]
fn each_timeout_and_each_network_error_has_its_code() {
    let unlistening = tokio::net::TcpSocket::new_v4().unwrap();
    unlistening.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let half_a_body = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\na";
    let cases = [
        (raw_server(b""), json!({"tls": true, "connect": 50}), "ConnectionTimeout"),
        (raw_server(b""), json!({"first_byte": 50}), "HttpResponseTimeout"),
        (raw_server(half_a_body), json!({"between_bytes": 50}), "ConnectionReadTimeout"),
        (raw_server(b"nonsense\r\n\r\n"), json!({}), "HttpProtocolError"),
        (raw_server(half_a_body), json!({"tls": true}), "TlsProtocolError"),
        (self_signed_server(), json!({"tls": true}), "TlsCertificateError"),
        (accepting(|mut stream| stream.read_exact(&mut [0])), json!({}), "ConnectionTerminated"),
        (format!("http://{}", unlistening.local_addr().unwrap()), json!({}), "ConnectionRefused"),
        // A label of over 63 bytes fails to resolve without any query being sent.
        (format!("http://{}.invalid", "a".repeat(64)), json!({}), "DnsError"),
    ];
    for (origin, request, code) in cases {
        assert_mentions(text(&trying(&origin).run(json!({"delta": request})).done()["text"]), &[code]);
    }
}

#[test]
fn a_post_that_timed_out_is_sent_again_only_by_decision() {
    let project = trying(&raw_server(b""));
    let request = json!({"post": true, "first_byte": 50, "raise": true});
    project.run(json!({"delta": request})).failed("node", &["HttpResponseTimeout", "nothing arrived within 50ms"]);
    assert_eq!(project.resume().paused()[0]["value"]["reason"], "unknown-outcome");
}

#[test]
fn headers_and_bodies_arrive_as_their_exact_bytes() {
    let server =
        raw_server(b"HTTP/1.1 200 OK\r\nset-cookie: a\xe9\r\nset-cookie: b\r\ncontent-length: 2\r\n\r\n\xff\0");
    let found = trying(&server).run(json!({"delta": {}})).done()["text"].take();
    assert_eq!(found, json!({"cookies": [b"a\xe9", b"b"], "body": b"\xff\0"}));
}
