//! UDP: the backends' side, and the relay by which a probe reaches a proxy's UDP listener.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use http::HeaderMap;
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::UdpSocket;

use super::control::{self, Reply};
use super::echo::line::describe;
use super::replica::{Replica, Visit};
use crate::model::backend::Protocol;
use crate::runtime::traffic::udp::UNREACHABLE;

pub const LONGEST_DATAGRAM: usize = 1 << 16;

/// Answers any datagram with a line that says who answers. The replicas take turns.
pub async fn serve(socket: UdpSocket, replicas: Vec<Arc<Replica>>) {
    let mut datagram = vec![0; LONGEST_DATAGRAM];
    for replica in replicas.into_iter().cycle() {
        let Ok((_, client)) = socket.recv_from(&mut datagram).await else { continue };
        replica.print(format!("Received a datagram from {client}"), &HeaderMap::new());
        let visit = Visit { replica, protocol: Protocol::Udp, client, tls: None, proxied: None };
        // A lost answer is the client's to notice, as ever with UDP.
        let _ = socket.send_to(format!("{}\n", describe(&visit)).as_bytes(), client).await;
    }
}

/// Sends each line as a datagram and gives each datagram back as a line, until the channel ends.
pub async fn relay(mut channel: impl AsyncBufRead + AsyncWrite + Unpin, to: SocketAddr) -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
    socket.connect(to).await?;
    control::send(&mut channel, &Reply::Done(Value::Null)).await?;
    let mut line = Vec::new();
    let mut datagram = vec![0; LONGEST_DATAGRAM];
    loop {
        tokio::select! {
            length = channel.read_until(b'\n', &mut line) => match length? {
                0 => return Ok(()),
                _ => drop(socket.send(&std::mem::take(&mut line)).await?),
            },
            // An ICMP error makes the socket ready for errors, and not for reading.
            _ = socket.ready(Interest::ERROR) => return channel.write_all(UNREACHABLE.as_bytes()).await,
            length = socket.recv(&mut datagram) => match length {
                Ok(length) => channel.write_all(&[datagram[..length].trim_ascii_end(), b"\n"].concat()).await?,
                Err(_) => return channel.write_all(UNREACHABLE.as_bytes()).await,
            },
        }
    }
}
