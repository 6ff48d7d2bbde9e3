//! Checking `[mcp]`, and the `mcp:NAME` entries of a node's `tools` and `calls`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use super::forms::{Form, Spanned};
use super::syntax::{self, Text};
use super::values::Data;
use super::{Checker, GraphError};
use crate::{Graph, McpCommand, McpServer, McpServers, McpTransport, Template, ToolSet};

const PREFIX: &str = "mcp:";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// The characters that only a shell would make sense of.
const SHELL_SYNTAX: [char; 9] = ['"', '\'', '\\', '|', '&', ';', '<', '>', '`'];

impl Checker<'_, '_> {
    pub(super) fn add_mcp_servers(&mut self, servers: IndexMap<Text, syntax::McpServer>) -> Result<(), GraphError> {
        for (name, server) in servers {
            let text = name.get_ref();
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
            if text.is_empty() || text.len() > 32 || !text.bytes().all(is_plain) {
                let help = "use up to 32 letters, digits, `_` and `-`";
                return Err(self.advise(name.span(), format!("{text:?} cannot name an MCP server"), help));
            }
            let server = self.mcp_server(&name, server)?;
            self.secret_names.extend(server.transport.secret_names());
            self.mcp.insert(name.into_inner(), Arc::new(server));
        }
        Ok(())
    }

    /// The servers of an `allow.mcp`.
    pub(super) fn mcp_grants(&self, names: &[Text]) -> Result<McpServers, GraphError> {
        let grant = |name: &Text| match self.mcp.get(name.get_ref()) {
            Some(server) => Ok((name.get_ref().clone(), server.clone())),
            None => Err(self.unknown("MCP server", name, self.mcp.keys().map(String::as_str))),
        };
        names.iter().map(grant).collect()
    }

    /// Takes each `mcp:NAME` out of the node's `tools` and `calls`, lists it in `config.mcp`, and returns its grant.
    pub(super) fn take_mcp_entries(&self, node: &mut syntax::Node) -> Result<McpServers, GraphError> {
        let mut names = Vec::new();
        for list in [&mut node.tools, &mut node.calls] {
            let Some(given) = list.take() else { continue };
            let span = given.span();
            let mut others = Vec::new();
            for entry in syntax::listed(given) {
                match entry.get_ref().strip_prefix(PREFIX) {
                    Some(name) => names.push(Text::new(entry.span(), name.to_owned())),
                    None => others.push(entry),
                }
            }
            *list = Some(Spanned::new(span, Form::List(others)));
        }
        let servers = self.mcp_grants(&names)?;
        let Some(first) = names.first() else { return Ok(servers) };
        if self.subgraph_path(&node.run).is_some() {
            return Err(self.advise(first.span(), "a subgraph cannot call an MCP server", "list it on a node inside"));
        }
        let (span, mut config) = match node.config.take() {
            Some(config) => (config.span(), config.into_inner().0),
            None => (first.span(), serde_json::json!({})),
        };
        let Some(entries) = config.as_object_mut() else {
            return Err(self.error(span, "with an MCP server in `tools` or `calls`, `config` is a table"));
        };
        entries.insert("mcp".to_owned(), servers.keys().cloned().collect());
        node.config = Some(Spanned::new(span, Data(config)));
        Ok(servers)
    }

    fn mcp_server(&self, name: &Text, mut server: syntax::McpServer) -> Result<McpServer, GraphError> {
        let transport = self.mcp_transport(name, &mut server)?;
        let tools = server.tools.map_or(ToolSet::All, |tools| ToolSet::Only(texts(syntax::listed(tools))));
        let marked = |given: Option<syntax::McpTools>| {
            let names = match given.map(|given| (given.span(), given.into_inner())) {
                Some((_, Form::Flag(true))) => return Ok(ToolSet::All),
                Some((_, Form::Flag(false))) | None => Vec::new(),
                Some((span, Form::Text(name))) => vec![Text::new(span, name)],
                Some((_, Form::List(names))) => names,
            };
            match names.iter().find(|name| !tools.contains(name.get_ref())) {
                Some(name) => Err(self.unknown("tool", name, tools.names().iter().map(String::as_str))),
                None => Ok(ToolSet::Only(texts(names))),
            }
        };
        Ok(McpServer {
            transport,
            approve: marked(server.approve)?,
            safe: marked(server.safe)?,
            idempotent: marked(server.idempotent)?,
            tools,
            timeout: server.timeout.map_or(DEFAULT_TIMEOUT, |time| time.0),
            parallel: server.parallel.unwrap_or(true),
            protocol: server.protocol,
        })
    }

