//! The one connection that a process writes through.
//!
//! Its locks show other processes that this one is alive, and what role it has. So when it is lost, it is made again
//! with the same locks.

use std::sync::Arc;

use osier_graph::{Failure, FailureKind};
use parking_lot::Mutex;

use crate::backend::{Backend, Connection, Owner, Role, StoreError, StoreErrorKind, random};
use crate::health::Health;

pub(crate) struct WriteConnection {
    pub owner: Owner,
    pub health: Health,
    backend: Arc<dyn Backend>,
    state: Mutex<ConnectionState>,
}

#[derive(Default)]
struct ConnectionState {
    /// `None` until it is needed, and after it has been lost.
    connection: Option<Box<dyn Connection>>,
    role: Option<Role>,
}

impl WriteConnection {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self { owner: Owner(random()), health: Health::new(), backend, state: Mutex::default() }
    }

    /// Runs `work` with the connection to itself. If it fails, the transaction that it left open is rolled back.
    pub fn with<T>(
        &self,
        work: impl FnOnce(&(dyn Connection + 'static)) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut state = self.state.lock();
        let connection = self.connect(&mut state)?;
        let outcome = work(connection);
        if let Err(error) = &outcome
            && (error.kind == StoreErrorKind::ConnectionLost || connection.roll_back().is_err())
        {
            state.connection = None;
        }
        outcome
    }

    pub fn take_role(&self, role: Role) -> Result<(), Failure> {
        let mut state = self.state.lock();
        if state.role.is_some() || !self.connect(&mut state)?.set_role(Some(role))? {
            return Err(self.role_is_taken());
        }
        state.role = Some(role);
        Ok(())
    }

    pub fn give_up_role(&self) {
        let mut state = self.state.lock();
        state.role = None;
        if let Some(connection) = &state.connection
            && let Err(error) = connection.set_role(None)
        {
            tracing::debug!("closing the connection to release its locks: {}", error.failure.message);
            state.connection = None;
        }
    }

    fn connect<'a>(&self, state: &'a mut ConnectionState) -> Result<&'a (dyn Connection + 'static), StoreError> {
        // A lost connection is dropped first, since the new one must wait for its locks.
        let connection = match state.connection.take().filter(|connection| !connection.is_lost()) {
            Some(connection) => connection,
            None => {
                let connection = self.backend.writer(self.owner)?;
                if state.role.is_some() && !connection.set_role(state.role)? {
                    return Err(StoreError::new(StoreErrorKind::Unreachable, self.role_is_taken().message));
                }
                connection
            }
        };
        Ok(&**state.connection.insert(connection))
    }

    fn role_is_taken(&self) -> Failure {
        let store = self.backend.name();
        FailureKind::Busy
            .because(format!("another server is using the store {store}; stop it, or choose another store"))
    }
}
