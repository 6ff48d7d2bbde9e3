//! Finding what an untrusted module imports, and which of the script's files that is. Nothing here reads a file.

use std::collections::BTreeSet;

use crate::untrusted::MAX_NAME_BYTES;

const QUOTES: [char; 3] = ['"', '\'', '`'];
/// What an import may leave off.
const SUFFIXES: [&str; 5] = [".ts", ".js", ".json", "/index.ts", "/index.js"];

/// The strings in `source` that could be relative imports. One that is not only makes the script larger.
pub fn possible_in(source: &str) -> BTreeSet<&str> {
    let dots = source.match_indices(QUOTES).filter(|(start, _)| source[start + 1..].starts_with('.'));
    dots.filter_map(|(start, _)| string_at(&source[start..])).collect()
}

/// The names that esbuild's `output` requires.
pub fn required_by(output: &str) -> BTreeSet<&str> {
    output.split("require(").skip(1).filter_map(string_at).collect()
}

/// The content of the short string with which `text` begins.
fn string_at(text: &str) -> Option<&str> {
    let quote = text.bytes().next().filter(|first| QUOTES.contains(&char::from(*first)))?;
    let length = text.bytes().skip(1).take(MAX_NAME_BYTES + 1).position(|byte| byte == quote)?;
    Some(&text[1..=length])
}

/// The files that `import` may mean in the module `importer`, the likeliest first.
///
/// There are none unless it is a relative path that stays within the script's folder at every step.
pub fn candidates(importer: &str, import: &str) -> Vec<String> {
    if !matches!(import.split('/').next(), Some("." | "..")) {
        return Vec::new();
    }
    let mut parts: Vec<_> = importer.split('/').collect();
    parts.pop();
    for part in import.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.is_empty() => return Vec::new(),
            ".." => _ = parts.pop(),
            name => parts.push(name),
        }
    }
    let path = parts.join("/");
    let mut names = vec![path.clone()];
    // TypeScript has a module imported by the name that it will have once compiled.
    names.extend(path.strip_suffix("js").map(|stem| format!("{stem}ts")));
    names.extend(SUFFIXES.map(|suffix| format!("{path}{suffix}").trim_start_matches('/').to_owned()));
    names
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use super::*;

    #[test]
    fn imports_are_found_in_any_quotes() {
        let source = "import a from './a b.js'; import(`../é`); require(\"./it's\"); 'plain'; './unclosed";
        assert_eq!(Vec::from_iter(possible_in(source)), ["../é", "./a b.js", "./it's"]);
        assert_eq!(Vec::from_iter(required_by("require(\"fs\"), require(name), require(")), ["fs"]);
    }

    #[test]
    fn no_import_names_a_path_outside_the_folder() {
        const PARTS: [&str; 5] = ["", ".", "..", "a", "b.js"];
        for number in 0..PARTS.len().pow(6) {
            let import = [0, 1, 2, 3, 4, 5].map(|place| PARTS[number / PARTS.len().pow(place) % PARTS.len()]).join("/");
            for importer in ["main.js", "lib/deep/inner.js"] {
                for name in candidates(importer, &import) {
                    let is_below = Path::new(&name).components().all(|part| matches!(part, Component::Normal(_)));
                    assert!(is_below, "{import} in {importer} gives {name}");
                }
            }
        }
        assert_eq!(candidates("lib/inner.ts", "../b.js")[..2], ["b.js", "b.ts"]);
        assert!(candidates("main.js", "../same-folder/b.js").is_empty());
    }
}
