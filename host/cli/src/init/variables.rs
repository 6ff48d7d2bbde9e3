//! Decides what becomes of each of a project's environment variables: a grant's secret, a plain variable, or nothing.

use std::collections::BTreeMap;
use std::path::Path;

use reqwest::Url;
use serde::Serialize;
use serde_json::Value;

use super::manifest::{Env, FILE_NAME};
use super::providers::{PROVIDERS, Provider};

const DEFAULT_FILE: &str = ".env";
const TRACING_PREFIXES: [&str; 6] =
    ["LANGSMITH_", "LANGCHAIN_TRACING", "LANGCHAIN_API_KEY", "LANGCHAIN_ENDPOINT", "LANGCHAIN_PROJECT", "OTEL_"];
/// A name that has one of these as a word is a secret's.
const SECRET_WORDS: [&str; 14] = [
    "AUTH",
    "AUTHORIZATION",
    "BEARER",
    "CERT",
    "DSN",
    "HEADERS",
    "JWT",
    "KEYS",
    "PASS",
    "PAT",
    "PIN",
    "PW",
    "PWD",
    "SALT",
];
/// So is a name in which a word ends with one of these, as in `APIKEY`.
const SECRET_ENDINGS: [&str; 11] = [
    "COOKIE",
    "CREDENTIAL",
    "CREDENTIALS",
    "HOOK",
    "KEY",
    "PASSPHRASE",
    "PASSWD",
    "PASSWORD",
    "SECRET",
    "SECRETS",
    "TOKEN",
];
/// A run of this many letters and digits, with both in it, is taken to be random.
const RANDOM_LENGTH: usize = 20;

#[derive(Default, Serialize)]
pub struct Choices {
    /// Unless it is `.env`.
    pub env_file: Option<String>,
    pub grants: Vec<Grant>,
    /// What the graph file gives each variable.
    pub env: BTreeMap<String, String>,
    pub left_out: BTreeMap<String, Reason>,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

#[derive(Clone, Serialize)]
pub struct Grant {
    pub url: String,
    /// `url` with its variable's value, and a `/` at the end.
    #[serde(skip)]
    prefix: String,
    pub secrets: Vec<&'static str>,
    pub secrets_in_body: bool,
    pub private: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Secret,
    Tracing,
    Empty,
    NoUrl,
    Unwritable,
}

impl Reason {
    pub fn text(self) -> &'static str {
        match self {
            Self::Secret => "it may be a secret, and its service is unknown. The graph file shows how to grant it",
            Self::Tracing => "tracing stays off",
            Self::Empty => "it is empty",
            Self::NoUrl => "no variable gives its service's address as a plain http or https URL",
            Self::Unwritable => "a graph file cannot have its name or value",
        }
    }
}

struct Variable {
    value: String,
    /// Whether the value is in `langgraph.json`, where the host does not look.
    is_inline: bool,
}

type Variables = BTreeMap<String, Variable>;

impl Choices {
    pub fn make(folder: &Path, env: &Env) -> Self {
        let mut choices = Self::default();
        let variables = choices.read(folder, env);
        for provider in &PROVIDERS {
            choices.grant(provider, &variables);
        }
        choices.share_nested_secrets();
        // `A=${B}` in a `.env` copies a secret to a name that may look harmless.
        let secrets = variables.iter().filter(|(name, it)| it.value.len() >= 8 && looks_secret(name, &it.value));
        let secrets = Vec::from_iter(secrets.map(|(_, variable)| variable.value.as_str()));
        for (name, variable) in &variables {
            if !choices.grants.iter().any(|grant| grant.secrets.contains(&name.as_str())) {
                choices.pass_on(name, variable, &secrets);
            }
        }
        choices
    }

    /// The URL that the variable `secret` is sent to.
    pub fn url_for(&self, secret: &str) -> Option<&str> {
        self.grants.iter().find(|grant| grant.secrets.contains(&secret)).map(|grant| grant.url.as_str())
    }

