//! Reading a `.env` file as python-dotenv and Node's dotenv do, since the user's file was written for one of those.
//!
//! The `dotenvy` crate would change a value that has `$` in it, and refuse one that has a space.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use osier_graph::Template;

/// The variables in a `.env` file.
///
/// Other programs share the file, so what cannot be read is only warned of. `osier check` names what is then unset.
pub fn read_env_file(path: &Path) -> BTreeMap<String, String> {
    let text = match std::fs::read(path) {
        Ok(bytes) => encoding_rs::UTF_8.decode(&bytes).0.into_owned(),
        // Some projects keep a Python environment in a folder of this name.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) => String::new(),
        Err(error) => {
            tracing::warn!("{} cannot be read: {error}", path.display());
            String::new()
        }
    };
    let (variables, bad_lines) = parse(&text);
    for line in bad_lines {
        tracing::warn!("{}:{line} is not NAME=value in UTF-8, and is ignored", path.display());
    }
    variables
}

/// Returns the variables, and the numbers of the lines that could not be read.
fn parse(text: &str) -> (BTreeMap<String, String>, Vec<usize>) {
    let mut variables = BTreeMap::new();
    let mut bad_lines = Vec::new();
    let mut lines = (1..).zip(text.lines());
    while let Some((number, line)) = lines.next() {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let Some((name, value)) = line.strip_prefix("export ").unwrap_or(line).split_once('=') else {
            bad_lines.push(number);
            continue;
        };
        let mut later = lines.clone();
        let value = match value.trim_start().chars().next() {
            Some('\'') => quoted(&value.trim_start()[1..], '\'', &mut later),
            Some('"') => quoted(&value.trim_start()[1..], '"', &mut later).map(|value| expanded(value, &variables)),
            _ => Some(expanded(without_comment(value).trim().to_owned(), &variables)),
        };
        match value.filter(|value| !value.contains(char::REPLACEMENT_CHARACTER)) {
            Some(value) => {
                variables.insert(name.trim().to_owned(), value);
                lines = later;
            }
            None => bad_lines.push(number),
        }
    }
    (variables, bad_lines)
}

fn without_comment(value: &str) -> &str {
    let comment = value.match_indices('#').find(|(index, _)| value[..*index].ends_with(char::is_whitespace));
    comment.map_or(value, |(index, _)| &value[..index])
}

/// The text up to the closing `quote`, which may be on a later line. `None` if there is none, or if text follows it.
fn quoted<'a>(mut line: &'a str, quote: char, later: &mut impl Iterator<Item = (usize, &'a str)>) -> Option<String> {
    let mut value = String::new();
    loop {
        let mut letters = line.chars();
        while let Some(letter) = letters.next() {
            if letter == quote {
                return without_comment(&format!(" {}", letters.as_str())).trim().is_empty().then_some(value);
            }
            if letter != '\\' {
                value.push(letter);
                continue;
            }
            match (letters.next(), quote) {
                (Some('n'), '"') => value.push('\n'),
                (Some('r'), '"') => value.push('\r'),
                (Some('t'), '"') => value.push('\t'),
                (Some(escaped), _) if escaped == quote || escaped == '\\' => value.push(escaped),
                (other, _) => value.extend(['\\'].into_iter().chain(other)),
            }
        }
        value.push('\n');
        line = later.next()?.1;
    }
}

/// Fills in `${NAME}` from the process or an earlier line. A value that names anything else stays as it is.
fn expanded(value: String, earlier: &BTreeMap<String, String>) -> String {
    let template = Template(value);
    template.expand(|name| std::env::var(name).ok().or_else(|| earlier.get(name).cloned())).unwrap_or(template.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_as_people_write_it() {
        let text = "A=1\r\n# note\n\nexport B = two words # why\nC='x#y ${A}'\nD=\"l1\\nl2 ${A}\" # c\n\
                    E=pa$$word#1\nF=\"a\r\nb\"\nnonsense\nG=\nH=café ${OSIER_UNSET:-d}\nI= # none\nJ=\"open\nK=1\nL=\"2\"";
        let (variables, bad_lines) = parse(text);
        let values: Vec<_> = variables.iter().map(|(name, value)| format!("{name}:{value}")).collect();
        let expected = [
            "A:1",
            "B:two words",
            "C:x#y ${A}",
            "D:l1\nl2 1",
            "E:pa$$word#1",
            "F:a\nb",
            "G:",
            "H:café d",
            "I:",
            "K:1",
            "L:2",
        ];
        assert_eq!(values, expected);
        assert_eq!(bad_lines, [10, 14]);
    }
}
