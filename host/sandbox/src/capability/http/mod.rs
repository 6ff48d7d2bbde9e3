//! `http`: one request to a granted URL, and its whole response.

mod grant;
mod message;

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, StatusCode};
use osier_graph::{Digest, Failure, FailureKind, Json};

use self::grant::Permit;
pub use self::message::{Request, Response};
use super::content;
use crate::calls::{Call, Held, Nature, Performed};
use crate::journal::{CallId, Keep, Reply};
use crate::log::clip;
use crate::network::{PrivateAddress, root_cause};
use crate::session::Session;

/// The waits before each resending of an idempotent request that was cut off.
const RESENDS: [Duration; 3] = [Duration::from_millis(100), Duration::from_millis(400), Duration::from_millis(1600)];

enum Trouble {
    /// Nothing reached the server.
    Unsent(Failure),
    /// The server may have acted.
    Cut(Failure),
    Limit(Failure),
}

impl Call for Request {
    type Permit = Permit;

    fn content(&self) -> Digest {
        let mut headers: Vec<_> = self.headers.iter().map(|(name, value)| (name.as_str(), Digest::of(value))).collect();
        headers.sort_unstable();
        content("http", (self.method.as_str(), self.url.as_str(), headers, Digest::of(&self.body), self.binary))
    }

    fn summary(&self) -> String {
        format!("{} {}{}", self.method, self.url.origin().ascii_serialization(), self.url.path())
    }

    fn nature(&self) -> Nature {
        if self.method.is_safe() { Nature::Fetch } else { Nature::Unsafe(self.describe()) }
    }

    fn authorize(&self, session: &Session) -> Result<Permit, Failure> {
        grant::authorize(&session.task.grants.http, &self.url)
    }

    fn is_idempotent(permit: &Permit) -> bool {
        permit.idempotent
    }

    async fn perform(mut self, permit: Permit, session: &Arc<Session>, id: CallId) -> Result<Performed, Failure> {
        let is_unsafe = !self.method.is_safe();
        self.headers.extend(permit.headers.clone());
        if is_unsafe {
            let key = session.journal.lock().idempotency_key(id);
            self.headers.entry("idempotency-key").or_insert(HeaderValue::try_from(key).expect("the key is hex"));
        }
        let mut resends = RESENDS.iter();
        let response = loop {
            match self.exchange(&permit, session).await {
                Ok(response) => break response,
                Err(Trouble::Cut(_)) if is_unsafe && !permit.idempotent => return Ok(Performed::Unknown),
                Err(Trouble::Cut(failure)) if is_unsafe => {
                    tokio::time::sleep(*resends.next().ok_or(failure)?).await;
                    // A second intent tells later attempts that the first may have had its effect.
                    let entries = session.journal.lock().intend(id, &self.describe());
                    session.task.host.record(entries);
                }
                Err(Trouble::Unsent(failure) | Trouble::Cut(failure) | Trouble::Limit(failure)) => return Err(failure),
            }
        };
        let turned_away = [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE];
        let had_effect = is_unsafe && !turned_away.iter().any(|status| *status == response.status);
        Ok(Performed::Replied(Reply::new(Json::of(&response), if had_effect { Keep::Always } else { Keep::Never })))
    }
}

impl Request {
    fn describe(&self) -> String {
        clip(&format!("{} {}", self.method, self.url), 300).into_owned()
    }

    async fn exchange(&self, permit: &Permit, session: &Arc<Session>) -> Result<Response, Trouble> {
        let network = session.network().map_err(Trouble::Unsent)?;
        let client = network.client(&self.url, permit.reach).await.map_err(Trouble::Unsent)?;
        let mut request = client.request(self.method.clone(), self.url.clone()).headers(self.headers.clone());
        if !self.body.is_empty() {
            request = request.body(self.body.clone());
        } else if !self.method.is_safe() {
            request = request.header(http::header::CONTENT_LENGTH, 0);
        }
        let mut response = request.send().await.map_err(|error| self.trouble(&error, permit))?;
        let (mut body, mut held) = (Vec::new(), Held::new(session));
        while let Some(chunk) = response.chunk().await.map_err(|error| self.trouble(&error, permit))? {
            held.add(chunk.len()).map_err(Trouble::Limit)?;
            body.extend(chunk);
        }
        Ok(Response::new(response.status().as_u16(), response.headers(), body, self.binary, &permit.secrets))
    }

    fn trouble(&self, error: &reqwest::Error, permit: &Permit) -> Trouble {
        let cause = root_cause(error);
        let kind = if cause.is::<PrivateAddress>() { FailureKind::Denied } else { FailureKind::Node };
        let because = |what| kind.because(permit.secrets.scrub(&format!("{} {what}: {cause}", self.describe())));
        if error.is_connect() || error.is_builder() {
            Trouble::Unsent(because("could not be sent"))
        } else {
            Trouble::Cut(because("got no whole response"))
        }
    }
}
