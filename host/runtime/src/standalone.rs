//! Writing a graph out in a form that runs where no language toolchain is installed.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use osier_graph::{Failure, FailureKind, Function, GrantedFile, Graph, Source};

use crate::plugins::PluginRegistry;

const HEADER: &str = "# Written by `osier build`, which writes it again each time.";

/// Writes the components, granted files and graph files to `folder`, and returns the top graph's file.
pub(crate) fn write(plugins: &PluginRegistry, folder: &Path) -> Result<PathBuf, Failure> {
    let unwritable = |error| FailureKind::Input.because(format!("{} cannot be written: {error}", folder.display()));
    fs::create_dir_all(folder).map_err(unwritable)?;
    let version = plugins.latest();
    let graphs = version.graph.with_subgraphs();
    let files = Vec::from_iter(graphs.iter().filter(|graph| !graph.is_nested));
    let file_name = |graph: &Graph| match files.iter().position(|known| known.path == graph.path) {
        Some(0) | None => "graph.toml".to_owned(),
        Some(index) => format!("subgraph-{index}.toml"),
    };
    for graph in &files {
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
    for (path, file) in granted_files(&graphs)? {
        let path = folder.join(path);
        fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| fs::write(&path, &file.content))
            .map_err(unwritable)?;
    }
    for graph in &files {
        let text = graph.standalone(|function: &Function| components[&function.source].clone(), file_name);
        fs::write(folder.join(file_name(graph)), format!("{HEADER}\n\n{text}")).map_err(unwritable)?;
    }
    Ok(folder.join("graph.toml"))
}

/// The files of all the graphs, which will now share one folder.
fn granted_files<'a>(graphs: &[&'a Graph]) -> Result<HashMap<&'a String, &'a GrantedFile>, Failure> {
    let mut all = HashMap::new();
    for (path, file) in graphs.iter().flat_map(|graph| graph.granted_files.values()).flat_map(|files| files.iter()) {
        if all.insert(path, file).is_some_and(|other| other != file) {
            let problem = format!("two of the graph files grant different files at `{path}`; rename one of them");
            return Err(FailureKind::Graph.because(problem));
        }
    }
    Ok(all)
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
        Source::JavaScript(path)
        | Source::Python(path)
        | Source::UntrustedScript(path)
        | Source::Cargo(path)
        | Source::Component(path) => {
            path.file_stem().map_or("plugin".to_owned(), |stem| stem.to_string_lossy().replace('#', "-"))
        }
        Source::Oci(_) => "pulled".to_owned(),
        Source::Std => "std".to_owned(),
        Source::Runner(runner) => runner.language.node_name().replace(':', "-"),
    }
}
