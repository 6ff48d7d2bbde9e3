//! `oci://` plugins. The first pull pins a reference in `osier.lock`; after that the cache serves it offline.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use docker_credential::DockerCredential;
use futures::TryStreamExt;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::manifest::{OciDescriptor, OciImageManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use osier_graph::{Code, Digest};
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::cache::{blocking, write_whole};
use crate::{Builder, component};

const LOCK_FILE: &str = "osier.lock";
const LOCK_HEADER: &str = "# Written by Osier. Commit this file; delete an entry to pull its tag afresh.\n\n";
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default, Serialize, Deserialize)]
struct Lock {
    #[serde(default)]
    oci: BTreeMap<String, Pin>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Pin {
    manifest: Digest,
    component: Digest,
}

pub async fn build(builder: &Builder, reference: &str, graph_dir: &Path) -> Result<Code> {
    let lock_file = std::path::absolute(graph_dir.join(LOCK_FILE))?;
    let pinned = read_lock(&lock_file)?.oci.get(reference).copied();
    let blob = match pinned.and_then(|pin| builder.cache.get(pin.component)) {
        Some(blob) => blob,
        None => {
            builder.report(&format!("pulling oci://{reference}"));
            let (pin, bytes) =
                pull(reference, pinned).await.with_context(|| format!("cannot pull oci://{reference}"))?;
            let cache = builder.cache.clone();
            let blob = blocking(move || cache.put(&bytes)).await?;
            if pinned.is_none() {
                let _held = builder.cache.lock(LOCK_FILE).await?;
                let mut lock = read_lock(&lock_file)?;
                lock.oci.insert(reference.to_owned(), pin);
                write_whole(&lock_file, format!("{LOCK_HEADER}{}", toml::to_string(&lock)?).as_bytes())?;
            }
            blob
        }
    };
    component::build(builder, &blob.path).await
}

fn read_lock(path: &Path) -> Result<Lock> {
    match std::fs::read(path) {
        Ok(text) => toml::from_slice(&text).map_err(anyhow::Error::from),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Lock::default()),
        Err(error) => Err(error.into()),
    }
    .with_context(|| format!("cannot read {}; mend it, or delete it to pin each plugin afresh", path.display()))
}

async fn pull(reference: &str, pinned: Option<Pin>) -> Result<(Pin, Vec<u8>)> {
    let mut image: Reference = reference.parse().context("a reference looks like `oci://ghcr.io/owner/name:1.0`")?;
    if let Some(pin) = pinned {
        image = image.clone_with_digest(pin.manifest.to_string());
    }
    let registry = image.resolve_registry().to_owned();
    // An error only means that the process has a provider already.
    #[expect(deprecated, reason = "ring needs no C toolchain beyond a compiler, unlike the other provider")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let client = Client::try_from(ClientConfig {
        protocol: if is_loopback(&registry) { ClientProtocol::Http } else { ClientProtocol::Https },
        connect_timeout: Some(PATIENCE),
        read_timeout: Some(PATIENCE),
        platform_resolver: Some(Box::new(|entries| {
            let wasm = entries
                .iter()
                .find(|entry| entry.platform.as_ref().is_some_and(|on| on.architecture.to_string() == "wasm"));
            wasm.or(entries.first()).map(|entry| entry.digest.clone())
        })),
        ..ClientConfig::default()
    })?;
    let auth = blocking(move || Ok(credentials(&registry))).await?;
    let (manifest, digest) = client.pull_image_manifest(&image, &auth).await?;
    let layer = component_layer(&manifest)?;
    let parse = |digest: &str| digest.parse::<Digest>().map_err(|message| anyhow!(message));
    let pin = Pin { manifest: parse(&digest)?, component: parse(&layer.digest)? };
    if let Some(pinned) = pinned {
        ensure!(pinned.component == pin.component, "it is {}, but {LOCK_FILE} has {}", pin.component, pinned.component);
    }

    let size = u64::try_from(layer.size)?;
    component::check_size(size)?;
    let (mut chunks, mut bytes) = (client.pull_blob_stream(&image, layer).await?, Vec::new());
    // The stream ends in an error unless its bytes have the layer's digest.
    while let Some(chunk) = chunks.try_next().await? {
        bytes.extend_from_slice(&chunk);
        ensure!(bytes.len() as u64 <= size, "the registry sent more than the {size} bytes that it announced");
    }
    Ok((pin, bytes))
}

fn component_layer(manifest: &OciImageManifest) -> Result<&OciDescriptor> {
    let wasm: Vec<_> = manifest.layers.iter().filter(|layer| layer.media_type.ends_with("wasm")).collect();
    match wasm[..] {
        [layer] => Ok(layer),
        _ => bail!("a plugin has one layer of type `application/wasm`, but this has {}", wasm.len()),
    }
}

/// What `docker login` stored, if anything. Without it, the registry says whether it minds.
fn credentials(registry: &str) -> RegistryAuth {
    match docker_credential::get_credential(registry) {
        Ok(DockerCredential::UsernamePassword(user, password)) => RegistryAuth::Basic(user, password),
        Ok(DockerCredential::IdentityToken(_)) | Err(_) => RegistryAuth::Anonymous,
    }
}

/// Only a registry on this machine is spoken to without TLS.
fn is_loopback(registry: &str) -> bool {
    Url::parse(&format!("http://{registry}")).is_ok_and(|url| match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    })
}

#[cfg(test)]
mod tests {
    use super::is_loopback;

    #[test]
    fn only_loopback_goes_without_tls() {
        for registry in ["localhost", "localhost:5000", "127.0.0.1:5000", "[::1]:5000"] {
            assert!(is_loopback(registry), "{registry}");
        }
        for registry in ["ghcr.io", "localhost.example.com", "127.0.0.1.example.com", "10.0.0.1:5000", ""] {
            assert!(!is_loopback(registry), "{registry}");
        }
    }
}
