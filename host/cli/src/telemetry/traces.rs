//! Sending the runtime's spans to an OpenTelemetry collector, as the standard `OTEL_*` variables say.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use opentelemetry::Key;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use osier::{Failure, FailureKind};
use tracing::{Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::registry::LookupSpan;

use super::{log, variable};

const PROTOCOL: &str = "http/protobuf";

/// Dropping it sends the spans that are still held.
pub struct Traces(SdkTracerProvider);

/// Logs when exports begin to fail, which the SDK does not.
#[derive(Debug)]
struct LoggingExporter {
    inner: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl Traces {
    /// `None` if no endpoint is set, or if exporting is turned off.
    pub fn from_environment() -> Result<Option<Self>, Failure> {
        if !is_export_wanted() {
            return Ok(None);
        }
        let protocol = variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL").or(variable("OTEL_EXPORTER_OTLP_PROTOCOL"));
        if let Some(protocol) = protocol.filter(|protocol| !protocol.eq_ignore_ascii_case(PROTOCOL)) {
            let advice = "which collectors usually take on port 4318";
            log::warn(&format!("the OTLP protocol `{protocol}` is not supported; using {PROTOCOL}, {advice}"));
        }
        let inner = opentelemetry_otlp::SpanExporter::builder().with_http().build().map_err(|error| {
            FailureKind::Input.because(format!("traces cannot be exported: {error}; check the OTEL_* variables"))
        })?;
        let exporter = LoggingExporter { inner, is_failing: AtomicBool::new(false) };
        Ok(Some(Self(SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource()).build())))
    }

    pub(super) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        let filter = Targets::new().with_target("osier", Level::INFO);
        tracing_opentelemetry::layer().with_tracer(self.0.tracer("osier")).with_filter(filter)
    }
}

impl Drop for Traces {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown() {
            tracing::warn!("the last traces were not exported: {error}");
        }
    }
}

fn is_export_wanted() -> bool {
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return false;
    }
    let has_endpoint =
        variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or(variable("OTEL_EXPORTER_OTLP_ENDPOINT")).is_some();
    let Some(exporters) = variable("OTEL_TRACES_EXPORTER") else { return has_endpoint };
    let mut has_otlp = false;
    for exporter in exporters.to_ascii_lowercase().split(',').map(str::trim) {
        match exporter {
            "none" => return false,
            "otlp" => has_otlp = true,
            other => log::warn(&format!("OTEL_TRACES_EXPORTER has `{other}`; only `otlp` is supported")),
        }
    }
    if has_otlp && !has_endpoint {
        log::warn("traces are not exported, since OTEL_EXPORTER_OTLP_ENDPOINT is not set");
    }
    has_otlp && has_endpoint
}

/// The service is named by `OTEL_SERVICE_NAME`, or else in `OTEL_RESOURCE_ATTRIBUTES`, or else is `osier`.
fn resource() -> Resource {
    let in_attributes = EnvResourceDetector::new().detect().get(&Key::new("service.name"));
    let name = variable("OTEL_SERVICE_NAME").map(Into::into).or(in_attributes);
    Resource::builder().with_service_name(name.unwrap_or_else(|| "osier".into())).build()
}

impl SpanExporter for LoggingExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.inner.export(batch).await;
        let was_failing = self.is_failing.swap(outcome.is_err(), Ordering::Relaxed);
        match &outcome {
            Err(error) if !was_failing => tracing::warn!("traces cannot be exported, and are being dropped: {error}"),
            Ok(()) if was_failing => tracing::info!("traces are being exported again"),
            _ => {}
        }
        outcome
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.inner.shutdown_with_timeout(timeout)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.inner.force_flush()
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}