    fn mcp_transport(&self, name: &Text, server: &mut syntax::McpServer) -> Result<McpTransport, GraphError> {
        let for_command =
            [("args", server.args.is_some()), ("env", !server.env.is_empty()), ("cwd", server.cwd.is_some())];
        let for_url = [("headers", !server.headers.is_empty()), ("private", server.private)];
        let refuse_any = |keys: &[(&str, bool)], kind: &str| match keys.iter().find(|(_, is_given)| *is_given) {
            Some((key, _)) => Err(self.error(name.span(), format!("`{key}` is only for a server with a `{kind}`"))),
            None => Ok(()),
        };
        match (server.command.take(), server.url.take()) {
            (Some(command), None) => {
                refuse_any(&for_url, "url")?;
                Ok(McpTransport::Command(self.mcp_command(command, server)?))
            }
            (None, Some(url)) => {
                refuse_any(&for_command, "command")?;
                let headers = server.headers.drain(..).map(|(name, value)| Ok((name, self.template(value)?)));
                Ok(McpTransport::Url {
                    headers: headers.collect::<Result<_, GraphError>>()?,
                    url: self.url(url.span(), url.into_inner())?,
                    private: server.private,
                })
            }
            _ => {
                let help = "write `command = [\"program\", \"argument\"]`, or `url = \"https://example.com/mcp\"`";
                Err(self.advise(name.span(), "an MCP server has either a `command` or a `url`", help))
            }
        }
    }

    fn mcp_command(&self, command: syntax::Names, server: &mut syntax::McpServer) -> Result<McpCommand, GraphError> {
        let span = command.span();
        let exists = |path: &str| self.loader.files.exists(&self.beside(path));
        let mut words = match command.into_inner() {
            Form::List(words) => words,
            Form::Text(program) if server.args.is_some() || exists(&program) => vec![Text::new(span.clone(), program)],
            Form::Text(line) if line.contains(SHELL_SYNTAX) => {
                let help = "write a list with one entry for each argument, such as [\"node\", \"my server.js\"]";
                return Err(self.advise(span, "no shell reads a `command`", help));
            }
            Form::Text(line) => line.split_whitespace().map(|word| Text::new(span.clone(), word.to_owned())).collect(),
        };
        if words.first().is_none_or(|program| program.get_ref().is_empty()) {
            return Err(self.error(span, "`command` names no program"));
        }
        words.extend(server.args.take().unwrap_or_default());
        let is_relative = |path: &Text| Path::new(path.get_ref()).is_relative() && !path.get_ref().starts_with("${");
        let is_local = |word: &Text| is_relative(word) && !word.get_ref().is_empty() && exists(word.get_ref());
        let needs_folder = server.cwd.as_ref().map_or_else(|| words.iter().any(is_local), is_relative);
        let mut args = words.into_iter().map(|word| self.template(word)).collect::<Result<Vec<Template>, _>>()?;
        Ok(McpCommand {
            program: args.remove(0),
            args,
            env: self.env(std::mem::take(&mut server.env), &IndexMap::new())?,
            folder: self.beside("."),
            cwd: server.cwd.take().map(|cwd| self.template(cwd)).transpose()?,
            needs_folder,
        })
    }
}

impl Graph {
    /// Makes each command in `file` that names a path in this graph's folder run there, wherever `file` is written.
    pub(super) fn keep_mcp_folders(&self, file: &mut toml::Table) {
        let Some(toml::Value::Table(servers)) = file.get_mut("mcp") else { return };
        for (name, table) in servers {
            if let (McpTransport::Command(command), toml::Value::Table(table)) = (&self.mcp[name].transport, table)
                && command.needs_folder
            {
                let cwd = Path::new(".").join(&command.folder).join(command.cwd.as_ref().map_or("", |cwd| &cwd.0));
                let cwd = std::path::absolute(&cwd).unwrap_or(cwd);
                table.insert("cwd".to_owned(), cwd.to_string_lossy().as_ref().into());
            }
        }
    }
}

fn texts(names: Vec<Text>) -> Vec<String> {
    names.into_iter().map(Text::into_inner).collect()
}
