//! `osier swap`: a client of a running server's hot swap endpoints.

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use osier::graph::Digest;
use osier::graph::json::MAX_JSON_BYTES;
use osier::{Error, Failure, FailureKind, Json, Script, WHOLE_GRAPH};
use reqwest::{Client, RequestBuilder, Url};
use serde_json::json;

use crate::commands::Session;
use crate::serve::api_key;
use crate::terminal::inert;
use crate::{graph_files, show};

#[derive(Args)]
#[command(group = ArgGroup::new("action").args(["file", "roll_back", "revoke"]))]
#[command(after_help = "With no file and no flag, it lists the node's versions. The key is OSIER_API_KEY.")]
pub struct Swap {
    /// The name of a graph that is being served, or its file or folder
    graph: String,
    /// The node, or SUBGRAPH/NODE, or . for the whole of a graph that has `from`
    #[arg(required_unless_present = "revoke")]
    node: Option<String>,
    /// A .wasm component, or a .js, .ts or .py script, to run the node's tasks from now on
    file: Option<PathBuf>,
    /// Change nothing: replay the node's recent tasks on the file, and show which deltas would differ
    #[arg(long)]
    dry_run: bool,
    /// How many tasks a dry run replays
    #[arg(long, value_name = "N", default_value_t = 20, requires = "dry_run")]
    limit: u32,
    /// Go back to the version before, or to this one
    #[arg(long, value_name = "DIGEST", alias = "rollback")]
    // clap's form for a flag whose value is optional.
    roll_back: Option<Option<Digest>>,
    /// Stop all use of this plugin, even by paused tasks
    #[arg(long, value_name = "DIGEST")]
    revoke: Option<Digest>,
    /// The server
    #[arg(long, env = "OSIER_URL", default_value = "http://127.0.0.1:2024")]
    url: Url,
}

impl Swap {
    /// Reads `swap . new.wasm` as `swap . . new.wasm`.
    fn with_implied_node(mut self) -> Self {
        if self.graph == "." && self.file.is_none() && self.node.as_ref().is_some_and(|it| it.ends_with(".wasm")) {
            self.file = self.node.replace(".".to_owned()).map(PathBuf::from);
        }
        self
    }

    /// The graph is not opened, since its code may be broken just when a roll-back is wanted.
    fn graph_name(&self) -> Result<String, Failure> {
        let path = Path::new(&self.graph);
        if !path.join(graph_files::MAIN_FILE).is_file() && !self.graph.ends_with(".toml") {
            return Ok(self.graph.clone());
        }
        let unreadable = || FailureKind::Graph.because(format!("{} cannot be read as a graph file", self.graph));
        graph_files::name_in(path).ok_or_else(unreadable)
    }

    /// A component as it is, or a script with what it imports from its folder.
    fn read_upload(&self, path: &Path) -> Result<Vec<u8>, Failure> {
        if !Script::is_script(path) {
            let unreadable = |error| FailureKind::Input.because(format!("{} cannot be read: {error}", path.display()));
            return std::fs::read(path).map_err(unreadable);
        }
        // The graph may be given only by its name, and any graph above the script can grant what is beside it.
        let whole_path = path.canonicalize().unwrap_or_default();
        let mut graphs = Vec::from_iter(whole_path.ancestors().flat_map(graph_files::in_project));
        graphs.push(PathBuf::from(&self.graph));
        let withheld = graph_files::withheld_by(graphs);
        Ok(Json::of(&Script::read(path, &|file| withheld.contains(file))?).text().into())
    }

    pub async fn execute(self, session: &Session) -> Result<(), Error> {
        self.with_implied_node().send_request(session).await
    }

