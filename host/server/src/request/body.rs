//! Receiving a request's body, within limits on its size, its pace and the memory that all bodies take together.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{FromRequest, Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use futures::StreamExt;
use osier::Json;
use osier::graph::json::MAX_JSON_BYTES;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use crate::budget::{ByteBudget, Charge};
use crate::error::{ApiError, Result};

/// What the bodies of all requests in progress may take. Parsing and storing a body makes a few copies of it.
const BUDGET_BYTES: usize = 32 << 20;
/// This much of a body is not charged, so that small requests never wait behind large ones.
const FREE_BYTES: usize = 32 << 10;
/// A body that comes more slowly than this runs out of time, even if it never quite stops.
const MIN_BYTES_PER_SECOND: f64 = 8_192.0;

/// A body as a struct. See [`parse`](super::parse).
pub struct JsonBody<T>(pub T);

/// A body as it was sent. An empty one counts as `{}`.
pub struct RawBody(pub Json);

#[derive(Clone)]
pub(super) struct BodyLimits {
    budget: ByteBudget,
    timeout: Duration,
}

/// The extension through which [`read_body`] charges a request.
#[derive(Clone)]
struct BodyAccount {
    limits: BodyLimits,
    charge: Arc<OnceLock<Charge>>,
}

impl BodyLimits {
    pub fn new(timeout: Duration) -> Self {
        Self { budget: ByteBudget::new(BUDGET_BYTES), timeout }
    }
}

/// Keeps a request's body charged until its handler returns, since the handler holds what was parsed from it.
pub(super) async fn hold_charge(State(limits): State<BodyLimits>, mut request: Request, next: Next) -> Response {
    let charge = Arc::new(OnceLock::new());
    request.extensions_mut().insert(BodyAccount { limits, charge: charge.clone() });
    let response = next.run(request).await;
    drop(charge);
    response
}

/// Reads a body of at most `max_bytes`. A large one waits until there is room for all of it.
pub async fn read_body(mut request: Request, max_bytes: usize) -> Result<Vec<u8>> {
    let account = request.extensions_mut().remove::<BodyAccount>();
    let BodyAccount { limits, charge } = account.ok_or_else(|| ApiError::internal("the router has no body limits"))?;
    let too_large = || {
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is past the limit of {} MiB", max_bytes >> 20))
    };
    let expected_bytes = match request.body().size_hint().exact() {
        Some(declared) if declared > max_bytes as u64 => return Err(too_large()),
        Some(declared) => declared as usize,
        None => max_bytes,
    };
    let mut chunks = request.into_body().into_data_stream();
    let mut bytes = Vec::new();
    let mut granted = None;
    let mut deadline = Instant::now() + limits.timeout;
    loop {
        let chunk = match timeout_at(deadline, chunks.next()).await {
            Ok(Some(Ok(chunk))) => chunk,
            Ok(None) => break,
            Ok(Some(Err(error))) => {
                return Err(ApiError::new(StatusCode::BAD_REQUEST, format!("the body could not be read: {error}")));
            }
            Err(_) => return Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body stopped, or came too slowly")),
        };
        let received = bytes.len() + chunk.len();
        if received > max_bytes {
            return Err(too_large());
        }
        if received > FREE_BYTES && granted.is_none() {
            granted = Some(limits.budget.charge(expected_bytes).await);
            bytes.reserve_exact(expected_bytes - bytes.len());
            deadline = Instant::now() + limits.timeout;
        }
        bytes.extend_from_slice(&chunk);
        let earned = Duration::from_secs_f64(chunk.len() as f64 / MIN_BYTES_PER_SECOND);
        deadline = (deadline + earned).min(Instant::now() + limits.timeout);
    }
    // A body of unknown length was charged for the most that it could have had.
    if let Some(mut granted) = granted {
        granted.shrink_to(bytes.len());
        charge.get_or_init(|| granted);
    }
    Ok(bytes)
}

impl<S: Send + Sync> FromRequest<S> for RawBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let bytes = read_body(request, MAX_JSON_BYTES).await?;
        let text = str::from_utf8(&bytes).map_err(|_| ApiError::invalid("the body is not UTF-8 text"))?;
        let json = Json::parse(if text.is_empty() { "{}" } else { text.trim_start_matches('\u{feff}') });
        json.map(Self).map_err(|error| ApiError::invalid(format!("the body {error}")))
    }
}

impl<S: Send + Sync, T: DeserializeOwned + JsonSchema> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let RawBody(body) = RawBody::from_request(request, state).await?;
        super::parse(&body).map(Self)
    }
}
