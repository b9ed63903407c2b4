//! The far end of a relay: one connection, which is opened at the first request and again whenever it has closed.

use std::io;

use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::CONNECTION;
use http::{Request, StatusCode, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::Mutex;

use super::{MOST_HEADER_BYTES, Response};
use crate::model::error::causes;
use crate::runtime::stream::{Stream, splice};

type Connect = Box<dyn Fn(Version) -> BoxFuture<'static, io::Result<Stream>> + Send + Sync>;

pub struct Upstream {
    connect: Connect,
    sender: Mutex<Option<Sender>>,
}

enum Sender {
    Http1(http1::SendRequest<Incoming>),
    Http2(http2::SendRequest<Incoming>),
}

impl Sender {
    async fn new(stream: Stream, version: Version) -> hyper::Result<Self> {
        let stream = TokioIo::new(stream);
        if version == Version::HTTP_2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            let (sender, connection) = builder.max_header_list_size(MOST_HEADER_BYTES).handshake(stream).await?;
            tokio::spawn(connection);
            Ok(Self::Http2(sender))
        } else {
            let (sender, connection) = http1::Builder::new().preserve_header_case(true).handshake(stream).await?;
            tokio::spawn(connection.with_upgrades());
            Ok(Self::Http1(sender))
        }
    }

    async fn is_ready(&mut self) -> bool {
        match self {
            Self::Http1(sender) => sender.ready().await.is_ok(),
            Self::Http2(sender) => sender.ready().await.is_ok(),
        }
    }

    fn send(&mut self, request: Request<Incoming>) -> BoxFuture<'static, hyper::Result<http::Response<Incoming>>> {
        match self {
            Self::Http1(sender) => sender.send_request(request).boxed(),
            Self::Http2(sender) => sender.send_request(request).boxed(),
        }
    }
}

fn broken(error: hyper::Error) -> io::Error {
    io::Error::other(causes(&error))
}

impl Upstream {
    /// `connect` is told in which version of HTTP the stream will be used. That is the version of the requests.
    pub fn new<F>(connect: impl Fn(Version) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Stream>> + Send + 'static,
    {
        Self { connect: Box::new(move |version| connect(version).boxed()), sender: Mutex::default() }
    }

    /// Returns once the answer's headers have come. Its body, or an upgraded connection, goes on flowing.
    pub async fn forward(&self, mut request: Request<Incoming>) -> io::Result<Response> {
        let version = request.version();
        let client = hyper::upgrade::on(&mut request);
        let mut response = self.send(request).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let server = hyper::upgrade::on(&mut response);
            tokio::spawn(async {
                let (client, server) = tokio::try_join!(client, server).map_err(broken)?;
                splice(&mut TokioIo::new(client), &mut TokioIo::new(server)).await
            });
        } else {
            // The client's connection can outlive this one.
            response.headers_mut().remove(CONNECTION);
        }
        *response.version_mut() = version;
        Ok(response.map(BodyExt::boxed_unsync))
    }

    async fn send(&self, request: Request<Incoming>) -> io::Result<http::Response<Incoming>> {
        let mut slot = self.sender.lock().await;
        let mut open = slot.take();
        if let Some(sender) = &mut open
            && !sender.is_ready().await
        {
            open = None;
        }
        let sender = match open {
            Some(sender) => sender,
            None => Sender::new((self.connect)(request.version()).await?, request.version()).await.map_err(broken)?,
        };
        let answer = slot.insert(sender).send(request);
        drop(slot);
        let answer = answer.await;
        if answer.is_err() {
            self.sender.lock().await.take();
        }
        answer.map_err(broken)
    }
}
