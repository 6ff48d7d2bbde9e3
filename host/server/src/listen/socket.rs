//! A client's socket: giving up on a client that does not read, and closing without losing a reply.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Sleep;

use super::connection::Activity;

const LINGER: Duration = Duration::from_secs(2);

/// A socket whose writes fail when the client has taken nothing for `write_timeout`.
pub(super) struct TimedSocket<'a> {
    stream: &'a mut TcpStream,
    write_timeout: Duration,
    /// Set while a write is blocked.
    deadline: Option<Pin<Box<Sleep>>>,
    activity: &'a Activity,
}

impl<'a> TimedSocket<'a> {
    pub fn new(stream: &'a mut TcpStream, write_timeout: Duration, activity: &'a Activity) -> Self {
        Self { stream, write_timeout, deadline: None, activity }
    }
}

impl AsyncRead for TimedSocket<'_> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for TimedSocket<'_> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write_vectored(cx, slices) {
            self.deadline = None;
            return Poll::Ready(written);
        }
        let timeout = self.write_timeout;
        ready!(self.deadline.get_or_insert_with(|| Box::pin(tokio::time::sleep(timeout))).as_mut().poll(cx));
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the client stopped reading")))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.activity.flushed();
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// Discards for a moment what the client still sends. Closing a socket with unread input resets it, and a client that
/// is sending a refused body would then see that reset in place of the reason.
pub(super) async fn close_gently(stream: &mut TcpStream) {
    let discard = async {
        stream.shutdown().await?;
        tokio::io::copy(stream, &mut tokio::io::sink()).await
    };
    if let Ok(Err(error)) = tokio::time::timeout(LINGER, discard).await {
        tracing::debug!(%error, "a connection was not closed cleanly");
    }
}
