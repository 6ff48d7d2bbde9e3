//! Sending the runtime's spans to an OpenTelemetry collector, as the standard `OTEL_*` variables say.

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use osier::{Failure, FailureKind};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// Dropping it sends the spans that are still held.
pub struct Traces(SdkTracerProvider);

impl Traces {
    /// With no endpoint set, nothing is sent and spans cost nothing.
    pub fn start() -> Result<Option<Self>, Failure> {
        let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        if !is_set("OTEL_EXPORTER_OTLP_ENDPOINT") && !is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") {
            return Ok(None);
        }
        crate::tls::prepare();
        let exporter = SpanExporter::builder().with_http().build().map_err(|error| {
            FailureKind::Input.because(format!("traces cannot be exported: {error}; check the OTEL_* variables"))
        })?;
        let mut resource = Resource::builder();
        if !is_set("OTEL_SERVICE_NAME") {
            resource = resource.with_service_name("osier");
        }
        let provider =
            SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build()).build();
        let spans = tracing_opentelemetry::layer().with_tracer(provider.tracer("osier"));
        tracing_subscriber::registry().with(spans).with(Targets::new().with_target("osier", LevelFilter::INFO)).init();
        Ok(Some(Self(provider)))
    }
}

impl Drop for Traces {
    fn drop(&mut self) {
        self.0.shutdown().ok();
    }
}
