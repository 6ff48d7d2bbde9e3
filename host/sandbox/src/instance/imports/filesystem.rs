//! The `wasi:filesystem` imports, over a task's [`FileTree`]. There are no links, and no times.

use std::hash::{DefaultHasher, Hash as _, Hasher as _};

use async_trait::async_trait;
use bytes::Bytes;
use wasmtime::component::{HasSelf, Linker, Resource};
use wasmtime_wasi::p2::bindings::filesystem::preopens;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    self, Advice, Descriptor, DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntry, DirectoryEntryStream,
    ErrorCode, MetadataHashValue, NewTimestamp, OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::{
    DynInputStream, DynOutputStream, FsError, FsResult, InputStream, OutputStream, Pollable, StreamError, StreamResult,
};

use crate::instance::files::{FileEntry, FileTree, resolve};
use crate::instance::guest::Guest;

/// The most that one read or write moves.
const CHUNK_BYTES: usize = 1 << 20;

/// What a guest's handle to a file or folder stands for.
type Handle = Resource<Descriptor>;

#[derive(Clone)]
struct OpenFile {
    path: String,
    entry: FileEntry,
    flags: DescriptorFlags,
}

struct FolderListing {
    folder: String,
    last_name: String,
}

struct FileStream {
    entry: FileEntry,
    /// `None` for a stream that appends.
    position: Option<u64>,
}

pub fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    types::add_to_linker::<_, HasSelf<Guest>>(linker, |guest| guest)?;
    preopens::add_to_linker::<_, HasSelf<Guest>>(linker, |guest| guest)
}

impl Guest {
    fn tree(&mut self) -> &mut FileTree {
        let granted = self.task.spec.grants.environment.files().clone();
        let task = self.task.clone();
        self.wasi().files.get_or_insert_with(|| FileTree::new(granted, task))
    }

    fn file(&mut self, handle: &Handle) -> FsResult<OpenFile> {
        self.task.cpu.lock().host_call().map_err(FsError::trap)?;
        Ok(self.wasi().table.get(&Resource::<OpenFile>::new_borrow(handle.rep()))?.clone())
    }

    fn file_for_writing(&mut self, handle: &Handle) -> FsResult<FileEntry> {
        let file = self.file(handle)?;
        if file.flags.contains(DescriptorFlags::WRITE) { Ok(file.entry) } else { Err(ErrorCode::BadDescriptor.into()) }
    }

    fn path_at(&mut self, folder: &Handle, path: &str) -> FsResult<String> {
        Ok(resolve(&self.file(folder)?.path, path)?)
    }

    /// The bindings name Wasmtime's own types, so a handle only carries the number of what is in the table.
    fn add<T: Send + 'static, Named: 'static>(&mut self, value: T) -> FsResult<Resource<Named>> {
        Ok(Resource::new_own(self.wasi().table.push(value)?.rep()))
    }
}

impl preopens::Host for Guest {
    /// A script's top level gets none, since a handle would not survive in its snapshot.
    fn get_directories(&mut self) -> wasmtime::Result<Vec<(Handle, String)>> {
        if self.task.require_node().is_err() {
            return Ok(Vec::new());
        }
        let flags = DescriptorFlags::READ | DescriptorFlags::MUTATE_DIRECTORY;
        let root = self.wasi().table.push(OpenFile { path: String::new(), entry: FileEntry::Folder, flags })?;
        Ok(vec![(Resource::new_own(root.rep()), "/".to_owned())])
    }
}

impl types::Host for Guest {
    fn convert_error_code(&mut self, error: FsError) -> wasmtime::Result<ErrorCode> {
        error.downcast()
    }

    fn filesystem_error_code(&mut self, error: Resource<wasmtime::Error>) -> wasmtime::Result<Option<ErrorCode>> {
        Ok(self.wasi().table.get(&error)?.downcast_ref().copied())
    }
}

