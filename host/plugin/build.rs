//! Lists the contract, the SDKs and the templates for `embedded.rs`, leaving out hidden files and build output.

use std::error::Error;
use std::fmt::Write as _;
use std::path::PathBuf;
use std::{env, fs};

use walkdir::{DirEntry, WalkDir};

const FOLDERS: [&str; 3] = ["wit", "plugins", "host/plugin/templates"];

fn is_source(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    let is_build_output = ["target", "node_modules", "__pycache__"].iter().any(|folder| name == *folder);
    !is_build_output && !name.as_encoded_bytes().starts_with(b".")
}

fn main() -> Result<(), Box<dyn Error>> {
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("../..");
    let mut list = String::new();
    for folder in FOLDERS.map(|folder| root.join(folder)) {
        println!("cargo::rerun-if-changed={}", folder.display());
        for entry in WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_source) {
            let path = entry?.into_path();
            if path.is_file() {
                let name = path.strip_prefix(&root)?.to_str().ok_or("a path is not UTF-8")?.replace('\\', "/");
                writeln!(list, "({name:?}, include_bytes!({path:?})),")?;
            }
        }
    }
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("embedded.rs"), format!("&[{list}]"))?)
}
