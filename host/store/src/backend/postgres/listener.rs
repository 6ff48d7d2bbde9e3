//! Receiving signals, which are Postgres notifications.

use std::sync::Arc;
use std::time::Duration;

use super::address::Address;
use super::classify;
use super::connect::Connected;
use crate::backend::StoreError;
use crate::backend::signals::Waiters;

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

/// Runs until its task is aborted.
pub(super) async fn listen(address: Arc<Address>, channel: &str, waiters: Arc<Waiters>) {
    loop {
        if let Err(error) = listen_until_lost(&address, channel, &waiters).await {
            tracing::debug!("not listening on {channel}: {}", error.failure.message);
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

async fn listen_until_lost(address: &Address, channel: &str, waiters: &Arc<Waiters>) -> Result<(), StoreError> {
    let Connected { client, driver, .. } = address.connect(Some(waiters)).await?;
    client.batch_execute(&format!("LISTEN {channel}")).await.map_err(|error| classify(&address.name, &error))?;
    // Any signal that was sent before now has been missed.
    waiters.wake_all();
    driver.await.map_err(|error| address.unreachable(&error.to_string()))
}
