//! Swapping one node's plugin for an uploaded component or script, and back. A swap never changes the node's grants.
//!
//! The store is the truth about swaps. Each change is made there first, and the registry then loads the result.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use osier_graph::{Body, Digest, Failure, FailureKind, Function, Graph};
use osier_plugin::Upload;
use osier_sandbox::Plugin;
use osier_store::{Swaps, now_ms};
use serde::Serialize;

use super::{ActiveUpload, Builds, BuiltPlugin, PluginRegistry, check_function};

/// Stands in place of a node's name for the plugin of a graph with `from`.
pub const WHOLE_GRAPH: &str = "__graph__";

/// One plugin that a node has had.
#[derive(Clone, Debug, Serialize)]
pub struct Version {
    pub digest: Digest,
    /// When it was uploaded, in milliseconds since 1970. `None` for the plugin that the graph file names.
    pub uploaded: Option<i64>,
    pub active: bool,
    pub revoked: bool,
}

impl PluginRegistry {
    pub async fn swap(&self, node: &str, upload: Upload<'_>) -> Result<Version, Failure> {
        // An upload may take minutes to load, so nothing is locked meanwhile. It must fit the graph that it then joins.
        let (plugin, _building) = loop {
            let version = self.latest().number;
            let plugin = self.load_upload(node, upload).await?;
            let building = self.building.lock().await;
            if self.latest().number == version {
                break (plugin, building);
            }
        };
        let origin = self.build_of_node(node)?.origin;
        let digest = plugin.digest();
        let now = now_ms();
        self.edit_swaps(Some(&plugin), |swaps| {
            refuse_if_revoked(swaps, digest)?;
            let node = swaps.nodes.entry(node.to_owned()).or_default();
            node.uploads.retain(|(code, _)| code.digest != digest);
            node.uploads.push((plugin.code().into(), now));
            node.active = Some((digest, origin));
            Ok(())
        })
        .await?;
        Ok(Version { digest, uploaded: Some(now), active: true, revoked: false })
    }

    pub fn versions(&self, node: &str) -> Result<Vec<Version>, Failure> {
        Ok(versions(&self.stored_swaps()?, node, &self.build_of_node(node)?))
    }

    pub async fn roll_back(&self, node: &str, to: Option<Digest>) -> Result<Version, Failure> {
        let build = self.build_of_node(node)?;
        let mut activated = None;
        self.edit_swaps(None, |swaps| {
            let versions = versions(swaps, node, &build);
            let found = match to {
                Some(digest) => versions.iter().find(|version| version.digest == digest),
                None => versions.iter().take_while(|version| !version.active).filter(|it| !it.revoked).last(),
            };
            let Some(version) = found else {
                return Err(FailureKind::Input.because(match to {
                    Some(digest) => format!("the node `{node}` has no version {digest}"),
                    None => format!("the node `{node}` has no earlier version to go back to"),
                }));
            };
            refuse_if_revoked(swaps, version.digest)?;
            let active = version.uploaded.is_some().then_some((version.digest, build.origin));
            swaps.nodes.entry(node.to_owned()).or_default().active = active;
            activated = Some(Version { active: true, ..version.clone() });
            Ok(())
        })
        .await?;
        Ok(activated.expect("the edit succeeded"))
    }

    pub async fn revoke(&self, digest: Digest) -> Result<(), Failure> {
        self.edit_swaps(None, |swaps| {
            swaps.revoked.insert(digest);
            for node in swaps.nodes.values_mut() {
                if let Some((active, origin)) = node.active
                    && active == digest
                {
                    let earlier = node.uploads.iter().map(|(code, _)| code.digest).take_while(|it| *it != digest);
                    let previous = earlier.filter(|it| !swaps.revoked.contains(it)).last();
                    node.active = previous.map(|previous| (previous, origin));
                }
            }
            Ok(())
        })
        .await
    }

    /// Builds and compiles an upload, and checks that it has the function that `node` runs.
    pub async fn load_upload(&self, node: &str, upload: Upload<'_>) -> Result<Plugin, Failure> {
        let graph = self.latest().graph.clone();
        let function = function_of(&graph, node)?;
        let plugin = self.loader.load_upload(upload, &function.top_level).await?;
        if node == WHOLE_GRAPH {
            self.described_by(&graph, &plugin).await?;
        }
        check_function(&plugin, function)
            .map_err(|missing| FailureKind::Graph.because(format!("{}; {}", missing.problem, missing.advice)))?;
        Ok(plugin)
    }

    /// Takes up the swaps that another process has made, if `seen` in the store is not what is being served.
    pub async fn catch_up(&self, seen: &Swaps) -> Result<(), Failure> {
        if self.serving.read().swaps == *seen {
            return Ok(());
        }
        // `seen` may be out of date by the time that the lock is free, so `publish` reads the swaps again.
        let _publishing = self.publishing.lock().await;
        Box::pin(self.publish(Builds::default(), None, None)).await
    }

    pub fn stored_swaps(&self) -> Result<Swaps, Failure> {
        match self.store.existing()? {
            Some(store) => store.read(|reader| reader.swaps(&self.graph_name)),
            None => Ok(Swaps::default()),
        }
    }

