//! The one connection that a process writes through. Its locks show that the process lives, and what role it has.

use std::sync::Arc;

use osier_graph::{Failure, FailureKind};
use parking_lot::Mutex;

use crate::engine::{Connection, Engine, Fault, Owner, Role, Trouble, random};

pub(crate) struct Session {
    pub owner: Owner,
    engine: Arc<dyn Engine>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    connection: Option<Box<dyn Connection>>,
    role: Option<Role>,
}

impl Session {
    pub fn new(engine: Arc<dyn Engine>) -> Self {
        Self { owner: Owner(random()), engine, state: Mutex::default() }
    }

    /// Runs `work`, and rolls back what it leaves open if it fails. A lost connection is first made anew, with its locks.
    pub fn with<T>(&self, work: impl FnOnce(&(dyn Connection + 'static)) -> Result<T, Fault>) -> Result<T, Fault> {
        let mut state = self.state.lock();
        let connection = state.connect(self)?;
        let outcome = work(connection);
        if let Err(fault) = &outcome
            && (fault.kind == Trouble::ConnectionLost || connection.roll_back().is_err())
        {
            state.connection = None;
        }
        outcome
    }

    pub fn take_role(&self, role: Role) -> Result<(), Failure> {
        let mut state = self.state.lock();
        if state.role.is_some() || !state.connect(self)?.set_role(Some(role))? {
            return Err(self.taken());
        }
        state.role = Some(role);
        Ok(())
    }

    pub fn resign(&self) {
        let mut state = self.state.lock();
        state.role = None;
        state.connection.take_if(|connection| connection.set_role(None).is_err());
    }

    fn taken(&self) -> Failure {
        let store = self.engine.name();
        FailureKind::Busy
            .because(format!("another server is using the store {store}; stop it, or choose another store"))
    }
}

impl State {
    fn connect(&mut self, session: &Session) -> Result<&(dyn Connection + 'static), Fault> {
        let connection = match self.connection.take().filter(|connection| !connection.is_lost()) {
            Some(connection) => connection,
            None => {
                let connection = session.engine.writer(session.owner)?;
                if self.role.is_some() && !connection.set_role(self.role)? {
                    return Err(Fault::new(Trouble::Unreachable, session.taken().message));
                }
                connection
            }
        };
        Ok(&**self.connection.insert(connection))
    }
}
