//! The packages that LangChain's `initChatModel` imports once it knows the model's name.
//!
//! Later versions import them by a computed name, which esbuild cannot follow. Earlier ones name them all, so one that
//! needs sockets or processes would fail the build of a script that never uses it.

use std::collections::BTreeSet;

use anyhow::Result;

use super::bundler::{Bundler, Entry, Output};

/// Each is a package in the scope `@langchain`.
const PROVIDERS: [&str; 17] = [
    "anthropic",
    "aws",
    "cerebras",
    "cohere",
    "deepseek",
    "fireworks",
    "google",
    "google-genai",
    "google-vertexai",
    "google-vertexai-web",
    "groq",
    "mistralai",
    "ollama",
    "openai",
    "perplexity",
    "together-ai",
    "xai",
];

fn installed(bundler: &Bundler<'_>) -> Vec<&'static str> {
    PROVIDERS.into_iter().filter(|name| bundler.has_package(&format!("@langchain/{name}"))).collect()
}

async fn can_bundle(bundler: &Bundler<'_>, name: &str) -> bool {
    let code = format!("import * as provider from \"osier-scope/{name}\";\n__exports = provider;\n");
    let mut alone = bundler.fresh();
    alone.bundle(&Entry::Generated(&code)).await.is_ok() && !alone.has_top_level_await
}

/// Leaves out the providers that cannot be bundled, if the script has `initChatModel`. Returns whether there were any.
pub async fn leave_out_failing(bundler: &mut Bundler<'_>) -> bool {
    let count_before = bundler.left_out.len();
    if bundler.has_package("langchain") {
        for name in installed(bundler) {
            if !can_bundle(bundler, name).await {
                bundler.left_out.insert(format!("@langchain/{name}"));
            }
        }
    }
    bundler.left_out.len() > count_before
}

/// Statements that load each installed provider that `output` may import, so that no task has to.
pub async fn loading_code(bundler: &Bundler<'_>, output: &Output) -> Result<String> {
    let is_chooser = |path: &std::path::Path| path.with_extension("").ends_with("langchain/dist/chat_models/universal");
    let Some((_, chooser)) = output.inputs.iter().find(|(path, _)| is_chooser(path)) else {
        return Ok(String::new());
    };
    let named: BTreeSet<_> = chooser.imports.iter().filter_map(|import| import.original.as_deref()).collect();
    let mut code = String::new();
    for name in installed(bundler) {
        let package = format!("@langchain/{name}");
        let is_bundled = named.contains(package.as_str()) && !bundler.left_out.contains(&package);
        let load = if is_bundled || can_bundle(bundler, name).await {
            // `require` would take the package's other build, with classes of its own.
            bundler.generate(&format!("{name}.mjs"), &format!("export * from \"osier-scope/{name}\";\n"))?;
            format!("require(\"./{name}.mjs\")")
        } else {
            format!("{{ throw new Error(\"`{package}` cannot run in a node, which has no sockets or processes\") }}")
        };
        code.push_str(&format!("__osierLangGraph.defineModule({package:?}, () => {load});\n"));
    }
    Ok(code)
}
