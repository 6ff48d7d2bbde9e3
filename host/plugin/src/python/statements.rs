//! Finds a module's imports, and how certain each is to run, with no Python and no full parser.
//!
//! Only strings, comments, brackets and indentation are understood. Source that is not valid Python gives some
//! answer, and the interpreter reports the mistake later.

use std::ops::Range;

/// From the most certain to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// It runs whenever its module is imported.
    Always,
    /// It is at the top level, under a condition.
    Conditional,
    /// It is in a function, or its name is computed.
    Sometimes,
    /// It is in a `try` whose handlers raise nothing, so the module can do without it.
    Optional,
    /// It is only for type checkers, or for running the module as a program.
    Never,
}

#[derive(Debug, PartialEq)]
pub struct Import {
    /// Absolute, even if the statement is relative.
    pub module: String,
    /// What follows `from module import`.
    pub names: Vec<String>,
    pub certainty: Certainty,
}

#[derive(Default)]
pub struct Statements {
    pub imports: Vec<Import>,
    /// Whether it calls `import_module` or `__import__`. The strings in such a statement count as imports.
    pub computes_imports: bool,
    /// The most dots that one of its relative imports has.
    pub relative_depth: usize,
    /// How many imports come before the first statement that may change what later ones do, as by setting a variable.
    pub imports_before_change: Option<usize>,
    /// Whether one of its functions changes the environment, on which an import in a function may then depend.
    pub changes_environment_later: bool,
}

const ENVIRONMENT_WORDS: [&str; 4] = ["environ", "putenv", "load_dotenv", "modules"];
const ENVIRONMENT_WRITES: [&str; 6] =
    ["environ.setdefault(", "environ.update(", "environ.pop(", "environ |=", "putenv(", "load_dotenv("];
/// With these, `load_dotenv` looks for a `.env`, which a node never has.
const DOTENV_ARGUMENTS: [&str; 5] = [")", "override=", "find_dotenv()", "\".env\"", "'.env'"];

struct Block {
    indent: usize,
    certainty: Certainty,
    is_in_function: bool,
    kind: BlockKind,
}

enum BlockKind {
    /// With the index of its first import.
    Try(usize),
    /// With the imports of its `try`, and how certain they would be without it.
    Handler(Range<usize>, Certainty),
    Other,
}

/// `package` is the one that holds the module, such as `a.b` for `a/b/c.py`.
pub fn scan(source: &str, package: &str) -> Statements {
    let mut found = Statements::default();
    let mut blocks: Vec<Block> = Vec::new();
    for line in logical_lines(source.trim_start_matches('\u{feff}')) {
        let text = line.trim_ascii_start();
        let indent = line.len() - text.len();
        let mut closed = None;
        while blocks.last().is_some_and(|block| block.indent >= indent) {
            closed = blocks.pop();
        }
        let outer = blocks.last().map_or(Certainty::Always, |block| block.certainty);
        let is_in_function = blocks.last().is_some_and(|block| block.is_in_function);
        let keyword = words(text).next().filter(|word| text.starts_with(word)).unwrap_or_default();
        let own = match keyword {
            "try" => Some(Certainty::Optional),
            "if" if text.contains("TYPE_CHECKING:") && !text.contains("not ") => Some(Certainty::Never),
            "if" if text.starts_with("if __name__ == ") && text.contains("__main__") => Some(Certainty::Never),
            "case" | "elif" | "else" | "except" | "for" | "if" | "while" => Some(Certainty::Conditional),
            "async" | "def" => Some(Certainty::Sometimes),
            "with" if text.contains("suppress(") => Some(Certainty::Optional),
            "class" | "finally" | "with" => Some(Certainty::Always),
            _ => None,
        };
        let mut certainty = outer;
        if let Some(own) = own {
            certainty = outer.max(own);
            let kind = match (keyword, closed.map(|block| block.kind)) {
                ("try", _) => BlockKind::Try(found.imports.len()),
                ("except", Some(BlockKind::Try(first))) => BlockKind::Handler(first..found.imports.len(), outer),
                _ => BlockKind::Other,
            };
            let is_in_function = is_in_function || keyword == "def" || keyword == "async";
            blocks.push(Block { indent, certainty, is_in_function, kind });
        }
        if let Some(Block { kind: BlockKind::Handler(tried, outer), .. }) = blocks.last()
            && (keyword == "raise" || text.contains(": raise"))
        {
            for import in &mut found.imports[tried.clone()] {
                import.certainty = *outer;
            }
        }
        let can_change = certainty != Certainty::Never && !loads_only_dotenv(text);
        let is_changed_later = can_change && (is_in_function || keyword == "def") && writes_environment(text);
        found.changes_environment_later |= is_changed_later;
        if is_changed_later || (can_change && !is_in_function && uses_environment(keyword, text)) {
            found.imports_before_change.get_or_insert(found.imports.len());
        }
        if text.contains("import") {
            found.add_imports(text, package, certainty);
        }
    }
    found
}

