//! Scripts that nobody vouches for.
//!
//! Such a script is first gathered into a [`Script`], from its folder or from an upload, and is then built from that
//! value alone. No tool is given a path of its author's, so none can find a setting, a package or a file outside.

mod folder;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use osier_graph::{Code, Failure};
use serde::{Deserialize, Serialize};

pub(crate) use self::folder::Folder;
use crate::{Builder, failure, javascript, python};

const MAX_FILES: usize = 500;
pub(crate) const MAX_NAME_BYTES: usize = 255;

const JAVASCRIPT_EXTENSIONS: [&str; 6] = ["js", "mjs", "cjs", "ts", "mts", "cts"];
const DATA_EXTENSIONS: [&str; 2] = ["json", "txt"];

/// What is put in place of a node's plugin.
#[derive(Clone, Copy, Debug)]
pub enum Upload<'a> {
    Component(&'a [u8]),
    Script(&'a Script),
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Upload<'a> {
    fn from(component: &'a T) -> Self {
        Self::Component(component.as_ref())
    }
}

impl<'a> From<&'a Script> for Upload<'a> {
    fn from(script: &'a Script) -> Self {
        Self::Script(script)
    }
}

/// An untrusted script in JavaScript, TypeScript or Python, with the files that it may import.
///
/// As JSON it is `{"script": NAME, "files": {NAME: TEXT}}`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "UncheckedScript")]
pub struct Script {
    #[serde(rename = "script")]
    pub(crate) main: String,
    /// By their paths from the script's folder, with `/`.
    pub(crate) files: BTreeMap<String, String>,
    #[serde(skip)]
    total_bytes: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UncheckedScript {
    script: String,
    files: BTreeMap<String, String>,
}

impl TryFrom<UncheckedScript> for Script {
    type Error = Failure;

    fn try_from(given: UncheckedScript) -> Result<Self, Failure> {
        Self::new(&given.script, given.files)
    }
}

impl Script {
    /// The most that all of its files may hold.
    pub const MAX_BYTES: usize = 8 << 20;

    /// `files` has the name and content of `main`, and of each file that it imports.
    pub fn new(
        main: &str,
        files: impl IntoIterator<Item = (impl Into<String>, impl Into<Vec<u8>>)>,
    ) -> Result<Self, Failure> {
        let make = || {
            let mut script = Self::empty(main)?;
            for (name, content) in files {
                script.add(name.into(), content.into())?;
            }
            ensure!(script.files.contains_key(main), "`{main}` is not among the script's files");
            Ok(script)
        };
        make().map_err(failure)
    }

    /// Reads `file`, and what it imports from its own folder. A path for which `is_withheld` is true is never opened.
    pub fn read(file: &Path, is_withheld: &dyn Fn(&Path) -> bool) -> Result<Self, Failure> {
        let read = || {
            let mut folder = Folder::around(file, is_withheld)?;
            while let Some((name, text)) = folder.next_module() {
                if is_python(&name) {
                    python::untrusted::take_imports(&mut folder, &text)?;
                } else {
                    javascript::untrusted::take_imports(&mut folder, &name, &text)?;
                }
            }
            anyhow::Ok(folder.into_script())
        };
        read().with_context(|| format!("cannot read {}", file.display())).map_err(failure)
    }

    /// Whether `file` is named as a script is.
    pub fn is_script(file: &Path) -> bool {
        file.to_str().is_some_and(is_module)
    }

    /// Whether `file` is named as a script's data is, as opposed to its code.
    pub fn is_data(file: &Path) -> bool {
        file.to_str().is_some_and(|name| DATA_EXTENSIONS.contains(&extension(name)))
    }

    fn empty(main: &str) -> Result<Self> {
        check_name(main)?;
        ensure!(is_module(main), "`{main}` is not a script: its name must end in .js, .ts or .py");
        ensure!(!main.contains('/'), "`{main}` must be at the top of the script's files, and not in a folder");
        Ok(Self { main: main.to_owned(), files: BTreeMap::new(), total_bytes: 0 })
    }

    /// Fails unless a file of this name may be one of the script's.
    fn check_file(&self, name: &str) -> Result<()> {
        check_name(name)?;
        let is_own_language = is_module(name) && is_python(name) == is_python(&self.main);
        ensure!(
            is_own_language || Self::is_data(Path::new(name)),
            "`{name}` is neither a module in the script's language nor a .json or .txt file"
        );
        Ok(())
    }

    fn add(&mut self, name: String, content: Vec<u8>) -> Result<()> {
        self.check_file(&name)?;
        self.total_bytes += content.len();
        let limit = Self::MAX_BYTES >> 20;
        ensure!(self.total_bytes <= Self::MAX_BYTES, "the script passes the size limit of {limit} MiB at `{name}`");
        ensure!(self.files.len() < MAX_FILES, "the script passes the limit of {MAX_FILES} files at `{name}`");
        // A NUL is a sign of UTF-16, and every SQLite file has one.
        match String::from_utf8(content) {
            Ok(text) if !text.contains('\0') => self.files.insert(name, text),
            _ => bail!("`{name}` is not UTF-8 text; save it as UTF-8"),
        };
        Ok(())
    }
}

/// `folder` is where the script is within the graph's folder, with a `/` at its end, or nothing.
pub(crate) async fn build(builder: &Builder, script: &Script, folder: &str) -> Result<Code> {
    let built = if is_python(&script.main) {
        python::untrusted::build(builder, script, folder).await
    } else {
        javascript::untrusted::build(builder, script).await
    };
    built.with_context(|| format!("cannot build {folder}{}", script.main))
}

/// Fails unless `name` is a plain path below a folder, of which no part is hidden.
fn check_name(name: &str) -> Result<()> {
    ensure!(name.len() <= MAX_NAME_BYTES, "the name `{name:.40}…` is past the limit of {MAX_NAME_BYTES} bytes");
    let is_plain = |part: &str| !part.is_empty() && !part.starts_with('.');
    ensure!(
        name.split('/').all(is_plain) && !name.contains(|character: char| character.is_control() || character == '\\'),
        "{name:?} cannot name a script's file: write a relative path with `/`, in which no part begins with a dot"
    );
    Ok(())
}

pub(crate) fn extension(name: &str) -> &str {
    name.rsplit_once('.').map_or("", |(_, extension)| extension)
}

fn is_python(name: &str) -> bool {
    extension(name) == "py"
}

fn is_module(name: &str) -> bool {
    is_python(name) || JAVASCRIPT_EXTENSIONS.contains(&extension(name))
}
