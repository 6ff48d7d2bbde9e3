//! Turns a guest's `wasi:http` request into an outside call, and the reply into a response.
//!
//! Bodies are buffered in both directions, because the journal stores them whole.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::channel::oneshot;
use http_body_util::{BodyExt as _, Full};
use osier_graph::{Failure, FailureKind, Json};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

use crate::capability::wasi_http::{self, Base64, HttpErrorCode, HttpTimeouts, WasiReply, WasiRequest};
use crate::capability::{Capabilities, Reservation};
use crate::limits;
use crate::task::{Abort, CallFuture, RunningTask};

type ConnectionFuture = Box<dyn Future<Output = Result<(), Error>> + Send>;
type WasiResult = Result<http::Response<WasiBody>, Error>;

#[derive(Clone)]
pub struct RequestSender {
    pub task: Arc<RunningTask>,
    pub capabilities: Capabilities,
}

impl WasiHttpHooks for RequestSender {
    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: ConnectionFuture,
    ) -> Box<dyn Future<Output = Result<(http::Response<WasiBody>, ConnectionFuture), Error>> + Send> {
        self.task.has_waited_in_wasi.store(true, Relaxed);
        let (sender, receiver) = oneshot::channel();
        if self.task.require_node().is_ok() {
            let timeouts = options.map_or_else(HttpTimeouts::default, |options| HttpTimeouts {
                connect: options.connect_timeout,
                first_byte: options.first_byte_timeout,
                between_bytes: options.between_bytes_timeout,
            });
            // Wasmtime spawns the future that this method returns. The real work stays in the task's own
            // future, so that it is cancelled with the task.
            let future = Box::pin(self.clone().send(request, timeouts, sender));
            self.task.new_calls.lock().push(CallFuture { must_finish: false, future });
        }
        Box::new(async move {
            let response = receiver.await.map_err(|_| Error::HttpRequestDenied)??;
            Ok((response, Box::new(async { Ok(()) }) as ConnectionFuture))
        })
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        limits::REQUEST_PART_BYTES
    }
}

impl RequestSender {
    async fn send(
        self,
        request: http::Request<WasiBody>,
        timeouts: HttpTimeouts,
        sender: oneshot::Sender<WasiResult>,
    ) -> Result<(), Abort> {
        let mut request = self.buffer(request, timeouts).await;
        if request.is_ok() && sender.is_canceled() {
            request = Err(FailureKind::Node.because("the request was abandoned"));
        }
        let mut handle = self.capabilities.start(&self.task, wasi_http::NAME, request)?;
        let reply = poll_fn(|cx| handle.poll_piece(cx)).await.value;
        // The receiver is gone if the guest has dropped its pending response.
        _ = sender.send(self.response(reply)?);
        Ok(())
    }

    async fn buffer(&self, request: http::Request<WasiBody>, timeouts: HttpTimeouts) -> Result<Json, Failure> {
        let (head, mut frames) = request.into_parts();
        let mut body = Vec::new();
        let mut reservation = Reservation::new(&self.task);
        while let Some(frame) = frames.frame().await {
            let frame = frame.map_err(|_| FailureKind::Node.because("the request's body was not finished"))?;
            let data = frame.into_data().unwrap_or_default();
            reservation.add(data.len())?;
            body.extend_from_slice(&data);
        }
        let headers = head.headers.iter().map(|(name, value)| (name.to_string(), Base64(value.as_bytes().to_vec())));
        Ok(Json::of(&WasiRequest {
            method: head.method.to_string(),
            url: head.uri.to_string(),
            headers: headers.collect(),
            body: Base64(body),
            timeouts,
        }))
    }

    /// Most of WASI's error codes cannot carry a message, so the message goes to the task's log.
    fn response(&self, reply: Result<Json, Failure>) -> Result<WasiResult, Abort> {
        let task = &self.task;
        let reply = match reply {
            Ok(reply) => reply,
            Err(failure) => {
                task.refusals.refused_with_code(failure.kind);
                if failure.kind != FailureKind::Denied {
                    return Ok(Err(Error::InternalError(Some(failure.message))));
                }
                task.host().denied(&failure);
                task.log.lock().write_lines(task.host(), &failure.message)?;
                return Ok(Err(Error::HttpRequestDenied));
            }
        };
        task.refusals.request_succeeded();
        let Ok(reply) = reply.to::<WasiReply>() else { return Ok(Err(Error::HttpProtocolError)) };
        if let Some((code, message)) = &reply.error {
            task.log.lock().write_lines(task.host(), message)?;
            return Ok(Err(wasi_error(*code)));
        }
        let Some(response) = reply.into_response() else { return Ok(Err(Error::HttpProtocolError)) };
        Ok(Ok(response.map(|body| Full::new(body.into()).map_err(Error::from).boxed_unsync())))
    }
}

fn wasi_error(code: HttpErrorCode) -> Error {
    match code {
        HttpErrorCode::DnsError => Error::DnsError { rcode: None, info_code: None },
        HttpErrorCode::DestinationUnavailable => Error::DestinationUnavailable,
        HttpErrorCode::DestinationIpUnroutable => Error::DestinationIpUnroutable,
        HttpErrorCode::ConnectionRefused => Error::ConnectionRefused,
        HttpErrorCode::ConnectionTerminated => Error::ConnectionTerminated,
        HttpErrorCode::ConnectionTimeout => Error::ConnectionTimeout,
        HttpErrorCode::ConnectionReadTimeout => Error::ConnectionReadTimeout,
        HttpErrorCode::TlsProtocolError => Error::TlsProtocolError,
        HttpErrorCode::TlsCertificateError => Error::TlsCertificateError,
        HttpErrorCode::TlsAlertReceived => Error::TlsAlertReceived { alert_id: None, alert_message: None },
        HttpErrorCode::ResponseTimeout => Error::HttpResponseTimeout,
        HttpErrorCode::ResponseIncomplete => Error::HttpResponseIncomplete,
        HttpErrorCode::ResponseContentCoding => Error::HttpResponseContentCoding(None),
        HttpErrorCode::ProtocolError => Error::HttpProtocolError,
        HttpErrorCode::ConfigurationError => Error::ConfigurationError,
    }
}
