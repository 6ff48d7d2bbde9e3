//! The files that a task sees through WASI: those that it is granted, and a scratch folder. All are in memory.
//!
//! A path here has no `/` at either end, and the root's is empty.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use osier_graph::GrantedFiles;
use parking_lot::Mutex;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;

use crate::limits::{SCRATCH_BYTES, SCRATCH_ENTRIES};
use crate::resources::HostBytes;
use crate::task::RunningTask;

const SCRATCH: &str = "tmp";
const MAX_PATH_BYTES: usize = 1024;

pub struct FileTree {
    granted: Arc<GrantedFiles>,
    /// The scratch folder and all that is in it.
    scratch: BTreeMap<String, FileEntry>,
    space: Arc<Mutex<ScratchSpace>>,
}

/// What all of a task's scratch files take.
struct ScratchSpace {
    task: Arc<RunningTask>,
    bytes: usize,
    charge: HostBytes,
}

#[derive(Clone)]
pub enum FileEntry {
    Folder,
    Granted(Arc<[u8]>),
    Scratch(Arc<ScratchFile>),
}

/// Its bytes count against the task's limit for as long as it is open, even once it has been removed.
pub struct ScratchFile {
    content: Mutex<Vec<u8>>,
    space: Arc<Mutex<ScratchSpace>>,
}

/// Follows `path` from the folder `base`.
pub fn resolve(base: &str, path: &str) -> Result<String, ErrorCode> {
    if base.len() + path.len() > MAX_PATH_BYTES {
        return Err(ErrorCode::NameTooLong);
    }
    let mut segments = Vec::new();
    for segment in base.split('/').chain(path.split('/')) {
        match segment {
            "" | "." => {}
            ".." => _ = segments.pop().ok_or(ErrorCode::NotPermitted)?,
            name => segments.push(name),
        }
    }
    Ok(segments.join("/"))
}

/// The paths of `map` that are below `folder`, each without that prefix.
fn below<'a, T>(map: &'a BTreeMap<String, T>, folder: &str) -> impl Iterator<Item = &'a str> + use<'a, T> {
    let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    let from = map.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
    from.map_while(move |(path, _)| path.strip_prefix(&prefix))
}

impl FileTree {
    pub fn new(granted: Arc<GrantedFiles>, task: Arc<RunningTask>) -> Self {
        let space = Arc::new(Mutex::new(ScratchSpace { task, bytes: 0, charge: HostBytes::default() }));
        Self { granted, scratch: [(SCRATCH.to_owned(), FileEntry::Folder)].into(), space }
    }

    pub fn get(&self, path: &str) -> Result<FileEntry, ErrorCode> {
        if let Some(entry) = self.scratch.get(path) {
            return Ok(entry.clone());
        }
        match self.granted.get(path) {
            Some(file) => Ok(FileEntry::Granted(file.content.clone())),
            None if path.is_empty() || below(&self.granted, path).next().is_some() => Ok(FileEntry::Folder),
            None => Err(ErrorCode::NoEntry),
        }
    }

    /// The first name in `folder` that sorts after `after`.
    pub fn name_after(&self, folder: &str, after: &str) -> Option<String> {
        let paths = below(&self.granted, folder).chain(below(&self.scratch, folder));
        paths.filter_map(|path| path.split('/').next()).filter(|name| *name > after).min().map(str::to_owned)
    }

    pub fn create_file(&mut self, path: &str) -> Result<FileEntry, ErrorCode> {
        let file = ScratchFile { content: Mutex::default(), space: self.space.clone() };
        self.create(path, FileEntry::Scratch(Arc::new(file)))?;
        self.get(path)
    }

    pub fn create(&mut self, path: &str, entry: FileEntry) -> Result<(), ErrorCode> {
        if self.get(path).is_ok() {
            return Err(ErrorCode::Exist);
        }
        self.check_writable(path)?;
        if self.scratch.len() > SCRATCH_ENTRIES {
            return Err(ErrorCode::InsufficientSpace);
        }
        self.scratch.insert(path.to_owned(), entry);
        Ok(())
    }

