//! A developer's programs: one web server that plays every HTTP part, and a TCP server.

use std::convert::Infallible;
use std::net::Ipv4Addr;

use bytes::Bytes;
use futures::{SinkExt, StreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;

pub struct Programs {
    pub web: u16,
    /// It sends back what it gets.
    pub tcp: u16,
    _runtime: Runtime,
}

impl Programs {
    pub fn start() -> Self {
        let runtime = Runtime::new().unwrap();
        let [web, tcp] = [(); 2].map(|()| runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap());
        let ports = [&web, &tcp].map(|listener| listener.local_addr().unwrap().port());
        runtime.spawn(async move {
            while let Ok((stream, _)) = web.accept().await {
                tokio::spawn(async {
                    let server = auto::Builder::new(TokioExecutor::new());
                    server.serve_connection_with_upgrades(TokioIo::new(stream), service_fn(answer)).await
                });
            }
        });
        runtime.spawn(async move {
            while let Ok((mut stream, _)) = tcp.accept().await {
                tokio::spawn(async move {
                    let (mut from, mut to) = stream.split();
                    tokio::io::copy(&mut from, &mut to).await
                });
            }
        });
        Self { web: ports[0], tcp: ports[1], _runtime: runtime }
    }
}

async fn answer(mut request: Request<Incoming>) -> http::Result<Response<UnsyncBoxBody<Bytes, Infallible>>> {
    let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap().to_owned());
    let whole = |text: String| Full::from(text).boxed_unsync();
    let response = Response::builder();
    match request.uri().path() {
        "/" => {
            let page =
                format!("<title>Books</title><script>const credential = {}</script>", json!(header("authorization")));
            response.header("content-type", "text/html").body(whole(page))
        }
        // The stream never ends, so its event arrives only if nothing on the way waits for the end.
        "/events" => {
            let frames = stream::iter([Ok(Frame::data("data: first\n\n".into()))]).chain(stream::pending());
            response.header("content-type", "text/event-stream").body(StreamBody::new(frames).boxed_unsync())
        }
        "/socket" => {
            let accept = derive_accept_key(header("sec-websocket-key").unwrap().as_bytes());
            let upgraded = hyper::upgrade::on(&mut request);
            tokio::spawn(async {
                let stream = TokioIo::new(upgraded.await.unwrap());
                let mut socket = WebSocketStream::from_raw_socket(stream, Role::Server, None).await;
                while let Some(Ok(message)) = socket.next().await {
                    socket.send(message).await.ok();
                }
            });
            let response = response.status(101).header("connection", "upgrade").header("upgrade", "websocket");
            response.header("sec-websocket-accept", accept).body(whole(String::new()))
        }
        "/books.Shelf/List" => {
            let mut trailers = HeaderMap::new();
            trailers.insert("grpc-status", 0.into());
            trailers.insert("grpc-message", format!("{:?}", request.version()).parse().unwrap());
            let frames = stream::iter([Frame::data(vec![0; 5].into()), Frame::trailers(trailers)].map(Ok));
            response.header("content-type", "application/grpc").body(StreamBody::new(frames).boxed_unsync())
        }
        path => response.body(whole(format!(
            "own {}{path} {}",
            header("host").unwrap(),
            header("x-email").unwrap_or_default()
        ))),
    }
}
