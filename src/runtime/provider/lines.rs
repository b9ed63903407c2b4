//! A log as a stream of its lines.

use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

const FILE_PERIOD: Duration = Duration::from_millis(20);

pub type Lines = BoxStream<'static, String>;

/// What the end of a reader means.
#[derive(Clone, Copy, PartialEq)]
pub enum AtEnd {
    Stop,
    /// It is a file that is still being written.
    Wait,
}

pub fn of(reader: impl AsyncRead + Send + Unpin + 'static, at_end: AtEnd) -> Lines {
    let next = move |mut reader: BufReader<_>| async move {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            match reader.read_until(b'\n', &mut line).await.ok()? {
                0 if at_end == AtEnd::Stop => return None,
                0 => tokio::time::sleep(FILE_PERIOD).await,
                _ => {}
            }
        }
        Some((String::from_utf8_lossy(&line).trim_end().to_owned(), reader))
    };
    stream::unfold(BufReader::new(reader), next).boxed()
}
