//! A byte stream to a pod's port, over the API server's port-forward.
//!
//! kube's own port-forward ends a stream in the same way whether the pod closed it or the tunnel broke. A broken
//! tunnel would then pass for a refusal, so this module reads the WebSocket itself.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::{Sink, SinkExt, StreamExt, TryStreamExt, future, stream};
use tokio::io::DuplexStream;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_util::io::{ReaderStream, StreamReader};
use tokio_util::sync::CancellationToken;

use crate::model::error::causes;
use crate::runtime::cluster::Cluster;
use crate::runtime::provider::PodRef;
use crate::runtime::stream::Stream;

/// The data channel. Each message opens with the number of its channel.
const DATA: u8 = 0;

/// How long a client that has finished writing may still read. The protocol has no half-close.
const LINGER: Duration = Duration::from_secs(2);

pub async fn open(cluster: &Cluster, pod: &PodRef, port: u16) -> io::Result<Stream> {
    let path = format!("/api/v1/namespaces/{}/pods/{}/portforward?ports={port}", pod.namespace, pod.name);
    let request = http::Request::get(path).body(Vec::new()).map_err(broken)?;
    let (sink, messages) = cluster.client().connect(request).await.map_err(broken)?.into_stream().split();
    let (writer, written) = tokio::io::duplex(64 * 1024);
    let reader_gone = CancellationToken::new();
    tokio::spawn(send(written, sink, reader_gone.clone()));
    let guard = reader_gone.drop_guard();
    let received = receive(messages).inspect(move |_| {
        let _dropped_with_the_reader = &guard;
    });
    Ok(Box::new(tokio::io::join(StreamReader::new(received), writer)))
}

/// Forwards what is written, then closes the tunnel. Failures are left for the reader, which alone learns their cause.
async fn send(written: DuplexStream, mut sink: impl Sink<Message> + Unpin, reader_gone: CancellationToken) {
    let mut chunks = ReaderStream::new(written);
    while let Some(Ok(chunk)) = chunks.next().await {
        let _ = sink.send(Message::binary([&[DATA], &chunk[..]].concat())).await;
    }
    reader_gone.run_until_cancelled(tokio::time::sleep(LINGER)).await;
    let _ = sink.close().await;
}

/// The pod's bytes. The stream ends cleanly only if the kubelet closed the tunnel without an error.
fn receive(
    messages: impl futures::Stream<Item = Result<Message, tungstenite::Error>> + Unpin,
) -> impl futures::Stream<Item = io::Result<Bytes>> + Unpin {
    let cut = stream::once(future::ready(Err(io::Error::other("the port-forward was cut"))));
    let messages = messages.map_err(broken).chain(cut).try_take_while(|message| future::ready(Ok(!message.is_close())));
    let frames = messages.try_filter_map(|message| match message {
        Message::Binary(frame) if frame.len() > 1 => future::ready(Ok(Some(frame))),
        _ => future::ready(Ok(None)),
    });
    // Before anything else, each of the two channels names its port.
    frames.enumerate().filter_map(|(index, frame)| {
        future::ready(match frame {
            Ok(_) if index < 2 => None,
            Ok(frame) if frame[0] == DATA => Some(Ok(frame.slice(1..))),
            Ok(frame) => Some(Err(node_error(&String::from_utf8_lossy(&frame[1..])))),
            Err(error) => Some(Err(error)),
        })
    })
}

/// Classifies the error that the node reports for its own connection to the port.
fn node_error(text: &str) -> io::Error {
    let kind = if text.contains("connection refused") {
        io::ErrorKind::ConnectionRefused
    } else if text.contains("connection reset") || text.contains("broken pipe") {
        io::ErrorKind::ConnectionReset
    } else {
        io::ErrorKind::Other
    };
    io::Error::new(kind, text)
}

fn broken(error: impl std::error::Error) -> io::Error {
    io::Error::other(format!("the port-forward failed: {}", causes(&error)))
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    async fn read(messages: Vec<Message>) -> Result<String, io::ErrorKind> {
        let greeting = [Message::binary(&b"\x00\x50\x00"[..]), Message::binary(&b"\x01\x50\x00"[..])];
        let mut reader = StreamReader::new(receive(stream::iter(greeting.into_iter().chain(messages).map(Ok))));
        let mut text = String::new();
        reader.read_to_string(&mut text).await.map(|_| text).map_err(|error| error.kind())
    }

    #[tokio::test]
    async fn a_close_ends_the_pods_bytes_cleanly() {
        let messages = vec![Message::binary("\0PO"), Message::binary("\0NG"), Message::Close(None)];
        assert_eq!(read(messages).await, Ok("PONG".into()));
    }

    #[tokio::test]
    async fn only_the_pods_own_doing_is_a_refusal() {
        let told = |text: &str| read(vec![Message::binary(format!("\x01{text}")), Message::Close(None)]);
        assert_eq!(
            told("dial tcp4 127.0.0.1:80: connect: connection refused").await,
            Err(io::ErrorKind::ConnectionRefused)
        );
        assert_eq!(told("read: connection reset by peer").await, Err(io::ErrorKind::ConnectionReset));
        assert_eq!(told("network namespace for sandbox is closed").await, Err(io::ErrorKind::Other));
        assert_eq!(read(Vec::new()).await, Err(io::ErrorKind::Other));
    }
}
