//! Embedding values and queries with the model of a graph's `[memory.index]`.

use std::sync::Arc;

use osier_graph::{Embeddings, Failure, HostVariables, MemoryIndex, Usage};
use osier_sandbox::capability::TaskContext;

use super::client::{Embedded, EmbeddingClient};
use crate::chat::Endpoint;
use crate::network::Network;

/// Embeds for callers that are no task, such as a server's clients.
#[derive(Default)]
pub struct MemoryEmbedder(Arc<Network>);

/// The model of an index, ready to be called.
pub struct IndexEndpoint {
    endpoint: Endpoint,
    dims: Option<usize>,
}

impl MemoryEmbedder {
    pub async fn embed(
        &self,
        index: &MemoryIndex,
        variables: &HostVariables,
        texts: &[String],
    ) -> Result<Embeddings, Failure> {
        let (embeddings, _) = IndexEndpoint::new(index, variables)?.embed(&self.0, None, texts).await?;
        Ok(embeddings)
    }
}

impl IndexEndpoint {
    pub fn new(index: &MemoryIndex, variables: &HostVariables) -> Result<Self, Failure> {
        Ok(Self { endpoint: Endpoint::new(&index.model_name, &index.model, variables)?, dims: index.dims })
    }

    pub async fn embed(
        &self,
        network: &Network,
        task: Option<&TaskContext>,
        texts: &[String],
    ) -> Result<(Embeddings, Option<Usage>), Failure> {
        let endpoint = &self.endpoint;
        let Embedded { vectors, usage } = EmbeddingClient { network, endpoint, task }.embed(texts, None).await?;
        if let (Some(dims), Some(given)) = (self.dims, vectors.first().map(Vec::len))
            && given != dims
        {
            return Err(endpoint.failure(&format!("gives {given} dimensions, and `memory.index.dims` is {dims}")));
        }
        Ok((Embeddings { model: endpoint.model.clone(), vectors }, usage))
    }
}
