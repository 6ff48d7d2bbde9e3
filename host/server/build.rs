//! Builds the inspector with npm, in a copy under `OUT_DIR`. If that cannot be done, a page that says so stands in.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use walkdir::WalkDir;

type Done = Result<(), Box<dyn Error>>;

const LOCK: &str = "package-lock.json";
const SOURCES: [&str; 4] = ["package.json", LOCK, "tsconfig.json", "src"];

fn main() -> Done {
    let (app, out) = (Path::new("inspector"), PathBuf::from(env::var("OUT_DIR")?));
    println!("cargo::rerun-if-env-changed=OSIER_INSPECTOR");
    for source in SOURCES {
        println!("cargo::rerun-if-changed={}", app.join(source).display());
    }
    let page = match bundle(app, &out.join("inspector")) {
        Ok(()) => "index.html",
        Err(error) if env::var("OSIER_INSPECTOR").is_ok_and(|it| it == "required") => return Err(error),
        Err(error) => {
            println!("cargo::warning=building without the inspector: {error}");
            ["app.js", "app.css"].into_iter().try_for_each(|name| fs::write(out.join(name), ""))?;
            "unbuilt.html"
        }
    };
    Ok(fs::write(out.join("index.html"), fs::read(app.join("src").join(page))?)?)
}

fn bundle(app: &Path, copy: &Path) -> Done {
    fs::create_dir_all(copy.join("src"))?;
    fs::remove_dir_all(copy.join("src"))?;
    for entry in SOURCES.into_iter().flat_map(|source| WalkDir::new(app.join(source))) {
        let from = entry?.into_path();
        let to = copy.join(from.strip_prefix(app)?);
        if from.is_dir() { fs::create_dir(to)? } else { fs::write(to, fs::read(from)?)? }
    }
    let (lock, installed) = (fs::read(app.join(LOCK))?, copy.join("node_modules/.installed"));
    if !fs::read(&installed).is_ok_and(|old| old == lock) {
        npm(copy, &["ci", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"])?;
        fs::write(installed, lock)?;
    }
    npm(copy, &["run", "--silent", "build", "--", "--outdir=.."])
}

fn npm(folder: &Path, arguments: &[&str]) -> Done {
    let output =
        Command::new(if cfg!(windows) { "npm.cmd" } else { "npm" }).args(arguments).current_dir(folder).output();
    let output = output.map_err(|error| format!("npm cannot be run: {error}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr).replace('\n', " ");
    if output.status.success() { Ok(()) } else { Err(format!("`npm {}` failed: {complaint}", arguments[0]).into()) }
}
