//! A byte stream to a port, however it gets there.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};

/// In bytes, for each direction.
const SPLICE_BUFFER: usize = 32 << 10;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A clean end, `ConnectionRefused` and `ConnectionReset` are the far end's own doing, whether they come from
/// connecting or from a later read. A tunnel that breaks must fail with `ErrorKind::Other`, so that it is never taken
/// for a refusal.
pub type Stream = Box<dyn Duplex>;

/// Passes bytes both ways until both ends have closed.
pub async fn splice(
    one: &mut (impl AsyncRead + AsyncWrite + Unpin),
    other: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> io::Result<()> {
    copy_bidirectional_with_sizes(one, other, SPLICE_BUFFER, SPLICE_BUFFER).await.map(drop)
}
