//! Swapping one node's plugin for an uploaded component, and back. A swap never changes the node's grants.

use osier_graph::{Body, Digest, Failure, FailureKind, Function, Graph, Source};
use osier_sandbox::Plugin;
use osier_store::{Swaps, now_ms};
use serde::Serialize;

use crate::plugins::check_function;
use crate::{Error, Runtime};

/// One plugin that a node has had.
#[derive(Clone, Debug, Serialize)]
pub struct Version {
    pub digest: Digest,
    /// When it was uploaded, in milliseconds since 1970. `None` for the plugin that the graph file names.
    pub uploaded: Option<i64>,
    pub active: bool,
    pub revoked: bool,
}

/// The plugin that the graph file names for a node. An upload serves for as long as its origin stays the same.
#[derive(Clone, Copy)]
struct Base {
    digest: Digest,
    origin: Digest,
}

impl Runtime {
    /// Runs `node`'s tasks on `component` from the next one on, after a restart too.
    ///
    /// A subgraph's node is named as `subgraph/node`.
    pub async fn swap(&self, node: &str, component: &[u8]) -> Result<Version, Error> {
        let (plugin, base) = (self.load_upload(node, component).await?, self.base(node)?);
        let (digest, now) = (plugin.digest(), now_ms());
        self.edit_swaps(Some(&plugin), |swaps| {
            refuse_if_revoked(swaps, digest)?;
            let node = swaps.nodes.entry(node.to_owned()).or_default();
            node.uploads.retain(|(code, _)| code.digest != digest);
            node.uploads.push((plugin.code().into(), now));
            node.active = Some((digest, base.origin));
            Ok(())
        })
        .await?;
        Ok(Version { digest, uploaded: Some(now), active: true, revoked: false })
    }

    /// The graph file's plugin for `node`, and then each upload, oldest first.
    pub async fn versions(&self, node: &str) -> Result<Vec<Version>, Error> {
        self.build().await?;
        Ok(versions(&self.stored_swaps()?, node, self.base(node)?))
    }

    /// Goes back to the version `to` or, without one, to the one before the active one.
    pub async fn roll_back(&self, node: &str, to: Option<Digest>) -> Result<Version, Error> {
        self.build().await?;
        let (base, mut chosen) = (self.base(node)?, None);
        self.edit_swaps(None, |swaps| {
            let versions = versions(swaps, node, base);
            let version = match to {
                Some(digest) => versions.iter().find(|version| version.digest == digest),
                None => before_active(&versions),
            };
            let missing = to.map_or("earlier version to go back to".to_owned(), |digest| format!("version {digest}"));
            let version =
                version.ok_or_else(|| FailureKind::Input.because(format!("the node `{node}` has no {missing}")))?;
            refuse_if_revoked(swaps, version.digest)?;
            swaps.nodes.entry(node.to_owned()).or_default().active =
                version.uploaded.map(|_| (version.digest, base.origin));
            chosen = Some(Version { active: true, ..version.clone() });
            Ok(())
        })
        .await?;
        Ok(chosen.expect("the edit succeeded"))
    }

    /// Stops all use of a plugin. Its nodes go back a version, and paused tasks go on with the code that then serves.
    pub async fn revoke(&self, digest: Digest) -> Result<(), Error> {
        self.build().await?;
        self.edit_swaps(None, |swaps| {
            swaps.revoked.insert(digest);
            for node in Vec::from_iter(swaps.nodes.keys().cloned()) {
                let Some((_, origin)) = swaps.nodes[&node].active.filter(|(active, _)| *active == digest) else {
                    continue;
                };
                let earlier = before_active(&versions(swaps, &node, Base { digest: origin, origin }))
                    .filter(|it| it.uploaded.is_some())
                    .map(|it| it.digest);
                swaps.nodes.entry(node).or_default().active = earlier.map(|digest| (digest, origin));
            }
            Ok(())
        })
        .await
    }

