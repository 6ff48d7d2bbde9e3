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
    /// An object, whose entries a value must have too.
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

    pub fn delete(&self, namespace: impl Namespace, key: &str) -> Result<()> {
        Pending::start("memory.delete", &json!({ "namespace": namespace, "key": key })).wait()
    }

    /// Looks in a namespace and in all below it.
    pub fn search<T: DeserializeOwned>(&self, namespace: impl Namespace, search: Search) -> Result<Vec<Item<T>>> {
        let Search { prefix, filter, limit, offset } = search;
        let request =
            json!({ "namespace": namespace, "prefix": prefix, "filter": filter, "limit": limit, "offset": offset });
        Pending::start("memory.search", &request).wait()
    }
}
