//! The JSON Schema of a graph file agrees with the loader.

use std::path::Path;
use std::sync::LazyLock;

use serde_json::Value;

use crate::graph_file::FULL;
use crate::support::try_load;

static SCHEMA: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(&osier_graph::json_schema()).unwrap());

pub fn validate(text: &str) -> Result<(), String> {
    static VALIDATOR: LazyLock<jsonschema::Validator> = LazyLock::new(|| jsonschema::validator_for(&SCHEMA).unwrap());
    VALIDATOR.validate(&toml::from_str(text).unwrap()).map_err(|error| format!("{}: {error}", error.instance_path()))
}

#[test]
fn every_graph_in_the_repository_is_valid() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let files = walkdir::WalkDir::new(root).into_iter().filter_entry(|entry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || ["target", "node_modules"].contains(&&*name))
    });
    let mut count = 0;
    for path in files.map(|entry| entry.unwrap().into_path()) {
        let read = || std::fs::read_to_string(&path).unwrap();
        let graphs = match path.file_name().and_then(|name| name.to_str()) {
            Some("graph.toml" | "graph.toml.in") => vec![read()],
            Some(name) if name.ends_with(".md") => {
                let blocks = |text: &str| Some(text.split_once("```")?.0.to_owned());
                read().split("```toml file=graph.toml").skip(1).filter_map(blocks).collect()
            }
            _ => continue,
        };
        count += graphs.len();
        graphs.iter().for_each(|graph| assert_eq!(validate(graph), Ok(()), "{}", path.display()));
    }
    assert!(count > 25, "only {count} were found");
}

#[test]
fn a_key_of_the_wrong_name_or_shape_is_invalid() {
    assert_eq!(validate(FULL), Ok(()));
    for (old, new) in [
        ("max_steps", "max_step"),
        ("max_steps = 20", "max_steps = 0"),
        ("max_steps = 20", "schedule = 'lazy'"),
        ("tasks = 9", "tasks = -9"),
        ("{ to = \"a\" }", "{ too = \"a\" }"),
        ("\"append\"", "\"apend\""),
        ("\"messages\"", "\"add\""),
        ("reducer = \"append\", ", ""),
        ("\"run\"", "\"task\""),
        ("run = \"n.js#first\"", ""),
        ("on_error = \"b\"", "next = \"b\""),
        ("attempts = 3, ", ""),
        ("{ ttl = \"1h\" }", "\"1h\""),
        ("goto = [\"a\"]", "goto = true"),
        ("\"before\"", "\"during\""),
        ("url = \"https://api.example.com\", ", ""),
        ("\"64MiB\"", "\"lots\""),
        ("\"2s\"", "2"),
        ("model = \"small\"", ""),
    ] {
        let text = FULL.replacen(old, new, 1);
        assert!(validate(&text).is_err() && try_load(&text).is_err(), "{old} as {new}");
    }
}

#[test]
fn every_key_has_a_description() {
    let (mut pending, mut count) = (vec![&*SCHEMA], 0);
    while let Some(schema) = pending.pop() {
        for (key, about) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
            assert!(about["description"].is_string(), "`{key}` has none");
            count += 1;
        }
        pending.extend(schema.as_object().into_iter().flat_map(|keywords| keywords.values()));
        pending.extend(schema.as_array().into_iter().flatten());
    }
    assert!(count > 60, "only {count} were found");
}
