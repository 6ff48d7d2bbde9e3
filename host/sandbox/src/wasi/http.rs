//! `wasi:http`, as another way to make an `http` call. Bodies are buffered, since the journal holds them whole.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures::channel::oneshot;
use http_body_util::{BodyExt as _, Full};
use osier_graph::{Failure, FailureKind, Json};
use wasmtime::StoreContextMut;
use wasmtime::component::{ComponentType, Lift, Linker, LinkerInstance, Resource};
use wasmtime_wasi_http::p2::bindings::http::types::{
    HostFields as _, HostOutgoingRequest as _, Method, OutgoingRequest, Scheme,
};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView};

use super::Wasi;
use crate::calls::{self, Held};
use crate::capability::http::{Request, Response};
use crate::driver::Job;
use crate::guest::Guest;
use crate::limits::{self, check_size};
use crate::session::Session;
use crate::stop::Stop;

/// As wasmtime defines it. Guests built for any 0.2 link to it.
const TYPES: &str = "wasi:http/types@0.2.12";

type Io = Box<dyn Future<Output = Result<(), Error>> + Send>;
type Answer = Result<http::Response<WasiBody>, Error>;

pub struct Http {
    ctx: WasiHttpCtx,
    sender: Sender,
}

struct Sender(Arc<Session>);

pub fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)?;
    let method = |method: &Method| if let Method::Other(name) = method { name.len() } else { 0 };
    let scheme = |scheme: &Option<Scheme>| if let Some(Scheme::Other(name)) = scheme { name.len() } else { 0 };
    let text = |text: &Option<String>| text.as_ref().map_or(0, String::len);
    let types = &mut linker.instance(TYPES)?;
    // The one call that takes a large value and no handle, and so must be told when the guest is out of cpu.
    types.func_wrap("[static]fields.from-list", |mut store: StoreContextMut<'_, Guest>, (entries,)| {
        store.data().session.cpu.lock().check()?;
        Ok((match store.data_mut().http().from_list(entries) {
            Ok(fields) => Ok(fields),
            Err(error) => Err(error.downcast()?),
        },))
    })?;
    bound_setter(types, "method", method, |http, request, value| http.set_method(request, value))?;
    bound_setter(types, "scheme", scheme, |http, request, value| http.set_scheme(request, value))?;
    bound_setter(types, "authority", text, |http, request, value| http.set_authority(request, value))?;
    bound_setter(types, "path-with-query", text, |http, request, value| http.set_path_with_query(request, value))
}

type Setter<T> = fn(&mut WasiHttpCtxView<'_>, Resource<OutgoingRequest>, T) -> wasmtime::Result<Result<(), ()>>;

/// Puts a limit on a part of a request, which the host would otherwise keep at any size, once per handle.
fn bound_setter<T: ComponentType + Lift + 'static>(
    types: &mut LinkerInstance<'_, Guest>,
    part: &str,
    size: fn(&T) -> usize,
    set: Setter<T>,
) -> wasmtime::Result<()> {
    let name = format!("[method]outgoing-request.set-{part}");
    types.func_wrap(&name, move |mut store: StoreContextMut<'_, Guest>, (request, value)| {
        check_size("request line", size(&value), limits::REQUEST_PART_BYTES)?;
        Ok((set(&mut store.data_mut().http(), request, value)?,))
    })
}

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        let session = self.session.clone();
        let Wasi { table, http, .. } = self.wasi();
        let Http { ctx, sender } = http.get_or_insert_with(|| {
            let mut ctx = WasiHttpCtx::new();
            ctx.set_field_size_limit(limits::REQUEST_PART_BYTES);
            Http { ctx, sender: Sender(session) }
        });
        WasiHttpCtxView { hooks: sender, table, ctx }
    }
}

impl WasiHttpHooks for Sender {
    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        _: Option<RequestOptions>,
        _: Io,
    ) -> Box<dyn Future<Output = Result<(http::Response<WasiBody>, Io), Error>> + Send> {
        let (answer, answered) = oneshot::channel();
        if self.0.network().is_ok() {
            // Wasmtime spawns the future returned here, so the work is kept out of it, and within the task.
            let work = Box::pin(relay(self.0.clone(), request, answer));
            self.0.launched.lock().push(Job { costly: false, work });
        }
        Box::new(async move {
            let response = answered.await.map_err(|_| Error::HttpRequestDenied)??;
            Ok((response, Box::new(async { Ok(()) }) as Io))
        })
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        limits::REQUEST_PART_BYTES
    }
}

async fn relay(
    session: Arc<Session>,
    request: http::Request<WasiBody>,
    answer: oneshot::Sender<Answer>,
) -> Result<(), Stop> {
    let request = collect(&session, request).await;
    let bytes = request.as_ref().map_or(0, |request| request.body.len());
    let abandoned = || FailureKind::Node.because("the request was abandoned");
    let request = request.and_then(|request| if answer.is_canceled() { Err(abandoned()) } else { Ok(request) });
    let mut started = calls::start(&session, request, bytes)?;
    let reply = poll_fn(|cx| started.poll(cx).map_or(Poll::Pending, |ended| Poll::Ready(ended.reply.clone()))).await;
    _ = answer.send(match reply {
        Ok(reply) => respond(&reply).ok_or(Error::HttpProtocolError),
        Err(failure) if failure.kind == FailureKind::Denied => {
            // This error has no room for a reason, so the log gets it.
            session.log.lock().write_lines(&*session.task.host, &failure.message)?;
            session.expect_error(failure.kind, "HttpRequestDenied");
            session.refuse(failure)?;
            Err(Error::HttpRequestDenied)
        }
        Err(failure) => Err(Error::InternalError(Some(failure.message))),
    });
    Ok(())
}

async fn collect(session: &Arc<Session>, request: http::Request<WasiBody>) -> Result<Request, Failure> {
    let (head, mut frames) = request.into_parts();
    let (mut body, mut held) = (Vec::new(), Held::new(session));
    while let Some(frame) = frames.frame().await {
        let frame = frame.map_err(|_| FailureKind::Node.because("the request's body was not finished"))?;
        let data = frame.into_data().unwrap_or_default();
        held.add(data.len())?;
        body.extend(data);
    }
    Request::new(head.method, &head.uri.to_string(), head.headers, body.into(), true)
}

fn respond(reply: &Json) -> Option<http::Response<WasiBody>> {
    let response: Response = reply.to().ok()?;
    let head = http::Response::builder().status(response.status);
    let head = response.headers.iter().fold(head, |head, (name, value)| head.header(name, value));
    head.body(Full::new(response.into_body()).map_err(Error::from).boxed_unsync()).ok()
}
