//! A byte stream to a port, however it gets there.

use tokio::io::{AsyncRead, AsyncWrite};

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A clean end, `ConnectionRefused` and `ConnectionReset` are the far end's own doing, whether they come from
/// connecting or from a later read. A tunnel that breaks must fail with `ErrorKind::Other`, so that it is never taken
/// for a refusal.
pub type Stream = Box<dyn Duplex>;
