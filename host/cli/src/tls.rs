//! TLS for the process.

/// An error only means that the process has a provider already.
#[expect(deprecated, reason = "ring is the provider that the rest of the host is built with")]
pub fn prepare() {
    rustls::crypto::ring::default_provider().install_default().ok();
}
