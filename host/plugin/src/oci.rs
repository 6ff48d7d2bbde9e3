//! `oci://` plugins. The first pull pins a reference in `osier.lock`; after that the cache serves it offline.

mod credentials;
mod registry;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use oci_spec::distribution::Reference;
use osier_graph::{Blob, Code, Digest};
use serde::{Deserialize, Serialize};

use self::registry::Repository;
use crate::cache::{blocking, read, write_atomically};
use crate::{Builder, component};

const LOCK_FILE: &str = "osier.lock";
const LOCK_HEADER: &str = "# Written by Osier. Commit this file; delete an entry to pull its tag afresh.\n\n";

#[derive(Default, Serialize, Deserialize)]
struct LockFile {
    #[serde(default)]
    oci: BTreeMap<String, PinnedImage>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct PinnedImage {
    manifest: Digest,
    component: Digest,
}

pub async fn build(builder: &Builder, reference: &str, graph_dir: &Path) -> Result<Code> {
    let lock_path = std::path::absolute(graph_dir.join(LOCK_FILE))?;
    let pinned = read_lock_file(&lock_path)?.oci.get(reference).copied();
    if let Some(blob) = pinned.and_then(|pinned| builder.cache.get(pinned.component)) {
        return component::build(builder, &blob.path).await;
    }

    builder.report(&format!("pulling oci://{reference}"));
    let pulled = pull(builder, reference, pinned).await;
    let (image, blob) = pulled.with_context(|| format!("cannot pull oci://{reference}"))?;
    if pinned.is_none() {
        let _lock = builder.cache.lock(LOCK_FILE).await?;
        let mut lock_file = read_lock_file(&lock_path)?;
        lock_file.oci.insert(reference.to_owned(), image);
        write_atomically(&lock_path, format!("{LOCK_HEADER}{}", toml::to_string(&lock_file)?).as_bytes())?;
    }
    component::build(builder, &blob.path).await
}

fn read_lock_file(path: &Path) -> Result<LockFile> {
    if !path.exists() {
        return Ok(LockFile::default());
    }
    toml::from_slice(&read(path)?)
        .with_context(|| format!("cannot read {}; mend it, or delete it to pin each plugin afresh", path.display()))
}

/// An image manifest, which has `layers`, or an index, which has `manifests`.
#[derive(Deserialize)]
struct ImageManifest {
    #[serde(default)]
    layers: Vec<Descriptor>,
    #[serde(default)]
    manifests: Vec<Descriptor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    #[serde(default)]
    media_type: String,
    digest: String,
    size: u64,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    architecture: String,
}

/// Pulls the image's component into the cache.
async fn pull(builder: &Builder, reference: &str, pinned: Option<PinnedImage>) -> Result<(PinnedImage, Blob)> {
    let reference: Reference = reference.parse().context("a reference looks like `oci://ghcr.io/owner/name:1.0`")?;
    let registry = reference.resolve_registry().to_owned();
    let credential = blocking(move || credentials::find(&registry)).await?;
    let mut repository = Repository::new(&reference, credential)?;

    let wanted = match pinned {
        Some(pinned) => Some(pinned.manifest),
        None => reference.digest().map(parse_digest).transpose()?,
    };
    let tag = reference.tag().unwrap_or("latest");
    let (mut manifest, mut digest) = fetch_manifest(&mut repository, tag, wanted).await?;
    if let Some(entry) = entry_for_wasm(&manifest.manifests) {
        let wanted = parse_digest(&entry.digest)?;
        (manifest, digest) = fetch_manifest(&mut repository, tag, Some(wanted)).await?;
    }
    let layer = component_layer(&manifest)?;
    let image = PinnedImage { manifest: digest, component: parse_digest(&layer.digest)? };
    if let Some(PinnedImage { component, .. }) = pinned {
        ensure!(component == image.component, "it is {}, but {LOCK_FILE} has {component}", image.component);
    }

    component::check_size(layer.size)?;
    let bytes = repository.blob(&image.component.to_string(), layer.size).await?;
    let cache = builder.cache.clone();
    blocking(move || {
        check_digest(Digest::of(&bytes), image.component, "layer")?;
        Ok((image, cache.put(&bytes)?))
    })
    .await
}

/// Fetches the manifest with the digest `wanted` or, if there is none, the one with `tag`.
async fn fetch_manifest(
    repository: &mut Repository,
    tag: &str,
    wanted: Option<Digest>,
) -> Result<(ImageManifest, Digest)> {
    let name = wanted.map_or_else(|| tag.to_owned(), |digest| digest.to_string());
    let bytes = repository.manifest(&name).await?;
    let digest = Digest::of(&bytes);
    if let Some(wanted) = wanted {
        check_digest(digest, wanted, "manifest")?;
    }
    Ok((serde_json::from_slice(&bytes).context("the registry sent a malformed manifest")?, digest))
}

fn entry_for_wasm(index: &[Descriptor]) -> Option<&Descriptor> {
    let is_wasm = |entry: &&Descriptor| entry.platform.as_ref().is_some_and(|platform| platform.architecture == "wasm");
    index.iter().find(is_wasm).or(index.first())
}

fn component_layer(manifest: &ImageManifest) -> Result<&Descriptor> {
    let wasm: Vec<_> = manifest.layers.iter().filter(|layer| layer.media_type.ends_with("wasm")).collect();
    match wasm[..] {
        [layer] => Ok(layer),
        _ => bail!("a plugin has one layer of type `application/wasm`, but this has {}", wasm.len()),
    }
}

fn parse_digest(text: &str) -> Result<Digest> {
    text.parse().map_err(|message: String| anyhow!(message))
}

fn check_digest(found: Digest, wanted: Digest, what: &str) -> Result<()> {
    ensure!(found == wanted, "the registry sent a {what} with the digest {found}, not {wanted}");
    Ok(())
}
