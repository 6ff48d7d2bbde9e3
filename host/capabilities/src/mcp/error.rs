//! Why a request to a server gave no result, and so whether it may have had an effect.

use std::time::Duration;

use rmcp::ServiceError;
use rmcp::model::ErrorCode;
use rmcp::service::ClientInitializeError;
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;

pub const TOO_LARGE: &str = "its reply is past the size limit of 16 MiB";
/// How the errors begin that `rmcp` makes up, in the server's name, when a session ends under a request.
const SESSION_ENDED: [&str; 2] = ["Session expired (HTTP 404)", "streamable HTTP session was re-initialized"];

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct McpError {
    pub kind: McpErrorKind,
    pub cause: String,
    /// That of the server's JSON-RPC error, if it gave one.
    pub code: Option<ErrorCode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum McpErrorKind {
    /// The server certainly did not act on the request.
    Unsent,
    /// As `Unsent`, because of the rule against private addresses.
    Denied,
    /// The server answered, with an error or with something that cannot be used.
    Answered,
    /// The connection ended before the answer.
    Lost,
    TimedOut,
}

impl McpErrorKind {
    pub fn because(self, cause: impl ToString) -> McpError {
        McpError { kind: self, cause: cause.to_string(), code: None }
    }
}

impl McpError {
    pub fn timed_out(limit: Duration) -> Self {
        McpErrorKind::TimedOut.because(format_args!("it did not answer within its `timeout` of {limit:?}"))
    }

    /// This error, from a step that comes before a call is sent.
    pub fn before_the_call(self) -> Self {
        if self.kind == McpErrorKind::Denied { self } else { Self { kind: McpErrorKind::Unsent, ..self } }
    }

    fn closed() -> Self {
        McpErrorKind::Lost.because("the connection closed before it answered")
    }
}

impl From<DynamicTransportError> for McpError {
    fn from(error: DynamicTransportError) -> Self {
        match error.error.downcast_ref::<StreamableHttpError<Self>>() {
            Some(StreamableHttpError::Client(error)) => error.clone(),
            Some(StreamableHttpError::SessionExpired) => McpErrorKind::Unsent.because("it answered 404 Not Found"),
            None if error.error.is::<std::io::Error>() => Self::closed(),
            _ => McpErrorKind::Lost.because(error.error),
        }
    }
}

impl From<ServiceError> for McpError {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(error) => {
                let is_lost = error.code == ErrorCode::INTERNAL_ERROR
                    && SESSION_ENDED.iter().any(|start| error.message.starts_with(start));
                let kind = if is_lost { McpErrorKind::Lost } else { McpErrorKind::Answered };
                // The SDKs take a message that ends in `[code …]` for a model's failure.
                let cause = format!("{} (error {})", error.message, error.code.0);
                Self { kind, cause, code: Some(error.code) }
            }
            ServiceError::TransportSend(error) => error.into(),
            ServiceError::TransportClosed => Self::closed(),
            ServiceError::ResponseTooLarge { .. } => McpErrorKind::Answered.because(TOO_LARGE),
            ServiceError::UnexpectedResponse | ServiceError::ResponseDecode { .. } => {
                McpErrorKind::Answered.because(format_args!("its reply is not valid MCP: {error}"))
            }
            _ => McpErrorKind::Lost.because(error),
        }
    }
}

impl From<ClientInitializeError> for McpError {
    fn from(error: ClientInitializeError) -> Self {
        match error {
            ClientInitializeError::LegacyFallbackFailed { fallback, .. } => (*fallback).into(),
            ClientInitializeError::TransportError { error, .. } => error.into(),
            ClientInitializeError::ConnectionClosed(_) => Self::closed(),
            ClientInitializeError::ResponseTooLarge { .. } => McpErrorKind::Answered.because(TOO_LARGE),
            _ => McpErrorKind::Answered.because(error),
        }
    }
}