    /// The values are those that the host would have now.
    fn read(&mut self, folder: &Path, env: &Env) -> Variables {
        let file = match env {
            Env::File(path) => path.replace('\\', "/").trim_start_matches("./").to_owned(),
            Env::Values(_) | Env::Names(_) => DEFAULT_FILE.to_owned(),
        };
        let mut given = osier::read_env_file(&folder.join(&file));
        match env {
            Env::File(_) if !folder.join(&file).is_file() => self.warnings.push(format!(
                "there is no {file}, so no provider is granted. Write it, delete the graph file and run `osier init` again"
            )),
            Env::Names(names) => {
                for name in names {
                    given.entry(name.clone()).or_default();
                }
            }
            _ => {}
        }
        // A key from the file goes to the address that the shell gives, as it would in LangGraph.
        for provider in &PROVIDERS {
            let is_used = provider.keys.iter().any(|key| given.contains_key(*key));
            for name in provider.url_variables.iter().filter(|name| is_used && from_shell(name).is_some()) {
                given.entry((*name).to_owned()).or_default();
            }
        }

        let mut variables = Variables::new();
        for (name, in_file) in given {
            let value = from_shell(&name).unwrap_or_else(|| in_file.clone());
            if !in_file.is_empty() && value != in_file {
                self.warnings.push(format!("{name} has another value in your shell, which Osier prefers to {file}"));
            }
            variables.insert(name, Variable { value, is_inline: false });
        }
        if let Env::Values(values) = env {
            for (name, value) in values {
                let value = match value {
                    Value::String(text) => text.clone(),
                    Value::Null => String::new(),
                    other => other.to_string(),
                };
                variables.insert(name.clone(), Variable { value, is_inline: true });
            }
        }
        self.env_file = Some(file).filter(|file| file != DEFAULT_FILE);
        variables
    }

    fn grant(&mut self, provider: &Provider, variables: &Variables) {
        let get = |name: &str| variables.get(name).filter(|variable| !variable.value.is_empty());
        let secrets = Vec::from_iter(provider.keys.iter().copied().filter(|key| get(key).is_some()));
        let addresses = Vec::from_iter(provider.url_variables.iter().filter_map(|name| Some((*name, get(name)?))));
        let grant = |written: String, url: &Url| Grant {
            url: written,
            prefix: format!("{}/", url.as_str().trim_end_matches('/')),
            secrets: secrets.clone(),
            secrets_in_body: provider.has_key_in_body,
            private: is_internal(url),
        };
        let mut grants = Vec::new();
        for (name, variable) in &addresses {
            // Nodes must see the address, so one that has a password in it cannot be used.
            if let Some(url) = web_url(&variable.value).filter(|url| !has_credentials(url)) {
                grants.push(grant(reference(name, variable), &url));
                self.env.insert((*name).to_owned(), reference(name, variable));
            }
        }
        if addresses.is_empty() && !secrets.is_empty() {
            grants.extend(provider.url.and_then(|url| Some(grant(url.to_owned(), &web_url(url)?))));
        }
        for key in &secrets {
            if grants.is_empty() {
                self.left_out.insert((*key).to_owned(), Reason::NoUrl);
            } else if variables[*key].is_inline {
                let advice = format!("move it to {DEFAULT_FILE}, or export it");
                self.warnings.push(format!("{key} is in {FILE_NAME}, where Osier does not look for secrets; {advice}"));
            }
        }
        self.grants.extend(grants);
    }

    /// One gateway may serve several providers, and only the grant with the longest URL applies to a request.
    fn share_nested_secrets(&mut self) {
        for outer in self.grants.clone() {
            for inner in self.grants.iter_mut().filter(|inner| inner.prefix.starts_with(&outer.prefix)) {
                let missing = Vec::from_iter(outer.secrets.iter().filter(|name| !inner.secrets.contains(name)));
                inner.secrets.extend(missing);
            }
        }
    }

    fn pass_on(&mut self, name: &str, variable: &Variable, secrets: &[&str]) {
        if self.env.contains_key(name) || self.left_out.contains_key(name) {
            return;
        }
        // A stray line of a multi-line secret, such as one that ends in `=`, is read as a name.
        if is_random(name) {
            self.left_out.insert("(a name that may be part of a secret)".to_owned(), Reason::Unwritable);
            return;
        }
        let value = &variable.value;
        let is_name = !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        let reason = if TRACING_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            Reason::Tracing
        } else if value.is_empty() {
            Reason::Empty
        } else if !is_name || (variable.is_inline && value.contains("${")) {
            Reason::Unwritable
        } else if looks_secret(name, value) || secrets.iter().any(|secret| value.contains(secret)) {
            Reason::Secret
        } else {
            if web_url(value).is_some() {
                self.warnings.push(format!("{name} is a URL; if nodes call it, add \"${{{name}}}\" to `allow.http`"));
            }
            self.env.insert(name.to_owned(), reference(name, variable));
            return;
        };
        self.left_out.insert(name.to_owned(), reason);
    }
}

