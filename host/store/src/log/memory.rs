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
        let sql = "INSERT INTO memory VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6)
                   ON CONFLICT (namespace, key) DO UPDATE SET expires = ?3, body = ?4, crc = ?5, updated = ?6";
        self.send(sql, values![namespace, key, expires, body, crc, self.now])?;

        let Some(embeddings) = &write.embeddings else { return self.send(DELETE_VECTORS, values![namespace, key]) };
        let dims = embeddings.vectors.first().map_or(0, Vec::len) as i64;
        let vectors = encode_vectors(&embeddings.vectors);
        let sql = "INSERT INTO memory_vectors VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
                   ON CONFLICT (namespace, key) DO UPDATE SET expires = ?3, model = ?4, dims = ?5, crc = ?6, vectors = ?7";
        let crc = crc32fast::hash(&vectors);
        self.send(sql, values![namespace, key, expires, &embeddings.model, dims, crc, &vectors[..]])
    }
}

const DELETE_VECTORS: &str = "DELETE FROM memory_vectors WHERE namespace = ? AND key = ?";
