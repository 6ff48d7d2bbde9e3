//! Checking a node's `allow` table, and the `[models]` that it names.

use std::ops::Range;

use indexmap::IndexMap;

use super::forms::Form;
use super::syntax::{self, Text};
use super::{Checker, GraphError};
use crate::{Grants, HttpGrant, Json, MemoryGrant, Model, Template};

impl Checker<'_, '_> {
    pub(super) fn grants(&self, allow: syntax::Allow, trusted: bool) -> Result<Grants, GraphError> {
        let mut grants = Grants { context: trusted || allow.context, ..Grants::default() };
        for grant in allow.http {
            let span = grant.span();
            let grant = match grant.into_inner() {
                Form::Text(url) => syntax::HttpGrant { url, ..Default::default() },
                Form::Table(grant) => grant,
            };
            let headers = grant.headers.into_iter().map(|(name, value)| Ok((name, self.template(value)?)));
            grants.http.push(HttpGrant {
                url: self.url(span, grant.url)?,
                headers: headers.collect::<Result<_, _>>()?,
                private: grant.private,
                idempotent: grant.idempotent,
            });
        }
        for name in allow.models {
            let model = self.models.get(name.get_ref());
            let model = model.ok_or_else(|| self.unknown("model", &name, self.models.keys().map(String::as_str)))?;
            grants.models.insert(name.into_inner(), model.clone());
        }
        for grant in allow.memory {
            let span = grant.span();
            let syntax::MemoryGrant { namespace, read_only } = match grant.into_inner() {
                Form::Text(namespace) => syntax::MemoryGrant { namespace, read_only: false },
                Form::Table(grant) => grant,
            };
            let scoped = |segment: &str| segment.starts_with("{context.") && segment.ends_with('}');
            if namespace
                .split('/')
                .any(|segment| segment.is_empty() || (segment.contains(['{', '}']) && !scoped(segment)))
            {
                let help = "write one such as \"notes\" or \"users/{context.user}\"";
                return Err(self.advise(span, format!("`{namespace}` is not a namespace"), help));
            }
            grants.memory.push(MemoryGrant { namespace, read_only });
        }
        if let Some(capabilities) = allow.capabilities {
            grants.capabilities = self.capability_grants(capabilities)?;
        }
        if allow.rewrite.is_some() {
            let keys = self.key_set(allow.rewrite)?;
            grants.rewrite =
                keys.members.ones().filter_map(|index| Some(self.keys.get_index(index)?.0.to_string())).collect();
        }
        Ok(grants)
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

    pub(super) fn model(&self, model: syntax::Model) -> Result<Model, GraphError> {
        Ok(Model {
            url: self.url(model.url.span(), model.url.into_inner())?,
            model: self.template(model.model)?,
            key: model.key.map(|key| self.template(key)).transpose()?,
        })
    }

    fn template(&self, text: Text) -> Result<Template, GraphError> {
        let span = text.span();
        let template = Template(text.into_inner());
        template.expand(|_| Some("value".to_owned())).map_err(|error| self.error(span, error.to_string()))?;
        Ok(template)
    }

    /// A URL with a variable in it can only be checked when it is used.
    fn url(&self, span: Range<usize>, text: String) -> Result<Template, GraphError> {
        let is_web = url::Url::parse(&text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        if !text.contains("${") && (!is_web || text.contains('*')) {
            let help = "write one such as \"https://api.example.com/v1\", without wildcards";
            return Err(self.advise(span, format!("`{text}` is not an http or https URL"), help));
        }
        self.template(Text::new(span, text))
    }
}