impl types::HostDescriptor for Guest {
    async fn open_at(
        &mut self,
        folder: Handle,
        _: PathFlags,
        path: String,
        open: OpenFlags,
        flags: DescriptorFlags,
    ) -> FsResult<Handle> {
        let path = self.path_at(&folder, &path)?;
        let entry = match self.tree().get(&path) {
            Ok(_) if open.contains(OpenFlags::CREATE | OpenFlags::EXCLUSIVE) => return Err(ErrorCode::Exist.into()),
            Err(_) if open.contains(OpenFlags::CREATE) => self.tree().create_file(&path)?,
            found => found?,
        };
        if open.contains(OpenFlags::DIRECTORY) && !matches!(entry, FileEntry::Folder) {
            return Err(ErrorCode::NotDirectory.into());
        }
        if flags.contains(DescriptorFlags::WRITE) {
            entry.writable()?;
        }
        if open.contains(OpenFlags::TRUNCATE) {
            entry.writable()?.resize(0)?;
        }
        self.add(OpenFile { path, entry, flags })
    }

    fn drop(&mut self, file: Handle) -> wasmtime::Result<()> {
        self.wasi().table.delete(Resource::<OpenFile>::new_own(file.rep()))?;
        Ok(())
    }

    async fn read(&mut self, file: Handle, length: u64, offset: u64) -> FsResult<(Vec<u8>, bool)> {
        let bytes = self.file(&file)?.entry.read(offset, length.min(CHUNK_BYTES as u64) as usize)?;
        let is_at_end = bytes.is_empty() && length > 0;
        Ok((bytes, is_at_end))
    }

    async fn write(&mut self, file: Handle, bytes: Vec<u8>, offset: u64) -> FsResult<u64> {
        self.file_for_writing(&file)?.write(offset, &bytes)?;
        Ok(bytes.len() as u64)
    }

    async fn set_size(&mut self, file: Handle, size: u64) -> FsResult<()> {
        Ok(self.file_for_writing(&file)?.writable()?.resize(size)?)
    }

    fn read_via_stream(&mut self, file: Handle, offset: u64) -> FsResult<Resource<DynInputStream>> {
        let entry = self.file(&file)?.entry;
        entry.read(0, 0)?;
        self.add::<DynInputStream, _>(Box::new(FileStream { entry, position: Some(offset) }))
    }

    fn write_via_stream(&mut self, file: Handle, offset: u64) -> FsResult<Resource<DynOutputStream>> {
        let entry = self.file_for_writing(&file)?;
        self.add::<DynOutputStream, _>(Box::new(FileStream { entry, position: Some(offset) }))
    }

    fn append_via_stream(&mut self, file: Handle) -> FsResult<Resource<DynOutputStream>> {
        let entry = self.file_for_writing(&file)?;
        self.add::<DynOutputStream, _>(Box::new(FileStream { entry, position: None }))
    }

    async fn read_directory(&mut self, folder: Handle) -> FsResult<Resource<DirectoryEntryStream>> {
        match self.file(&folder)? {
            OpenFile { path, entry: FileEntry::Folder, .. } => {
                self.add(FolderListing { folder: path, last_name: String::new() })
            }
            _ => Err(ErrorCode::NotDirectory.into()),
        }
    }

    async fn create_directory_at(&mut self, folder: Handle, path: String) -> FsResult<()> {
        let path = self.path_at(&folder, &path)?;
        Ok(self.tree().create(&path, FileEntry::Folder)?)
    }

    async fn remove_directory_at(&mut self, folder: Handle, path: String) -> FsResult<()> {
        let path = self.path_at(&folder, &path)?;
        Ok(self.tree().remove(&path, true)?)
    }

    async fn unlink_file_at(&mut self, folder: Handle, path: String) -> FsResult<()> {
        let path = self.path_at(&folder, &path)?;
        Ok(self.tree().remove(&path, false)?)
    }

    async fn rename_at(&mut self, folder: Handle, path: String, new_folder: Handle, new_path: String) -> FsResult<()> {
        let from = self.path_at(&folder, &path)?;
        let to = self.path_at(&new_folder, &new_path)?;
        Ok(self.tree().rename(&from, &to)?)
    }

    async fn stat(&mut self, file: Handle) -> FsResult<DescriptorStat> {
        Ok(stat(&self.file(&file)?.entry))
    }

    async fn stat_at(&mut self, folder: Handle, _: PathFlags, path: String) -> FsResult<DescriptorStat> {
        let path = self.path_at(&folder, &path)?;
        Ok(stat(&self.tree().get(&path)?))
    }

    async fn get_flags(&mut self, file: Handle) -> FsResult<DescriptorFlags> {
        Ok(self.file(&file)?.flags)
    }

    async fn get_type(&mut self, file: Handle) -> FsResult<DescriptorType> {
        Ok(stat(&self.file(&file)?.entry).type_)
    }

