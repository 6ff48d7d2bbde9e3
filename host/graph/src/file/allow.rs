//! Checking a node's `allow` table.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use url::Url;

use super::forms::{Form, Spanned};
use super::syntax::{self, Text};
use super::{Checker, GraphError};
use crate::state::roles::grant_for;
use crate::{Grants, HttpGrant, Json, MemoryGrant, Template, UserMemory, Wildcard};

impl Checker<'_, '_> {
    /// A trusted or described node has the graph's default for each kind of grant that `allow` leaves out.
    pub(super) fn grants(
        &mut self,
        allow: syntax::Allow,
        env: IndexMap<Text, Text>,
        trusted: bool,
    ) -> Result<Grants, GraphError> {
        let mut grants =
            if trusted || self.describer.is_some() { self.default_grants.clone() } else { Grants::default() };
        grants.context = match &self.describer {
            Some(describer) => describer.from.trusted || grants.context || allow.context,
            None => trusted || allow.context,
        };
        if let Some(http) = allow.http {
            grants.http = http.into_iter().map(|grant| self.http_grant(grant)).collect::<Result<_, _>>()?;
        }
        if let Some(models) = allow.models {
            grants.models.clear();
            for name in models {
                let Some(model) = self.models.get(name.get_ref()) else {
                    return Err(self.unknown("model", &name, self.models.keys().map(String::as_str)));
                };
                grants.models.insert(name.into_inner(), model.clone());
            }
        }
        if let Some(servers) = allow.mcp {
            grants.mcp = self.mcp_grants(&syntax::listed(servers))?;
        }
        if let Some(memory) = allow.memory {
            grants.memory = memory.into_iter().map(|grant| self.memory_grant(grant)).collect::<Result<_, _>>()?;
        }
        if let Some(files) = allow.files {
            grants.files = files.iter().map(|path| self.file_grant(path)).collect::<Result<_, _>>()?;
        }
        if let Some(capabilities) = allow.capabilities {
            grants.capabilities = self.capability_grants(capabilities)?;
        }
        match allow.rewrite {
            // The keys of a described graph's subgraphs are granted from the same file.
            Some(names) if self.describer.is_some() => {
                grants.rewrite = syntax::listed(names).into_iter().map(Text::into_inner).collect();
            }
            Some(names) => {
                let keys = self.key_set(Some(names))?;
                grants.rewrite =
                    keys.members.ones().filter_map(|index| Some(self.keys.get_index(index)?.0.to_string())).collect();
            }
            None => {}
        }
        if let Some(roles) = allow.roles {
            let roles = syntax::listed(roles);
            let needed = roles.iter().filter_map(|role| grant_for(role.get_ref()));
            grants.roles = Vec::from_iter(BTreeSet::from_iter(needed.map(str::to_owned)));
        }
        grants.memory_index = self.memory_index.clone();
        grants.env = self.env(env, &self.default_grants.env)?;
        grants.host_variables = self.loader.variables.clone();
        grants.environment = Arc::new(self.environment(&grants));
        Ok(grants)
    }

    pub(super) fn http_grant(&self, given: Spanned<Form<String, syntax::HttpGrant>>) -> Result<HttpGrant, GraphError> {
        let span = given.span();
        let given = match given.into_inner() {
            Form::Text(url) => syntax::HttpGrant { url, ..Default::default() },
            Form::Table(grant) => grant,
        };
        let headers = given.headers.into_iter().map(|(name, value)| Ok((name, self.template(value)?)));
        let grant = HttpGrant {
            url: Template(given.url),
            headers: headers.collect::<Result<_, _>>()?,
            private: given.private,
            idempotent: given.idempotent,
            safe: given.safe,
            secrets: given.secrets.into_iter().map(|name| self.variable_name(name)).collect::<Result<_, _>>()?,
            secrets_in_body: given.secrets_in_body,
        };
        let Some(wildcard) = grant.wildcard() else {
            self.url(span, grant.url.0.clone())?;
            return Ok(grant);
        };
        if grant.private {
            return Err(self.advise(span, "a wildcard reaches only public addresses", "grant each private name"));
        }
        match wildcard {
            Wildcard::AnyUrl if !grant.headers.is_empty() || !grant.secrets.is_empty() => {
                let help = "give `headers` and `secrets` a grant of their own, which names a domain";
                Err(self.advise(span, "`*` would send its secrets to any server", help))
            }
            Wildcard::AnyUrl => Ok(grant),
            Wildcard::Subdomains(base) => {
                let base = self.url(span.clone(), base.0)?;
                let has_domain = |url: Url| url.domain().is_some_and(|name| name.trim_end_matches('.').contains('.'));
                if !Url::parse(&base.0).is_ok_and(has_domain) || base.0.contains("${") {
                    let help = "write one such as \"https://*.example.com\", without variables";
                    return Err(self.advise(span, format!("`{}` does not name a domain", grant.url.0), help));
                }
                Ok(grant)
            }
        }
    }

