//! The text of the graph file that `osier init` writes.

use osier::Json;

use super::manifest::{GraphEntry, Manifest, ThreadTtl};
use super::store_index::{KEY_VARIABLE, StoreIndex};
use super::variables::{Choices, Grant, Reason};

const HEADER: &str = "\
# The nodes, edges and state come from the code. This file says what they may reach, which `osier check` shows.
# To set `allow`, `env` or `limits` for one node, put them under [nodes.NAME].";

/// LangChain with two providers' SDKs takes over 200 MiB, and importing one inside a node takes seconds.
const LIMITS: &str = r#"limits = { memory = "1GiB", cpu = "60s", timeout = "30m" }"#;

const HTTP_COMMENT: &str = "\
# Nodes see a placeholder for each of `secrets`, and the host puts the value into requests to that URL.
# With `safe`, a request is sent again after a crash or a failure. Leave it out for a service that changes things.";

pub fn text(graph: &GraphEntry, manifest: &Manifest, choices: &Choices) -> String {
    let mut lines = vec![HEADER.to_owned()];
    lines.extend(manifest.warnings.iter().map(|warning| format!("# {warning}.")));
    lines.extend([String::new(), entry("name", &graph.name), entry("from", &graph.from)]);
    lines.extend(graph.description.iter().map(|description| entry("description", description)));
    lines.extend(choices.env_file.iter().map(|file| entry("env_file", file)));
    lines.push(format!("\n{LIMITS}"));
    if let Some(ThreadTtl { default_ttl, strategy }) = &manifest.thread_ttl {
        let (seconds, strategy) = ((default_ttl * 60.0).ceil(), Json::of(strategy));
        lines.push("\n# A server applies this to each thread that has not changed for so long.".to_owned());
        lines.push(format!("retention = {{ ttl = \"{seconds}s\", strategy = {strategy} }}"));
    }
    lines.push("\n# The store, with every namespace.\nallow.memory = [\"*\"]".to_owned());

    lines.push(format!("\n{HTTP_COMMENT}\nallow.http = ["));
    lines.extend(choices.grants.iter().map(grant_line));
    let withheld = Vec::from_iter(choices.left_out.iter().filter(|(_, reason)| **reason == Reason::Secret));
    for (name, _) in &withheld {
        lines.push(format!("  # {{ url = \"https://ITS-SERVICE\", secrets = [\"{name}\"] }},"));
    }
    lines.push("]".to_owned());

    if !choices.env.is_empty() || !withheld.is_empty() {
        lines.push("\n# Nodes see these values as they are.\n[env]".to_owned());
        lines.extend(choices.env.iter().map(|(name, value)| entry(name, value)));
        lines.extend(withheld.iter().map(|(name, _)| format!("# {name} = \"${{{name}}}\"  # Only if it is no secret")));
    }
    if let Some((index, url)) = manifest.index.as_ref().zip(choices.url_for(KEY_VARIABLE)) {
        lines.extend(index_lines(index, url));
    }
    lines.join("\n") + "\n"
}

fn index_lines(index: &StoreIndex, url: &str) -> Vec<String> {
    let mut lines = vec![
        "\n# The host embeds what is put in the store, for searches by meaning.\n[models.embeddings]".to_owned(),
        entry("url", url),
        entry("model", index.model()),
        entry("key", &format!("${{{KEY_VARIABLE}}}")),
        "\n[memory.index]".to_owned(),
        entry("model", "embeddings"),
    ];
    lines.extend(index.dims.map(|dims| format!("dims = {dims}")));
    lines.extend(index.fields.clone().map(|fields| format!("fields = {}", toml::Value::from(fields))));
    lines
}

fn grant_line(grant: &Grant) -> String {
    let mut fields = vec![entry("url", &grant.url)];
    if !grant.secrets.is_empty() {
        fields.push(format!("secrets = {}", toml::Value::from(grant.secrets.clone())));
    }
    if grant.secrets_in_body {
        fields.push("secrets_in_body = true".to_owned());
    }
    if grant.private {
        fields.push("private = true".to_owned());
    }
    format!("  {{ {}, safe = true }},", fields.join(", "))
}

fn entry(key: &str, value: &str) -> String {
    format!("{key} = {}", toml::Value::from(value))
}
