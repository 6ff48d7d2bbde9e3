//! HTTP bodies and headers that are not plain UTF-8.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_compression::tokio::bufread::{BrotliEncoder, DeflateEncoder, GzipEncoder, ZlibEncoder};
use axum::body::{Body, Bytes};
use axum::http::Response;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use osier_graph::{HttpGrant, Template};
use osier_sandbox::{JournalEntry, TaskOutcome};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt as _;

use crate::support::{Bench, CALL, SECRET, done, failed, serve};

/// A server that sends each request's body back, with the given headers. Its grant has a secret.
struct Echo {
    bench: Bench,
    url: String,
    requests: Arc<AtomicUsize>,
}

impl Echo {
    async fn start(headers: &[(&'static str, &'static [u8])]) -> Self {
        let requests = Arc::<AtomicUsize>::default();
        let counter = requests.clone();
        let headers = headers.to_vec();
        let respond = move |body: Bytes| async move {
            counter.fetch_add(1, Ordering::SeqCst);
            let mut response = Response::builder();
            for (name, value) in headers {
                response = response.header(name, value);
            }
            response.body(Body::from(body)).unwrap()
        };
        let url = serve(axum::Router::new().fallback(respond)).await;
        let mut bench = Bench::new();
        let headers = [("x-key".to_owned(), Template(SECRET.0.into()))].into();
        bench.grants.http.push(HttpGrant { url: Template(url.clone()), headers, ..HttpGrant::default() });
        Self { bench, url, requests }
    }

    async fn post(&self, bytes: &[u8]) -> TaskOutcome {
        let request = json!({"method": "POST", "url": self.url, "body_base64": BASE64_STANDARD.encode(bytes)});
        self.bench.run(CALL, "http", &request).await
    }

    async fn post_in_new_task(&self, bytes: &[u8]) -> TaskOutcome {
        self.bench.new_task();
        self.post(bytes).await
    }
}

async fn compress(format: &str, bytes: &[u8]) -> Vec<u8> {
    let mut output = Vec::new();
    let read = match format {
        "gzip" => GzipEncoder::new(bytes).read_to_end(&mut output).await,
        "zlib" => ZlibEncoder::new(bytes).read_to_end(&mut output).await,
        "raw deflate" => DeflateEncoder::new(bytes).read_to_end(&mut output).await,
        "br" => BrotliEncoder::new(bytes).read_to_end(&mut output).await,
        _ => return ruzstd::encoding::compress_to_vec(bytes, ruzstd::encoding::CompressionLevel::Fastest),
    };
    read.unwrap();
    output
}

fn exact_bytes(reply: &Value) -> Option<Vec<u8>> {
    reply.get("body_base64").map(|text| BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap())
}

#[tokio::test]
async fn a_body_is_decoded_by_its_charset_and_its_bytes_stay_exact() {
    let cases: [(&[u8], &[u8], Value, bool); 6] = [
        (b"text/plain", "café".as_bytes(), json!("café"), false),
        (b"text/plain; charset=ISO-8859-1", b"caf\xe9", json!("café"), true),
        (b"text/plain; charset=\"shift_jis\"", b"\x93\xfa", json!("日"), true),
        (b"text/plain; charset=utf-16", b"\xfe\xff\0a", json!("a"), true),
        (b"text/plain; charset=utf-8", b"caf\xe9", json!(null), true),
        (b"application/pdf", b"%PDF\xff\xfe\0\x80", json!(null), true),
    ];
    for (content_type, bytes, text, has_base64) in cases {
        let reply = done(Echo::start(&[("content-type", content_type)]).await.post(bytes).await);
        assert_eq!(reply["body"], text);
        assert_eq!(exact_bytes(&reply).as_deref(), has_base64.then_some(bytes));
    }
}

#[tokio::test]
async fn a_secret_is_scrubbed_in_the_declared_charset() {
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let echo = Echo::start(&[("content-type", b"text/plain; charset=utf-16le")]).await;
    let reply = done(echo.post(&utf16(SECRET.1)).await);
    assert_eq!(reply["body"], "[redacted]");
    assert_eq!(exact_bytes(&reply), Some(utf16("[redacted]")));
}

#[tokio::test]
async fn a_compressed_body_is_decompressed_and_then_scrubbed() {
    let text = format!("{} {}", "key ".repeat(100), SECRET.1);
    for (format, name) in
        [("gzip", "GZIP"), ("zlib", "deflate"), ("raw deflate", "deflate"), ("br", "br"), ("zstd", "zstd")]
    {
        let echo = Echo::start(&[("content-encoding", name.as_bytes())]).await;
        let compressed = compress(format, text.as_bytes()).await;
        let reply = done(echo.post(&compressed).await);
        let expected = text.replace(SECRET.1, "[redacted]");
        assert_eq!(reply["body"], expected, "{format}");
        assert_eq!(reply["headers"]["content-length"], expected.len().to_string());
        assert_eq!(reply["headers"].get("content-encoding"), None);

        let cut = failed(echo.post_in_new_task(&compressed[..compressed.len() - 3]).await);
        assert!(cut.contains("cannot be decoded"), "{format}: {cut}");
        assert_eq!(done(echo.post_in_new_task(b"").await)["body"], "");
    }
}

#[tokio::test]
async fn the_size_limit_applies_after_decompression() {
    for format in ["gzip", "zstd"] {
        let echo = Echo::start(&[("content-encoding", format.as_bytes())]).await;
        let gibibyte = compress(format, &vec![b'x'; 1 << 20]).await.repeat(1024);
        assert_eq!(failed(echo.post(&gibibyte).await), "limit: passed the body size limit of 16 MiB");
    }
}

#[tokio::test]
async fn a_post_whose_reply_cannot_be_decoded_is_not_sent_again() {
    let echo = Echo::start(&[("content-encoding", b"lzma")]).await;
    for _ in 0..2 {
        let failure = failed(echo.post(b"x").await);
        assert!(failure.contains("was answered 200 OK") && failure.contains("`lzma` is unknown"), "{failure}");
        echo.bench.run.journal.lock().push(JournalEntry::failed());
    }
    assert_eq!(echo.requests.load(Ordering::SeqCst), 1);
}

#[tokio::test]
async fn repeated_headers_stay_apart_and_no_header_byte_is_lost() {
    let cookies = ["a=1; Expires=Wed, 21 Oct 2026 07:28:00 GMT", "b=2"];
    let headers: [(_, &[u8]); 5] = [
        ("set-cookie", cookies[0].as_bytes()),
        ("set-cookie", cookies[1].as_bytes()),
        ("vary", b"a"),
        ("vary", b"b"),
        ("x-name", b"caf\xe9"),
    ];
    let reply = done(Echo::start(&headers).await.post(b"").await);
    assert_eq!(reply["repeated_headers"], json!({"set-cookie": cookies, "vary": ["a", "b"]}));
    assert_eq!(reply["headers"]["set-cookie"], cookies.join("\n"));
    assert_eq!(reply["headers"]["vary"], "a, b");
    assert_eq!(reply["headers"]["x-name"], "café");
}

#[tokio::test]
async fn a_malformed_byte_body_is_refused() {
    let bench = Bench::new();
    let cases = [
        (json!({"url": "http://127.0.0.1", "body_base64": "?"}), "not valid base64"),
        (json!({"url": "http://127.0.0.1", "body_base64": "", "body": ""}), "not both"),
    ];
    for (request, expected) in cases {
        assert!(failed(bench.run(CALL, "http", &request).await).contains(expected), "{expected}");
    }
}
