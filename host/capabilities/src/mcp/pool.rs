//! The connections that an engine's tasks share. Each is made on first use, and again if it has died or hangs.

use std::sync::Arc;

use osier_graph::{Graph, McpProtocol};
use parking_lot::Mutex;

use super::connection::{Connection, within};
use super::error::McpError;
use super::grant::{Address, GrantedServer};
use crate::network::Network;

#[derive(Default)]
pub struct Pool {
    network: Arc<Network>,
    slots: Mutex<Vec<(ServerId, Arc<Slot>)>>,
}

/// Graphs that give a server the same name, address and protocol share its connection.
type ServerId = (String, Address, McpProtocol);
type Slot = tokio::sync::Mutex<Option<Arc<Connection>>>;

impl Pool {
    pub async fn connection(&self, server: &GrantedServer) -> Result<Arc<Connection>, McpError> {
        let slot = self.slot(server);
        let mut slot = within(server.settings.timeout, async { Ok::<_, McpError>(slot.lock().await) }).await?;
        if let Some(connection) = slot.clone()
            && connection.is_usable().await
        {
            return Ok(connection);
        }
        // The old one closes when the last call on it ends.
        *slot = None;
        let connection = Arc::new(Box::pin(Connection::open(server, &self.network)).await?);
        Ok(slot.insert(connection).clone())
    }

    pub fn close_replaced(&self, old: &Graph, new: &Graph) {
        let (old, new) = (servers_of(old), servers_of(new));
        self.slots.lock().retain(|(server, _)| !old.contains(server) || new.contains(server));
    }

    fn slot(&self, server: &GrantedServer) -> Arc<Slot> {
        let id = id_of(server);
        let mut slots = self.slots.lock();
        let found = slots.iter().find(|(known, _)| *known == id);
        found.map(|(_, slot)| slot.clone()).unwrap_or_else(|| {
            let slot = Arc::<Slot>::default();
            slots.push((id, slot.clone()));
            slot
        })
    }
}

fn id_of(server: &GrantedServer) -> ServerId {
    (server.name.clone(), server.address.clone(), server.settings.protocol)
}

/// Leaves out a server whose variables are not set, since that has no connection.
fn servers_of(top: &Graph) -> Vec<ServerId> {
    let mut servers = Vec::new();
    for graph in top.with_subgraphs() {
        for (name, settings) in &graph.mcp {
            if let Ok(server) = GrantedServer::new(name, Some(settings), &graph.host_variables) {
                servers.push(id_of(&server));
            }
        }
    }
    servers
}
