//! Checking `[models]`.

use indexmap::IndexMap;

use super::syntax::{self, Text};
use super::{Checker, GraphError};
use crate::{Model, RateLimit};

/// The fields of a request that say what is asked, and so have no default.
const NOT_OPTIONS: [&str; 3] = ["messages", "model", "schema"];

impl Checker<'_, '_> {
    pub(super) fn add_models(&mut self, models: IndexMap<String, syntax::Model>) -> Result<(), GraphError> {
        let mut fallback_names = IndexMap::new();
        for (name, mut model) in models {
            fallback_names.insert(name.clone(), model.fallback.take().map(syntax::listed).unwrap_or_default());
            let model = self.model(model)?;
            self.models.insert(name, model);
        }
        for name in fallback_names.keys() {
            if let Some(own) = fallback_names[name].iter().find(|fallback| fallback.get_ref() == name) {
                return Err(self.advise(own.span(), format!("`{name}` falls back on itself"), "name another model"));
            }
            let mut found = IndexMap::from([(name.clone(), Model::default())]);
            self.collect_fallbacks(name, &fallback_names, &mut found)?;
            self.models[name].fallback = found.split_off(1);
        }
        Ok(())
    }

    /// Adds the fallbacks of `name` to `found`, each followed by its own.
    fn collect_fallbacks(
        &self,
        name: &str,
        fallback_names: &IndexMap<String, Vec<Text>>,
        found: &mut IndexMap<String, Model>,
    ) -> Result<(), GraphError> {
        let Some(names) = fallback_names.get(name) else {
            // The model is a parent graph's, and its list is already whole.
            for (name, model) in &self.models[name].fallback {
                found.entry(name.clone()).or_insert_with(|| model.clone());
            }
            return Ok(());
        };
        for name in names {
            let Some(model) = self.models.get(name.get_ref()) else {
                return Err(self.unknown("model", name, self.models.keys().map(String::as_str)));
            };
            if !found.contains_key(name.get_ref()) {
                found.insert(name.get_ref().clone(), Model { fallback: IndexMap::new(), ..model.clone() });
                self.collect_fallbacks(name.get_ref(), fallback_names, found)?;
            }
        }
        Ok(())
    }

    fn model(&self, model: syntax::Model) -> Result<Model, GraphError> {
        let mut options = IndexMap::new();
        for (name, value) in model.options {
            if NOT_OPTIONS.contains(&name.get_ref().as_str()) {
                let message = format!("`{}` cannot have a default", name.get_ref());
                return Err(self.advise(name.span(), message, "give it in the request"));
            }
            options.insert(name.into_inner(), value.0.into());
        }
        let headers = model.headers.into_iter().map(|(name, value)| Ok((name, self.template(value)?)));
        Ok(Model {
            api: model.api,
            url: self.url(model.url.span(), model.url.into_inner())?,
            model: self.template(model.model)?,
            key: model.key.map(|key| self.template(key)).transpose()?,
            headers: headers.collect::<Result<_, GraphError>>()?,
            options,
            rate_limit: model.rate_limit.map(|limit| RateLimit { requests: limit.requests, per: limit.per.0 }),
            fallback: IndexMap::new(),
        })
    }
}
