//! Features: the parts of the web's and Node.js's APIs that are added to a script only if it names them.
//!
//! Their source is in `plugins/js/features`. A name counts wherever it is in the bundle, so `typeof fetch` and
//! `globalThis["fetch"]` are both found. One that is there by chance only makes the script larger.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use tokio::process::Command;

use super::bundle::Bundle;
use super::langgraph;
use crate::cache::read;
use crate::tool;

struct Feature {
    /// Its file, without the extension.
    name: &'static str,
    globals: &'static [&'static str],
    /// Node.js's built-in modules, without `node:`.
    modules: &'static [&'static str],
    /// The features whose globals it uses, which are all earlier in the list.
    needs: &'static [&'static str],
}

const FEATURES: [Feature; 13] = [
    Feature {
        name: "abort",
        globals: &["AbortController", "AbortSignal", "CustomEvent", "Event", "EventTarget"],
        modules: &[],
        needs: &[],
    },
    Feature {
        name: "streams",
        globals: &[
            "ByteLengthQueuingStrategy",
            "CountQueuingStrategy",
            "ReadableStream",
            "TextDecoderStream",
            "TextEncoderStream",
            "TransformStream",
            "WritableStream",
        ],
        modules: &["stream/web"],
        needs: &["abort"],
    },
    Feature { name: "blob", globals: &["Blob", "File", "FormData"], modules: &[], needs: &["streams"] },
    Feature { name: "fetch", globals: &["fetch", "Headers", "Request", "Response"], modules: &[], needs: &["blob"] },
    Feature {
        name: "process",
        globals: &["clearImmediate", "global", "process", "setImmediate"],
        modules: &["process"],
        needs: &[],
    },
    Feature { name: "buffer", globals: &["Buffer"], modules: &["buffer"], needs: &[] },
    Feature { name: "async-hooks", globals: &["AsyncLocalStorage"], modules: &["async_hooks"], needs: &[] },
    Feature { name: "crypto", globals: &[], modules: &["crypto"], needs: &["buffer"] },
    Feature { name: "events", globals: &[], modules: &["events"], needs: &[] },
    Feature { name: "fs", globals: &[], modules: &["fs", "fs/promises"], needs: &["buffer"] },
    Feature { name: "path", globals: &[], modules: &["path"], needs: &[] },
    Feature { name: "utilities", globals: &[], modules: &["os", "timers/promises", "url", "util"], needs: &[] },
    Feature { name: "langgraph", globals: &[langgraph::GLOBAL], modules: &[], needs: &["abort", "async-hooks"] },
];

/// The folder within the SDK's where [`build_all`] leaves them.
const BUILT: &str = "built-features";

/// Names are kept, since classes show theirs. Minified code has no comments with this machine's paths.
pub const FLAGS: [&str; 6] = [
    "--format=iife",
    "--platform=neutral",
    "--main-fields=module,main",
    "--minify-whitespace",
    "--minify-syntax",
    "--legal-comments=none",
];

/// The built-in modules that features provide.
pub fn modules() -> impl Iterator<Item = &'static str> {
    FEATURES.iter().flat_map(|feature| feature.modules).copied()
}

/// Bundles each feature, once for all scripts.
pub async fn build_all(mut esbuild: Command, sdk: &Path) -> Result<()> {
    esbuild.current_dir(sdk).args(FEATURES.iter().map(|feature| format!("features/{}.ts", feature.name)));
    // The streams' private field would clash with one of the same name in a subclass, such as LangGraph 0.2 has.
    esbuild.arg("--mangle-props=^_reader$");
    tool::run(esbuild.args(FLAGS).arg(format!("--outdir={BUILT}"))).await?;
    Ok(())
}

/// The code of the features that `bundle` names or imports.
pub fn code_for(sdk: &Path, bundle: &Bundle) -> Result<Vec<u8>> {
    let mut needed = BTreeSet::new();
    for feature in FEATURES.iter().rev() {
        if needed.contains(feature.name)
            || feature.modules.iter().any(|module| bundle.built_ins.contains(module))
            || feature.globals.iter().any(|global| has_word(&bundle.code, global))
        {
            needed.insert(feature.name);
            needed.extend(feature.needs);
        }
    }
    let mut code = Vec::new();
    for feature in FEATURES.iter().filter(|feature| needed.contains(feature.name)) {
        code.extend(read(&sdk.join(BUILT).join(format!("{}.js", feature.name)))?);
    }
    Ok(code)
}

/// Whether `word` is in `code` other than as part of a longer name. It may begin with a dot.
pub fn has_word(code: &str, word: &str) -> bool {
    let is_in_name = |character: char| character.is_ascii_alphanumeric() || matches!(character, '_' | '$');
    code.match_indices(word).any(|(start, _)| {
        let extends_back = word.starts_with(is_in_name) && code[..start].ends_with(is_in_name);
        !extends_back && !code[start + word.len()..].starts_with(is_in_name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_found_only_whole() {
        for code in ["fetch", "typeof fetch)", "globalThis.fetch", "self['fetch']", "prefetch(); fetch()"] {
            assert!(has_word(code, "fetch"), "{code}");
        }
        for code in ["", "prefetch", "fetched", "$fetch", "fetch_2"] {
            assert!(!has_word(code, "fetch"), "{code}");
        }
        assert!(has_word("date.toLocaleString()", ".toLocaleString"));
        assert!(!has_word("['toLocaleString']", ".toLocaleString"));
    }
}