    async fn is_same_object(&mut self, one: Handle, other: Handle) -> wasmtime::Result<bool> {
        Ok(self.file(&one)?.path == self.file(&other)?.path)
    }

    async fn metadata_hash(&mut self, file: Handle) -> FsResult<MetadataHashValue> {
        Ok(hash(&self.file(&file)?.path))
    }

    async fn metadata_hash_at(&mut self, folder: Handle, _: PathFlags, path: String) -> FsResult<MetadataHashValue> {
        Ok(hash(&self.path_at(&folder, &path)?))
    }

    async fn readlink_at(&mut self, _: Handle, _: String) -> FsResult<String> {
        Err(ErrorCode::Invalid.into())
    }

    async fn link_at(&mut self, _: Handle, _: PathFlags, _: String, _: Handle, _: String) -> FsResult<()> {
        Err(ErrorCode::Unsupported.into())
    }

    async fn symlink_at(&mut self, _: Handle, _: String, _: String) -> FsResult<()> {
        Err(ErrorCode::Unsupported.into())
    }

    async fn set_times(&mut self, _: Handle, _: NewTimestamp, _: NewTimestamp) -> FsResult<()> {
        Ok(())
    }

    async fn set_times_at(
        &mut self,
        _: Handle,
        _: PathFlags,
        _: String,
        _: NewTimestamp,
        _: NewTimestamp,
    ) -> FsResult<()> {
        Ok(())
    }

    async fn advise(&mut self, _: Handle, _: u64, _: u64, _: Advice) -> FsResult<()> {
        Ok(())
    }

    async fn sync(&mut self, _: Handle) -> FsResult<()> {
        Ok(())
    }

    async fn sync_data(&mut self, _: Handle) -> FsResult<()> {
        Ok(())
    }
}

impl types::HostDirectoryEntryStream for Guest {
    async fn read_directory_entry(
        &mut self,
        listing: Resource<DirectoryEntryStream>,
    ) -> FsResult<Option<DirectoryEntry>> {
        self.task.cpu.lock().host_call().map_err(FsError::trap)?;
        let handle = Resource::<FolderListing>::new_borrow(listing.rep());
        let FolderListing { folder, last_name } = self.wasi().table.get(&handle)?;
        let folder = folder.clone();
        let last_name = last_name.clone();
        let Some(name) = self.tree().name_after(&folder, &last_name) else { return Ok(None) };
        self.wasi().table.get_mut(&handle)?.last_name.clone_from(&name);
        let entry = self.tree().get(&resolve(&folder, &name)?)?;
        Ok(Some(DirectoryEntry { type_: stat(&entry).type_, name }))
    }

    fn drop(&mut self, listing: Resource<DirectoryEntryStream>) -> wasmtime::Result<()> {
        self.wasi().table.delete(Resource::<FolderListing>::new_own(listing.rep()))?;
        Ok(())
    }
}

fn stat(entry: &FileEntry) -> DescriptorStat {
    DescriptorStat {
        type_: if matches!(entry, FileEntry::Folder) { DescriptorType::Directory } else { DescriptorType::RegularFile },
        link_count: 1,
        size: entry.size() as u64,
        data_access_timestamp: None,
        data_modification_timestamp: None,
        status_change_timestamp: None,
    }
}

fn hash(path: &str) -> MetadataHashValue {
    let mut hasher = DefaultHasher::new();
    path.hash(&mut hasher);
    MetadataHashValue { lower: hasher.finish(), upper: 0 }
}

#[async_trait]
impl Pollable for FileStream {
    async fn ready(&mut self) {}
}

impl InputStream for FileStream {
    fn read(&mut self, length: usize) -> StreamResult<Bytes> {
        let position = self.position.get_or_insert(0);
        if *position >= self.entry.size() as u64 {
            return Err(StreamError::Closed);
        }
        let bytes = self.entry.read(*position, length.min(CHUNK_BYTES)).map_err(failed)?;
        *position += bytes.len() as u64;
        Ok(bytes.into())
    }
}

impl OutputStream for FileStream {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.entry.write(self.position.unwrap_or(self.entry.size() as u64), &bytes).map_err(failed)?;
        self.position = self.position.map(|position| position + bytes.len() as u64);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(CHUNK_BYTES)
    }
}

fn failed(code: ErrorCode) -> StreamError {
    StreamError::LastOperationFailed(code.into())
}
