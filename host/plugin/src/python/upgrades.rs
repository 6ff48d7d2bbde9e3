//! Releases that lock files still pin, but that are too old for Python 3.14 or for WebAssembly, and what replaces them.

use super::distribution::Distribution;

#[derive(Debug)]
struct Upgrade {
    name: &'static str,
    /// The earliest release that is known to work.
    floor: [u32; 3],
    replacement: &'static str,
}

const UPGRADES: [Upgrade; 7] = [
    Upgrade { name: "jiter", floor: [0, 12, 0], replacement: "0.12.0" },
    Upgrade { name: "orjson", floor: [3, 11, 6], replacement: "3.11.6" },
    Upgrade { name: "ormsgpack", floor: [1, 13, 1], replacement: "1.13.1" },
    Upgrade { name: "pydantic", floor: [2, 12, 0], replacement: "2.12.5" },
    Upgrade { name: "rpds_py", floor: [0, 30, 0], replacement: "0.30.0" },
    Upgrade { name: "tiktoken", floor: [0, 12, 0], replacement: "0.12.0" },
    Upgrade { name: "uuid_utils", floor: [0, 15, 0], replacement: "0.20.0" },
];

/// What the replacement for pydantic needs. Each is installed unless a release at least as new is there.
const WITH_PYDANTIC: [(&str, &str); 3] =
    [("pydantic_core", "2.41.5"), ("typing_extensions", "4.15.0"), ("typing_inspection", "0.4.2")];

/// Changes whenever these tables do.
pub fn fingerprint() -> String {
    format!("{UPGRADES:?} {WITH_PYDANTIC:?}")
}

/// The names and versions to install over `installed`.
pub fn needed(installed: &[Distribution]) -> Vec<(&'static str, &'static str)> {
    let version = |name| installed.iter().find(|found| found.key() == name).map(|found| numbers(&found.version));
    let is_too_old = |upgrade: &&Upgrade| {
        // Another major version is another library.
        version(upgrade.name).is_some_and(|found| found < upgrade.floor && found[0] == upgrade.floor[0])
    };
    let mut needed: Vec<_> = UPGRADES.iter().filter(is_too_old).map(|it| (it.name, it.replacement)).collect();
    if needed.iter().any(|(name, _)| *name == "pydantic") {
        needed.extend(WITH_PYDANTIC.iter().filter(|(name, wanted)| version(name) < Some(numbers(wanted))));
    }
    needed
}

/// The first three numbers of a version such as `2.11.0b1`.
fn numbers(version: &str) -> [u32; 3] {
    let mut parts = version.split('.').map(|part| part.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok());
    [(); 3].map(|()| parts.next().flatten().unwrap_or(0))
}
