use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Pending, Result, Value, json, to_value};

/// Values shared across threads, each under a namespace and a key.
pub struct Memory(pub(crate) ());

/// A namespace: text such as `"users/ada"`, or segments such as `["users", name]`.
pub trait Namespace: Serialize {}

impl Namespace for str {}
impl Namespace for String {}
impl<S: AsRef<str> + Serialize> Namespace for [S] {}
impl<S: AsRef<str> + Serialize> Namespace for Vec<S> {}
impl<S: AsRef<str>, const N: usize> Namespace for [S; N] where Self: Serialize {}
impl<T: Namespace + ?Sized> Namespace for &T {}

/// What [`Memory::search`] looks for. The default is everything, up to the host's default limit.
#[derive(Clone, Debug, Default)]
pub struct Search {
    /// What keys must begin with.
    pub prefix: String,
    /// An object, whose entries a value must have too. An entry may be a condition, such as `{"$gte": 4}`.
    pub filter: Option<Value>,
    pub limit: Option<u32>,
    pub offset: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item<T = Value> {
    pub namespace: String,
    pub key: String,
    pub value: T,
}

/// A result of [`Memory::search_by_meaning`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScoredItem<T = Value> {
    pub namespace: String,
    pub key: String,
    pub value: T,
    /// The cosine similarity to the query, or `None` if the item is not indexed.
    pub score: Option<f64>,
}

impl Memory {
    pub fn get<T: DeserializeOwned>(&self, namespace: impl Namespace, key: &str) -> Result<Option<T>> {
        Pending::start("memory.get", &json!({ "namespace": namespace, "key": key })).wait()
    }

    pub fn put(&self, namespace: impl Namespace, key: &str, value: impl Serialize) -> Result<()> {
        self.put_for(namespace, key, value, None)
    }

    /// As [`put`](Self::put), for a value that expires after `ttl`.
    pub fn put_for(
        &self,
        namespace: impl Namespace,
        key: &str,
        value: impl Serialize,
        ttl: impl Into<Option<Duration>>,
    ) -> Result<()> {
        let ttl = ttl.into().map(|ttl| ttl.as_secs_f64());
        let request = json!({ "namespace": namespace, "key": key, "value": to_value(&value)?, "ttl": ttl });
        Pending::start("memory.put", &request).wait()
    }

    /// As [`put_for`](Self::put_for), with the fields that a search by meaning looks at. With none, it is not indexed.
    pub fn put_indexed(
        &self,
        namespace: impl Namespace,
        key: &str,
        value: impl Serialize,
        ttl: impl Into<Option<Duration>>,
        fields: &[&str],
    ) -> Result<()> {
        let ttl = ttl.into().map(|ttl| ttl.as_secs_f64());
        let index = if fields.is_empty() { json!(false) } else { json!(fields) };
        let value = to_value(&value)?;
        let request = json!({ "namespace": namespace, "key": key, "value": value, "ttl": ttl, "index": index });
        Pending::start("memory.put", &request).wait()
    }

    pub fn delete(&self, namespace: impl Namespace, key: &str) -> Result<()> {
        Pending::start("memory.delete", &json!({ "namespace": namespace, "key": key })).wait()
    }

    /// Looks in a namespace and in all below it.
    pub fn search<T: DeserializeOwned>(&self, namespace: impl Namespace, search: Search) -> Result<Vec<Item<T>>> {
        Pending::start("memory.search", &search.request(namespace)).wait()
    }

    /// As [`search`](Self::search), with the items nearest in meaning to `query` first. Needs `[memory.index]`.
    pub fn search_by_meaning<T: DeserializeOwned>(
        &self,
        namespace: impl Namespace,
        query: &str,
        search: Search,
    ) -> Result<Vec<ScoredItem<T>>> {
        let mut request = search.request(namespace);
        request["query"] = query.into();
        Pending::start("memory.search", &request).wait()
    }
}

impl Search {
    fn request(self, namespace: impl Namespace) -> Value {
        let Self { prefix, filter, limit, offset } = self;
        json!({ "namespace": namespace, "prefix": prefix, "filter": filter, "limit": limit, "offset": offset })
    }
}
