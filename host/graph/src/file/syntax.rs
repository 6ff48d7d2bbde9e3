//! The graph file as it is written, before any name is resolved.

use std::fmt;
use std::marker::PhantomData;
use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::time::Duration;

use indexmap::IndexMap;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use crate::{Budget, Pause, Schedule};

pub type Text = Spanned<String>;
/// One name or a list of them.
pub type Names = Spanned<Form<String, Never, Vec<Text>>>;
/// A name, or a list of names or of route entries.
pub type Start = Spanned<Form<String, Never, Vec<Spanned<Form<String, Arm>>>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub name: Option<String>,
    #[serde(rename = "description")]
    pub _description: Option<String>,
    pub start: Start,
    #[serde(default)]
    pub state: IndexMap<Text, Spanned<Form<String, Key>>>,
    pub nodes: IndexMap<Text, Node>,
    #[serde(default)]
    pub models: IndexMap<String, Model>,
    pub input: Option<Names>,
    pub output: Option<Names>,
    pub max_steps: Option<NonZeroU64>,
    pub max_concurrency: Option<NonZeroUsize>,
    #[serde(default)]
    pub budget: Budget,
    #[serde(default)]
    pub fail_fast: bool,
    #[serde(default)]
    pub schedule: Schedule,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Key {
    pub reducer: Option<Text>,
    pub default: Option<Spanned<toml::Value>>,
    pub schema: Option<Spanned<toml::Value>>,
    pub scope: KeyScope,
    pub allow_repeats: bool,
    pub renamed_from: Option<Text>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyScope {
    #[default]
    Thread,
    Run,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub run: Text,
    pub reads: Option<Names>,
    pub writes: Option<Names>,
    pub next: Option<Names>,
    pub route: Option<Spanned<Vec<Spanned<Arm>>>>,
    pub goto: Option<Names>,
    pub tools: Option<Names>,
    pub tool: Option<Spanned<Tool>>,
    pub join: Option<bool>,
    pub pause: Option<Pause>,
    pub retry: Option<Retry>,
    pub on_error: Option<Text>,
    pub cache: Option<Spanned<Form<Never, Cache, Never, bool>>>,
    pub config: Option<Spanned<toml::Value>>,
    pub allow: Option<Spanned<Allow>>,
    pub limits: Option<Spanned<Limits>>,
    pub renamed_from: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arm {
    pub when: Option<Text>,
    pub to: Names,
    pub each: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    pub description: String,
    pub schema: Option<Spanned<toml::Value>>,
    #[serde(default)]
    pub approve: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    pub attempts: NonZeroU32,
    pub backoff: Option<Time>,
    pub max_backoff: Option<Time>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cache {
    pub ttl: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Allow {
    pub http: Vec<Spanned<Form<String, HttpGrant>>>,
    pub models: Vec<Text>,
    pub memory: Vec<Spanned<Form<String, MemoryGrant>>>,
    pub context: bool,
    pub rewrite: Option<Names>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct HttpGrant {
    pub url: String,
    pub headers: IndexMap<String, Text>,
    pub private: bool,
    pub idempotent: bool,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct MemoryGrant {
    pub namespace: String,
    pub read_only: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub url: Text,
    pub model: Text,
    pub key: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub memory: Option<Size>,
    pub cpu: Option<Time>,
    pub timeout: Option<Time>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Time(pub Duration);

impl TryFrom<toml::Value> for Time {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
        let time = value.as_str().and_then(|text| humantime::parse_duration(text).ok()).filter(|time| *time <= CENTURY);
        time.map(Self).ok_or_else(|| format!("{value} is not a duration such as \"500ms\", \"2s\" or \"10m\""))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Size(pub u64);

impl TryFrom<toml::Value> for Size {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let size = value.as_str().and_then(|text| text.parse::<bytesize::ByteSize>().ok());
        size.map(|size| Self(size.as_u64())).ok_or_else(|| format!("{value} is not a size such as \"64MiB\""))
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

pub fn listed(names: Names) -> Vec<Text> {
    let span = names.span();
    match names.into_inner() {
        Form::Text(name) => vec![Spanned::new(span, name)],
        Form::List(names) => names,
    }
}
