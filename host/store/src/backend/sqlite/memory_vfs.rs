//! A SQLite [VFS](https://sqlite.org/vfs.html) that keeps files in this process's memory.
//!
//! SQLite's own in-memory databases cannot use WAL mode, so a long read would stop every write, and a write every
//! read. This VFS adds what WAL mode needs: a second file, and shared memory with locks.
//!
//! A file lasts for as long as any connection has it open.

#![expect(unsafe_code, reason = "SQLite calls a VFS through C function pointers")]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::sync::{Arc, Once, Weak};
use std::{ptr, slice};

use parking_lot::{Mutex, RwLock};
use rusqlite::ffi::{self, SQLITE_BUSY, SQLITE_OK, sqlite3_file, sqlite3_vfs};

const NAME: &CStr = c"osier-memory";

static FILES: Mutex<BTreeMap<CString, Weak<MemoryFile>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct MemoryFile {
    bytes: RwLock<Vec<u8>>,
    /// The index of a database's write-ahead log. SQLite writes to these regions directly, so they never move.
    regions: Mutex<Vec<Box<[AtomicU64]>>>,
    locks: Mutex<[LockSlot; ffi::SQLITE_SHM_NLOCK as usize]>,
}

/// One of the locks on the shared memory. Holders are known by the address of their [`Handle`].
#[derive(Default)]
struct LockSlot {
    holders: Vec<usize>,
    is_exclusive: bool,
}

/// One connection's use of a file. SQLite allocates it, and knows only the first field.
#[repr(C)]
struct Handle {
    base: sqlite3_file,
    file: Arc<MemoryFile>,
}

/// The name to open a connection with. The first call registers the VFS.
pub(super) fn name() -> &'static CStr {
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| {
        // SAFETY: the bundled SQLite always has a default VFS. Its clock, randomness and sleep are kept.
        let default = unsafe { *ffi::sqlite3_vfs_find(ptr::null()) };
        let vfs = sqlite3_vfs {
            szOsFile: size_of::<Handle>() as c_int,
            pNext: ptr::null_mut(),
            zName: NAME.as_ptr(),
            xOpen: Some(open),
            xDelete: Some(delete),
            xAccess: Some(exists),
            xFullPathname: Some(full_path),
            ..default
        };
        // SAFETY: the VFS is never freed. If this fails, so does opening a connection with its name.
        unsafe { ffi::sqlite3_vfs_register(Box::into_raw(Box::new(vfs)), 0) };
    });
    NAME
}

impl MemoryFile {
    fn named(name: &CStr) -> Arc<Self> {
        let mut files = FILES.lock();
        if let Some(file) = files.get(name).and_then(Weak::upgrade) {
            return file;
        }
        files.retain(|_, file| file.strong_count() > 0);
        let file = Arc::default();
        files.insert(name.to_owned(), Arc::downgrade(&file));
        file
    }

    fn read(&self, buffer: &mut [u8], offset: usize) -> c_int {
        let bytes = self.bytes.read();
        let available = bytes.get(offset..).unwrap_or_default();
        let (filled, rest) = buffer.split_at_mut(available.len().min(buffer.len()));
        filled.copy_from_slice(&available[..filled.len()]);
        rest.fill(0);
        if rest.is_empty() { SQLITE_OK } else { ffi::SQLITE_IOERR_SHORT_READ }
    }

    fn write(&self, buffer: &[u8], offset: usize) -> c_int {
        let mut bytes = self.bytes.write();
        let end = offset + buffer.len();
        if let Some(growth) = end.checked_sub(bytes.len()) {
            if bytes.try_reserve(growth).is_err() {
                return ffi::SQLITE_IOERR_NOMEM;
            }
            bytes.resize(end, 0);
        }
        bytes[offset..end].copy_from_slice(buffer);
        SQLITE_OK
    }

    /// Null if the region is not there and `may_grow` is false.
    fn region(&self, index: usize, size: usize, may_grow: bool) -> *mut c_void {
        let mut regions = self.regions.lock();
        while may_grow && regions.len() <= index {
            regions.push((0..size.div_ceil(size_of::<AtomicU64>())).map(|_| AtomicU64::new(0)).collect());
        }
        regions.get(index).map_or(ptr::null_mut(), |region| region.as_ptr().cast_mut().cast())
    }

