//! Sends one HTTP, gRPC, TLS or TCP request over any stream, and says exactly what came back.

mod failure;
pub mod grpc;
mod http;
pub mod line;
#[cfg(test)]
mod tests;
pub mod tls;

use std::time::Instant;

use tokio::time::timeout;

use crate::message::{Certificate, Exchange, Failure, Reply, Request};
use crate::stream::Stream;
use failure::Witness;
pub use grpc::GRPC_CODES;

/// Sends one request on a connection of its own.
pub async fn send(stream: Stream, request: &Request) -> Result<Reply, Failure> {
    Connection::open(stream, request).await?.send(request).await
}

pub struct Connection {
    /// `None` once nothing more can be sent.
    channel: Option<Channel>,
    certificate: Option<Certificate>,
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
        let mut certificate = None;
        let mut http2 = matches!(request.exchange, Exchange::Grpc { .. });
        if request.uses_tls() {
            let session = tls::connect(stream, request, &witness).await?;
            witness.handshake_done();
            stream = witness.watch_decrypted(session.stream);
            certificate = session.certificate;
            http2 |= session.http2;
        }
        let channel = match request.exchange {
            Exchange::Tls | Exchange::Tcp => Channel::Lines(stream),
            Exchange::Http { .. } | Exchange::Grpc { .. } => {
                Channel::Http(http::Sender::new(stream, http2).await.map_err(|error| witness.explain(&error))?)
            }
        };
        Ok(Self { channel: Some(channel), certificate, witness })
    }

    /// A `tcp` or `tls` connection serves one request, since a second would only reach the same backend again.
    pub fn is_open(&self) -> bool {
        matches!(&self.channel, Some(Channel::Lines(_)))
            || matches!(&self.channel, Some(Channel::Http(sender)) if !sender.is_closed())
    }

    pub async fn send(&mut self, request: &Request) -> Result<Reply, Failure> {
        let began = Instant::now();
        let reply = timeout(request.deadline, self.exchange(request)).await.map_err(|_| Failure::TimedOut)??;
        Ok(Reply { certificate: self.certificate.clone(), took: began.elapsed(), ..reply })
    }

    async fn exchange(&mut self, request: &Request) -> Result<Reply, Failure> {
        match self.channel.take() {
            None => Err(Failure::Broken("the connection is no longer open".into())),
            Some(Channel::Lines(stream)) => line::ask(stream, request, &self.witness).await,
            Some(Channel::Http(mut sender)) => {
                let answer = sender.send(request, &self.witness).await?;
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
