//! Tells a refusal from every other failure. Scenarios expect refusals, so a failure taken for one is a false pass.
//!
//! hyper and rustls wrap, replace and drop the errors of the stream under them. So a `Witness` records what happened on
//! the stream itself, and that decides. A library's error only supplies the message for a failure that is no refusal.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::model::error::causes;
use crate::model::message::Failure;
use crate::runtime::stream::Stream;

#[derive(Default)]
struct Seen {
    /// How the stream ended.
    end: Option<Failure>,
    /// Some of an answer came, so however the stream ended, it was no refusal.
    answered: bool,
    /// What the stream carries from now on is an answer only once it has been decrypted.
    encrypted: bool,
}

#[derive(Clone, Default)]
pub(super) struct Witness(Arc<Mutex<Seen>>);

impl Witness {
    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn watch(&self, stream: Stream) -> Stream {
        Box::new(Watched { stream, witness: self.clone(), decrypted: false })
    }

    pub fn watch_decrypted(&self, stream: Stream) -> Stream {
        Box::new(Watched { stream, witness: self.clone(), decrypted: true })
    }

    /// A finished handshake is not yet an answer: TLS 1.3 refuses a client's certificate only after it.
    pub fn handshake_done(&self) {
        let mut seen = self.seen();
        seen.answered = false;
        seen.encrypted = true;
    }

    pub fn explain(&self, error: &dyn std::error::Error) -> Failure {
        let seen = self.seen();
        match &seen.end {
            Some(Failure::Refused(how)) if seen.answered => {
                Failure::Broken(format!("{how} after an answer had begun: {}", causes(error)))
            }
            Some(end) => end.clone(),
            None => Failure::Broken(causes(error)),
        }
    }

    pub fn explain_handshake(&self, error: &io::Error) -> Failure {
        alert(error).unwrap_or_else(|| self.explain(error))
    }

    /// The first end counts, except that a broken tunnel outranks what looked like a refusal.
    fn ended(&self, end: Failure) {
        let mut seen = self.seen();
        let outranks = matches!(seen.end, Some(Failure::Refused(_))) && !matches!(end, Failure::Refused(_));
        if seen.end.is_none() || outranks {
            seen.end = Some(end);
        }
    }
}

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

fn alert(error: &io::Error) -> Option<Failure> {
    match tls_error(error)? {
        rustls::Error::AlertReceived(alert) => Some(Failure::Refused(format!("TLS alert {alert:?}"))),
        _ => None,
    }
}

struct Watched {
    stream: Stream,
    witness: Witness,
    /// Whether this is the layer above TLS, which leaves all but TLS's own errors to the layer below.
    decrypted: bool,
}

impl Watched {
    /// Ignores the error of a write to a peer that has gone, since the next read says why it went.
    fn written<T>(&self, result: io::Result<T>, done: T) -> Poll<io::Result<T>> {
        Poll::Ready(match result {
            Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => Ok(done),
            Err(error) => Err(self.failed(error)),
            Ok(value) => Ok(value),
        })
    }

    fn failed(&self, error: io::Error) -> io::Error {
        if !self.decrypted || tls_error(&error).is_some() {
            self.witness.ended(alert(&error).unwrap_or_else(|| Failure::of(&error)));
        }
        error
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf)).map_err(|error| self.failed(error))?;
        if buf.remaining() < room {
            let mut seen = self.witness.seen();
            seen.answered |= self.decrypted || !seen.encrypted;
        } else if room > 0 {
            self.witness.ended(Failure::Refused("the connection was closed".into()));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let result = ready!(Pin::new(&mut self.stream).poll_write(cx, buf));
        self.written(result, buf.len())
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let result = ready!(Pin::new(&mut self.stream).poll_flush(cx));
        self.written(result, ())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
