//! UDP, through a relay in the sandbox that sends each line as a datagram and gives each datagram back as a line.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::model::message::{Echo, Failure, Reply};
use crate::runtime::stream::Stream;

/// The relay's line for an ICMP "port unreachable". Nothing else is a refusal, since the stream ends at the relay.
pub const UNREACHABLE: &str = "\0unreachable\n";

pub(super) async fn ask(stream: Stream) -> Result<Reply, Failure> {
    let mut stream = BufReader::new(stream);
    let mut body = String::new();
    let asked = async {
        stream.write_all(b"TEST\n").await?;
        stream.flush().await?;
        stream.read_line(&mut body).await
    };
    match asked.await {
        Ok(0) | Err(_) => Err(Failure::Broken("the UDP relay ended".into())),
        Ok(_) if body == UNREACHABLE => Err(Failure::Refused("nothing listens on the port".into())),
        Ok(_) => Ok(Reply { echo: Echo::from_json(&body), body, ..Reply::default() }),
    }
}
