//! A WebSocket on any path. Its first message is the echo, and then it sends back whatever it is sent.

use futures::{SinkExt, StreamExt, TryStreamExt, future};
use http::header::{SEC_WEBSOCKET_KEY, UPGRADE};
use http::request::Parts;
use hyper::ext::Protocol;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::echo;
use super::replica::Visit;
use super::web::{StubResponse, add_headers, text};

/// Whether the request is HTTP/1.1's upgrade or HTTP/2's extended CONNECT.
pub fn is_asked(request: &Parts) -> bool {
    let upgrade = request.headers.get(UPGRADE).and_then(|name| name.to_str().ok());
    let protocol = upgrade.or(request.extensions.get::<Protocol>().map(Protocol::as_str));
    protocol.is_some_and(|name| name.eq_ignore_ascii_case("websocket"))
}

pub fn accept(visit: &Visit, mut request: Parts) -> StubResponse {
    echo::http::log(visit, &request);
    let greeting = Message::text(echo::http::describe(visit, &request).to_string());
    let upgrade = request.extensions.remove::<OnUpgrade>();
    tokio::spawn(async move {
        let stream = TokioIo::new(upgrade?.await.ok()?);
        let (mut sink, messages) = WebSocketStream::from_raw_socket(stream, Role::Server, None).await.split();
        sink.send(greeting).await.ok()?;
        messages.try_filter(|message| future::ready(message.is_text() || message.is_binary())).forward(sink).await.ok()
    });
    if request.method == http::Method::CONNECT {
        return text(200, "");
    }
    let key = derive_accept_key(request.headers.get(SEC_WEBSOCKET_KEY).map_or(&[], |key| key.as_bytes()));
    let headers = [("connection", "Upgrade"), ("upgrade", "websocket"), ("sec-websocket-accept", &key)];
    let mut answer = text(101, "");
    add_headers(&mut answer, &headers.map(|(name, value)| (name.into(), value.into())));
    answer
}
