//! A model's endpoint: where it is, and how a request is sent and retried.

use std::time::{Duration, SystemTime};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Method};
use osier_graph::{Failure, FailureKind, HostVariables, Json, Model};
use osier_sandbox::capability::TaskContext;
use osier_sandbox::capability::wasi_http::{HttpErrorCode, HttpTimeouts};
use osier_sandbox::text::{clip, escape_invalid_utf8};
use percent_encoding::percent_decode_str;
use url::Url;

use super::reply::error_text;
use crate::charset::Charset;
use crate::network::{BodyError, BodyLimit, Network, Reach, ResponseBody};
use crate::secrets::Secrets;

/// Only a few hundred bytes of an error are shown, so little of its body is read.
const ERROR_BODY_LIMIT: BodyLimit = BodyLimit { name: "model error body", bytes: 64 << 10 };
const CHAT_PATH: &str = "/chat/completions";
const RETRIES: u32 = 4;
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(120);

pub struct Endpoint {
    /// The graph's name for the model.
    name: String,
    /// The endpoint's name for it.
    pub model: String,
    pub url: Url,
    pub headers: HeaderMap,
    pub secrets: Secrets,
}

impl Endpoint {
    pub fn new(name: &str, model: &Model, variables: &HostVariables) -> Result<Self, Failure> {
        let bad = |field, why: String| FailureKind::Node.because(format_args!("`models.{name}.{field}`: {why}"));
        let expand = |field, template| variables.expand(template).map_err(|error| bad(field, error.to_string()));
        let mut url = match Url::parse(expand("url", &model.url)?.trim()) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => url,
            _ => return Err(bad("url", "it is not a URL such as https://api.openai.com/v1".into())),
        };
        url.set_path(&format!("{}{CHAT_PATH}", url.path().trim_end_matches('/').trim_end_matches(CHAT_PATH)));

        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        let mut secrets = Secrets::default();
        if !url.username().is_empty() || url.password().is_some() {
            headers.insert(AUTHORIZATION, take_basic_credentials(&mut url, &mut secrets));
        }
        let key = model.key.as_ref().map(|key| expand("key", key)).transpose()?.unwrap_or_default();
        if !key.trim().is_empty() {
            let bearer = HeaderValue::try_from(format!("Bearer {}", key.trim()));
            let mut bearer = bearer.map_err(|_| bad("key", "it has characters that a header cannot carry".into()))?;
            bearer.set_sensitive(true);
            headers.insert(AUTHORIZATION, bearer);
            secrets.add(&key);
        }
        Ok(Self { name: name.to_owned(), model: expand("model", &model.model)?, url, headers, secrets })
    }

    /// The path that all of the API's endpoints are below, without a `/` at its end.
    pub fn base_path(&self) -> &str {
        self.url.path().trim_end_matches(CHAT_PATH)
    }

    /// A failure that names the model and holds no secret.
    pub fn failure(&self, what: &str) -> Failure {
        let place = format!("{}{}", self.url.origin().ascii_serialization(), self.url.path());
        let message = self.secrets.scrub(&format!("model `{}` at {place} {what}", self.name));
        FailureKind::Node.because(clip(&message, 1000))
    }

    /// Posts `body` until the endpoint accepts it, refuses it for good, or has been tried enough.
    pub async fn post(&self, network: &Network, task: &TaskContext, body: Bytes) -> Result<reqwest::Response, Failure> {
        let mut retries = 0;
        loop {
            let mut request = reqwest::Request::new(Method::POST, self.url.clone());
            *request.headers_mut() = self.headers.clone();
            *request.body_mut() = Some(body.clone().into());
            let backoff = (FIRST_BACKOFF * (1 << retries)).mul_f64(rand::random_range(0.5..1.0));
            // The operator chose this URL in the graph file, so it may be a private address.
            let (wait, problem) = match network.send(request, Reach::Any, HttpTimeouts::default()).await {
                Ok(response) if response.status().is_success() => return Ok(response),
                Ok(response) => {
                    let status = response.status();
                    let is_temporary = status == http::StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
                    let wait = is_temporary.then(|| retry_after(response.headers()).unwrap_or(backoff));
                    (wait, self.describe_refusal(response, task).await)
                }
                Err(error) if error.code == HttpErrorCode::ConfigurationError => {
                    (None, format!("cannot be called: {error}"))
                }
                Err(error) => {
                    let wait = (!error.may_have_arrived).then_some(backoff);
                    (wait, format!("cannot be reached: {error}; check its `url`, and that the server is running"))
                }
            };
            match wait {
                Some(wait) if retries < RETRIES && wait <= LONGEST_WAIT => tokio::time::sleep(wait).await,
                _ => return Err(self.failure(&problem)),
            }
            retries += 1;
        }
    }

    async fn describe_refusal(&self, response: reqwest::Response, task: &TaskContext) -> String {
        let status = response.status();
        let advice = match status.as_u16() {
            401 | 403 if self.headers.contains_key(AUTHORIZATION) => "; check its `key`",
            401 | 403 => "; it was given no `key`",
            407 => "; check the user and password in the proxy's URL",
            300..=399 | 404 | 405 => "; check its `url` and `model`",
            _ => "",
        };
        let reason = self.error_reason(response, task).await;
        if reason.is_empty() {
            format!("answered {status}{advice}")
        } else {
            format!("answered {status} ({reason}){advice}")
        }
    }

    /// What the body of an error response says, without secrets.
    async fn error_reason(&self, response: reqwest::Response, task: &TaskContext) -> String {
        let headers = response.headers().clone();
        let mut bytes = Vec::new();
        let read = async {
            let mut body = ResponseBody::open(response, ERROR_BODY_LIMIT, None, task).await?;
            while let Some(piece) = body.next_piece().await? {
                bytes.extend_from_slice(&piece);
            }
            Ok::<_, BodyError>(())
        };
        match read.await {
            Ok(()) => {}
            // A body that was cut is not shown, because the cut may fall inside a secret.
            Err(BodyError::Limit(failure)) => return format!("its body {failure}"),
            Err(BodyError::Network(error)) => return format!("its body was cut off: {error}"),
            Err(error) => return error.to_string(),
        }
        let charset = Charset::of(&headers, &bytes);
        let bytes = self.secrets.scrub_body(bytes, charset);
        let text = charset.decode(&bytes).map_or_else(|| escape_invalid_utf8(&bytes), String::from);
        let reason = match Json::parse(&text).ok().and_then(|body| body.get("error")) {
            Some(error) => error_text(&error),
            None => text.trim().to_owned(),
        };
        // Parsing may have unescaped a secret. Scrub before clipping, which could leave part of one.
        clip(&self.secrets.scrub(&reason), 400).into_owned()
    }
}

/// Moves the user and password of `url` into the value of an `Authorization` header.
fn take_basic_credentials(url: &mut Url, secrets: &mut Secrets) -> HeaderValue {
    let password = url.password().unwrap_or_default();
    let credentials: Vec<u8> = percent_decode_str(&format!("{}:{password}", url.username())).collect();
    let encoded = BASE64_STANDARD.encode(credentials);
    secrets.add(&encoded);
    url.set_username("").and(url.set_password(None)).expect("an HTTP URL has a host");
    let mut value = HeaderValue::try_from(format!("Basic {encoded}")).expect("base64 is valid in a header");
    value.set_sensitive(true);
    value
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match value.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => Some(httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default()),
    }
}
