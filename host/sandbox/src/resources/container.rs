//! How much memory the process may use, and how much it does.

use std::fs::File;
use std::os::unix::fs::FileExt as _;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The lowest limit of the process's control groups, or the machine's memory if that is less.
pub fn memory_limit() -> usize {
    let machine = system_value(libc::_SC_PHYS_PAGES).saturating_mul(system_value(libc::_SC_PAGESIZE));
    cgroup_limit(|path| std::fs::read_to_string(path).ok()).map_or(machine, |limit| limit.min(machine))
}

/// The resident memory that no file backs, which the kernel cannot take back. Only Linux tells it.
pub fn memory_in_use() -> Option<usize> {
    // It stays open, so that it can be read when descriptors have run out.
    static STATM: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/statm").ok());
    let mut text = [0; 128];
    let length = STATM.as_ref()?.read_at(&mut text, 0).ok()?;
    let mut pages = str::from_utf8(&text[..length]).ok()?.split(' ').skip(1).map(|field| field.parse::<usize>().ok());
    let (resident, shared) = (pages.next()??, pages.next()??);
    Some(resident.saturating_sub(shared) * system_value(libc::_SC_PAGESIZE))
}

#[expect(unsafe_code, reason = "only the C library tells the machine's memory on every system")]
fn system_value(name: libc::c_int) -> usize {
    // SAFETY: `sysconf` takes any number, and returns -1 for one that it does not know.
    usize::try_from(unsafe { libc::sysconf(name) }).unwrap_or(usize::MAX)
}

/// A limit on any group above the process's own applies to it too.
fn cgroup_limit(read: impl Fn(&Path) -> Option<String>) -> Option<usize> {
    let groups = read(Path::new("/proc/self/cgroup"))?;
    let mounts = read(Path::new("/proc/self/mountinfo"))?;
    let files = mounts.lines().filter_map(|mount| limit_files(mount, &groups)).flatten();
    // Version 2 says `max` for no limit, and version 1 a number beyond any machine's memory.
    files.filter_map(|file| read(&file)?.trim().parse().ok()).min()
}

/// The files that hold the limits of the process's groups, if `mount` is a line of `mountinfo` for their hierarchy.
fn limit_files(mount: &str, groups: &str) -> Option<Vec<PathBuf>> {
    let (place, filesystem) = mount.split_once(" - ")?;
    let has_memory = |list: &str| list.split(',').any(|name| name == "memory");
    let (is_version_2, file) = match filesystem.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => (true, "memory.max"),
        ["cgroup", _, options] if has_memory(options) => (false, "memory.limit_in_bytes"),
        _ => return None,
    };
    let group = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        (if is_version_2 { controllers.is_empty() } else { has_memory(controllers) }).then_some(path)
    })?;
    let mut fields = place.split(' ').skip(3);
    let (root, mount_point) = (fields.next()?, Path::new(fields.next()?));
    // A container is often given only its own group, as the root of the mount.
    let below_root = Path::new(group).strip_prefix(root).unwrap_or(Path::new(""));
    Some(below_root.ancestors().map(|folder| mount_point.join(folder).join(file)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_2: &str = "30 23 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";
    const VERSION_1: &str = "38 36 0:34 /docker/c /cg/cpu rw - cgroup cgroup rw,cpu\n\
                             40 36 0:36 /docker/c /cg/memory rw - cgroup cgroup rw,memory";

    #[track_caller]
    fn check(groups: &str, mounts: &str, limits: &[(&str, &str)], expected: Option<usize>) {
        let files = [&[("/proc/self/cgroup", groups), ("/proc/self/mountinfo", mounts)], limits].concat();
        let read = |path: &Path| files.iter().find(|(name, _)| Path::new(name) == path).map(|it| it.1.to_owned());
        assert_eq!(cgroup_limit(read), expected);
    }

    #[test]
    fn the_lowest_limit_of_the_groups_applies() {
        check("0::/\n", VERSION_2, &[("/cg/memory.max", "512\n")], Some(512));
        check("0::/\n", VERSION_2, &[("/cg/memory.max", "max\n")], None);
        let nested =
            [("/cg/pod/app/memory.max", "max\n"), ("/cg/pod/memory.max", "7\n"), ("/cg/other/memory.max", "1")];
        check("0::/pod/app\n", VERSION_2, &nested, Some(7));
        let groups = "4:memory:/docker/c\n1:cpu:/docker/c\n0::/\n";
        check(groups, VERSION_1, &[("/cg/memory/memory.limit_in_bytes", "9\n")], Some(9));
        check(groups, &format!("{VERSION_2}\n{VERSION_1}"), &[("/cg/memory/memory.limit_in_bytes", "9\n")], Some(9));
        check("", "nonsense - cgroup2", &[], None);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn this_process_uses_less_than_its_limit() {
        assert!((1..memory_limit()).contains(&memory_in_use().unwrap()));
    }
}