fn from_shell(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// How the graph file gives a variable's value.
fn reference(name: &str, variable: &Variable) -> String {
    if variable.is_inline { variable.value.clone() } else { format!("${{{name}}}") }
}

fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

fn has_credentials(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some() || url.query().is_some()
}

/// Whether its host is a name that only a private network resolves. An address or `localhost` needs no such mark.
fn is_internal(url: &Url) -> bool {
    let has_private_ending = |name: &str| [".internal", ".lan", ".local", ".svc"].iter().any(|it| name.ends_with(it));
    url.domain().is_some_and(|name| name != "localhost" && (!name.contains('.') || has_private_ending(name)))
}

fn looks_secret(name: &str, value: &str) -> bool {
    if ["true", "false"].contains(&value.to_ascii_lowercase().as_str()) {
        return false;
    }
    let name = name.to_ascii_uppercase();
    let is_count = value.len() <= 7 && value.parse::<u32>().is_ok();
    let is_secret_word = |word: &str| {
        let word = word.trim_end_matches(|it: char| it.is_ascii_digit());
        let is_secret = SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending));
        is_secret && !(word == "TOKEN" && is_count)
    };
    let lowercase = value.to_ascii_lowercase();
    name.split('_').any(is_secret_word)
        || value.contains("://") && Url::parse(value).map_or(true, |url| has_credentials(&url))
        || ["password=", "pwd=", "key=", "-----begin", "bearer "].iter().any(|mark| lowercase.contains(mark))
        || ["sk-", "Basic "].iter().any(|start| value.starts_with(start))
        || is_random(value)
        || has_uuid(value)
}

fn has_uuid(text: &str) -> bool {
    text.split(|it: char| !it.is_ascii_hexdigit() && it != '-')
        .any(|run| run.split('-').map(str::len).eq([8, 4, 4, 4, 12]))
}

fn is_random(text: &str) -> bool {
    text.split(|letter: char| !letter.is_ascii_alphanumeric()).any(|run| {
        run.len() >= RANDOM_LENGTH && run.contains(|it: char| it.is_ascii_digit()) && run.contains(char::is_alphabetic)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(lines: &str, expected: bool) {
        for (name, value) in lines.split_whitespace().filter_map(|line| line.split_once('=')) {
            assert_eq!(looks_secret(name, value), expected, "{name}");
        }
    }

    #[test]
    fn a_secret_is_told_by_its_name_or_its_value() {
        check("STRIPE_KEY=a apikey=a DB_PASSWORD=1234 GITHUB_TOKEN=a SLACK_WEBHOOK_URL=https://a.test/b", true);
        check(
            "DB=postgres://me:pw@db/x DB=Server=a;Password=b A=sk-1 A=AKIA0123456789ABCDEFG A=http://a.test?t=1",
            true,
        );
        check("OPENAI_API_KEY1=a DB_PW=a BEARER=a AUTHORIZATION=a OTLP_HEADERS=a DEPLOY_HOOK=https://a.test/b", true);
        check("PINECONE=3b241101-e2bb-4255-8caf-4136c566a962", true);
        assert!(looks_secret("A", "Bearer a") && looks_secret("A", "Basic a"));
        check("MAX_TOKENS=100 TOKEN_LIMIT=4096 GET_API_KEYS_FROM_CONFIG=false KEYWORDS=a,b AUTHOR=me", false);
        check("MODEL=anthropic/claude-sonnet-4-5-20250929 DOCS=https://docs.example.com/v2", false);
    }

    #[test]
    fn only_a_private_network_s_name_is_marked_private() {
        let hosts = ["ollama", "host.docker.internal", "localhost", "10.0.0.1", "llm.example.com"];
        let marked = hosts.map(|host| is_internal(&Url::parse(&format!("http://{host}:1")).unwrap()));
        assert_eq!(marked, [true, true, false, false, false]);
    }
}