    /// Takes or releases `count` locks, all of them or none. It never waits.
    fn set_locks(&self, holder: usize, first: usize, count: usize, flags: c_int) -> c_int {
        let mut locks = self.locks.lock();
        let slots = &mut locks[first..first + count];
        let is_taking = flags & ffi::SQLITE_SHM_LOCK != 0;
        let is_exclusive = flags & ffi::SQLITE_SHM_EXCLUSIVE != 0;
        let conflicts =
            |slot: &LockSlot| (is_exclusive || slot.is_exclusive) && slot.holders.iter().any(|other| *other != holder);
        if is_taking && slots.iter().any(conflicts) {
            return SQLITE_BUSY;
        }
        for slot in slots {
            slot.holders.retain(|other| *other != holder);
            if is_taking {
                slot.holders.push(holder);
                slot.is_exclusive = is_exclusive;
            }
        }
        SQLITE_OK
    }
}

static METHODS: ffi::sqlite3_io_methods = ffi::sqlite3_io_methods {
    iVersion: 2,
    xClose: Some(close),
    xRead: Some(read),
    xWrite: Some(write),
    xTruncate: Some(truncate),
    xSync: Some(do_nothing),
    xFileSize: Some(file_size),
    xLock: Some(lock),
    xUnlock: Some(do_nothing),
    xCheckReservedLock: Some(is_reserved),
    xFileControl: Some(control),
    xSectorSize: None,
    xDeviceCharacteristics: Some(characteristics),
    xShmMap: Some(map_region),
    xShmLock: Some(lock_regions),
    xShmBarrier: Some(barrier),
    xShmUnmap: Some(unmap_regions),
    xFetch: None,
    xUnfetch: None,
};

/// # Safety
///
/// `handle` has been through [`open`] and not through [`close`], as is so of any that SQLite passes to [`METHODS`].
unsafe fn file_of<'a>(handle: *mut sqlite3_file) -> &'a Arc<MemoryFile> {
    // SAFETY: `open` wrote a `Handle` there.
    unsafe { &(*handle.cast::<Handle>()).file }
}

unsafe extern "C" fn open(
    _: *mut sqlite3_vfs,
    name: *const c_char,
    handle: *mut sqlite3_file,
    flags: c_int,
    flags_used: *mut c_int,
) -> c_int {
    // SAFETY: `name` is a C string, or null for a temporary file. `handle` has `szOsFile` bytes, aligned for a
    // pointer. `flags_used` is null or writable.
    unsafe {
        let file = if name.is_null() { Arc::default() } else { MemoryFile::named(CStr::from_ptr(name)) };
        handle.cast::<Handle>().write(Handle { base: sqlite3_file { pMethods: &METHODS }, file });
        if !flags_used.is_null() {
            flags_used.write(flags);
        }
    }
    SQLITE_OK
}

unsafe extern "C" fn delete(_: *mut sqlite3_vfs, name: *const c_char, _: c_int) -> c_int {
    // SAFETY: `name` is a C string.
    FILES.lock().remove(unsafe { CStr::from_ptr(name) });
    SQLITE_OK
}

unsafe extern "C" fn exists(_: *mut sqlite3_vfs, name: *const c_char, _: c_int, answer: *mut c_int) -> c_int {
    // SAFETY: `name` is a C string, and `answer` is writable.
    unsafe { answer.write(FILES.lock().get(CStr::from_ptr(name)).is_some_and(|file| file.strong_count() > 0).into()) };
    SQLITE_OK
}

unsafe extern "C" fn full_path(_: *mut sqlite3_vfs, name: *const c_char, room: c_int, path: *mut c_char) -> c_int {
    // SAFETY: `name` is a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes_with_nul();
    if name.len() > room as usize {
        return ffi::SQLITE_CANTOPEN;
    }
    // SAFETY: `path` has `room` bytes.
    unsafe { ptr::copy(name.as_ptr().cast(), path, name.len()) };
    SQLITE_OK
}

