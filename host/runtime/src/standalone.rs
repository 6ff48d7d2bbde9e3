//! Writing a graph out in a form that runs where no language toolchain is installed.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use osier_graph::{Failure, FailureKind, Function, Graph, Source};

use crate::plugins::PluginRegistry;

const HEADER: &str = "# Written by `osier build`, which writes it again each time.";

/// Writes the components and graph files to `folder`, and returns the top graph's file.
pub(crate) fn write(plugins: &PluginRegistry, folder: &Path) -> Result<PathBuf, Failure> {
    let unwritable = |error| FailureKind::Input.because(format!("{} cannot be written: {error}", folder.display()));
    fs::create_dir_all(folder).map_err(unwritable)?;
    let version = plugins.latest();
    let graphs = version.graph.with_subgraphs();
    let file_name = |graph: &Graph| match graphs.iter().position(|known| known.path == graph.path) {
        Some(0) | None => "graph.toml".to_owned(),
        Some(index) => format!("subgraph-{index}.toml"),
    };
    for graph in &graphs {
        refuse_to_overwrite_other_file(&folder.join(file_name(graph)))?;
    }

    let mut components: HashMap<&Source, String> = HashMap::new();
    for function in graphs.iter().flat_map(|graph| graph.functions()) {
        if components.contains_key(&function.source) {
            continue;
        }
        let plugin = plugins.build_of(function)?.plugin;
        let name = format!("{}-{:.12}.wasm", file_stem(&function.source), plugin.digest().hex());
        let component = plugins.loader.builder()?.standalone(plugin.code())?;
        fs::write(folder.join(&name), component).map_err(unwritable)?;
        components.insert(&function.source, name);
    }
    for graph in &graphs {
        let text = graph.standalone(|function: &Function| components[&function.source].clone(), file_name);
        fs::write(folder.join(file_name(graph)), format!("{HEADER}\n\n{text}")).map_err(unwritable)?;
    }
    Ok(folder.join("graph.toml"))
}

fn refuse_to_overwrite_other_file(path: &Path) -> Result<(), Failure> {
    if fs::read(path).is_ok_and(|text| !text.starts_with(HEADER.as_bytes())) {
        let path = path.display();
        let problem = format!("{path} is there already and was not made by `osier build`; choose another folder");
        return Err(FailureKind::Input.because(problem));
    }
    Ok(())
}

fn file_stem(source: &Source) -> String {
    match source {
        Source::JavaScript(path) | Source::Python(path) | Source::Cargo(path) | Source::Component(path) => {
            path.file_stem().map_or("plugin".to_owned(), |stem| stem.to_string_lossy().replace('#', "-"))
        }
        Source::Oci(_) => "pulled".to_owned(),
        Source::Std => "std".to_owned(),
    }
}
