//! Lists the contract, the SDKs and the templates for `embedded.rs`, leaving out what tools put among them.

use std::error::Error;
use std::fmt::Write as _;
use std::path::PathBuf;
use std::{env, fs};

use walkdir::{DirEntry, WalkDir};

const FOLDERS: [&str; 3] = ["wit", "plugins", "host/plugin/templates"];

fn is_source(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    !name.starts_with('.') && !["target", "node_modules", "__pycache__"].contains(&&*name)
}

fn main() -> Result<(), Box<dyn Error>> {
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("../..");
    let mut list = String::new();
    for folder in FOLDERS.map(|folder| root.join(folder)) {
        println!("cargo::rerun-if-changed={}", folder.display());
        for entry in WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_source) {
            let path = entry?.into_path();
            if path.is_file() {
                let name = path.strip_prefix(&root)?.to_string_lossy().replace('\\', "/");
                writeln!(list, "({name:?}, include_bytes!({path:?})),")?;
            }
        }
    }
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("embedded.rs"), format!("&[{list}]"))?)
}