    async fn send_request(self, session: &Session) -> Result<(), Error> {
        if self.dry_run && self.file.is_none() {
            return Err(FailureKind::Input.because("--dry-run needs a component or a script").into());
        }
        let graph = self.graph_name()?;
        let endpoint = |rest: &[&str]| {
            let mut url = self.url.clone();
            if let Ok(mut path) = url.path_segments_mut() {
                path.pop_if_empty().extend(["osier", "graphs", &graph]).extend(rest);
            }
            url
        };
        let (node, subject) = match self.node.as_deref().unwrap_or_default() {
            "." => (WHOLE_GRAPH, graph.as_str()),
            node => (node, node),
        };
        let client = client()?;
        let of_node = |action| endpoint(&["nodes", node, action]);
        let serving = |version: &Json| inert(format!("{subject} now runs {}", text(version, "digest")));
        if let Some(digest) = self.revoke {
            send(client.post(endpoint(&["revoke"])).json(&json!({"digest": digest}))).await?;
            session.report(&json!({"revoked": digest}), |_| format!("Revoked {digest}"));
        } else if let Some(digest) = self.roll_back {
            session.report(&send(client.post(of_node("roll-back")).json(&json!({"digest": digest}))).await?, serving);
        } else if let Some(path) = &self.file {
            let upload = self.read_upload(path)?;
            if self.dry_run {
                let request = client.post(of_node("dry-run")).query(&[("limit", self.limit)]);
                session.report(&send(request.body(upload)).await?, replays);
            } else {
                session.report(&send(client.post(of_node("versions")).body(upload)).await?, serving);
            }
        } else {
            session.report(&send(client.get(of_node("versions"))).await?, versions);
        }
        Ok(())
    }
}

/// The key and the upload go to the server that was named, and not to a proxy or where a redirect points.
fn client() -> Result<Client, Failure> {
    let client = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build();
    client.map_err(|error| FailureKind::Input.because(error))
}

async fn send(mut request: RequestBuilder) -> Result<Json, Failure> {
    let unreachable = |error| FailureKind::Input.because(format!("{error}; is `osier serve` running at --url?"));
    if let Some(key) = api_key()? {
        request = request.bearer_auth(key);
    }
    let mut response = request.send().await.map_err(unreachable)?;
    let status = response.status();
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        if body.len() + chunk.len() > MAX_JSON_BYTES {
            return Err(FailureKind::Limit.because("the answer is past the limit of 16 MiB; try a lower --limit"));
        }
        body.extend_from_slice(&chunk);
    }
    let problem = match serde_json::from_slice::<Json>(&body) {
        Ok(reply) if status.is_success() => return Ok(reply),
        Ok(reply) => format!("the server refused ({status}): {}", text(&reply, "detail")),
        Err(_) => {
            format!("the answer ({status}) is not from an Osier server: {}", body[..body.len().min(200)].escape_ascii())
        }
    };
    Err(FailureKind::Input.because(problem))
}

fn text(object: &Json, name: &str) -> String {
    object.get(name).and_then(|value| value.string()).unwrap_or_default()
}

fn is_set(object: &Json, name: &str) -> bool {
    object.get(name).is_some_and(|value| value.text() == "true")
}

fn versions(all: &Json) -> String {
    let row = |version: Json| {
        let uploaded = version.get("uploaded").and_then(|time| time.to().ok());
        let from = uploaded.map_or("the graph file".to_owned(), |time| format!("an upload, {}", show::time(time)));
        let status = ["revoked", "active"].into_iter().find(|status| is_set(&version, status));
        vec![text(&version, "digest"), from, status.unwrap_or_default().to_owned()]
    };
    show::table(&["PLUGIN", "FROM", "STATUS"], all.items().into_iter().flatten().map(row))
}

fn replays(all: &Json) -> String {
    let all = all.items().unwrap_or_default();
    let difference = |task: &Json| {
        let value = |name| task.get(name).filter(|value| !value.is_null());
        let failure = value("error").map(|error| format!("fails: {}", inert(text(&error, "message"))));
        let old = value("recorded").map(|delta| show::brief(&delta));
        let new = value("delta").map(|delta| show::brief(&delta)).or(failure);
        let place = inert(format!("thread {}, checkpoint {}", text(task, "thread"), text(task, "checkpoint")));
        format!("{place}\n  - {}\n  + {}\n", old.unwrap_or_default(), new.unwrap_or_default())
    };
    let differences: Vec<_> = all.iter().filter(|task| is_set(task, "differs")).map(difference).collect();
    format!("{}{} of {} tasks would differ", differences.concat(), differences.len(), all.len())
}