fn loads_only_dotenv(text: &str) -> bool {
    let arguments = text.trim_start_matches("dotenv.").strip_prefix("load_dotenv(");
    arguments.is_some_and(|arguments| DOTENV_ARGUMENTS.iter().any(|first| arguments.starts_with(first)))
}

/// Functions often read a variable, so in them only a plain write counts.
fn writes_environment(text: &str) -> bool {
    let assigns = |rest: &str| {
        let after_key = rest.split_once(']').map_or("", |(_, after)| after.trim_start());
        after_key.starts_with("+=") || (after_key.starts_with('=') && !after_key.starts_with("=="))
    };
    text.split("environ[").skip(1).any(assigns) || ENVIRONMENT_WRITES.iter().any(|write| text.contains(write))
}

fn uses_environment(keyword: &str, text: &str) -> bool {
    let is_used = |wanted: &&str| text.contains(wanted) && words(text).any(|word| word == *wanted);
    keyword != "from" && !keyword.is_empty() && ENVIRONMENT_WORDS.iter().any(is_used)
}

impl Statements {
    fn add_imports(&mut self, line: &str, package: &str, certainty: Certainty) {
        if line.contains("import_module(") || line.contains("__import__(") {
            self.computes_imports = true;
            let certainty = certainty.max(Certainty::Sometimes);
            let strings = line.split(['"', '\'']).skip(1).step_by(2).filter(|string| is_module_name(string));
            self.imports.extend(strings.map(|module| Import { module: module.into(), names: Vec::new(), certainty }));
        }
        let code = line.lines().map(|part| part.split('#').next().unwrap_or_default()).collect::<Vec<_>>().join(" ");
        for statement in code.split([';', ':']).map(str::trim) {
            if let Some(list) = statement.strip_prefix("import ") {
                let modules = listed_names(list).filter(|module| is_module_name(module));
                self.imports.extend(modules.map(|module| Import { module, names: Vec::new(), certainty }));
            } else if let Some((from, list)) =
                statement.strip_prefix("from ").and_then(|rest| rest.split_once(" import"))
            {
                let from = from.trim_matches([' ', '\\']);
                self.relative_depth = self.relative_depth.max(from.len() - from.trim_start_matches('.').len());
                let module = absolute(from, package);
                if is_module_name(&module) {
                    self.imports.push(Import { module, names: listed_names(list).collect(), certainty });
                }
            }
        }
    }
}

/// The names in a list such as `(a as b, c)`.
fn listed_names(list: &str) -> impl Iterator<Item = String> {
    let first_word = |item: &str| item.split([' ', '\t', '(', ')', '\\']).find(|word| !word.is_empty()).map(Into::into);
    list.split(',').filter_map(first_word)
}

fn is_module_name(name: &str) -> bool {
    name.split('.').all(|part| !part.is_empty() && part.chars().all(is_in_word))
}