unsafe extern "C" fn close(handle: *mut sqlite3_file) -> c_int {
    // SAFETY: SQLite closes a handle once, and does not use it afterwards.
    unsafe { handle.cast::<Handle>().drop_in_place() };
    SQLITE_OK
}

unsafe extern "C" fn read(handle: *mut sqlite3_file, buffer: *mut c_void, length: c_int, offset: i64) -> c_int {
    // SAFETY: the handle is open, and `buffer` has `length` bytes, which are initialised before a slice is made.
    unsafe {
        buffer.cast::<u8>().write_bytes(0, length as usize);
        file_of(handle).read(slice::from_raw_parts_mut(buffer.cast(), length as usize), offset as usize)
    }
}

unsafe extern "C" fn write(handle: *mut sqlite3_file, buffer: *const c_void, length: c_int, offset: i64) -> c_int {
    // SAFETY: the handle is open, and `buffer` has `length` bytes.
    unsafe { file_of(handle).write(slice::from_raw_parts(buffer.cast(), length as usize), offset as usize) }
}

unsafe extern "C" fn truncate(handle: *mut sqlite3_file, size: i64) -> c_int {
    // SAFETY: the handle is open.
    let mut bytes = unsafe { file_of(handle) }.bytes.write();
    bytes.truncate(size as usize);
    // Shrinking copies the file, so it is done only when that frees most of the memory.
    if bytes.capacity() > 2 * bytes.len() {
        bytes.shrink_to_fit();
    }
    SQLITE_OK
}

unsafe extern "C" fn file_size(handle: *mut sqlite3_file, size: *mut i64) -> c_int {
    // SAFETY: the handle is open, and `size` is writable.
    unsafe { size.write(file_of(handle).bytes.read().len() as i64) };
    SQLITE_OK
}

/// In WAL mode a connection asks for more than a shared lock only to learn whether it is the last, as it closes.
unsafe extern "C" fn lock(handle: *mut sqlite3_file, level: c_int) -> c_int {
    // SAFETY: the handle is open.
    let is_open_elsewhere = Arc::strong_count(unsafe { file_of(handle) }) > 1;
    if level > ffi::SQLITE_LOCK_SHARED && is_open_elsewhere { SQLITE_BUSY } else { SQLITE_OK }
}

unsafe extern "C" fn is_reserved(_: *mut sqlite3_file, answer: *mut c_int) -> c_int {
    // SAFETY: `answer` is writable.
    unsafe { answer.write(0) };
    SQLITE_OK
}

unsafe extern "C" fn map_region(
    handle: *mut sqlite3_file,
    index: c_int,
    size: c_int,
    may_grow: c_int,
    address: *mut *mut c_void,
) -> c_int {
    // SAFETY: the handle is open, and `address` is writable. The region lasts as long as the file.
    unsafe { address.write(file_of(handle).region(index as usize, size as usize, may_grow != 0)) };
    SQLITE_OK
}

unsafe extern "C" fn lock_regions(handle: *mut sqlite3_file, first: c_int, count: c_int, flags: c_int) -> c_int {
    // SAFETY: the handle is open.
    unsafe { file_of(handle) }.set_locks(handle.addr(), first as usize, count as usize, flags)
}

unsafe extern "C" fn unmap_regions(handle: *mut sqlite3_file, _: c_int) -> c_int {
    // SAFETY: the handle is open.
    unsafe { lock_regions(handle, 0, ffi::SQLITE_SHM_NLOCK, ffi::SQLITE_SHM_UNLOCK) }
}

extern "C" fn barrier(_: *mut sqlite3_file) {
    fence(Ordering::SeqCst);
}

extern "C" fn do_nothing(_: *mut sqlite3_file, _: c_int) -> c_int {
    SQLITE_OK
}

extern "C" fn control(_: *mut sqlite3_file, _: c_int, _: *mut c_void) -> c_int {
    ffi::SQLITE_NOTFOUND
}

extern "C" fn characteristics(_: *mut sqlite3_file) -> c_int {
    ffi::SQLITE_IOCAP_POWERSAFE_OVERWRITE | ffi::SQLITE_IOCAP_SAFE_APPEND | ffi::SQLITE_IOCAP_SEQUENTIAL
}
