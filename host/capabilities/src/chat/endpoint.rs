//! A model's endpoint: where it is, and how a request is sent and retried.

use std::time::{Duration, SystemTime};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use osier_graph::{Digest, Failure, FailureKind, HostVariables, Model, ModelApi, RateLimit};
use osier_sandbox::capability::TaskContext;
use osier_sandbox::capability::wasi_http::{HttpErrorCode, HttpTimeouts};
use osier_sandbox::text::{clip, escape_invalid_utf8};
use percent_encoding::percent_decode_str;
use url::Url;

use super::error::{ModelError, ReportedError};
use super::json::JsonObject;
use super::rate_limit;
use crate::charset::Charset;
use crate::network::{BodyError, BodyLimit, Network, Reach, ResponseBody};
use crate::secrets::{Secrets, is_secret_header};

/// Only a few hundred bytes of an error are shown, so little of its body is read.
const ERROR_BODY_LIMIT: BodyLimit = BodyLimit { name: "model error body", bytes: 64 << 10 };
const ANTHROPIC_VERSION: &str = "2023-06-01";
const RETRIES: u32 = 4;
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// The same for a model that has a fallback, which is better asked than waited for.
const LONGEST_WAIT_BEFORE_FALLBACK: Duration = Duration::from_secs(2);

pub struct Endpoint {
    /// The graph's name for the model.
    pub name: String,
    /// The endpoint's name for it.
    pub model: String,
    pub api: ModelApi,
    /// The same for two entries of `[models]` exactly if they name the same model at the same URL, in the same API.
    pub id: String,
    /// What all of the API's paths are below.
    pub url: Url,
    pub headers: HeaderMap,
    /// What is kept out of the model's words. Another header's variable may be a word that the model has reason to say.
    pub credentials: Secrets,
    /// What is kept out of errors: the credentials, and every variable in a header.
    pub secrets: Secrets,
    pub options: JsonObject,
    rate_limit: Option<RateLimit>,
    longest_wait: Duration,
}

