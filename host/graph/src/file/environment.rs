//! Checking `env` and `allow.files`, and making each node's [`Environment`] of them.

use std::collections::{BTreeMap, HashMap};
use std::path::{Component, Path};
use std::sync::Arc;

use indexmap::IndexMap;

use super::forms::Form;
use super::syntax::{self, Text};
use super::{Checker, GraphError};
use crate::{Body, ByName, Environment, Function, GrantedFiles, Grants, Node, Source, Template, placeholder};

impl Checker<'_, '_> {
    /// Refuses an `env_file` that would be bundled as a Python package's data, where nodes could read it.
    pub(super) fn check_env_file(&self, written: &Text) -> Result<(), GraphError> {
        let file = Path::new(written.get_ref());
        let is_hidden = |part| matches!(part, Component::Normal(name) if name.as_encoded_bytes().starts_with(b"."));
        if file.components().any(is_hidden) || file.extension().is_some_and(|it| it == "env") {
            return Ok(());
        }
        // Neither the graph's own folder nor one above it has data that is bundled.
        let mut folders = file.ancestors().skip(1).filter(|folder| folder.file_name().is_some());
        let is_package = |folder: &&Path| self.loader.files.exists(&self.beside(".").join(folder).join("__init__.py"));
        folders.find(is_package).map_or(Ok(()), |package| {
            let problem =
                format!("`env_file` is inside the Python package `{}`, where nodes could read it", package.display());
            Err(self.advise(written.span(), problem, "move it, or give it a name that ends in `.env`"))
        })
    }

    /// Notes the variables that are named in `secrets` or in a model's `key` or `headers`.
    pub(super) fn add_secret_names<'s>(
        &mut self,
        allows: impl Iterator<Item = &'s syntax::Allow>,
        models: &IndexMap<String, syntax::Model>,
    ) {
        for grant in allows.flat_map(|allow| allow.http.iter().flatten()) {
            if let Form::Table(grant) = grant.get_ref() {
                self.secret_names.extend(grant.secrets.iter().map(|name| name.get_ref().clone()));
            }
        }
        for key in models.values().flat_map(|model| model.key.iter().chain(model.headers.values())) {
            self.secret_names.extend(Template(key.get_ref().clone()).variables().map(|(name, _)| name.to_owned()));
        }
    }

    /// `inherited`, with the entries of an `env` table over it.
    pub(super) fn env(
        &self,
        given: IndexMap<Text, Text>,
        inherited: &IndexMap<String, Template>,
    ) -> Result<IndexMap<String, Template>, GraphError> {
        let mut env = inherited.clone();
        for (name, value) in given {
            env.insert(self.variable_name(name)?, self.template(value)?);
        }
        Ok(env)
    }

    pub(super) fn variable_name(&self, name: Text) -> Result<String, GraphError> {
        let text = name.get_ref();
        if text.is_empty() || !text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_') {
            let help = "write the name alone, in letters, digits and `_`, such as \"OPENAI_API_KEY\"";
            return Err(self.advise(name.span(), format!("{text:?} cannot name an environment variable"), help));
        }
        Ok(name.into_inner())
    }

    /// Reads an entry of `allow.files`, and returns its path with no `.` and no `/` at the end.
    pub(super) fn file_grant(&mut self, given: &Text) -> Result<String, GraphError> {
        let mut segments = Vec::new();
        for component in Path::new(given.get_ref()).components() {
            match component {
                Component::Normal(segment) => segments.extend(segment.to_str()),
                Component::CurDir => {}
                _ => {
                    let message = format!("`{}` is outside the graph's folder", given.get_ref());
                    return Err(self.advise(given.span(), message, "give a relative path without `..`"));
                }
            }
        }
        let path = segments.join("/");
        if !self.granted_files.contains_key(&path) {
            let files = self.loader.files.granted(self.path, &path, &self.loader.env_file).unwrap_or_else(|error| {
                let message = format!("`{}` cannot be granted: {error}", given.get_ref());
                self.unreadable_grant.get_or_insert((given.span(), message));
                Arc::default()
            });
            self.granted_files.insert(path.clone(), files);
        }
        Ok(path)
    }

    /// What a task sees, given its `env` and its other grants.
    pub(super) fn environment(&self, grants: &Grants) -> Environment {
        let mut variables = self.placeholders(grants);
        variables.extend(self.expanded(&grants.env));
        let files = match &grants.files[..] {
            [only] => self.granted_files[only].clone(),
            several => {
                let all = several.iter().flat_map(|path| GrantedFiles::clone(&self.granted_files[path]));
                Arc::new(all.collect())
            }
        };
        Environment::new(variables, files)
    }

    /// Sets what the top level of each function's script sees.
    ///
    /// That is the node's own environment, with the placeholders of all the nodes that use the script with the same
    /// trust. So a script can make its clients at its top level although only some of its nodes may use them.
    pub(super) fn set_top_level_environments(&mut self, nodes: &mut ByName<Node>) {
        let group = |function: &Function| (function.source.clone(), function.trusted);
        let mut shared: HashMap<(Source, bool), BTreeMap<String, String>> = HashMap::new();
        if let Some(describer) = &self.describer {
            shared.insert(group(&describer.from), describer.placeholders.clone());
        }
        for node in nodes.values() {
            if let Some(function) = node.function() {
                shared.entry(group(function)).or_default().extend(self.placeholders(&node.grants));
            }
        }
        let set = |function: &mut Function, own: &Environment| {
            let mut variables = shared.get(&group(function)).cloned().unwrap_or_default();
            variables.extend(own.variables().clone());
            function.top_level = Arc::new(Environment::new(variables, own.files().clone()));
        };
        for node in nodes.values_mut() {
            if let Body::Plugin(function) = &mut node.body {
                set(function, &node.grants.environment);
            }
            if let Some(router) = &mut node.router {
                set(router, &node.grants.environment);
            }
        }
        let of_trusted = self.environment(&self.default_grants);
        let of_untrusted = Environment::new(self.expanded(&self.default_grants.env), Arc::default());
        for reducer in self.keys.values_mut().filter_map(|key| key.custom.as_mut()) {
            set(reducer, if reducer.trusted { &of_trusted } else { &of_untrusted });
        }
    }

    /// An entry that uses an unset variable is itself unset. A secret gives its placeholder.
    fn expanded(&self, env: &IndexMap<String, Template>) -> BTreeMap<String, String> {
        let host = &self.loader.variables;
        let lookup = |name: &str| {
            let value = host.get(name)?;
            Some(if self.secret_names.contains(name) { placeholder(name) } else { value })
        };
        env.iter().filter_map(|(name, value)| Some((name.clone(), value.expand(lookup).ok()?))).collect()
    }

    /// For each secret that `grants` can send and that the host has.
    pub(super) fn placeholders(&self, grants: &Grants) -> BTreeMap<String, String> {
        let secrets = grants.http.iter().flat_map(|grant| grant.secrets.iter().map(String::as_str));
        let keys = grants.models.values().flat_map(|model| model.key.iter().chain(model.headers.values()));
        let keys = keys.flat_map(Template::variables);
        let set = secrets.chain(keys.map(|(name, _)| name)).filter(|name| self.loader.variables.get(name).is_some());
        set.map(|name| (name.to_owned(), placeholder(name))).collect()
    }
}
