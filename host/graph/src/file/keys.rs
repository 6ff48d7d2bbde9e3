//! Checking `[state]`, and the lists that name its keys.

use fixedbitset::FixedBitSet;

use super::forms::{Form, Spanned};
use super::syntax::{self, Names, Text, listed};
use super::values::ReducerName;
use super::{Checker, GraphError};
use crate::state::{Reducer, Schema, check_default};
use crate::{ByName, Digest, Json, Key, KeyScope, KeySet};

impl Checker<'_, '_> {
    pub(super) fn key(&self, key: Spanned<Form<ReducerName, syntax::Key>>) -> Result<Key, GraphError> {
        let span = key.span();
        let key = match key.into_inner() {
            Form::Text(reducer) => {
                syntax::Key { reducer: Some(Spanned::new(span.clone(), reducer)), ..Default::default() }
            }
            Form::Table(key) => key,
        };
        let Some(name) = key.reducer.map(|name| Text::new(name.span(), name.into_inner().0)) else {
            return Err(self.advise(span, "this key names no reducer", "add one, such as `reducer = \"replace\"`"));
        };
        let (reducer, custom) = match Reducer::BUILT_IN.iter().find(|(known, _)| known == name.get_ref()) {
            Some((_, reducer)) => (*reducer, None),
            None if name.get_ref().contains(ReducerName::PATH_MARKS) => {
                (Reducer::Custom, Some(self.function_with_trust(&name, key.trusted.as_ref())?))
            }
            None => return Err(self.unknown("reducer", &name, Reducer::BUILT_IN.map(|(known, _)| known))),
        };
        if let Some(trusted) = key.trusted.filter(|_| custom.is_none()) {
            return Err(self.error(trusted.span(), "`trusted` is only for a key with a custom reducer"));
        }
        let schema = key.schema.map(|schema| {
            let span = schema.span();
            Schema::new(schema.into_inner().0).map_err(|why| self.error(span, format!("invalid schema: {why}")))
        });
        let schema = schema.transpose()?;
        if let Some(default) = key.default.as_ref().filter(|_| key.scope == KeyScope::Step) {
            return Err(
                self.error(default.span(), "a key whose scope is a step has no default: it is unset until written")
            );
        }
        let default = key.default.map(|default| {
            let span = default.span();
            let value = Json::from(default.into_inner().0);
            check_default(reducer, schema.as_ref(), &value)
                .map_err(|why| self.error(span, format!("this default does not suit the key: {why}")))?;
            Ok(value)
        });
        Ok(Key {
            reducer,
            custom,
            initial: default.transpose()?.or_else(|| reducer.start()).filter(|_| key.scope != KeyScope::Step),
            schema,
            scope: key.scope,
            allow_repeats: key.allow_repeats,
            renamed_from: key.renamed_from.map(|old| old.into_inner().into()),
        })
    }

    pub(super) fn key_set(&self, names: Option<Names>) -> Result<KeySet, GraphError> {
        let mut members = FixedBitSet::with_capacity(self.keys.len());
        let Some(names) = names else {
            members.insert_range(..);
            return Ok(KeySet { members, stated: false });
        };
        for name in listed(names) {
            let index = self.keys.get_index_of(name.get_ref().as_str());
            members.insert(index.ok_or_else(|| self.unknown("state key", &name, self.keys.keys().map(|key| &**key)))?);
        }
        Ok(KeySet { members, stated: true })
    }
}

pub(super) fn schemas_digest(keys: &ByName<Key>) -> Option<Digest> {
    let schemas = Vec::from_iter(keys.iter().filter_map(|(name, key)| Some((name, &key.schema.as_ref()?.json))));
    (!schemas.is_empty()).then(|| Digest::of(Json::of(&schemas).text()))
}
