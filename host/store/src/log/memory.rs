//! The statements that write the memory that threads share.

use osier_graph::MemoryWrite;

use super::Commit;
use crate::backend::{StoreError, encode, values};
use crate::vectors::encode_vectors;

impl Commit<'_> {
    /// A value and its vectors are always written, and deleted, together.
    pub(super) fn remember(&self, write: &MemoryWrite) -> Result<(), StoreError> {
        let namespace = write.namespace.as_bytes();
        let key = write.key.as_bytes();
        let Some(value) = &write.value else {
            self.send("DELETE FROM memory WHERE namespace = ? AND key = ?", values![namespace, key])?;
            return self.send(DELETE_VECTORS, values![namespace, key]);
        };
        let (body, crc) = encode(value)?;
        let expires = self.expiry(write.ttl);
        let sql = "INSERT INTO memory VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6, NULL) ON CONFLICT (namespace, key)
                   DO UPDATE SET expires = ?3, body = ?4, crc = ?5, updated = ?6, refreshed_ttl = NULL";
        self.send(sql, values![namespace, key, expires, body, crc, self.now])?;

        let Some(embeddings) = &write.embeddings else { return self.send(DELETE_VECTORS, values![namespace, key]) };
        let dims = embeddings.vectors.first().map_or(0, Vec::len) as i64;
        let vectors = encode_vectors(&embeddings.vectors);
        let sql = "INSERT INTO memory_vectors VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
                   ON CONFLICT (namespace, key) DO UPDATE SET expires = ?3, model = ?4, dims = ?5, crc = ?6, vectors = ?7";
        let crc = crc32fast::hash(&vectors);
        self.send(sql, values![namespace, key, expires, &embeddings.model, dims, crc, &vectors[..]])
    }

    /// Starts a value's TTL again, if it has one and has not expired.
    pub(super) fn refresh_memory(&self, namespace: &str, key: &str) -> Result<(), StoreError> {
        let (namespace, key) = (namespace.as_bytes(), key.as_bytes());
        let ttl = "coalesce(refreshed_ttl, expires - updated)";
        // A TTL that reaches the end of time is left alone, since adding to it would overflow.
        let sql = format!(
            "UPDATE memory SET refreshed_ttl = {ttl}, expires = ?3 + {ttl}
             WHERE namespace = ?1 AND key = ?2 AND expires > ?3 AND expires < ?4"
        );
        self.send(&sql, values![namespace, key, self.now, i64::MAX / 2])?;
        let sql = "UPDATE memory_vectors SET expires = (SELECT expires FROM memory WHERE namespace = ?1 AND key = ?2)
                   WHERE namespace = ?1 AND key = ?2 AND expires > ?3";
        self.send(sql, values![namespace, key, self.now])
    }
}

const DELETE_VECTORS: &str = "DELETE FROM memory_vectors WHERE namespace = ? AND key = ?";