    /// Loads each active upload that replaces a build which is being served or is among `new_builds`.
    pub(super) async fn load_active_uploads(
        &self,
        graph: &Graph,
        swaps: &Swaps,
        new_builds: &Builds,
        loaded: Option<&Plugin>,
    ) -> Result<HashMap<String, ActiveUpload>, Failure> {
        let mut origins = HashSet::new();
        let mut plugins = Vec::from_iter(loaded.cloned());
        {
            let serving = self.serving.read();
            for functions in serving.builds.values().chain(new_builds.values()) {
                origins.extend(functions.values().map(|build| build.origin));
            }
            plugins.extend(serving.uploads.values().map(|upload| upload.plugin.clone()));
        }
        let mut uploads = HashMap::new();
        for (path, node) in &swaps.nodes {
            let Some((digest, replaces)) = node.active.filter(|(_, origin)| origins.contains(origin)) else { continue };
            let Some((code, _)) = node.uploads.iter().find(|(code, _)| code.digest == digest) else { continue };
            let plugin = match plugins.iter().find(|plugin| plugin.digest() == digest) {
                Some(plugin) => plugin.clone(),
                None => {
                    let top_level = function_of(graph, path).map_or_else(|_| Arc::default(), |it| it.top_level.clone());
                    self.loader.load_stored(self.store.get()?, code, &top_level).await?
                }
            };
            uploads.insert(path.clone(), ActiveUpload { plugin, replaces });
        }
        Ok(uploads)
    }

    /// The graph of the files, unless an upload replaces the whole of it.
    pub(super) async fn graph_to_serve(
        &self,
        from_files: &Arc<Graph>,
        uploads: &HashMap<String, ActiveUpload>,
        new_builds: &Builds,
    ) -> Result<Arc<Graph>, Failure> {
        let (Some(from), Some(upload)) = (&from_files.from, uploads.get(WHOLE_GRAPH)) else {
            return Ok(from_files.clone());
        };
        let build = match new_builds.get(&from.source).and_then(|functions| functions.get(from.build_name())) {
            Some(build) => build.clone(),
            None => self.build_of(from)?,
        };
        if upload.replaces != build.origin {
            return Ok(from_files.clone());
        }
        self.described_by(from_files, &upload.plugin).await.map_err(|failure| {
            let advice = "Undo the change to the graph file, and roll the swap back first";
            failure.kind.because(format!("the graph that was swapped in no longer fits its file: {failure}. {advice}"))
        })
    }

    /// `graph` with the state, nodes and edges that `plugin` describes.
    async fn described_by(&self, graph: &Graph, plugin: &Plugin) -> Result<Arc<Graph>, Failure> {
        let from = function_of(graph, WHOLE_GRAPH)?;
        let description = self.loader.sandbox()?.describe(plugin, &from.name).await?;
        graph.described_anew(&description).map_err(|error| Failure::from(&error))
    }

    async fn edit_swaps(
        &self,
        upload: Option<&Plugin>,
        edit: impl FnOnce(&mut Swaps) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let _publishing = self.publishing.lock().await;
        self.store.get()?.edit_swaps(&self.graph_name, upload.map(Plugin::code), edit)?;
        self.publish(Builds::default(), None, upload).await
    }

    fn build_of_node(&self, path: &str) -> Result<BuiltPlugin, Failure> {
        self.build_of(function_of(&self.latest().graph, path)?)
    }
}

fn function_of<'a>(graph: &'a Graph, path: &str) -> Result<&'a Function, Failure> {
    if path == WHOLE_GRAPH {
        let problem = "only a graph with `from` can be swapped whole; name one of its nodes";
        return graph.from.as_ref().ok_or_else(|| FailureKind::Input.because(problem));
    }
    let (name, rest) = path.split_once('/').unwrap_or((path, ""));
    match (&graph.node(graph.named(name)?).body, rest) {
        (Body::Plugin(function), "") => Ok(function),
        (Body::Plugin(_), _) => Err(FailureKind::Input.because(format!("`{name}` is not a subgraph"))),
        (Body::Subgraph(_), "") => {
            Err(FailureKind::Input.because(format!("`{name}` is a subgraph; name a node in it as `{name}/NODE`")))
        }
        (Body::Subgraph(child), rest) => function_of(child, rest),
    }
}

/// The node's own `build`, and then each of its uploads.
fn versions(swaps: &Swaps, node: &str, build: &BuiltPlugin) -> Vec<Version> {
    let node = swaps.nodes.get(node).cloned().unwrap_or_default();
    let active_upload = match node.active {
        Some((digest, replaces)) if replaces == build.origin => Some(digest),
        _ => None,
    };
    let version =
        |digest, uploaded, active| Version { digest, uploaded, active, revoked: swaps.revoked.contains(&digest) };
    let mut versions = vec![version(build.plugin.digest(), None, active_upload.is_none())];
    for (code, time) in node.uploads {
        versions.push(version(code.digest, Some(time), active_upload == Some(code.digest)));
    }
    versions
}

fn refuse_if_revoked(swaps: &Swaps, digest: Digest) -> Result<(), Failure> {
    if swaps.revoked.contains(&digest) {
        return Err(FailureKind::Input.because(format!("the plugin {digest} is revoked")));
    }
    Ok(())
}
