//! What every test is built from.
//!
//! ```ignore
//! let project = Project::new(
//!     r#"start = "a"
//!        state = { n = "sum" }
//!        nodes.a = {}"#,
//!     "export const a = () => ({ n: 1 });",
//! );
//! assert_eq!(project.run(json!({ "n": 2 })).done()["n"], 3);
//! ```

mod database;
pub mod model;
mod outcome;
mod process;
mod project;
pub mod providers;
pub mod rollback;
mod served;
mod server;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use database::{Database, postgres};
pub use outcome::Outcome;
pub use process::Process;
pub use project::Project;
pub use serde_json::{Value, json};
pub use served::{API_KEY, Served};
pub use server::{Gate, Reply, Request, Server};

/// How long anything may take before it counts as hung. The first use of a language installs its tools.
pub const PATIENCE: Duration = Duration::from_secs(600);

/// Nodes `a` to `f`, each of which appends its own name to `log`.
pub const LOGGERS: &str = r#"
    const logs = (name) => () => ({ log: [name] });
    export const a = logs("a"), b = logs("b"), c = logs("c"), d = logs("d"), e = logs("e"), f = logs("f");"#;

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// One cache for all tests, so that tools are installed and interpreters compiled once.
pub fn cache_dir() -> PathBuf {
    std::env::var_os("OSIER_CACHE_DIR").map_or_else(|| Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"), Into::into)
}

/// Polls until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// One field of each object in a list.
#[track_caller]
pub fn pluck(list: &Value, field: &str) -> Value {
    items(list).iter().map(|item| item[field].clone()).collect()
}

#[track_caller]
pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("expected a list, got {list}"))
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("expected a string, got {value}"))
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "expected {word:?} in:\n{text}");
    }
}

/// A function of the Rust fixture, as a TOML string.
pub fn rust_node(function: &str) -> String {
    toml::Value::from(format!("{}#{function}", repository("tests/fixtures/rust").display())).to_string()
}
