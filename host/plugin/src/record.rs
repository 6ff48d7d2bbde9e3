//! Remembers what each build read and made, so that asking again starts no tool.
//!
//! A record holds while its inputs have the same content. An input is hashed again only if its size or
//! times have moved, or if it was so new that a second write could have left them the same.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use osier_graph::{Code, Digest};
use serde::{Deserialize, Serialize};

use crate::cache::{Cache, blocking, write_whole};

/// The coarsest file times in use.
const CLOCK_TICK: Duration = Duration::from_secs(2);

/// What a build made, and the files and folders whose change, arrival or removal would alter it.
pub struct Built {
    pub code: Code,
    pub inputs: Vec<PathBuf>,
}

/// The code that `build` makes of `source`, which it is given as a real path. `recipe` names all else
/// that the result depends on.
pub async fn remember<F>(cache: &Cache, recipe: &str, source: &Path, build: impl FnOnce(PathBuf) -> F) -> Result<Code>
where
    F: Future<Output = Result<Built>>,
{
    let source = fs::canonicalize(source).with_context(|| format!("cannot read {}", source.display()))?;
    let shelf = Shelf::of(cache, recipe, &source);
    if let Some(code) = shelf.recall().await? {
        return Ok(code);
    }
    let _lock = cache.lock(&shelf.name).await?;
    if let Some(code) = shelf.recall().await? {
        return Ok(code);
    }
    let began = SystemTime::now();
    let Built { code, inputs } = build(source).await?;
    blocking(move || {
        let inputs: Vec<Input> = inputs.into_iter().map(Input::read).collect();
        // Of a file saved during the build, there is no telling which version the tool saw.
        if !inputs.iter().any(|input| input.changed_since(began)) {
            let script = code.script.as_ref().map(|script| script.digest);
            shelf.store(&Record { inputs, component: code.component.digest, script })?;
        }
        Ok(code)
    })
    .await
}

/// The contents of the files that `code` was built from, as far as `is_wanted`, if its record is still there.
pub fn inputs(
    cache: &Cache,
    recipe: &str,
    source: &Path,
    code: &Code,
    is_wanted: fn(&Path) -> bool,
) -> Option<Vec<Digest>> {
    let record = Shelf::of(cache, recipe, &fs::canonicalize(source).ok()?).record()?;
    let inputs = record.inputs.iter().filter(|input| is_wanted(&input.path));
    (record.component == code.component.digest).then(|| inputs.filter_map(|input| input.content).collect())
}

/// Where one source's record is kept.
#[derive(Clone)]
struct Shelf {
    cache: Cache,
    name: String,
}

#[derive(Serialize, Deserialize)]
struct Record {
    inputs: Vec<Input>,
    component: Digest,
    script: Option<Digest>,
}

impl Shelf {
    fn of(cache: &Cache, recipe: &str, source: &Path) -> Self {
        let key = [env!("CARGO_PKG_VERSION").as_bytes(), recipe.as_bytes(), source.as_os_str().as_encoded_bytes()];
        Self { cache: cache.clone(), name: Digest::of(key.join(&0)).hex() }
    }

    fn record(&self) -> Option<Record> {
        serde_json::from_slice(&fs::read(self.cache.path("records").join(&self.name)).ok()?).ok()
    }

    async fn recall(&self) -> Result<Option<Code>> {
        let shelf = self.clone();
        blocking(move || Ok(shelf.current())).await
    }

    fn current(&self) -> Option<Code> {
        let mut record = self.record()?;
        let mut restamped = false;
        for input in &mut record.inputs {
            if input.stamp.is_some() && input.stamp == Stamp::of(&input.path) {
                continue;
            }
            let now = Input::read(input.path.clone());
            if now.content != input.content {
                return None;
            }
            restamped |= now.stamp != input.stamp;
            *input = now;
        }
        if restamped {
            // This only saves hashing next time, so a cache that cannot be written still serves.
            self.store(&record).ok();
        }
        let script = match record.script {
            Some(script) => Some(self.cache.get(script)?),
            None => None,
        };
        Some(Code { component: self.cache.get(record.component)?, script })
    }

    fn store(&self, record: &Record) -> Result<()> {
        write_whole(&self.cache.folder("records")?.join(&self.name), &serde_json::to_vec(record)?)
    }
}

#[derive(Serialize, Deserialize)]
struct Input {
    path: PathBuf,
    /// Of a file's bytes or a folder's names. `None` if nothing is there.
    content: Option<Digest>,
    /// `None` while it is too recent to rely on.
    stamp: Option<Stamp>,
}

impl Input {
    fn read(path: PathBuf) -> Self {
        let stamp = Stamp::of(&path).filter(|stamp| stamp.changed.elapsed().is_ok_and(|age| age > CLOCK_TICK));
        let content = match fs::read_dir(&path) {
            Ok(entries) => {
                let mut names: Vec<_> = entries.flatten().map(|entry| entry.file_name().into_encoded_bytes()).collect();
                names.sort();
                Some(Digest::of(names.join(&0)))
            }
            Err(_) => fs::read(&path).ok().map(Digest::of),
        };
        Self { path, content, stamp }
    }

    fn changed_since(&self, time: SystemTime) -> bool {
        // Cargo writes the lock file itself, as part of the build.
        !self.path.ends_with("Cargo.lock") && Stamp::of(&self.path).is_some_and(|stamp| stamp.changed > time)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Stamp {
    size: u64,
    changed: SystemTime,
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let metadata = fs::metadata(path).ok()?;
        // Unlike the time of modification, this one cannot be set back by `cp -p` or `tar`.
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
