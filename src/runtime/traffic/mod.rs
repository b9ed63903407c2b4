//! Sends one HTTP, gRPC, WebSocket, TLS, TCP or UDP request over any stream, and says exactly what came back.

pub mod any_certificate;
mod failure;
pub mod grpc;
mod http;
pub mod line;
#[cfg(test)]
mod tests;
pub mod tls;
pub mod udp;
mod websocket;

use std::net::IpAddr;
use std::time::Instant;

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::model::message::{Exchange, Failure, Reply, Request};
use crate::runtime::stream::Stream;
use failure::Witness;
pub use http::{ECHO_HEADER, take_echo};

/// Sends one request on a connection of its own.
pub async fn send(stream: Stream, request: &Request) -> Result<Reply, Failure> {
    Connection::open(stream, request).await?.send(request).await
}

/// Does the handshakes that `request` calls for, and leaves the rest to the caller.
pub async fn shake_hands(mut stream: Stream, request: &Request) -> Result<Stream, Failure> {
    if let Some(client) = request.proxy_protocol {
        stream.write_all(proxy_header(client, request.port).as_bytes()).await?;
    }
    if request.uses_tls() { Ok(tls::connect(stream, request, &Witness::default()).await?.stream) } else { Ok(stream) }
}

/// A version 1 PROXY protocol header. Its destination has to be of the client's family.
fn proxy_header(client: IpAddr, port: u16) -> String {
    let (family, server) = if client.is_ipv4() { ("TCP4", "127.0.0.1") } else { ("TCP6", "::1") };
    format!("PROXY {family} {client} {server} 50000 {port}\r\n")
}

pub struct Connection {
    /// `None` once nothing more can be sent.
    channel: Option<Channel>,
    negotiated: tls::Negotiated,
    witness: Witness,
}

enum Channel {
    Http(http::Sender),
    Lines(Stream),
}

impl Connection {
    /// Does the handshakes that `request` calls for, within its deadline.
    pub async fn open(stream: Stream, request: &Request) -> Result<Self, Failure> {
        timeout(request.deadline, Self::handshake(stream, request)).await.map_err(|_| Failure::TimedOut)?
    }

    async fn handshake(stream: Stream, request: &Request) -> Result<Self, Failure> {
        let witness = Witness::default();
        let mut stream = witness.watch(stream);
        if let Some(client) = request.proxy_protocol {
            stream.write_all(proxy_header(client, request.port).as_bytes()).await?;
        }
        let mut negotiated = tls::Negotiated::default();
        let mut http2 = matches!(request.exchange, Exchange::Grpc { .. });
        if request.uses_tls() {
            let session = tls::connect(stream, request, &witness).await?;
            witness.handshake_done();
            stream = witness.watch_decrypted(session.stream);
            negotiated = session.negotiated;
            http2 |= negotiated.alpn.as_deref() == Some("h2");
        }
        let channel = match request.exchange {
            Exchange::Tls | Exchange::Tcp | Exchange::Udp => Channel::Lines(stream),
            Exchange::Http { .. } | Exchange::Grpc { .. } | Exchange::WebSocket { .. } => {
                Channel::Http(http::Sender::new(stream, http2).await.map_err(|error| witness.explain(&error))?)
            }
        };
        Ok(Self { channel: Some(channel), negotiated, witness })
    }

    /// A `tcp` or `tls` connection serves one request, since a second would only reach the same backend again.
    pub fn is_open(&self) -> bool {
        match &self.channel {
            Some(Channel::Lines(_)) => true,
            Some(Channel::Http(sender)) => !sender.is_closed(),
            None => false,
        }
    }

    pub async fn send(&mut self, request: &Request) -> Result<Reply, Failure> {
        let began = Instant::now();
        let reply = timeout(request.deadline, self.exchange(request)).await.map_err(|_| Failure::TimedOut)??;
        let tls::Negotiated { certificate, alpn, version } = self.negotiated.clone();
        Ok(Reply { certificate, alpn, tls_version: version, took: began.elapsed(), ..reply })
    }

    async fn exchange(&mut self, request: &Request) -> Result<Reply, Failure> {
        match self.channel.take() {
            None => Err(Failure::Broken("the connection is no longer open".into())),
            Some(Channel::Lines(stream)) if request.exchange == Exchange::Udp => udp::ask(stream).await,
            Some(Channel::Lines(stream)) => line::ask(stream, request, &self.witness).await,
            Some(Channel::Http(mut sender)) => {
                let mut answer = sender.send(request, &self.witness).await?;
                if let Some(upgrade) = answer.upgrade.take() {
                    answer.body = websocket::exchange(upgrade).await?;
                    return Ok(answer.into());
                }
                if !answer.closes() {
                    self.channel = Some(Channel::Http(sender));
                }
                Ok(match request.exchange {
                    Exchange::Grpc { .. } => grpc::reply(answer),
                    _ => answer.into(),
                })
            }
        }
    }
}
