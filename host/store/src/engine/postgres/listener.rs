//! Hearing signals, which are Postgres notifications.

use std::future::poll_fn;
use std::sync::Arc;

use tokio_postgres::AsyncMessage;

use super::{Address, RETRY_PAUSE};
use crate::engine::signals::Waiters;

pub(super) async fn listen(address: Address, channel: &str, waiters: Arc<Waiters>) {
    loop {
        listen_until_lost(&address, channel, &waiters).await.ok();
        tokio::time::sleep(RETRY_PAUSE * 5).await;
    }
}

async fn listen_until_lost(address: &Address, channel: &str, waiters: &Waiters) -> Result<(), tokio_postgres::Error> {
    let connecting = tokio::time::timeout(address.timeout(), address.config.connect(address.tls.clone()));
    let Ok(connected) = connecting.await else { return Ok(()) };
    let (client, mut connection) = connected?;
    let hear = async {
        while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
            if let AsyncMessage::Notification(notification) = message? {
                waiters.wake(notification.payload());
            }
        }
        Ok(())
    };
    // Whatever was signalled before this point has been missed.
    let begin = async { client.batch_execute(&format!("LISTEN {channel}")).await.map(|()| waiters.wake_all()) };
    tokio::try_join!(hear, begin).map(drop)
}
