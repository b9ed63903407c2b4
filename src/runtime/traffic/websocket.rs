//! The messages on a WebSocket that a server has agreed to.

use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::model::error::causes;
use crate::model::message::Failure;

/// Sends a message and waits for it to come back, which shows that both directions work. Returns the first message
/// that came: a stand-in server's echo, or from echo-basic the one that was sent.
pub(super) async fn exchange(upgrade: OnUpgrade) -> Result<Bytes, Failure> {
    let broken = |error: &dyn std::error::Error| Failure::Broken(format!("the WebSocket failed: {}", causes(error)));
    let stream = TokioIo::new(upgrade.await.map_err(|error| broken(&error))?);
    let mut socket = WebSocketStream::from_raw_socket(stream, Role::Client, None).await;
    let own = Message::text("TEST");
    let mut first = None;
    socket.send(own.clone()).await.map_err(|error| broken(&error))?;
    while let Some(message) = socket.try_next().await.map_err(|error| broken(&error))? {
        let first = first.get_or_insert_with(|| message.clone().into_data());
        if message == own {
            return Ok(first.clone());
        }
    }
    Err(Failure::Broken("the WebSocket closed before its message came back".into()))
}
