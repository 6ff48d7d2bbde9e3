//! Tracing a request to a model, and counting its tokens.
//!
//! Tokens are counted here, where a request is really sent, so neither a replay nor a caller's total counts them again.

use osier_graph::{ModelApi, Usage};
use osier_sandbox::capability::TaskContext;
use osier_sandbox::counters::TOKENS;
use tracing::Span;
use tracing::field::Empty;

use crate::chat::Endpoint;

/// A span by OpenTelemetry's conventions for generative AI. It ends when this is dropped.
pub struct ModelSpan {
    span: Span,
    /// Empty for a request that no task made.
    graph: String,
    model: String,
}

impl ModelSpan {
    /// `operation` is `chat` or `embeddings`.
    pub fn begin(operation: &str, endpoint: &Endpoint, task: Option<&TaskContext>) -> Self {
        let provider = match endpoint.api {
            ModelApi::Chat | ModelApi::Responses => "openai",
            ModelApi::Anthropic => "anthropic",
            ModelApi::Gemini => "gcp.gemini",
        };
        let span = tracing::info_span!(
            "model",
            otel.name = format!("{operation} {}", endpoint.model),
            otel.kind = "client",
            otel.status_code = Empty,
            "error.type" = Empty,
            gen_ai.operation.name = operation,
            gen_ai.provider.name = provider,
            gen_ai.request.model = endpoint.model,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
        );
        Self { span, graph: task.map_or("", TaskContext::graph).to_owned(), model: endpoint.model.clone() }
    }

    pub fn used(&self, usage: Usage) {
        // OTLP has no unsigned integers, and one would be exported as text.
        let signed = |tokens| i64::try_from(tokens).unwrap_or(i64::MAX);
        self.span.record("gen_ai.usage.input_tokens", signed(usage.input_tokens));
        self.span.record("gen_ai.usage.output_tokens", signed(usage.output_tokens));
        TOKENS.update([&self.graph, &self.model], |total| *total += usage);
    }

    /// `status` is that of the endpoint's refusal, if there was one.
    pub fn failed(&self, status: Option<u16>) {
        let error_type = status.map_or_else(|| "_OTHER".to_owned(), |status| status.to_string());
        self.span.record("otel.status_code", "error").record("error.type", error_type);
    }
}