    /// Compiles a component, and checks that it has the function that `node` runs.
    pub(crate) async fn load_upload(&self, node: &str, component: &[u8]) -> Result<Plugin, Error> {
        self.build().await?;
        let (function, (builder, sandbox)) = (function_of(self.graph(), node)?, self.0.plugins.tools()?);
        let file = builder.adopt(component)?.path;
        let plugin = sandbox.load(&builder.build(&Source::Component(file), self.graph().folder()).await?).await?;
        let refused = |(problem, advice)| FailureKind::Graph.because(format!("{problem}; {advice}"));
        check_function(&plugin, &function.name).map_err(refused)?;
        Ok(plugin)
    }

    /// Takes up the swaps that other processes have made.
    pub async fn refresh_swaps(&self) -> Result<(), Failure> {
        if !self.0.plugins.has_swaps(&self.stored_swaps()?) {
            let _one_at_a_time = self.0.swapping.lock().await;
            self.load_swaps(None).await?;
        }
        Ok(())
    }

    fn stored_swaps(&self) -> Result<Swaps, Failure> {
        self.store()?.read(|reader| reader.swaps(&self.graph().name))
    }

    /// Brings the plugins in line with the swaps that are stored.
    pub(crate) async fn load_swaps(&self, known: Option<&Plugin>) -> Result<(), Failure> {
        if !self.has_store() {
            return Ok(());
        }
        let (stored, mut swapped) = (self.stored_swaps()?, Vec::new());
        if self.0.plugins.has_swaps(&stored) {
            return Ok(());
        }
        for (node, swaps) in &stored.nodes {
            let active = swaps.active.filter(|(_, origin)| self.base(node).is_ok_and(|base| base.origin == *origin));
            if let Some((code, _)) = swaps.uploads.iter().find(|(code, _)| active.is_some_and(|it| it.0 == code.digest))
            {
                let plugin = match known.filter(|known| known.digest() == code.digest) {
                    Some(known) => known.clone(),
                    None => self.0.plugins.load_stored(self.store()?, code).await?,
                };
                swapped.push((node.clone(), plugin));
            }
        }
        self.0.plugins.set_swaps(swapped.into_iter().collect(), stored);
        Ok(())
    }

    async fn edit_swaps(
        &self,
        upload: Option<&Plugin>,
        edit: impl FnOnce(&mut Swaps) -> Result<(), Failure>,
    ) -> Result<(), Error> {
        let _one_at_a_time = self.0.swapping.lock().await;
        self.store()?.edit_swaps(&self.graph().name, upload.map(Plugin::code), edit)?;
        Ok(self.load_swaps(upload).await?)
    }

    fn base(&self, node: &str) -> Result<Base, Failure> {
        let function = function_of(self.graph(), node)?;
        let digest = self.0.plugins.get(function)?.digest();
        Ok(Base { digest, origin: self.0.plugins.origin(function).unwrap_or(digest) })
    }
}

fn function_of<'a>(graph: &'a Graph, path: &str) -> Result<&'a Function, Failure> {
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

fn versions(swaps: &Swaps, node: &str, base: Base) -> Vec<Version> {
    let node = swaps.nodes.get(node);
    let active = node.and_then(|node| node.active).filter(|active| active.1 == base.origin).map(|active| active.0);
    let uploads = node.iter().flat_map(|node| &node.uploads).map(|(code, time)| (code.digest, Some(*time)));
    let version = |(digest, uploaded): (Digest, Option<i64>)| Version {
        digest,
        uploaded,
        active: active == uploaded.map(|_| digest),
        revoked: swaps.revoked.contains(&digest),
    };
    [(base.digest, None)].into_iter().chain(uploads).map(version).collect()
}

fn before_active(versions: &[Version]) -> Option<&Version> {
    versions.iter().take_while(|version| !version.active).filter(|version| !version.revoked).last()
}

fn refuse_if_revoked(swaps: &Swaps, digest: Digest) -> Result<(), Failure> {
    if swaps.revoked.contains(&digest) {
        Err(FailureKind::Input.because(format!("the plugin {digest} is revoked")))
    } else {
        Ok(())
    }
}
