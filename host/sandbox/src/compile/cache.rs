//! Compiled code on disk.
//!
//! What is read from here runs natively, so the folder must be the user's alone, and each file ends in
//! a checksum.

use std::fs::{self, DirBuilder, File, Permissions};
use std::hash::{DefaultHasher, Hash as _, Hasher as _};
use std::io::{self, BufRead as _, BufReader, Read as _};
use std::os::unix::fs::{DirBuilderExt as _, FileExt as _, MetadataExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use osier_graph::{Blob, Digest, Failure, FailureKind};
use tempfile::NamedTempFile;
use tokio::sync::Mutex;
use wasmtime::component::Component;
use wasmtime::{Engine, Module};

use super::blob::{read_component, run_blocking};
use super::eviction;
use crate::worker::ChildWorker;

const PRIVATE: u32 = 0o700;

/// A component, or a core module that holds a script's image.
pub trait Compiled: Sized + Send + 'static {
    const DESERIALIZE: unsafe fn(&Engine, PathBuf) -> wasmtime::Result<Self>;
}

impl Compiled for Component {
    const DESERIALIZE: unsafe fn(&Engine, PathBuf) -> wasmtime::Result<Self> = Self::deserialize_file;
}

impl Compiled for Module {
    const DESERIALIZE: unsafe fn(&Engine, PathBuf) -> wasmtime::Result<Self> = Self::deserialize_file;
}

pub struct CodeCache {
    engine: Engine,
    folder: PathBuf,
    worker: ChildWorker,
    /// A key's first byte selects its lock, so concurrent loads of one component compile it once.
    compile_locks: [Mutex<()>; 32],
}

impl CodeCache {
    pub fn new(engine: Engine, cache_dir: &Path, worker: ChildWorker) -> Self {
        Self { engine, folder: cache_dir.join("compiled"), worker, compile_locks: Default::default() }
    }

    /// The component in `blob`, which is read only if it has not been compiled before.
    pub async fn component(self: &Arc<Self>, blob: &Blob) -> Result<Component, Failure> {
        let blob = blob.clone();
        self.get_or_compile(blob.digest, async { run_blocking(move || read_component(&blob)).await }).await
    }

    /// The code that is cached under `key`. If there is none, `wasm` is awaited and compiled.
    pub async fn get_or_compile<T: Compiled>(
        self: &Arc<Self>,
        key: Digest,
        wasm: impl Future<Output = Result<Vec<u8>, Failure>>,
    ) -> Result<T, Failure> {
        let _lock = self.compile_locks[usize::from(key.0[0]) % self.compile_locks.len()].lock().await;
        match self.get(key).await? {
            Some(compiled) => Ok(compiled),
            None => self.compile(key, wasm.await?).await,
        }
    }

    pub async fn get<T: Compiled>(self: &Arc<Self>, key: Digest) -> Result<Option<T>, Failure> {
        let cache = self.clone();
        run_blocking(move || {
            cache.secure_folder().map_err(|error| cache.unusable(&error))?;
            if !cache.path(key).exists() {
                return Ok(None);
            }
            let opened = cache.open(key);
            Ok(opened
                .inspect_err(|error| tracing::warn!(%key, %error, "cached code is unusable; compiling it again"))
                .ok())
        })
        .await
    }

    /// Compiles `wasm` and caches it under `key`. Call [`get`](Self::get) first, which makes the folder.
    pub async fn compile<T: Compiled>(self: &Arc<Self>, key: Digest, wasm: Vec<u8>) -> Result<T, Failure> {
        // The code goes straight to the file, so the host never holds it in memory.
        let file = NamedTempFile::new_in(&self.folder).map_err(|error| self.unusable(&error))?;
        let writer = file.reopen().map_err(|error| self.unusable(&error))?;
        self.worker.compile(wasm, tokio::fs::File::from_std(writer)).await?;
        let cache = self.clone();
        run_blocking(move || {
            cache.save(key, file).map_err(|error| cache.unusable(&error))?;
            let refused = |error| format!("the plugin does not fit the sandbox's limits: {error:#}");
            cache.open(key).map_err(|error| FailureKind::Graph.because(refused(error)))
        })
        .await
    }

    fn path(&self, digest: Digest) -> PathBuf {
        let mut compatibility = DefaultHasher::new();
        self.engine.precompile_compatibility_hash().hash(&mut compatibility);
        self.folder.join(format!("{}-{:016x}.cwasm", digest.hex(), compatibility.finish()))
    }

    fn secure_folder(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(PRIVATE).create(&self.folder)?;
        let metadata = self.folder.metadata()?;
        if !is_ours(&metadata) {
            return Err(io::Error::other("it belongs to another user"));
        }
        if metadata.mode() & 0o777 != PRIVATE {
            fs::set_permissions(&self.folder, Permissions::from_mode(PRIVATE))?;
        }
        Ok(())
    }

    #[expect(unsafe_code, reason = "wasmtime cannot verify compiled code")]
    fn open<T: Compiled>(&self, digest: Digest) -> wasmtime::Result<T> {
        let path = self.path(digest);
        let file = File::open(&path)?;
        let metadata = file.metadata()?;
        wasmtime::ensure!(is_ours(&metadata) && metadata.mode() & 0o022 == 0, "others can write its compiled code");
        wasmtime::ensure!(is_intact(&file, metadata.len())?, "its compiled code is damaged");
        // SAFETY: only this user can have written the file, and its checksum shows it to be as `save` left
        // it. `save` replaces files by renaming, so the contents do not change while they are mapped.
        unsafe { T::DESERIALIZE(&self.engine, path) }
    }

    /// Appends the checksum, and renames the file into place.
    fn save(&self, digest: Digest, file: NamedTempFile) -> io::Result<()> {
        let length = file.as_file().metadata()?.len();
        file.as_file().write_all_at(&checksum(file.as_file(), length)?, length)?;
        file.persist(self.path(digest))?;
        eviction::evict(&self.folder, eviction::MAX_BYTES);
        Ok(())
    }

    fn unusable(&self, error: &io::Error) -> Failure {
        let folder = self.folder.display();
        FailureKind::Store.because(format_args!(
            "cannot keep compiled code in {folder}: {error}; set OSIER_CACHE_DIR to another folder"
        ))
    }
}

fn is_ours(metadata: &fs::Metadata) -> bool {
    metadata.uid() == rustix::process::geteuid().as_raw()
}

fn is_intact(file: &File, length: u64) -> io::Result<bool> {
    let mut expected = [0; 4];
    let code_length = length.saturating_sub(expected.len() as u64);
    file.read_exact_at(&mut expected, code_length)?;
    Ok(checksum(file, code_length)? == expected)
}

/// The checksum of the first `length` bytes of a file that has not been read from yet.
fn checksum(file: &File, length: u64) -> io::Result<[u8; 4]> {
    let mut code = BufReader::with_capacity(128 << 10, file.take(length));
    let mut checksum = crc32fast::Hasher::new();
    while let chunk @ [_, ..] = code.fill_buf()? {
        checksum.update(chunk);
        let length = chunk.len();
        code.consume(length);
    }
    Ok(checksum.finalize().to_le_bytes())
}
