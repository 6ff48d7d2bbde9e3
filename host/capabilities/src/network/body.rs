//! Reads a response's body in small pieces, and decompresses it on the way.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use async_compression::tokio::bufread::{BrotliDecoder, DeflateDecoder, GzipDecoder, ZlibDecoder};
use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use osier_graph::Failure;
use osier_sandbox::capability::TaskContext;
use osier_sandbox::capability::wasi_http::HttpErrorCode;
use osier_sandbox::limits::check_size;
use osier_sandbox::text::escape_invalid_utf8;
use tokio::io::{AsyncBufRead, AsyncBufReadExt as _, AsyncReadExt as _, BufReader};
use tokio_util::io::StreamReader;

use super::error::NetworkError;
use super::zstd::ZstdPieces;

const PIECE_BYTES: usize = 16 << 10;
/// Each encoding has a window of up to 16 MiB.
const MAX_ENCODINGS: usize = 2;

type ByteReader = Pin<Box<dyn AsyncBufRead + Send>>;

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error(transparent)]
    Network(#[from] NetworkError),
    #[error(transparent)]
    Limit(#[from] Failure),
    #[error("its body cannot be decoded: {0}")]
    Encoding(String),
}

/// A limit on a body's size, and its name in error messages.
#[derive(Clone, Copy)]
pub struct BodyLimit {
    pub name: &'static str,
    pub bytes: usize,
}

pub struct ResponseBody {
    reader: ByteReader,
    limit: BodyLimit,
    decoded_bytes: usize,
    pub was_compressed: bool,
}

impl ResponseBody {
    /// `limit` applies both to the bytes that arrive and to those that they decompress to.
    pub async fn open<'a>(
        response: reqwest::Response,
        limit: BodyLimit,
        between_bytes: Option<Duration>,
        task: impl Into<Option<&'a TaskContext>>,
    ) -> Result<Self, BodyError> {
        let task = task.into();
        let encodings = content_encodings(response.headers());
        let mut reader = wire_reader(response, limit, between_bytes);
        if encodings.len() > MAX_ENCODINGS {
            return Err(BodyError::Encoding(format!("it has more than {MAX_ENCODINGS} content encodings")));
        }
        let mut was_compressed = false;
        for encoding in encodings.iter().rev() {
            // The response to HEAD, and a 204 or 304, may name an encoding and have no body.
            let Some(&first_byte) = reader.fill_buf().await?.first() else { break };
            // Without this bound, one decoder could feed the next for ever while that one outputs nothing.
            let input = reader.take(limit.bytes as u64 + 1);
            reader = decoder(encoding, first_byte, Box::pin(input), task).await?;
            was_compressed = true;
        }
        Ok(Self { reader, limit, decoded_bytes: 0, was_compressed })
    }

    /// The next piece of the decoded body, or `None` at its end.
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>, BodyError> {
        // A highly compressed body never waits for the network, so it would not otherwise yield.
        tokio::task::coop::consume_budget().await;
        let available = self.reader.fill_buf().await?;
        if available.is_empty() {
            return Ok(None);
        }
        let piece = Bytes::copy_from_slice(&available[..available.len().min(PIECE_BYTES)]);
        self.reader.consume(piece.len());
        self.decoded_bytes += piece.len();
        check_size(self.limit.name, self.decoded_bytes, self.limit.bytes)?;
        Ok(Some(piece))
    }
}

impl From<io::Error> for BodyError {
    /// The decoders pass on the errors of [`wire_reader`]. Any other error is their own.
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::Encoding(error.to_string()))
    }
}

/// The encodings in the order in which the server applied them.
fn content_encodings(headers: &HeaderMap) -> Vec<String> {
    let names = headers.get_all(CONTENT_ENCODING).iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    let names = names.map(|name| escape_invalid_utf8(name.trim_ascii()));
    names.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case("identity")).take(MAX_ENCODINGS + 1).collect()
}

fn wire_reader(response: reqwest::Response, limit: BodyLimit, between_bytes: Option<Duration>) -> ByteReader {
    let chunks = futures::stream::try_unfold((response, 0), move |(mut response, received)| async move {
        let chunk = match between_bytes {
            Some(wait) => tokio::time::timeout(wait, response.chunk())
                .await
                .map_err(|_| NetworkError::timeout(HttpErrorCode::ConnectionReadTimeout, wait))?,
            None => response.chunk().await,
        };
        let Some(chunk) = chunk.map_err(NetworkError::from)? else { return Ok(None) };
        let received = received + chunk.len();
        check_size(limit.name, received, limit.bytes)?;
        Ok::<_, BodyError>(Some((chunk, (response, received))))
    });
    let chunks = futures::TryStreamExt::map_err(chunks, io::Error::other);
    Box::pin(StreamReader::new(futures::StreamExt::fuse(chunks)))
}

async fn decoder(
    encoding: &str,
    first_byte: u8,
    mut input: ByteReader,
    task: Option<&TaskContext>,
) -> Result<ByteReader, BodyError> {
    Ok(match encoding.to_ascii_lowercase().as_str() {
        "gzip" | "x-gzip" => {
            let mut decoder = GzipDecoder::new(input);
            decoder.multiple_members(true);
            Box::pin(BufReader::new(decoder))
        }
        // HTTP's "deflate" has a zlib header, whose low four bits are 8. Some servers leave the header out.
        "deflate" if first_byte & 0x0f == 8 => Box::pin(BufReader::new(ZlibDecoder::new(input))),
        "deflate" => Box::pin(BufReader::new(DeflateDecoder::new(input))),
        "br" => Box::pin(BufReader::new(BrotliDecoder::new(input))),
        "zstd" => {
            let mut compressed = Vec::new();
            let mut reservation = task.map(TaskContext::reservation);
            while let chunk @ [_, ..] = input.fill_buf().await? {
                let length = chunk.len();
                if let Some(reservation) = &mut reservation {
                    reservation.add(length)?;
                }
                compressed.extend_from_slice(chunk);
                input.consume(length);
            }
            Box::pin(StreamReader::new(futures::stream::iter(ZstdPieces::new(compressed.into(), reservation))))
        }
        _ => {
            let known = "Osier decodes gzip, deflate, br and zstd";
            return Err(BodyError::Encoding(format!("the content-encoding `{encoding}` is unknown; {known}")));
        }
    })
}
