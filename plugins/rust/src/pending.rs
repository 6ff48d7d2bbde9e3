use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::host_error;
use crate::value::{decode, encode};
use crate::{Result, host};

/// A call that is under way. Start several before waiting for any, and they overlap.
#[must_use = "a call's reply, or its error, comes from `wait`"]
pub struct Pending<T> {
    call: Result<host::Call>,
    reply: PhantomData<T>,
}

impl<T: DeserializeOwned> Pending<T> {
    pub(crate) fn start(capability: &str, request: &impl Serialize) -> Self {
        let call = encode("the request", request).map(|request| host::start(capability, &request));
        Self { call, reply: PhantomData }
    }

    /// Waits for the reply.
    pub fn wait(self) -> Result<T> {
        let (_, reply) = host::wait(Some(self.call?));
        decode("the reply", &reply.map_err(host_error)?)
    }
}
