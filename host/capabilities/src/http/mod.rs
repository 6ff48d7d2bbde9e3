//! `http`, `fetch` and `wasi:http`: one request to a granted URL, and its response.
//!
//! The three differ only in how requests and replies are written: as text for the SDKs, in pieces for HTTP
//! libraries, or as exact bytes and error codes for WASI.

mod exchange;
pub mod grant;
mod model;
mod placeholders;
mod request;
mod response;
mod stream;

use std::sync::Arc;

use http::HeaderValue;
use osier_graph::{Failure, Json};
use osier_sandbox::ReadError;
use osier_sandbox::capability::{
    CallContext, CallInfo, CallOutcome, Capability, Effect, GrantCheck, ReplyForm, TaskContext,
};

use self::exchange::Exchange;
use self::grant::HttpPermit;
use self::request::HttpRequest;
use crate::network::Network;

pub struct Http {
    pub network: Arc<Network>,
    pub interface: HttpInterface,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HttpInterface {
    Sdk,
    Fetch,
    Wasi,
}

impl Capability for Http {
    type Request = HttpRequest;
    type Permit = HttpPermit;

    const GRANT: GrantCheck = GrantCheck::OwnKey("allow.http");
    const CONNECTS: bool = true;

    fn parse(&self, request: &Json, task: &TaskContext) -> Result<HttpRequest, ReadError> {
        let mut request = match self.interface {
            HttpInterface::Sdk | HttpInterface::Fetch => HttpRequest::from_sdk(request, self.interface)?,
            HttpInterface::Wasi => HttpRequest::from_wasi(request)?,
        };
        // The SDKs have `chat` for models.
        if self.interface != HttpInterface::Sdk {
            request.model = model::granted_model(&request, task.grants());
        }
        request.is_granted_as_safe = !request.method.is_safe() && grant::is_safe(task.grants(), &request.url);
        Ok(request)
    }

    fn describe(&self, request: &HttpRequest) -> CallInfo {
        let HttpRequest { method, url, .. } = request;
        let effect = if request.is_unsafe() {
            Effect::Unsafe { description: request.description(), reply_form: ReplyForm::Http }
        } else if !method.is_safe() || self.interface == HttpInterface::Fetch {
            Effect::AwaitedRead
        } else {
            Effect::Read
        };
        let summary = match &request.model {
            Some(name) => format!("chat with {name}"),
            None => format!("{method} {}{}", url.origin().ascii_serialization(), url.path()),
        };
        CallInfo { digest: request.digest(self.interface), effect, summary }
    }

    fn authorize(&self, request: &HttpRequest, task: &TaskContext) -> Result<HttpPermit, Failure> {
        let Some(name) = &request.model else { return grant::authorize(task.grants(), &request.url) };
        let permit = model::authorize(name, request, task.grants())?;
        task.charge_model_call()?;
        Ok(permit)
    }

    fn is_idempotent(&self, permit: &HttpPermit) -> bool {
        permit.idempotent
    }

    async fn perform(
        &self,
        mut request: HttpRequest,
        mut permit: HttpPermit,
        call: &CallContext,
    ) -> Result<CallOutcome, Failure> {
        if let Some(name) = &request.model {
            model::wait_for_rate_limit(name, call.task().grants()).await?;
        }
        // It is stored and shown, so it is made while the URL still has its placeholders.
        let description = request.description();
        permit.placeholders.fill(&mut request, &mut permit.secrets)?;
        request.headers.extend(permit.headers.clone());
        if request.is_unsafe() {
            let key = HeaderValue::try_from(call.idempotency_key()).expect("the key is hex");
            request.headers.entry("idempotency-key").or_insert(key);
        }
        let span = model::span(&request, call.task())?;
        let (network, interface) = (&self.network, self.interface);
        Exchange { network, interface, request, permit, description, call, span }.run().await
    }
}
