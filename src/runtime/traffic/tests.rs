//! Probes against scripted peers, chiefly to show that nothing but a refusal is taken for one.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Empty;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::server::WebPkiClientVerifier;
use rustls::version::{TLS12, TLS13};
use rustls::{RootCertStore, ServerConfig, SupportedProtocolVersion};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::io::StreamReader;

use super::*;
use crate::model::backend::KeyPair;
use crate::model::message::Tls;
use crate::model::pki::{Authority, Usage};

const OK: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi";

/// A stream to a peer on the loopback that runs `script`.
async fn peer<F: Future<Output: Send> + Send + 'static>(script: impl FnOnce(TcpStream) -> F) -> Stream {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let script = script(listener.accept().await.unwrap().0);
    tokio::spawn(async { drop(script.await) });
    Box::new(client)
}

/// Answers each thing that it reads with the next of `answers`, and closes after the last.
async fn answer(mut stream: impl crate::runtime::stream::Duplex, answers: &[&[u8]]) -> io::Result<()> {
    for answer in answers {
        let _request = stream.read(&mut [0; 4096]).await?;
        stream.write_all(answer).await?;
    }
    stream.shutdown().await?;
    listen(stream).await
}

async fn listen(mut stream: impl AsyncRead + Unpin) -> io::Result<()> {
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
}

fn grpc_request() -> Request {
    Request::new(Exchange::Grpc { method: "shop.Cart/Add".into() }, "shop.test", 80)
}

fn every_kind() -> Vec<Request> {
    let line = |exchange| Request::new(exchange, "shop.test", 443);
    let secure = |request| Request { tls: Some(Tls::default()), ..request };
    let get = Request::get("shop.test", 80, "/");
    vec![get.clone(), secure(get), grpc_request(), secure(grpc_request()), line(Exchange::Tls), line(Exchange::Tcp)]
}

struct Site {
    authority: Authority,
    pair: KeyPair,
}

impl Site {
    fn new() -> Self {
        let authority = Authority::new("ca").unwrap();
        let sans = ["shop.test", "10.0.0.1", "spiffe://test/shop"].map(String::from);
        Self { pair: authority.issue("shop", &sans, Usage::Server).unwrap(), authority }
    }

    fn acceptor(&self, version: &'static SupportedProtocolVersion, asks_client: bool) -> TlsAcceptor {
        let builder = ServerConfig::builder_with_provider(tls::provider()).with_protocol_versions(&[version]).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(tls::identity(self.authority.pair()).unwrap().0);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider()).build().unwrap();
        let builder =
            if asks_client { builder.with_client_cert_verifier(verifier) } else { builder.with_no_client_auth() };
        let (chain, key) = tls::identity(&self.pair).unwrap();
        Arc::new(builder.with_single_cert(chain, key).unwrap()).into()
    }

    fn secure(&self, request: Request, client: Option<KeyPair>) -> Request {
        Request {
            tls: Some(Tls { ca: self.authority.pair().certificate.clone(), client, ..Tls::default() }),
            ..request
        }
    }
}

async fn tls_peer(acceptor: TlsAcceptor, answers: &'static [&'static [u8]]) -> Stream {
    peer(|stream| async move { answer(acceptor.accept(stream).await?, answers).await }).await
}

#[tokio::test]
async fn a_close_or_reset_before_any_answer_is_a_refusal() {
    for request in every_kind() {
        let closed = send(peer(|stream| answer(stream, &[b""])).await, &request).await;
        assert!(matches!(closed, Err(Failure::Refused(_))), "{request}: {closed:?}");
        let reset = send(peer(|stream| async move { stream.set_zero_linger() }).await, &request).await;
        assert!(matches!(reset, Err(Failure::Refused(_))), "{request}: {reset:?}");
    }
}

#[tokio::test]
async fn silence_is_a_timeout() {
    for request in every_kind() {
        let request = Request { deadline: Duration::from_millis(50), ..request };
        assert_eq!(send(peer(listen).await, &request).await, Err(Failure::TimedOut), "{request}");
    }
}

#[tokio::test]
async fn a_broken_tunnel_is_no_refusal() {
    for request in every_kind() {
        // As tunnels do, this one reads as a clean end once it has given its error, and takes no more writes.
        let reader = StreamReader::new(futures::stream::iter([Err::<Bytes, _>(io::Error::other("tunnel broke"))]));
        let tunnel = tokio::io::join(reader, tokio::io::duplex(1).0);
        assert_eq!(send(Box::new(tunnel), &request).await, Err(Failure::Broken("tunnel broke".into())), "{request}");
    }
}

