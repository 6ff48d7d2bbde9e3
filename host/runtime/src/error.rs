//! Why a call could not be carried out.

use osier_graph::{Failure, GraphError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The graph file, or a plugin that it names, is invalid. A [`miette::Diagnostic`] that shows the line.
    #[error(transparent)]
    Graph(#[from] GraphError),
    #[error(transparent)]
    Failed(#[from] Failure),
}

impl Error {
    /// The error as a kind and a message.
    pub fn failure(&self) -> Failure {
        match self {
            Self::Graph(error) => error.into(),
            Self::Failed(failure) => failure.clone(),
        }
    }
}