impl Endpoint {
    pub fn new(name: &str, model: &Model, variables: &HostVariables) -> Result<Self, Failure> {
        let bad = |field: &str, why: &str| FailureKind::Node.because(format_args!("`models.{name}.{field}`: {why}"));
        let expand = |field: &str, template| variables.expand(template).map_err(|error| bad(field, &error.to_string()));
        let header_value = |field: &str, text: &str| {
            let mut value =
                HeaderValue::try_from(text).map_err(|_| bad(field, "it has characters that a header cannot carry"))?;
            value.set_sensitive(true);
            Ok::<_, Failure>(value)
        };
        let mut url = match Url::parse(expand("url", &model.url)?.trim()) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => url,
            _ => return Err(bad("url", "it is not a URL such as https://api.openai.com/v1")),
        };
        url.set_path(&base_path(model.api, url.path()));

        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        if model.api == ModelApi::Anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
        }
        let mut credentials = Secrets::default();
        if !url.username().is_empty() || url.password().is_some() {
            headers.insert(AUTHORIZATION, take_basic_credentials(&mut url, &mut credentials));
        }
        let key = model.key.as_ref().map(|key| expand("key", key)).transpose()?.unwrap_or_default();
        if !key.trim().is_empty() {
            let (header, scheme) = match model.api {
                ModelApi::Chat | ModelApi::Responses => ("authorization", "Bearer "),
                ModelApi::Anthropic => ("x-api-key", ""),
                ModelApi::Gemini => ("x-goog-api-key", ""),
            };
            headers.insert(header, header_value("key", &format!("{scheme}{}", key.trim()))?);
            credentials.add(&key);
        }
        let mut secrets = Secrets::default();
        for (header, template) in &model.headers {
            let field = format!("headers.{header}");
            let header = HeaderName::try_from(header).map_err(|_| bad(&field, "it is not a header's name"))?;
            let value = expand(&field, template)?;
            let is_credential = is_secret_header(header.as_str());
            let kept = if is_credential { &mut credentials } else { &mut secrets };
            for secret in template.variables().filter_map(|(variable, _)| variables.get(variable)) {
                kept.add(&secret);
            }
            if is_credential {
                kept.add(value.strip_prefix("Bearer ").unwrap_or(&value));
            }
            if !value.trim().is_empty() {
                headers.insert(header, header_value(&field, value.trim())?);
            }
        }

        secrets.extend(credentials.clone());

        let model_name = expand("model", &model.model)?;
        let place = format!("{:?} {}{} {model_name}", model.api, url.origin().ascii_serialization(), url.path());
        Ok(Self {
            name: name.to_owned(),
            model: model_name,
            api: model.api,
            id: Digest::of(place).hex()[..16].to_owned(),
            url,
            headers,
            credentials,
            secrets,
            options: model.options.clone(),
            rate_limit: model.rate_limit,
            longest_wait: LONGEST_WAIT,
        })
    }

    /// The same endpoint, for a request that another model will be asked if this one fails.
    pub fn before_fallback(self) -> Self {
        Self { longest_wait: LONGEST_WAIT_BEFORE_FALLBACK, ..self }
    }

    /// The path that all of the API's endpoints are below, without a `/` at its end.
    pub fn base_path(&self) -> &str {
        self.url.path().trim_end_matches('/')
    }

    /// The URL of one of the API's endpoints, such as `embeddings`.
    pub fn url_of(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/{path}", self.base_path()));
        url
    }

    pub fn chat_url(&self) -> Url {
        match self.api {
            ModelApi::Chat => self.url_of("chat/completions"),
            ModelApi::Responses => self.url_of("responses"),
            // Anthropic's SDKs, and so its imitators' instructions, leave the version out of the base URL.
            ModelApi::Anthropic if self.base_path().ends_with("/v1") => self.url_of("messages"),
            ModelApi::Anthropic => self.url_of("v1/messages"),
            ModelApi::Gemini => {
                let collection = if self.model.contains('/') { "" } else { "models/" };
                let mut url = self.url_of(&format!("{collection}{}:streamGenerateContent", self.model));
                url.query_pairs_mut().append_pair("alt", "sse");
                url
            }
        }
    }

    /// An error that names the model and holds no secret.
    pub fn error(&self, code: &str, what: &str) -> ModelError {
        let place = format!("{}{}", self.url.origin().ascii_serialization(), self.base_path());
        let message = self.secrets.scrub(&format!("model `{}` at {place} {what}", self.name));
        let code = if self.secrets.scrub(code) == code { code } else { "redacted" };
        ModelError { status: None, code: code.to_owned(), message: clip(&message, 1000).into_owned(), is_outage: false }
    }

    /// The failure for a reply that cannot be used.
    pub fn failure(&self, what: &str) -> Failure {
        self.error("malformed_reply", what).into()
    }

    /// Waits until the model's `rate_limit` allows one more request.
    pub async fn wait_for_rate_limit(&self) {
        if let Some(limit) = self.rate_limit {
            rate_limit::wait(&self.id, limit).await;
        }
    }

    /// Posts `body` until the endpoint accepts it, refuses it for good, or has been tried enough.
    pub async fn post(
        &self,
        network: &Network,
        task: Option<&TaskContext>,
        url: Url,
        body: Bytes,
    ) -> Result<reqwest::Response, ModelError> {
        let mut retries = 0;
        loop {
            self.wait_for_rate_limit().await;
            let mut request = reqwest::Request::new(Method::POST, url.clone());
            *request.headers_mut() = self.headers.clone();
            *request.body_mut() = Some(body.clone().into());
            let backoff = (FIRST_BACKOFF * (1 << retries)).mul_f64(rand::random_range(0.5..1.0));
            // The operator chose this URL in the graph file, so it may be a private address.
            let (wait, error) = match network.send(request, Reach::Any, HttpTimeouts::default()).await {
                Ok(response) if response.status().is_success() => return Ok(response),
                Ok(response) => {
                    let wait = should_retry(&response).then(|| retry_after(response.headers()).unwrap_or(backoff));
                    (wait, self.refusal(response, task).await)
                }
                Err(error) if error.code == HttpErrorCode::ConfigurationError => {
                    (None, self.error("unreachable", &format!("cannot be called: {error}")))
                }
                Err(error) => {
                    let wait = (!error.may_have_arrived).then_some(backoff);
                    let what = format!("cannot be reached: {error}; check its `url`, and that the server is running");
                    (wait, ModelError { is_outage: true, ..self.error("unreachable", &what) })
                }
            };
            match wait {
                Some(wait) if retries < RETRIES && wait <= self.longest_wait => tokio::time::sleep(wait).await,
                _ => return Err(error),
            }
            retries += 1;
        }
    }

    async fn refusal(&self, response: reqwest::Response, task: Option<&TaskContext>) -> ModelError {
        let status = response.status();
        let advice = match status.as_u16() {
            401 | 403 if self.headers.keys().any(|name| is_secret_header(name.as_str())) => "; check its `key`",
            401 | 403 => "; it was given no `key`",
            407 => "; check the user and password in the proxy's URL",
            300..=399 | 404 | 405 => "; check its `url`, `api` and `model`",
            _ => "",
        };
        let reported = self.read_error(response, task).await;
        // Parsing may have unescaped a secret. Scrub before clipping, which could leave part of one.
        let what = match &*clip(&self.secrets.scrub(&reported.message), 400) {
            "" => format!("answered {status}{advice}"),
            reason => format!("answered {status} ({reason}){advice}"),
        };
        let error = self.error(reported.code.as_deref().unwrap_or("http_error"), &what);
        ModelError { status: Some(status.as_u16()), is_outage: is_temporary(status), ..error }
    }

    async fn read_error(&self, response: reqwest::Response, task: Option<&TaskContext>) -> ReportedError {
        let headers = response.headers().clone();
        let mut bytes = Vec::new();
        let read = async {
            let mut body = ResponseBody::open(response, ERROR_BODY_LIMIT, None, task).await?;
            while let Some(piece) = body.next_piece().await? {
                bytes.extend_from_slice(&piece);
            }
            Ok::<_, BodyError>(())
        };
        if let Err(error) = read.await {
            // A body that was cut is not shown, because the cut may fall inside a secret.
            let message = match error {
                BodyError::Limit(failure) => format!("its body {failure}"),
                BodyError::Network(error) => format!("its body was cut off: {error}"),
                error => error.to_string(),
            };
            return ReportedError { code: None, message };
        }
        let charset = Charset::of(&headers, &bytes);
        let bytes = self.secrets.scrub_body(bytes, charset);
        ReportedError::in_body(&charset.decode(&bytes).map_or_else(|| escape_invalid_utf8(&bytes), String::from))
    }
}

/// The `path` of a model's `url`, which may also be that of the API's own endpoint.
fn base_path(api: ModelApi, path: &str) -> String {
    let path = path.trim_end_matches('/');
    let base = match api {
        ModelApi::Chat => path.trim_end_matches("/chat/completions"),
        ModelApi::Responses => path.trim_end_matches("/responses"),
        ModelApi::Anthropic => path.trim_end_matches("/messages"),
        ModelApi::Gemini if path.is_empty() => "/v1beta",
        ModelApi::Gemini => path.trim_end_matches("/models"),
    };
    base.to_owned()
}

fn is_temporary(status: http::StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 409 | 429) || status.is_server_error()
}

/// OpenAI and Anthropic may say so in a header, whatever the status.
fn should_retry(response: &reqwest::Response) -> bool {
    response.headers().get("x-should-retry").map_or(is_temporary(response.status()), |value| value == "true")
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
    if let Some(milliseconds) = headers.get("retry-after-ms").and_then(|value| value.to_str().ok()?.parse::<f64>().ok())
    {
        return Duration::try_from_secs_f64(milliseconds / 1000.0).ok();
    }
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match value.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => Some(httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default()),
    }
}
