//! Whose work something is, for sharing a host fairly.

use crate::Name;

/// A graph, and the user whose run it is. Shares are equal between graphs, and then between the users of each graph.
///
/// A subgraph's tasks belong to the top graph. The default is the host's own work, such as loading a plugin.
#[derive(Clone, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Tenant {
    pub graph: Name,
    /// Runs that name no user count as one user.
    pub user: Option<Name>,
}

impl Tenant {
    pub fn new(graph: &str, user: Option<&str>) -> Self {
        Self { graph: graph.into(), user: user.map(Name::from) }
    }
}
