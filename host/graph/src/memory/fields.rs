//! Which texts of a value are embedded.

use serde::Serialize;

use crate::{Json, JsonType};

/// The most texts of one value.
const MAX_TEXTS: usize = 256;
const MAX_PATH_BYTES: usize = 256;

/// A path into a value, such as `text`, `chapters[*].title` or `{title,author.name}`. `$` is the whole value.
///
/// Journals hold digests of its serialised form.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FieldPath(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Serialize)]
enum Step {
    Entry(String),
    /// Counts from the end if it is negative.
    Item(isize),
    EveryItem,
    /// Every item of a list, or entry of an object.
    Every,
    Several(Vec<FieldPath>),
}

impl FieldPath {
    pub fn whole() -> Self {
        Self(Vec::new())
    }

    pub fn parse(path: &str) -> Result<Self, String> {
        let parsed = if path.len() <= MAX_PATH_BYTES { Self::try_parse(path) } else { None };
        parsed.ok_or_else(|| {
            format!("`{path:.100}` is not a field; write one such as \"text\", \"chapters[*].title\" or \"$\"")
        })
    }

    fn try_parse(path: &str) -> Option<Self> {
        if path == "$" {
            return Some(Self::whole());
        }
        let mut steps = Vec::new();
        let mut rest = path.strip_prefix("$.").unwrap_or(path);
        loop {
            let (step, after) = if let Some(inner) = rest.strip_prefix('[') {
                let (index, after) = inner.split_once(']')?;
                (if index == "*" { Step::EveryItem } else { Step::Item(index.parse().ok()?) }, after)
            } else if let Some(inner) = rest.strip_prefix('{') {
                let (paths, after) = inner.split_once('}')?;
                let paths = paths.split(',').map(|path| Self::try_parse(path.trim()));
                (Step::Several(paths.collect::<Option<_>>()?), after)
            } else {
                match rest.split_at(rest.find(['.', '[', '{']).unwrap_or(rest.len())) {
                    ("", _) => return None,
                    ("*", after) => (Step::Every, after),
                    (name, after) => (Step::Entry(name.to_owned()), after),
                }
            };
            // Only the last step may choose several paths, or their number could double with each step.
            let is_last = matches!(step, Step::Several(_));
            steps.push(step);
            if after.is_empty() {
                return Some(Self(steps));
            }
            if is_last {
                return None;
            }
            rest = after.strip_prefix('.').unwrap_or(after);
        }
    }

    /// The texts at `paths`, without blank or repeated ones. Whatever is not a string is given as JSON.
    pub fn texts(paths: &[Self], value: &Json) -> Result<Vec<String>, String> {
        let mut texts = Vec::new();
        for path in paths {
            path.add_texts(value, &mut texts)?;
        }
        Ok(texts)
    }

    fn add_texts(&self, value: &Json, texts: &mut Vec<String>) -> Result<(), String> {
        let mut reached = vec![value.clone()];
        for step in &self.0 {
            let mut next = Vec::new();
            for value in reached {
                match step {
                    Step::Entry(name) => next.extend(value.get(name)),
                    Step::Item(index) => {
                        let items = value.items().unwrap_or_default();
                        let start = if *index < 0 { items.len() } else { 0 };
                        next.extend(start.checked_add_signed(*index).and_then(|index| items.get(index)).cloned());
                    }
                    Step::Every if value.kind() == JsonType::Object => {
                        next.extend(value.entries().unwrap_or_default().into_values());
                    }
                    Step::Every | Step::EveryItem => next.extend(value.items().unwrap_or_default()),
                    Step::Several(paths) => paths.iter().try_for_each(|path| path.add_texts(&value, texts))?,
                }
            }
            reached = next;
        }
        for value in reached.iter().filter(|value| !value.is_null()) {
            let text = value.string().unwrap_or_else(|| with_spaces(&value.canonical()));
            if text.trim().is_empty() || texts.contains(&text) {
                continue;
            }
            if texts.len() == MAX_TEXTS {
                return Err(format!("the value has over {MAX_TEXTS} texts to embed; store them under several keys"));
            }
            texts.push(text);
        }
        Ok(())
    }
}

/// Puts a space after each `,` and `:` of compact JSON, which is the form that models have mostly seen.
fn with_spaces(json: &str) -> String {
    let mut spaced = String::with_capacity(json.len());
    let mut is_in_string = false;
    let mut characters = json.chars();
    while let Some(character) = characters.next() {
        spaced.push(character);
        match character {
            '"' => is_in_string = !is_in_string,
            '\\' => spaced.extend(characters.next()),
            ',' | ':' if !is_in_string => spaced.push(' '),
            _ => {}
        }
    }
    spaced
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_gives_the_texts_that_it_reaches() {
        let value = json!({"title": "T", "blank": " ", "none": null, "by": {"name": "a\":,b", "age": 36}, "parts": [{"text": "x"}, {"text": "y"}, {"text": "x"}]});
        let cases: [(&str, &[&str]); 11] = [
            ("title", &["T"]),
            ("$.title", &["T"]),
            ("by", &[r#"{"age": 36, "name": "a\":,b"}"#]),
            ("by.*", &["a\":,b", "36"]),
            ("parts[*].text", &["x", "y"]),
            ("parts[-2].text", &["y"]),
            ("parts[0]", &[r#"{"text": "x"}"#]),
            ("parts[-4]", &[]),
            ("{title, by.age}", &["T", "36"]),
            ("{blank,none,absent}", &[]),
            ("title[*]", &[]),
        ];
        for (path, expected) in cases {
            let texts = FieldPath::texts(&[FieldPath::parse(path).unwrap()], &value.clone().into());
            assert_eq!(texts.unwrap(), expected, "{path}");
        }
        for path in ["", "a.", "a..b", "a[", "a[x]", "{a", "{a,}", "{a}.b"] {
            assert!(FieldPath::parse(path).is_err(), "{path}");
        }
        let many = Json::of(&Vec::from_iter(0..=MAX_TEXTS));
        assert!(FieldPath::texts(&[FieldPath::parse("[*]").unwrap()], &many).unwrap_err().contains("several keys"));
    }
}
