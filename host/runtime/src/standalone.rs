//! Writing a graph out in a form that runs where no language toolchain is installed.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use osier_graph::{FailureKind, Function, Graph, Source};

use crate::{Error, Runtime};

impl Runtime {
    /// Writes each plugin as a component, and a graph file that names them, to `folder`. Returns that file.
    pub async fn write_standalone(&self, folder: &Path) -> Result<PathBuf, Error> {
        self.build().await?;
        let unwritable = |error| FailureKind::Input.because(format!("{} cannot be written: {error}", folder.display()));
        fs::create_dir_all(folder).map_err(unwritable)?;
        let graphs = self.graph().with_subgraphs();
        let file_name = |graph: &Graph| match graphs.iter().position(|known| known.path == graph.path) {
            Some(0) | None => "graph.toml".to_owned(),
            Some(place) => format!("subgraph-{place}.toml"),
        };
        if let Some(taken) =
            graphs.iter().map(|graph| folder.join(file_name(graph))).find(|path| is_someone_elses(path))
        {
            let problem = format!(
                "{} is there already and was not made by `osier build`; choose another folder",
                taken.display()
            );
            return Err(FailureKind::Input.because(problem).into());
        }

        let mut components: HashMap<&Source, String> = HashMap::new();
        for function in graphs.iter().flat_map(|graph| graph.functions()) {
            if !components.contains_key(&function.source) {
                let plugin = self.0.plugins.get(function)?;
                let name = format!("{}-{:.12}.wasm", stem(&function.source), plugin.digest().hex());
                fs::write(folder.join(&name), self.0.plugins.tools()?.0.standalone(plugin.code())?)
                    .map_err(unwritable)?;
                components.insert(&function.source, name);
            }
        }
        for graph in &graphs {
            let text = graph.standalone(|function: &Function| components[&function.source].clone(), file_name);
            fs::write(folder.join(file_name(graph)), format!("{HEADER}\n\n{text}")).map_err(unwritable)?;
        }
        Ok(folder.join("graph.toml"))
    }
}

const HEADER: &str = "# Written by `osier build`, which writes it again each time.";

fn is_someone_elses(path: &Path) -> bool {
    fs::read(path).is_ok_and(|text| !text.starts_with(HEADER.as_bytes()))
}

fn stem(source: &Source) -> String {
    match source {
        Source::JavaScript(path) | Source::Python(path) | Source::Cargo(path) | Source::Component(path) => {
            path.file_stem().map_or("plugin".to_owned(), |stem| stem.to_string_lossy().replace('#', "-"))
        }
        Source::Oci(_) => "pulled".to_owned(),
        Source::Std => "std".to_owned(),
    }
}