fn absolute(module: &str, package: &str) -> String {
    let name = module.trim_start_matches('.');
    let dots = module.len() - name.len();
    if dots == 0 {
        return name.to_owned();
    }
    let base = package.rsplitn(dots, '.').last().unwrap_or_default();
    format!("{base}.{name}").trim_matches('.').to_owned()
}

pub fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character| !is_in_word(character)).filter(|word| !word.is_empty())
}

/// Each statement with its indentation, however many lines it takes. Comments and docstrings on their own are skipped.
fn logical_lines(source: &str) -> Vec<&str> {
    let bytes = source.as_bytes();
    let mut lines = Vec::new();
    let mut start = 0;
    let mut depth = 0_usize;
    let mut at = 0;
    while at < bytes.len() {
        match bytes[at] {
            b'#' => at += source[at..].find('\n').unwrap_or(bytes.len() - at) - 1,
            b'"' | b'\'' => at = string_end(bytes, at) - 1,
            b'\\' => at += if bytes.get(at + 1) == Some(&b'\r') { 2 } else { 1 },
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            b'\n' if depth == 0 => {
                lines.push(&source[start..at]);
                start = at + 1;
            }
            _ => {}
        }
        at += 1;
    }
    lines.push(&source[start..]);
    lines.retain(|line| {
        !matches!(line.trim_ascii_start().as_bytes(), [] | [b'#' | b'"' | b'\'', ..] | [b'r', b'"', ..])
    });
    lines
}

/// The index after the string that opens at `start`.
fn string_end(bytes: &[u8], start: usize) -> usize {
    let quote = bytes[start];
    let is_triple = bytes[start..].starts_with(&[quote; 3]);
    let mut at = start + if is_triple { 3 } else { 1 };
    while at < bytes.len() {
        match bytes[at] {
            b'\\' => at += 1,
            b'\n' if !is_triple => return at,
            byte if byte == quote && !is_triple => return at + 1,
            byte if byte == quote && bytes[at..].starts_with(&[quote; 3]) => return at + 3,
            _ => {}
        }
        at += 1;
    }
    bytes.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(source: &str, expected: &str) {
        let describe = |import: &Import| format!("{}{:?} {:?}", import.module, import.names, import.certainty);
        let found: Vec<_> = scan(source, "a.b").imports.iter().map(describe).collect();
        assert_eq!(found.join("; ").replace("[]", "").replace('"', ""), expected);
    }

    #[test]
    fn every_form_of_import_is_found() {
        check("import x.y as z, w; import v\r\n", "x.y Always; w Always; v Always");
        check("from . import (\n  c,  # d: e\n  f as g,\n)", "a.b[c, f] Always");
        check("from ..c import \\\n  *", "a.c[*] Always");
        check("m = import_module('x.y')", "x.y Sometimes");
        check("'''\nimport x\n'''\n# import y\ns = 'import z' # (\nimport é", "é Always");
    }

    #[test]
    fn blocks_make_an_import_less_certain() {
        check("def f(\n a\n):\n  import x\nclass C:\n  import y", "x Sometimes; y Always");
        check("try: import x\nexcept ImportError:\n  import y\nimport z", "x Optional; y Conditional; z Always");
        check("try:\n  import x\nexcept ImportError:\n  raise Help()", "x Always");
        check("if typing.TYPE_CHECKING:\n  import x\nelse:\n  import y", "x Never; y Conditional");
        check("if __name__ == '__main__':\n  import x", "x Never");
    }

    #[test]
    fn a_function_changes_the_environment_only_by_writing_to_it() {
        let before_change = |source| scan(source, "").imports_before_change;
        assert_eq!(before_change("import os\nos.environ['A'] = ''\nimport x"), Some(1));
        assert_eq!(before_change("import os\ndef f():\n  os.environ['A'] = ''"), Some(1));
        assert_eq!(before_change("import os\ndef f():\n  a = os.environ['A'] == ''"), None);
        assert_eq!(before_change("import os\nload_dotenv()\nimport x\nload_dotenv('settings')"), Some(2));
    }
}
