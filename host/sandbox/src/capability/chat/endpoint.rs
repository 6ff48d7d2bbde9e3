//! A model's endpoint: where it is, and how a request gets through to it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_openai::Client;
use async_openai::config::OpenAIConfig;
use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, StatusCode};
use osier_graph::{Failure, FailureKind, Json, Model};
use url::Url;

use crate::log::clip;
use crate::network::root_cause;
use crate::secrets::{Secrets, expand};

const RETRIES: u32 = 4;
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(120);

pub struct Endpoint {
    /// The graph's name for the model.
    name: String,
    /// The endpoint's name for it.
    pub model: String,
    pub url: Url,
    headers: HeaderMap,
    pub secrets: Secrets,
}

impl Endpoint {
    pub fn new(name: &str, model: &Model) -> Result<Self, Failure> {
        let bad = |field, why: String| FailureKind::Node.because(format_args!("`models.{name}.{field}`: {why}"));
        let expand = |field, template| expand(template).map_err(|error| bad(field, error.to_string()));
        let url = Url::parse(expand("url", &model.url)?.trim()).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| bad("url", "it is not a URL such as https://api.openai.com/v1".into()))?;
        url.set_path(&format!(
            "{}/chat/completions",
            url.path().trim_end_matches('/').trim_end_matches("/chat/completions")
        ));

        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        let mut secrets = Secrets::default();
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

    /// A client that sends by way of [`Self::send`]. Its own sender would read keys from the environment, and
    /// loses the status of any error that is not in OpenAI's form.
    pub fn client(self: &Arc<Self>, http: &reqwest::Client) -> Client<OpenAIConfig> {
        let (endpoint, sender) = (self.clone(), http.clone());
        let service = tower::service_fn(move |request| endpoint.clone().send(sender.clone(), request));
        let config = OpenAIConfig::new().with_api_base(self.url.origin().ascii_serialization());
        Client::build(http.clone(), config.with_api_key("").with_org_id("").with_project_id(""))
            .with_http_service(service)
    }

    /// A failure that names the model and holds no secret.
    pub fn failure(&self, what: &str) -> Failure {
        let place = format!("{}{}", self.url.origin().ascii_serialization(), self.url.path());
        let message = self.secrets.scrub(&format!("model `{}` at {place} {what}", self.name));
        FailureKind::Node.because(clip(&message, 1000))
    }

    /// Sends until the endpoint accepts, refuses for good, or has been tried enough.
    async fn send(
        self: Arc<Self>,
        http: reqwest::Client,
        request: HttpRequestFactory,
    ) -> Result<reqwest::Response, OpenAIError> {
        let mut retries = 0;
        loop {
            let body = request.build().await?.body_mut().take().unwrap_or_default();
            let backoff = (FIRST_BACKOFF * (1 << retries)).mul_f64(rand::random_range(0.5..1.0));
            let (wait, what) = match http.post(self.url.clone()).headers(self.headers.clone()).body(body).send().await {
                Ok(response) if response.status().is_success() => return Ok(response),
                Ok(response) => {
                    let status = response.status();
                    let may_pass = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
                    let wait = may_pass.then(|| retry_after(response.headers()).unwrap_or(backoff));
                    (wait, self.refusal(status, &response.text().await.unwrap_or_default()))
                }
                Err(error) => {
                    let wait = error.is_connect().then_some(backoff);
                    let cause = root_cause(&error.without_url()).to_string();
                    (wait, format!("cannot be reached: {cause}; check its `url`, and that the server is running"))
                }
            };
            match wait.filter(|wait| retries < RETRIES && *wait <= LONGEST_WAIT) {
                Some(wait) => tokio::time::sleep(wait).await,
                None => return Err(OpenAIError::Boxed(Box::new(self.failure(&what)))),
            }
            retries += 1;
        }
    }

    fn refusal(&self, status: StatusCode, body: &str) -> String {
        let advice = match status.as_u16() {
            401 | 403 if self.headers.contains_key(AUTHORIZATION) => "; check its `key`",
            401 | 403 => "; it was given no `key`",
            300..=399 | 404 | 405 => "; check its `url` and `model`",
            _ => "",
        };
        let error = Json::parse(body).ok().and_then(|body| body.get("error"));
        let reason = error.map_or_else(|| body.trim().to_owned(), |error| error_text(&error));
        // Scrubbed before it is shortened, which could leave part of a secret.
        let reason = self.secrets.scrub(&reason);
        let reason = if reason.is_empty() { reason } else { format!(" ({})", clip(&reason, 400)) };
        format!("answered {status}{reason}{advice}")
    }
}

/// The text of an `error` field, in either of the forms that endpoints use.
pub fn error_text(error: &Json) -> String {
    error.get("message").as_ref().unwrap_or(error).string().unwrap_or_else(|| error.to_string())
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match value.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => Some(httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default()),
    }
}
