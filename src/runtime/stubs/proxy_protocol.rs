//! The PROXY protocol header, version 1 or 2, with which a connection may begin.

use std::io;
use std::net::IpAddr;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

const V1_SIGNATURE: &[u8] = b"PROXY ";
const V1_LONGEST: u64 = 107;
const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

/// Takes the header off the stream if there is one, and returns its version and client address. A proxy writes the
/// header at once, so the first read shows its signature whole.
pub async fn read(stream: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<String>> {
    let start = stream.fill_buf().await?;
    if start.starts_with(V1_SIGNATURE) {
        let mut line = String::new();
        stream.take(V1_LONGEST).read_line(&mut line).await?;
        return Ok(Some(format!("V1 {}", line.split(' ').nth(2).unwrap_or("unknown"))));
    }
    if !start.starts_with(V2_SIGNATURE) {
        return Ok(None);
    }
    stream.consume(V2_SIGNATURE.len());
    let _command = stream.read_u8().await?;
    let family = stream.read_u8().await? >> 4;
    let mut addresses = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut addresses).await?;
    let client = match family {
        1 => addresses.first_chunk::<4>().copied().map(IpAddr::from),
        2 => addresses.first_chunk::<16>().copied().map(IpAddr::from),
        _ => None,
    };
    Ok(Some(format!("V2 {}", client.map_or("unknown".into(), |address| address.to_string()))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_header_is_taken_off_the_stream() {
        let v2 = [V2_SIGNATURE, b"\x21\x11\0\x0f", &[192, 0, 2, 7, 10, 0, 0, 1, 1, 1, 0, 80, 4, 0, 0]].concat();
        let cases: [(&[u8], _); 3] =
            [(b"", None), (b"PROXY TCP6 2001:db8::1 ::1 1 2\r\n", Some("V1 2001:db8::1")), (&v2, Some("V2 192.0.2.7"))];
        for (header, expected) in cases {
            let bytes = [header, b"PUT /"].concat();
            let mut stream = bytes.as_slice();
            assert_eq!(read(&mut stream).await.unwrap().as_deref(), expected);
            assert_eq!(stream, b"PUT /");
        }
    }
}
