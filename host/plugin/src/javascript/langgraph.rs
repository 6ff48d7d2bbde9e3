//! Connects a script that imports LangGraph.js to the adapter, which is the feature `plugins/js/features/langgraph.ts`.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::bundler::{Bundler, Entry, Output, string_literal};
use super::providers;

/// The adapter's global. The feature is added to a bundle that has this name in it.
pub const GLOBAL: &str = "__osierLangGraph";

const PACKAGE: &str = "node_modules/@langchain/langgraph/";

/// What the adapter takes from the script's own packages.
const IMPORTS: [(&str, &str); 5] = [
    ("langgraph", "langgraph"),
    ("callbacks", "core/callbacks/manager"),
    ("messages", "core/messages"),
    ("documents", "core/documents"),
    ("singletons", "core/singletons"),
];

const CONNECT: &str = "__osierLangGraph.connect({ langgraph, messages, Document: documents.Document, \
                       CallbackManager: callbacks.CallbackManager, ensureHandler: callbacks.ensureHandler, \
                       singleton: singletons.AsyncLocalStorageProviderSingleton });\n";

const ENTRY: &str =
    "import \"./set-up.mjs\";\nimport { scriptExports } from \"./script.mjs\";\n__exports = scriptExports();\n";

/// These two import each other, so that the adapter can see the script's exports while its top level is still running.
const SCRIPT: &str = "import \"./before-script.mjs\";\nimport * as script from SCRIPT;\n\
                      export function scriptExports() { return script; }\n";
const BEFORE_SCRIPT: &str =
    "import { scriptExports } from \"./script.mjs\";\n__osierLangGraph.watchExports(scriptExports);\n";

pub const PROJECT_FILE: &str = "langgraph.json";

/// A place in the generated code that is filled in once the bundle is made.
const OWN_CLASSES: &str = "__osierOwnClasses";

/// A statement to put first in one of LangGraph's functions. Other modules are bound to the function itself, so it
/// cannot be replaced once the script has loaded.
struct Patch {
    /// How its first line begins. The bundler may add a number to its name.
    header: &'static str,
    /// Text in its first lines that shows it to be LangGraph's.
    evidence: &'static str,
    statement: &'static str,
}

const PATCHES: [Patch; 2] = [
    // The adapter's asks the host, in place of throwing.
    Patch {
        header: "function interrupt",
        evidence: "Called interrupt() outside the context of a graph",
        statement: " if (__osierLangGraph.interrupt) return __osierLangGraph.interrupt(...arguments);",
    },
    // The bundler turns such a function into a plain one, so every function would be taken for one.
    Patch {
        header: "function isAsyncGeneratorFunction",
        evidence: "instanceof Object.getPrototypeOf(function",
        statement: r" return /^.*\s*return __asyncGenerator\(/.test(arguments[0]);",
    },
];

/// If `output` has LangGraph in it, bundles `file` again with the adapter's entry.
pub async fn connect(bundler: &mut Bundler<'_>, folder: &Path, file: &Path, output: Output) -> Result<Output> {
    let mut files = output.inputs.keys().filter_map(|path| path.to_str()).map(|path| path.replace('\\', "/"));
    let Some(found) = files.find(|path| path.contains(PACKAGE)) else { return Ok(output) };
    // With pnpm, a script cannot import what only its packages depend on.
    let above = &found[..found.rfind(PACKAGE).unwrap_or_default()];
    bundler.package_folders.push(folder.join(above).join("node_modules"));

    // The package has a build for each kind of module, and the adapter must use the one that the script does.
    let is_common_js = found.ends_with(".cjs");
    let mut set_up = String::new();
    for (name, path) in IMPORTS {
        set_up.push_str(&if is_common_js {
            format!("const {name} = require(\"osier-scope/{path}\");\n")
        } else {
            format!("import * as {name} from \"osier-scope/{path}\";\n")
        });
    }
    set_up.push_str(CONNECT);
    set_up.push_str(&providers::loading_code(bundler, &output).await?);
    let named = serde_json::to_string(&graphs_named_in_project(file))?;
    set_up.push_str(&format!("{GLOBAL}.setScript({{ classes: () => {OWN_CLASSES}, namedGraphs: {named} }});\n"));
    bundler.generate("set-up.mjs", &set_up)?;
    bundler.generate("script.mjs", &SCRIPT.replace("SCRIPT", &string_literal(file)?))?;
    bundler.generate("before-script.mjs", BEFORE_SCRIPT)?;
    let mut output = bundler.bundle(&Entry::Generated(ENTRY)).await?;
    let classes = own_classes(&output.code, if bundler.has_top_level_await { "" } else { "  " });
    output.code = patch(&output.code).replace(OWN_CLASSES, &classes);
    Ok(output)
}