    fn memory_grant(&self, given: Spanned<Form<String, syntax::MemoryGrant>>) -> Result<MemoryGrant, GraphError> {
        let span = given.span();
        let syntax::MemoryGrant { namespace, read_only, shared } = match given.into_inner() {
            Form::Text(namespace) => syntax::MemoryGrant { namespace, read_only: false, shared: false },
            Form::Table(grant) => grant,
        };
        let scoped = |segment: &str| segment.starts_with("{context.") && segment.ends_with('}');
        if namespace.split('/').any(|segment| segment.is_empty() || (segment.contains(['{', '}']) && !scoped(segment)))
        {
            let help = "write one such as \"notes\" or \"users/{context.user}\"";
            return Err(self.advise(span, format!("`{namespace}` is not a namespace"), help));
        }
        // A client chooses the rest of the context, and so could choose another team's namespace.
        let is_chosen = |segment: &str| scoped(segment) && segment != "{context.user}";
        let is_open = namespace == MemoryGrant::ALL || namespace.split('/').any(is_chosen);
        if shared && (is_open || UserMemory::overlaps(&namespace)) {
            let help = "share one such as \"faq\"; of the context, only `{context.user}` may be part of it";
            return Err(self.advise(span, format!("`{namespace}` cannot be shared between users"), help));
        }
        Ok(MemoryGrant { namespace, read_only, shared })
    }

    /// Whether each name is registered is checked when the graph is built, since only the program knows.
    fn capability_grants(&self, given: syntax::CapabilityGrants) -> Result<IndexMap<String, Json>, GraphError> {
        let names = match given.into_inner() {
            Form::Text(name) => vec![name],
            Form::List(names) => names,
            Form::Table(grants) => {
                let mut capabilities = IndexMap::new();
                for (name, settings) in grants {
                    let span = settings.span();
                    let settings = settings.into_inner().0;
                    if !settings.is_object() {
                        let help = format!("write `{name} = {{}}` for none, or remove the line to grant nothing");
                        return Err(self.advise(span, format!("the settings of `{name}` are not a table"), help));
                    }
                    capabilities.insert(name, settings.into());
                }
                return Ok(capabilities);
            }
        };
        Ok(names.into_iter().map(|name| (name, Json::empty_object())).collect())
    }

    pub(super) fn template(&self, text: Text) -> Result<Template, GraphError> {
        let span = text.span();
        let template = Template(text.into_inner());
        template.expand(|_| Some("value".to_owned())).map_err(|error| self.error(span, error.to_string()))?;
        Ok(template)
    }

    /// A URL with a variable in it can only be checked when it is used.
    pub(super) fn url(&self, span: Range<usize>, text: String) -> Result<Template, GraphError> {
        let is_web = Url::parse(&text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        if !text.contains("${") && (!is_web || text.contains('*')) {
            let help = "write one such as \"https://api.example.com/v1\"; a grant may also be \"https://*.example.com\" or \"*\"";
            return Err(self.advise(span, format!("`{text}` is not an http or https URL"), help));
        }
        self.template(Text::new(span, text))
    }
}