    pub fn remove(&mut self, path: &str, is_folder: bool) -> Result<(), ErrorCode> {
        match (self.get(path)?, is_folder) {
            (FileEntry::Folder, false) => return Err(ErrorCode::IsDirectory),
            (FileEntry::Granted(_), false) => return Err(ErrorCode::ReadOnly),
            (FileEntry::Granted(_) | FileEntry::Scratch(_), true) => return Err(ErrorCode::NotDirectory),
            _ => self.check_writable(path)?,
        }
        if below(&self.scratch, path).next().is_some() {
            return Err(ErrorCode::NotEmpty);
        }
        self.scratch.remove(path);
        Ok(())
    }

    pub fn rename(&mut self, from: &str, to: &str) -> Result<(), ErrorCode> {
        let is_folder = matches!(self.get(from)?, FileEntry::Folder);
        self.check_writable(from)?;
        self.check_writable(to)?;
        let mut suffixes = vec![String::new()];
        suffixes.extend(below(&self.scratch, from).map(|rest| format!("/{rest}")));
        if to.starts_with(&format!("{from}/")) || suffixes.iter().any(|it| to.len() + it.len() > MAX_PATH_BYTES) {
            return Err(ErrorCode::Invalid);
        }
        if from != to && self.get(to).is_ok() {
            self.remove(to, is_folder)?;
        }
        for suffix in suffixes {
            let entry = self.scratch.remove(&format!("{from}{suffix}")).ok_or(ErrorCode::ReadOnly)?;
            self.scratch.insert(format!("{to}{suffix}"), entry);
        }
        Ok(())
    }

    /// Fails unless the folder that would hold `path` is a scratch one.
    fn check_writable(&self, path: &str) -> Result<(), ErrorCode> {
        let parent = path.rsplit_once('/').map_or("", |(parent, _)| parent);
        match self.get(parent)? {
            FileEntry::Folder if self.scratch.contains_key(parent) => Ok(()),
            FileEntry::Folder => Err(ErrorCode::ReadOnly),
            _ => Err(ErrorCode::NotDirectory),
        }
    }
}

impl FileEntry {
    pub fn size(&self) -> usize {
        self.with_content(<[u8]>::len).unwrap_or(0)
    }

    /// Up to `length` bytes from `offset` on.
    pub fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>, ErrorCode> {
        self.with_content(|content| {
            let rest = usize::try_from(offset).ok().and_then(|offset| content.get(offset..)).unwrap_or_default();
            rest[..rest.len().min(length)].to_vec()
        })
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), ErrorCode> {
        let end = offset.saturating_add(bytes.len() as u64);
        let file = self.writable()?;
        file.resize(end.max(self.size() as u64))?;
        file.content.lock()[offset as usize..end as usize].copy_from_slice(bytes);
        Ok(())
    }

    pub fn writable(&self) -> Result<&ScratchFile, ErrorCode> {
        match self {
            Self::Folder => Err(ErrorCode::IsDirectory),
            Self::Granted(_) => Err(ErrorCode::ReadOnly),
            Self::Scratch(file) => Ok(file),
        }
    }

    fn with_content<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Result<T, ErrorCode> {
        match self {
            Self::Folder => Err(ErrorCode::IsDirectory),
            Self::Granted(content) => Ok(read(content)),
            Self::Scratch(file) => Ok(read(&file.content.lock())),
        }
    }
}

impl ScratchFile {
    pub fn resize(&self, size: u64) -> Result<(), ErrorCode> {
        let mut content = self.content.lock();
        let ScratchSpace { task, bytes, charge } = &mut *self.space.lock();
        let others = *bytes - content.len();
        if size > (SCRATCH_BYTES - others) as u64 {
            return Err(ErrorCode::InsufficientSpace);
        }
        task.charge(charge, others + size as usize).map_err(|_| ErrorCode::InsufficientMemory)?;
        let is_shrinking = (size as usize) < content.len();
        content.resize(size as usize, 0);
        if is_shrinking {
            content.shrink_to_fit();
        }
        *bytes = others + content.len();
        Ok(())
    }
}

impl Drop for ScratchFile {
    fn drop(&mut self) {
        self.space.lock().bytes -= self.content.get_mut().len();
    }
}
