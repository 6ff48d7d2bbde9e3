//! What a model is told about the tool.

use serde_json::{Value, json};

use super::Language;

const PYTHON: &str = "Run a Python 3.14 program, with the standard library. You get what it prints, and the value of \
    its last statement if that is an expression. Nothing is kept from one program to the next.";
const JAVASCRIPT: &str = "Run a JavaScript program. You get what it logs, and the value of its last statement if that \
    is an expression. It can use top-level `await`, and import `node:fs`, `node:path` and `node:crypto`. Nothing is \
    kept from one program to the next.";

const PYTHON_FUNCTIONS: &str = "The program has the functions below, so use it to make many calls at once. Each returns \
    the tool's result or raises `ToolError`. To overlap calls, begin them all with `call = name.start(...)`, then take \
    each `call.result()`.";
const JAVASCRIPT_FUNCTIONS: &str = "The program has the async functions below, so use it to make many calls at once. \
    Each resolves to the tool's result or throws a `ToolError`. To overlap calls, use `Promise.all`.";

/// What a node's programs can use, as the graph file names it.
#[derive(Default)]
pub(crate) struct Reach {
    pub packages: Vec<String>,
    pub files: Vec<String>,
    pub reads: Vec<String>,
    pub signatures: Vec<String>,
    /// The signatures of their tools are known only at run time, when the agent appends them.
    pub has_mcp_servers: bool,
}

/// `own` is the graph file's description. It replaces all but the part about functions.
pub(crate) fn describe_tool(language: Language, own: Option<String>, reach: &Reach) -> String {
    let (introduction, functions) = match language {
        Language::Python => (PYTHON, PYTHON_FUNCTIONS),
        Language::JavaScript => (JAVASCRIPT, JAVASCRIPT_FUNCTIONS),
    };
    let mut paragraphs = vec![own.unwrap_or_else(|| {
        let lists = [
            ("It can also import these packages", &reach.packages),
            ("It can read these files and folders", &reach.files),
            ("It can read these keys of the global `state`", &reach.reads),
        ];
        let lists = lists.iter().filter(|(_, names)| !names.is_empty());
        let sentences = lists.map(|(what, names)| format!(" {what}: {}.", names.join(", ")));
        introduction.to_owned() + &String::from_iter(sentences)
    })];
    if !reach.signatures.is_empty() || reach.has_mcp_servers {
        paragraphs.push(functions.to_owned());
    }
    paragraphs.extend(reach.signatures.iter().cloned());
    paragraphs.join("\n\n")
}

pub(crate) fn arguments_schema() -> Value {
    json!({
        "type": "object",
        "required": ["code"],
        "properties": {"code": {"type": "string", "description": "The program's source."}},
    })
}
