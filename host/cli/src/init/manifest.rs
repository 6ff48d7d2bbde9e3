//! Reading a `langgraph.json`.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use indexmap::IndexMap;
use osier::graph::{Expiry, Graph};
use osier::{Failure, FailureKind};
use serde::Deserialize;
use serde_json::Value;

use super::store_index::StoreIndex;

pub const FILE_NAME: &str = "langgraph.json";

const SCRIPT_EXTENSIONS: [&str; 5] = ["py", "js", "mjs", "ts", "mts"];
/// Settings that only say how to build LangGraph's own image.
const IMAGE_SETTINGS: [&str; 9] = [
    "$schema",
    "_INTERNAL_docker_tag",
    "api_version",
    "base_image",
    "image_distro",
    "keep_pkg_tools",
    "node_version",
    "pip_installer",
    "python_version",
];

pub struct Manifest {
    pub graphs: Vec<GraphEntry>,
    pub env: Env,
    pub index: Option<StoreIndex>,
    pub thread_ttl: Option<ThreadTtl>,
    /// One for each setting that Osier does not honour.
    pub warnings: Vec<String>,
}

/// The `checkpointer.ttl` of the file.
#[derive(Deserialize)]
pub struct ThreadTtl {
    /// In minutes.
    pub default_ttl: f64,
    #[serde(default)]
    pub strategy: Expiry,
}

pub struct GraphEntry {
    pub name: String,
    /// As a graph file writes it.
    pub from: String,
    pub description: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`env` must be a path, an object or a list of names")]
pub enum Env {
    File(String),
    Values(IndexMap<String, Value>),
    Names(Vec<String>),
}

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    graphs: IndexMap<String, GraphForm>,
    env: Option<Env>,
    #[serde(flatten)]
    settings: IndexMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a graph must be a string, or an object with a `path`")]
enum GraphForm {
    Path(String),
    Object { path: String, description: Option<String> },
}

impl Manifest {
    pub fn read(folder: &Path) -> Result<Self, Failure> {
        let file = File::read(folder)?;
        let warnings = file.warnings();
        let index = file.index();
        let thread_ttl = file.thread_ttl();
        let mut graphs = Vec::new();
        for (name, form) in file.graphs {
            let (path, description) = match form {
                GraphForm::Path(path) => (path, None),
                GraphForm::Object { path, description } => (path, description),
            };
            let from = locate(folder, &path).map_err(|why| invalid(format!("the graph `{name}` {why}")))?;
            graphs.push(GraphEntry { name, from, description });
        }
        if graphs.is_empty() {
            return Err(invalid("`graphs` names no graph"));
        }
        Ok(Self { graphs, env: file.env.unwrap_or(Env::File(".env".to_owned())), index, thread_ttl, warnings })
    }
}

/// The warnings of the `langgraph.json` beside a graph with `from`, if there is one that can be read.
pub fn warnings_for(graph: &Graph) -> Vec<String> {
    let file = graph.from.as_ref().and_then(|_| File::read(graph.folder()).ok());
    file.map(|file| file.warnings()).unwrap_or_default()
}

fn invalid(problem: impl std::fmt::Display) -> Failure {
    FailureKind::Input.because(format!("{FILE_NAME}: {problem}"))
}

impl File {
    fn read(folder: &Path) -> Result<Self, Failure> {
        let path = folder.join(FILE_NAME);
        let text = fs::read_to_string(&path).map_err(|error| {
            FailureKind::Input.because(match error.kind() {
                ErrorKind::NotFound => format!(
                    "there is no {}; run this in a LangGraph project's folder, or start a project with `osier new`",
                    path.display()
                ),
                _ => format!("{} cannot be read: {error}", path.display()),
            })
        })?;
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(invalid)
    }

    fn index(&self) -> Option<StoreIndex> {
        StoreIndex::parse(&self.settings.get("store")?["index"])
    }

    fn thread_ttl(&self) -> Option<ThreadTtl> {
        ThreadTtl::deserialize(&self.settings.get("checkpointer")?["ttl"]).ok().filter(|ttl| ttl.default_ttl > 0.0)
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        let mut ignore = |setting: &str, effect: &str| {
            warnings.push(format!("`{}` in {FILE_NAME} is ignored{effect}", setting.escape_debug()));
        };
        for (name, value) in self.settings.iter().filter(|(_, value)| !is_empty(value)) {
            match (name.as_str(), value) {
                ("dependencies", _) => {}
                (name, _) if IMAGE_SETTINGS.contains(&name) => {}
                ("auth", _) => ignore(
                    name,
                    ": its handlers do not run, so every client can reach every user's threads and store. \
                     Set OSIER_API_KEY to require a key",
                ),
                ("http", _) => {
                    ignore(
                        name,
                        ": its routes, middleware and limits on routes are absent. For CORS, use --allow-origin",
                    );
                }
                ("store" | "checkpointer", Value::Object(parts)) => {
                    for part in parts.iter().filter(|(_, value)| !is_empty(value)).map(|(part, _)| part) {
                        let effect = match part.as_str() {
                            "index" if self.index().is_some() => continue,
                            "index" => ": for semantic search, give the graph file a `[memory.index]`",
                            "ttl" if name == "checkpointer" && self.thread_ttl().is_some() => continue,
                            "ttl" => ": nothing expires",
                            _ => "",
                        };
                        ignore(&format!("{name}.{part}"), effect);
                    }
                }
                _ => ignore(name, ""),
            }
        }
        warnings
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(|it| it.is_empty())
}

/// Turns `./app.py:graph` or `package.module:graph` into `app.py#graph`. The error continues a sentence.
fn locate(folder: &Path, given: &str) -> Result<String, String> {
    let given = given.replace('\\', "/");
    let (place, export) = given.rsplit_once(':').unwrap_or((&given, ""));
    let extension = place.rsplit_once('.').map_or("", |(_, extension)| extension);
    let file = if SCRIPT_EXTENSIONS.contains(&extension) && folder.join(place).is_file() {
        place.trim_start_matches("./").to_owned()
    } else if SCRIPT_EXTENSIONS.contains(&extension) {
        return Err(format!("is in {place}, which does not exist"));
    } else if place.contains('/') {
        return Err(format!("is in {place}, which is not a .{} file", SCRIPT_EXTENSIONS.join(", .")));
    } else {
        let file = osier_plugin::python_module_file(folder, place).map_err(|failure| failure.message)?;
        let file = file.ok_or_else(|| {
            format!(
                "is in the module `{place}`, which is not in this project; \
                 import its graph in a file of your own, and name that file"
            )
        })?;
        file.display().to_string().replace('\\', "/")
    };
    match export {
        "" if file.ends_with(".py") => Err(format!("names no variable; write it as `{place}:graph`")),
        "" => Ok(format!("{file}#default")),
        _ => Ok(format!("{file}#{export}")),
    }
}
