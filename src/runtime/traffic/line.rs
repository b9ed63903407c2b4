//! echo-basic's line protocol: the server greets, and answers `TEST` with one line of JSON.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::failure::Witness;
use crate::model::message::{Echo, Failure, Reply, Request};
use crate::runtime::stream::Stream;

pub const GREETING: &str = "Gateway API Test TCP Server\n";

/// A peer that speaks something else still gives a reply, which has its first words and no echo.
pub(super) async fn ask(stream: Stream, request: &Request, witness: &Witness) -> Result<Reply, Failure> {
    converse(stream, request).await.map_err(|error| witness.explain(&error))
}

async fn converse(mut stream: Stream, request: &Request) -> io::Result<Reply> {
    // Asking before the greeting makes an HTTP server answer at once, where it would otherwise wait in silence.
    stream.write_all(b"TEST\n").await?;
    stream.flush().await?;
    let mut reader = BufReader::new(stream.take(request.body_limit as u64));
    // Over TLS the handshake is an answer in itself, once the peer has had the time to refuse it.
    let first = if request.uses_tls() {
        let Ok(first) = timeout(request.deadline / 2, reader.fill_buf()).await else { return Ok(Reply::default()) };
        first?
    } else {
        reader.fill_buf().await?
    };
    if first.is_empty() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    if !GREETING.as_bytes().iter().zip(first).all(|(expected, actual)| expected == actual) {
        return Ok(Reply { body: String::from_utf8_lossy(first).into_owned(), ..Reply::default() });
    }
    let mut body = String::new();
    for _greeting_then_json in 0..2 {
        body.clear();
        reader.read_line(&mut body).await?;
        if !body.ends_with('\n') {
            return Err(io::Error::other(format!("no whole line within {} bytes", request.body_limit)));
        }
    }
    Ok(Reply { echo: Echo::from_json(&body), body, ..Reply::default() })
}