/// The exports of `file` that the nearest `langgraph.json` lists as graphs. A fault in that file only costs speed.
fn graphs_named_in_project(file: &Path) -> Vec<String> {
    let Some(root) = file.ancestors().find(|above| above.join(PROJECT_FILE).is_file()) else { return Vec::new() };
    let text = fs::read(root.join(PROJECT_FILE)).unwrap_or_default();
    let project: Value = serde_json::from_slice(&text).unwrap_or_default();
    let mut names = Vec::new();
    for graph in project["graphs"].as_object().into_iter().flat_map(|graphs| graphs.values()) {
        let place = graph.as_str().or(graph["path"].as_str()).and_then(|place| place.rsplit_once(':'));
        if let Some((path, name)) = place
            && fs::canonicalize(root.join(path)).is_ok_and(|path| path == file)
        {
            names.push(name.to_owned());
        }
    }
    names
}

/// An object of the classes that the author's files declare at their top level, where lines begin with `indent`.
fn own_classes(code: &str, indent: &str) -> String {
    let mut entries = String::new();
    let mut is_own_file = false;
    for line in code.lines().filter_map(|line| line.strip_prefix(indent)) {
        if let Some(path) = line.strip_prefix("// ") {
            is_own_file = !path.contains("node_modules/");
        } else if let Some((name, _)) = line.strip_prefix("var ").and_then(|rest| rest.split_once(" = class "))
            && is_own_file
            && name.chars().all(|character| character.is_alphanumeric() || matches!(character, '_' | '$'))
        {
            // The line may be inside a string.
            entries.push_str(&format!("{name}: typeof {name} === \"function\" && {name}, "));
        }
    }
    format!("({{ {entries}}})")
}

/// Applies [`PATCHES`]. No line moves, so the source map stays right.
fn patch(code: &str) -> String {
    let lines: Vec<&str> = code.lines().collect();
    let mut patched = String::with_capacity(code.len() + 1000);
    for (index, line) in lines.iter().enumerate() {
        patched.push_str(line);
        for Patch { header, evidence, statement } in PATCHES {
            let is_header = line.trim_start().starts_with(header) && line.ends_with('{');
            if is_header && lines[index..].iter().take(6).any(|line| line.contains(evidence)) {
                patched.push_str(statement);
            }
        }
        patched.push('\n');
    }
    patched
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_authors_top_level_classes_are_listed() {
        let code = "  // node_modules/a/index.js\n  var Theirs = class {\n  // graph.ts\n  var Mine = class _Mine {\n    \
                    var Inner = class {\n  var count = 1;\n";
        assert_eq!(own_classes(code, "  "), "({ Mine: typeof Mine === \"function\" && Mine, })");
    }

    #[test]
    fn an_authors_own_interrupt_is_left_alone() {
        let own = "function interrupt(value) {\n  return value;\n}\n";
        assert_eq!(patch(own), own);
        let theirs =
            "function interrupt2(value) {\n  throw \"Called interrupt() outside the context of a graph.\";\n}\n";
        assert!(patch(theirs).starts_with("function interrupt2(value) { if (__osierLangGraph.interrupt)"));
    }
}
