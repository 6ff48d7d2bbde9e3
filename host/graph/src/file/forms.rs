//! Wrappers for what a graph file holds: where a value stands, and the forms that it may take.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, Range};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A value with its place in the file. Unlike the type that it wraps, it has a schema.
#[derive(PartialEq, Eq, Hash, Deserialize)]
#[serde(transparent)]
pub struct Spanned<T>(toml::Spanned<T>);

impl<T> Spanned<T> {
    pub fn new(span: Range<usize>, value: T) -> Self {
        Self(toml::Spanned::new(span, value))
    }

    pub fn into_inner(self) -> T {
        self.0.into_inner()
    }
}

impl<T> Deref for Spanned<T> {
    type Target = toml::Spanned<T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T: JsonSchema> JsonSchema for Spanned<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

/// A value that may be written in more than one form. [`Never`] rules a form out.
///
/// An untagged enum would lose the spans inside it, and say only that no form matched.
pub enum Form<S, T, L = Never, B = Never> {
    Text(S),
    Table(T),
    List(L),
    Flag(B),
}

#[derive(JsonSchema)]
pub enum Never {}

impl<'de> Deserialize<'de> for Never {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(D::Error::custom("wrong type of value: names are a string or a list of strings, settings are a table"))
    }
}

impl<'de, S, T, L, B> Deserialize<'de> for Form<S, T, L, B>
where
    S: Deserialize<'de>,
    T: Deserialize<'de>,
    L: Deserialize<'de>,
    B: Deserialize<'de>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FormVisitor(PhantomData))
    }
}

struct FormVisitor<F>(PhantomData<F>);

impl<'de, S, T, L, B> Visitor<'de> for FormVisitor<Form<S, T, L, B>>
where
    S: Deserialize<'de>,
    T: Deserialize<'de>,
    L: Deserialize<'de>,
    B: Deserialize<'de>,
{
    type Value = Form<S, T, L, B>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, a list or a table")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        S::deserialize(serde::de::value::StrDeserializer::new(text)).map(Form::Text)
    }

    fn visit_bool<E: Error>(self, flag: bool) -> Result<Self::Value, E> {
        B::deserialize(serde::de::value::BoolDeserializer::new(flag)).map(Form::Flag)
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(table)).map(Form::Table)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        L::deserialize(SeqAccessDeserializer::new(list)).map(Form::List)
    }
}

impl<S: JsonSchema, T: JsonSchema, L: JsonSchema, B: JsonSchema> JsonSchema for Form<S, T, L, B> {
    fn schema_name() -> Cow<'static, str> {
        [S::schema_name(), T::schema_name(), L::schema_name(), B::schema_name()].join("_or_").into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut forms =
            Vec::from([S::json_schema, T::json_schema, L::json_schema, B::json_schema].map(|of| of(generator)));
        forms.retain(|form| *form != Never::json_schema(generator));
        json_schema!({"anyOf": forms})
    }
}
