//! Records what each build read and made, so that asking for the same build again starts no tool.
//!
//! A record is valid while its inputs have the same content. An input is hashed again only if its size or change time
//! differs, or if it was so new that a second write could have left both the same.

use std::fs::{self, File};
use std::io::{self, BufRead as _, BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use osier_graph::{Code, Digest};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::cache::{Cache, blocking, read, utf8_path, write_atomically};

/// The resolution of file times on the coarsest file systems in use.
const FILE_TIME_RESOLUTION: Duration = Duration::from_secs(2);

/// What a build made, and the files and folders whose change, creation or removal would alter it.
pub struct BuildOutput {
    pub code: Code,
    pub inputs: Vec<PathBuf>,
}

/// Calls `build` with the canonical path of `source`, unless a valid record already has its result.
///
/// `toolchain_key` stands for everything else that the result depends on.
pub async fn cached_build<F>(
    cache: &Cache,
    toolchain_key: &str,
    source: &Path,
    build: impl FnOnce(PathBuf) -> F,
) -> Result<Code>
where
    F: Future<Output = Result<BuildOutput>>,
{
    let source = fs::canonicalize(source).with_context(|| format!("cannot read {}", source.display()))?;
    utf8_path(&source)?;
    let file = RecordFile::of(cache, toolchain_key, &source);
    if let Some(code) = file.cached_code().await? {
        return Ok(code);
    }
    let _lock = cache.lock(&file.name).await?;
    // Another task or process may have built it while this one waited for the lock.
    if let Some(code) = file.cached_code().await? {
        return Ok(code);
    }
    let started = SystemTime::now();
    let BuildOutput { code, inputs } = build(source).await?;
    blocking(move || {
        let inputs: Vec<BuildInput> = inputs.into_iter().map(BuildInput::read).collect();
        // If a file was saved during the build, the tool may have read either version, so nothing is recorded.
        if !inputs.iter().any(|input| input.changed_since(started)) {
            let script = code.script.as_ref().map(|script| script.digest);
            file.store(&BuildRecord { inputs, component: code.component.digest, script })?;
        }
        Ok(code)
    })
    .await
}

/// The digests of the inputs of `code` that pass `is_wanted`. `None` if its record is gone.
pub fn input_digests(
    cache: &Cache,
    toolchain_key: &str,
    source: &Path,
    code: &Code,
    is_wanted: fn(&Path) -> bool,
) -> Option<Vec<Digest>> {
    let record = RecordFile::of(cache, toolchain_key, &fs::canonicalize(source).ok()?).load()?;
    if record.component != code.component.digest {
        return None;
    }
    Some(record.inputs.iter().filter(|input| is_wanted(&input.path)).filter_map(|input| input.content).collect())
}

#[derive(Serialize, Deserialize)]
struct BuildRecord {
    inputs: Vec<BuildInput>,
    component: Digest,
    script: Option<Digest>,
}

/// The file in the cache that holds one source's record.
#[derive(Clone)]
struct RecordFile {
    cache: Cache,
    name: String,
}

impl RecordFile {
    fn of(cache: &Cache, toolchain_key: &str, source: &Path) -> Self {
        let version = env!("CARGO_PKG_VERSION");
        let key = [version.as_bytes(), toolchain_key.as_bytes(), source.as_os_str().as_encoded_bytes()];
        Self { cache: cache.clone(), name: Digest::of(key.join(&0)).hex() }
    }

    fn load(&self) -> Option<BuildRecord> {
        let path = self.cache.path("records").join(&self.name);
        if !path.exists() {
            return None;
        }
        match read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
            Ok(record) => Some(record),
            Err(error) => {
                tracing::warn!(path = %path.display(), "ignoring a build record that cannot be read: {error:#}");
                None
            }
        }
    }

    fn store(&self, record: &BuildRecord) -> Result<()> {
        write_atomically(&self.cache.folder("records")?.join(&self.name), &serde_json::to_vec(record)?)
    }

    async fn cached_code(&self) -> Result<Option<Code>> {
        let file = self.clone();
        blocking(move || Ok(file.code_if_valid())).await
    }

    fn code_if_valid(&self) -> Option<Code> {
        let mut record = self.load()?;
        let mut has_new_stamps = false;
        for input in &mut record.inputs {
            if input.stamp.is_some() && input.stamp == FileStamp::of(&input.path) {
                continue;
            }
            let current = BuildInput::read(input.path.clone());
            if current.content != input.content {
                return None;
            }
            has_new_stamps |= current.stamp != input.stamp;
            *input = current;
        }
        // New stamps only save hashing next time, so a read-only cache still works.
        if has_new_stamps && let Err(error) = self.store(&record) {
            tracing::debug!("cannot update a build record: {error:#}");
        }
        let script = match record.script {
            Some(script) => Some(self.cache.get(script)?),
            None => None,
        };
        Some(Code { component: self.cache.get(record.component)?, script })
    }
}

#[derive(Serialize, Deserialize)]
struct BuildInput {
    path: PathBuf,
    /// The digest of a file's bytes or of a folder's names. `None` if nothing is there.
    content: Option<Digest>,
    /// `None` while the file is too new for its stamp to be relied on.
    stamp: Option<FileStamp>,
}

impl BuildInput {
    fn read(path: PathBuf) -> Self {
        let is_old_enough = |stamp: &FileStamp| stamp.changed.elapsed().is_ok_and(|age| age > FILE_TIME_RESOLUTION);
        let stamp = FileStamp::of(&path).filter(is_old_enough);
        let digest = if path.is_dir() { folder_digest(&path) } else { file_digest(&path) };
        if let Err(error) = &digest
            && error.kind() != ErrorKind::NotFound
        {
            tracing::debug!(path = %path.display(), %error, "treating a build input that cannot be read as missing");
        }
        Self { path, content: digest.ok(), stamp }
    }

    fn changed_since(&self, time: SystemTime) -> bool {
        // Cargo writes the lock file itself, as part of the build.
        !self.path.ends_with("Cargo.lock") && FileStamp::of(&self.path).is_some_and(|stamp| stamp.changed > time)
    }
}

fn folder_digest(path: &Path) -> io::Result<Digest> {
    let mut names = Vec::new();
    for entry in fs::read_dir(path)? {
        names.push(entry?.file_name().into_encoded_bytes());
    }
    names.sort();
    Ok(Digest::of(names.join(&0)))
}

/// Hashes the file in pieces, since a build script may name a file of any size.
fn file_digest(path: &Path) -> io::Result<Digest> {
    let mut reader = BufReader::with_capacity(64 << 10, File::open(path)?);
    let mut hasher = Sha256::new();
    loop {
        let piece = reader.fill_buf()?;
        if piece.is_empty() {
            return Ok(Digest(hasher.finalize().into()));
        }
        hasher.update(piece);
        let length = piece.len();
        reader.consume(length);
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct FileStamp {
    size: u64,
    changed: SystemTime,
}

impl FileStamp {
    fn of(path: &Path) -> Option<Self> {
        let metadata = fs::metadata(path).ok()?;
        // Unlike the modification time, the change time cannot be set back by `cp -p` or `tar`.
        #[cfg(unix)]
        let changed = {
            use std::os::unix::fs::MetadataExt;
            let since = Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?);
            SystemTime::UNIX_EPOCH + since
        };
        #[cfg(not(unix))]
        let changed = metadata.modified().ok()?;
        Some(Self { size: metadata.len(), changed })
    }
}
