//! Reads what pip records about each distribution that it installs, in its `.dist-info` folder.

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result};

use crate::cache::read;

pub struct Distribution {
    pub name: String,
    pub version: String,
    dist_info: PathBuf,
    /// Relative to the folder that it is installed in, with `/` between the parts.
    files: Vec<String>,
    /// The keys of the distributions that it needs, without those of its extras.
    pub requires: Vec<String>,
}

impl Distribution {
    pub fn all_in(folder: &Path) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "dist-info") {
                found.push(Self::read(&path).with_context(|| format!("cannot read {}", path.display()))?);
            }
        }
        found.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(found)
    }

    fn read(dist_info: &Path) -> Result<Self> {
        let stem = dist_info.file_stem().and_then(|stem| stem.to_str());
        let (name, version) = stem.and_then(|stem| stem.rsplit_once('-')).context("it is not named NAME-VERSION")?;
        // Each line is `path,hash,size` in CSV, and only the path can hold a comma or a quote.
        let record = String::from_utf8(read(&dist_info.join("RECORD"))?)?;
        let paths = record.lines().filter_map(|line| line.rsplitn(3, ',').nth(2));
        let files = paths.map(|path| path.trim_matches('"').replace("\"\"", "\"")).collect();
        let metadata = read(&dist_info.join("METADATA"))?;
        let metadata = String::from_utf8_lossy(&metadata);
        let headers = metadata.lines().take_while(|line| !line.is_empty());
        let required = headers.filter_map(|line| line.strip_prefix("Requires-Dist:"));
        let requires = required.filter(|line| !line.contains("extra ==")).map(requirement_key).collect();
        Ok(Self {
            name: name.to_owned(),
            version: version.to_owned(),
            dist_info: dist_info.to_owned(),
            files,
            requires,
        })
    }

    /// Its name in the one spelling by which names are compared.
    pub fn key(&self) -> String {
        requirement_key(&self.name)
    }

    /// The top-level modules and packages that it has files in. One may be given many times.
    pub fn top_levels(&self) -> impl Iterator<Item = &str> {
        let modules = self.files.iter().filter(|file| [".py", ".so", ".pyd"].iter().any(|end| file.ends_with(end)));
        modules.filter_map(|file| file.split(['/', '.']).next()).filter(|name| !name.is_empty())
    }

    /// False if it was installed from a path or URL. An index may then have other code under the same name.
    pub fn is_from_index(&self) -> bool {
        !self.dist_info.join("direct_url.json").exists()
    }

    pub fn metadata(&self) -> PathBuf {
        self.dist_info.join("METADATA")
    }

    /// The names of its extension modules, such as `yaml._yaml` for `yaml/_yaml.cpython-311-x86_64-linux-gnu.so`.
    pub fn native_modules(&self) -> impl Iterator<Item = String> {
        let is_extension = |file: &&String| (file.ends_with(".so") || file.ends_with(".pyd")) && !is_vendored(file);
        let stems = self.files.iter().filter(is_extension).filter_map(|file| file.split('.').next());
        stems.map(|module| module.replace('/', "."))
    }

    /// Whether it ships shared libraries from other projects, which its own source does not build.
    pub fn has_vendored_libraries(&self) -> bool {
        self.files.iter().any(|file| is_vendored(file))
    }

    /// The tool that made its wheel, such as `maturin`.
    pub fn build_tool(&self) -> Result<Option<String>> {
        let wheel = String::from_utf8(read(&self.dist_info.join("WHEEL"))?)?;
        let generator = wheel.lines().find_map(|line| line.strip_prefix("Generator:"));
        Ok(generator.and_then(|generator| generator.split_whitespace().next()).map(str::to_owned))
    }

    pub fn uninstall(&self) -> Result<()> {
        let folder = self.dist_info.parent().context("it is in no folder")?;
        // Commands are recorded with paths such as `../../bin/name`, which lead outside the folder.
        let is_inside = |file: &&String| Path::new(file).components().all(|part| matches!(part, Component::Normal(_)));
        for file in self.files.iter().filter(is_inside) {
            if let Err(error) = fs::remove_file(folder.join(file))
                && error.kind() != ErrorKind::NotFound
            {
                return Err(error).with_context(|| format!("cannot remove {file}"));
            }
        }
        Ok(fs::remove_dir_all(&self.dist_info)?)
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.name, self.version)
    }
}

/// The [`Distribution::key`] that a requirement such as `Typing-Extensions>=4` names.
fn requirement_key(requirement: &str) -> String {
    let name = requirement.trim().split(|it: char| !it.is_ascii_alphanumeric() && !"-_.".contains(it)).next();
    name.unwrap_or_default().to_ascii_lowercase().replace(['-', '.'], "_")
}

/// auditwheel and delocate put the libraries that a wheel needs in such folders.
fn is_vendored(file: &str) -> bool {
    file.contains(".libs/") || file.contains(".dylibs/")
}