#[tokio::test]
async fn garbage_and_answers_cut_short_are_no_refusal() {
    const ANSWERS: [&[&[u8]]; 5] = [
        &[b"\x16"],
        &[b"SSH-2.0-OpenSSH_9.2\r\n"],
        &[b"HTTP/1.1 200 OK\r\ncontent-"],
        &[b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf"],
        &[line::GREETING.as_bytes()],
    ];
    for request in every_kind() {
        for answers in ANSWERS {
            match send(peer(|stream| answer(stream, answers)).await, &request).await {
                Err(Failure::Broken(_)) => {}
                Ok(reply) if request.exchange == Exchange::Tcp => assert_eq!(reply.echo, None),
                other => panic!("{request} answered with {answers:?}: {other:?}"),
            }
        }
    }
}

#[tokio::test]
async fn a_connection_is_reused_and_its_later_close_is_no_refusal() {
    let request = Request::get("shop.test", 80, "/");
    let mut connection = Connection::open(peer(|stream| answer(stream, &[OK, OK])).await, &request).await.unwrap();
    assert_eq!(connection.send(&request).await.unwrap().body, "hi");
    assert!(connection.is_open());
    assert_eq!(connection.send(&request).await.unwrap().status, Some(200));
    assert!(matches!(connection.send(&request).await, Err(Failure::Broken(_))));
    assert!(!connection.is_open());
}

#[tokio::test]
async fn the_request_goes_out_as_given() {
    let mut request = Request::get("shop.test", 8080, "//a/../%2f;b?c=%20&c");
    request.headers = vec![("X-A".into(), "1".into()), ("X-A".into(), "2".into())];
    let (client, mut server) = tokio::io::duplex(4096);
    let sending = tokio::spawn(async move { send(Box::new(client), &request).await });
    let expected = "GET //a/../%2f;b?c=%20&c HTTP/1.1\r\nhost: shop.test:8080\r\nx-a: 1\r\nx-a: 2\r\n\r\n";
    let mut sent = vec![0; expected.len()];
    server.read_exact(&mut sent).await.unwrap();
    assert_eq!(String::from_utf8_lossy(&sent), expected);
    server.write_all(OK).await.unwrap();
    assert_eq!(sending.await.unwrap().unwrap().status, Some(200));
}

#[tokio::test]
async fn a_printed_curl_command_sends_the_same_bytes() {
    // curl and hyper order and capitalise their headers differently.
    let tidy = |sent: &[u8]| {
        let text = String::from_utf8_lossy(sent).into_owned();
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_default();
        let header = |line: &str| {
            line.split_once(": ").map_or(line.into(), |(name, it)| format!("{}: {it}", name.to_lowercase()))
        };
        (std::collections::BTreeSet::from_iter(head.lines().map(header)), body.to_owned())
    };
    for body in ["one\ntwo\n", "@file", "-a\t'100%' \"$HOME\" \\n \0 ##[error] \u{202e}\r\n::b", "a  b"] {
        let exchange =
            Exchange::Http { method: "PUT".into(), path: "/caf\u{e9}/../[1]?a=$b".into(), body: body.into() };
        let mut request = Request::new(exchange, "shop.test", 80);
        request.headers = vec![("X-A".into(), "a\t\"b\" ##[c] !d".into()), ("Accept".into(), "text/html".into())];

        let (client, mut server) = tokio::io::duplex(4096);
        let sending = tokio::spawn({
            let request = request.clone();
            async move { send(Box::new(client), &request).await }
        });
        let mut sent = Vec::new();
        while !sent.ends_with(body.as_bytes()) {
            assert!(server.read_buf(&mut sent).await.unwrap() > 0);
        }
        sending.abort();

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let command = request.command(listener.local_addr().unwrap().port(), "");
        assert!(!command.contains('\n') && crate::model::inert::is_inert(&command), "{command}");
        let mut shell = tokio::process::Command::new("sh");
        let mut curl = shell.args(["-c", &command]).stdout(std::process::Stdio::null()).spawn().unwrap();
        let mut stream = listener.accept().await.unwrap().0;
        let mut pasted = Vec::new();
        stream.write_all(OK).await.unwrap();
        stream.read_to_end(&mut pasted).await.unwrap();
        curl.wait().await.unwrap();
        assert_eq!(tidy(&pasted), tidy(&sent), "{command}");
    }
}

#[tokio::test]
async fn a_request_that_cannot_go_out_as_given_or_a_long_body_fails() {
    let get = |path| Request::get("shop.test", 80, path);
    let injected = Request { headers: vec![("a".into(), "b\r\nc: d".into())], ..get("/") };
    let limited = Request { body_limit: 1, ..get("/") };
    for (request, words) in
        [(get("/a#b"), "cannot be sent"), (injected, "cannot be sent"), (limited, "limit of 1 bytes")]
    {
        let result = send(peer(|stream| answer(stream, &[OK])).await, &request).await;
        assert!(matches!(&result, Err(Failure::Broken(why)) if why.contains(words)), "{result:?}");
    }
}

#[tokio::test]
async fn a_certificate_is_recorded_and_trusted_only_for_its_authority_and_names() {
    let site = Site::new();
    let other = Site::new();
    for (judge, host, trusted) in
        [(&site, "shop.test", true), (&site, "else.test", false), (&other, "shop.test", false)]
    {
        let request = judge.secure(Request::get(host, 443, "/"), None);
        let reply = send(tls_peer(site.acceptor(&TLS13, false), &[OK]).await, &request).await.unwrap();
        let certificate = reply.certificate.unwrap();
        assert_eq!(certificate.trusted, trusted);
        assert_eq!(certificate.names, ["shop.test", "10.0.0.1", "spiffe://test/shop"]);
        assert!(certificate.is(&site.pair) && !certificate.is(&other.pair));
    }
}

#[tokio::test]
async fn a_refused_client_certificate_is_a_refusal_even_after_the_handshake() {
    let site = Site::new();
    let client = |site: &Site| site.authority.issue("client", &[], Usage::Client).ok();
    for version in [&TLS12, &TLS13] {
        for request in [Request::get("shop.test", 443, "/"), Request::new(Exchange::Tls, "shop.test", 443)] {
            let good = site.secure(request, client(&site));
            assert!(send(tls_peer(site.acceptor(version, true), &[OK]).await, &good).await.is_ok());
        }
        for request in every_kind().into_iter().filter(Request::uses_tls) {
            for bad in [None, client(&Site::new())] {
                let request = site.secure(request.clone(), bad);
                let result = send(tls_peer(site.acceptor(version, true), &[OK]).await, &request).await;
                assert!(matches!(result, Err(Failure::Refused(_))), "{request} over {version:?}: {result:?}");
            }
        }
    }
}

#[tokio::test]
async fn a_tls_peer_that_speaks_another_protocol_or_none_still_shows_its_certificate() {
    let site = Site::new();
    let mut request = site.secure(Request::new(Exchange::Tls, "shop.test", 443), None);
    request.deadline = Duration::from_secs(2);
    let acceptor = site.acceptor(&TLS13, false);
    let https = tls_peer(acceptor.clone(), &[b"HTTP/1.1 400 Bad Request\r\n\r\n"]).await;
    let silent = peer(|stream| async move { listen(acceptor.accept(stream).await?).await }).await;
    for stream in [https, silent] {
        let reply = send(stream, &request).await.unwrap();
        assert!(reply.certificate.unwrap().trusted && reply.echo.is_none());
    }
}

#[tokio::test]
async fn a_grpc_code_comes_from_the_headers_or_else_from_the_http_status() {
    let cases = [
        (200, Some("12"), "UNIMPLEMENTED"),
        (200, Some("99"), "UNKNOWN"),
        (200, None, "UNKNOWN"),
        (404, None, "UNIMPLEMENTED"),
        (503, None, "UNAVAILABLE"),
    ];
    for (status, number, code) in cases {
        let service = hyper::service::service_fn(move |_| async move {
            let mut response = ::http::Response::builder().status(status);
            if let Some(number) = number {
                response = response.header("grpc-status", number).header("grpc-message", "100%25 gone");
            }
            Ok::<_, Infallible>(response.body(Empty::<Bytes>::new()).unwrap())
        });
        let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        let stream = peer(|stream| server.serve_connection(TokioIo::new(stream), service)).await;
        let reply = send(stream, &grpc_request()).await.unwrap();
        assert_eq!(reply.grpc_code.unwrap(), code);
        assert_eq!(reply.grpc_message.unwrap() == "100% gone", number.is_some());
    }
}
