//! A server that a node is granted, with its variables filled in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use osier_graph::{Failure, FailureKind, HostVariables, Json, McpCommand, McpServer, McpTransport, Template};
use osier_sandbox::text::clip;
use serde::Serialize;
use serde_json::Value;
use url::{Host, Position, Url};

use super::error::{McpError, McpErrorKind};
use crate::network::Reach;
use crate::secrets::{Secrets, is_secret_header};

pub struct GrantedServer {
    pub name: String,
    pub settings: Arc<McpServer>,
    pub address: Address,
    pub secrets: Secrets,
}

/// Where a server is, with its secrets.
#[derive(Clone, PartialEq)]
pub enum Address {
    Program(Program),
    Endpoint(Endpoint),
}

#[derive(Clone, PartialEq)]
pub struct Program {
    pub path: PathBuf,
    pub args: Vec<String>,
    /// The whole of its environment.
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
}

#[derive(Clone, PartialEq)]
pub struct Endpoint {
    pub url: Url,
    pub headers: HeaderMap,
    pub reach: Reach,
}

impl GrantedServer {
    /// `settings` is what the node's grants have under `name`.
    pub fn new(name: &str, settings: Option<&Arc<McpServer>>, variables: &HostVariables) -> Result<Self, Failure> {
        let Some(settings) = settings else {
            let name = clip(name, 100);
            let denial = format!("the MCP server `{name}` is not granted; add it to the node's `allow.mcp`");
            return Err(FailureKind::Denied.because(denial).under("allow.mcp"));
        };
        let address = address(&settings.transport, variables)
            .map_err(|why| FailureKind::Node.because(format_args!("the MCP server `{name}` cannot be used: {why}")))?;
        let secrets = secrets(&settings.transport, variables);
        Ok(Self { name: name.to_owned(), settings: settings.clone(), address, secrets })
    }

    /// Something that the server sent, without the secrets in it, and checked against the limits on JSON.
    pub fn scrubbed(&self, sent: &impl Serialize) -> Result<Json, McpError> {
        let unusable = |why: String| McpErrorKind::Answered.because(format_args!("its reply {why}"));
        let mut value = serde_json::to_value(sent).map_err(|error| unusable(error.to_string()))?;
        self.scrub(&mut value);
        Json::parse(&value.to_string()).map_err(|error| unusable(error.to_string()))
    }

    /// `what` is such as "did not list its tools".
    pub fn failure(&self, what: &str, error: &McpError) -> Failure {
        let kind = if error.kind == McpErrorKind::Denied { FailureKind::Denied } else { FailureKind::Node };
        let cause = self.secrets_of_errors().scrub(&error.cause);
        kind.because(clip(&format!("the MCP server `{}` {what}: {cause}", self.name), 4000))
    }

    /// Its secrets, and the parts of its URL's path and query that come from variables.
    ///
    /// Some services put a key there, and an error page often quotes the address. The parts may as well be ordinary
    /// words, so they are left in a tool's result.
    pub fn secrets_of_errors(&self) -> Secrets {
        let mut secrets = self.secrets.clone();
        if let (McpTransport::Url { url: written, .. }, Address::Endpoint(Endpoint { url, .. })) =
            (&self.settings.transport, &self.address)
        {
            let parts = url[Position::BeforePath..].split(['/', '?', '&', '=']);
            parts.filter(|part| !written.0.contains(part)).for_each(|part| secrets.add(part));
        }
        secrets
    }

    fn scrub(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.secrets.scrub(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.scrub(item)),
            Value::Object(entries) => {
                for (name, mut item) in std::mem::take(entries) {
                    self.scrub(&mut item);
                    entries.insert(self.secrets.scrub(&name), item);
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}

fn address(transport: &McpTransport, variables: &HostVariables) -> Result<Address, String> {
    let expand = |template: &Template| variables.expand(template).map_err(|error| error.to_string());
    match transport {
        McpTransport::Command(command) => {
            let cwd = command.cwd.as_ref().map(expand).transpose()?.unwrap_or_default();
            let cwd = Path::new(".").join(&command.folder).join(cwd);
            let cwd = std::path::absolute(cwd).map_err(|error| error.to_string())?;
            let program = expand(&command.program)?;
            let inherited = |name: &str| Some((name.to_owned(), std::env::var(name).ok()?));
            let mut env = BTreeMap::from_iter(McpCommand::INHERITED.into_iter().filter_map(inherited));
            for (name, template) in &command.env {
                env.insert(name.clone(), expand(template)?);
            }
            Ok(Address::Program(Program {
                // A bare name is looked up in `PATH`.
                path: if program.contains('/') { cwd.join(program) } else { program.into() },
                args: command.args.iter().map(expand).collect::<Result<_, _>>()?,
                env,
                cwd,
            }))
        }
        McpTransport::Url { url, headers: templates, private } => {
            let parsed = Url::parse(&expand(url)?).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            let url = parsed.ok_or_else(|| format!("`{}` is not an http or https URL", url.0))?;
            let mut headers = HeaderMap::new();
            for (name, template) in templates {
                let invalid = || format!("its header `{name}` is not valid in HTTP");
                let mut value = HeaderValue::from_str(expand(template)?.trim()).map_err(|_| invalid())?;
                value.set_sensitive(true);
                headers.insert(HeaderName::try_from(name).map_err(|_| invalid())?, value);
            }
            Ok(Address::Endpoint(Endpoint { reach: reach(&url, *private), url, headers }))
        }
    }
}

/// As for an HTTP grant, a URL with an IP address or `localhost` is an explicit choice of that destination.
fn reach(url: &Url, private: bool) -> Reach {
    let is_name = matches!(url.host(), Some(Host::Domain(name)) if name != "localhost");
    if is_name && !private { Reach::Public } else { Reach::Any }
}

fn secrets(transport: &McpTransport, variables: &HostVariables) -> Secrets {
    let mut secrets = Secrets::default();
    for name in transport.secret_names() {
        secrets.add(&variables.get(&name).unwrap_or_default());
    }
    let named = match transport {
        McpTransport::Command(command) => &command.env,
        McpTransport::Url { headers, .. } => headers,
    };
    for (_, template) in named.iter().filter(|(name, _)| is_secret_header(name)) {
        // The last word leaves out a scheme, such as `Bearer`.
        secrets.add(variables.expand(template).unwrap_or_default().split_whitespace().last().unwrap_or_default());
    }
    secrets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_reaches_private_addresses_only_if_the_graph_file_says_so() {
        let cases = [
            ("https://example.com/mcp", false, Reach::Public),
            ("http://localhost.example.com", false, Reach::Public),
            ("https://example.com/mcp", true, Reach::Any),
            ("http://localhost:1/mcp", false, Reach::Any),
            ("http://[::1]:1", false, Reach::Any),
        ];
        for (url, private, expected) in cases {
            assert_eq!(reach(&url.parse().unwrap(), private), expected, "{url}");
        }
    }
}
