//! Writing a JSON object from values of different types.

use serde::ser::{Serialize, SerializeMap, Serializer};

/// An object of any values that can be serialised.
macro_rules! object {
    ($($name:literal: $value:expr),* $(,)?) => {
        osier::Json::of(&$crate::wire::Object(())$(.with($name, &$value))*)
    };
}
pub(crate) use object;

/// Entries of different types, as nested tuples, so that they are written straight into one text.
pub struct Object<E>(pub E);

trait Entries {
    fn write<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error>;
}

impl Entries for () {
    fn write<M: SerializeMap>(&self, _: &mut M) -> Result<(), M::Error> {
        Ok(())
    }
}

impl<Earlier: Entries, V: Serialize> Entries for (Earlier, &str, V) {
    fn write<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error> {
        self.0.write(map).and_then(|()| map.serialize_entry(self.1, &self.2))
    }
}

impl<E> Object<E> {
    pub fn with<V>(self, name: &str, value: V) -> Object<(E, &str, V)> {
        Object((self.0, name, value))
    }
}

impl<E: Entries> Serialize for Object<E> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.0.write(&mut map).and_then(|()| map.end())
    }
}
