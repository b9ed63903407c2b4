//! The parts that a replica plays, over the loopback. Those that only Envoy can call are in the built-in suites.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use super::replica::Replica;
use super::*;
use crate::model::backend::{
    ATTEMPT_HEADER, Authorizer, BODY_BYTES_HEADER, Backend, CASE_HEADER, KeyPair, LOGIN_PAGE, PROXY_PROTOCOL_HEADER,
    Protocol, Steering,
};
use crate::model::credentials;
use crate::model::message::{Exchange, Failure, Reply, Request, Tls, TlsVersion};
use crate::model::pki::{Authority, Usage};
use crate::runtime::traffic;

pub struct Ours {
    pub authority: Authority,
    pub pair: KeyPair,
    pub replica: Arc<Replica>,
    pub ports: HashMap<Protocol, u16>,
}

impl Ours {
    pub async fn start(plain_paths: bool) -> Self {
        let authority = Authority::new("ca").unwrap();
        let pair = authority.issue("cart", &["cart.test".into()], Usage::Server).unwrap();
        let namespace = "shop".into();
        let name = "cart".into();
        let certificate = Some(pair.clone());
        let backend = Backend { namespace, name, certificate, plain_paths, ..Backend::default() };
        let replica = Arc::new(Replica::new(&backend, 0, Arc::default()).unwrap());
        let mut ports = HashMap::new();
        for protocol in Protocol::OVER_TCP {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            ports.insert(protocol, listener.local_addr().unwrap().port());
            let replica = replica.clone();
            tokio::spawn(async move {
                while let Ok((stream, _)) = listener.accept().await {
                    tokio::spawn(replica.clone().serve(protocol, stream));
                }
            });
        }
        Self { authority, pair, replica, ports }
    }

    async fn http(&self, method: &str, path: &str, body: &str, headers: &[(String, String)]) -> Result<Reply, Failure> {
        let exchange = Exchange::Http { method: method.into(), path: path.into(), body: body.into() };
        let request = Request { headers: headers.into(), ..Request::new(exchange, "cart.test", 80) };
        send(self.ports[&Protocol::Http], &request).await
    }
}

pub async fn send(port: u16, request: &Request) -> Result<Reply, Failure> {
    traffic::send(Box::new(TcpStream::connect(("127.0.0.1", port)).await?), request).await
}

fn received(reply: &Reply, header: &str) -> Option<String> {
    reply.echo.as_ref()?.headers.get(header)
}

#[tokio::test]
async fn with_plain_paths_every_request_gets_the_echo_even_with_no_body_to_show_it() {
    let ours = Ours::start(true).await;
    for (method, path) in [("GET", "/status/500"), ("HEAD", "/health"), ("GET", "/a/../b?delay=soon")] {
        let reply = ours.http(method, path, "", &[(CASE_HEADER.into(), "c7".into())]).await.unwrap();
        assert_eq!(reply.headers.get(traffic::ECHO_HEADER), None);
        assert_eq!((reply.status, reply.echo.unwrap().path), (Some(200), path.into()));
    }
    assert_eq!(ours.replica.log().matches("x-gatelab-case: c7\n").count(), 3);
    let reply = ours.http("PUT", "/", "four", &[]).await.unwrap();
    assert_eq!(received(&reply, BODY_BYTES_HEADER).as_deref(), Some("4"));
}

#[tokio::test]
async fn a_steered_request_fails_as_often_as_it_says_and_then_gets_its_answer() {
    let ours = Ours::start(false).await;
    let id = Some("a".into());
    let content_type = Some("text/html".into());
    let steering = Steering { status: Some(201), body_bytes: Some(70_000), content_type, ..Steering::default() };
    let header = [Steering { id, fail_first: Some(2), fail_with: Some(502), ..steering }.header()];
    for (attempt, status) in [("1", 502), ("2", 502), ("3", 201)] {
        let reply = ours.http("GET", "/health", "", &header).await.unwrap();
        assert_eq!((reply.status, received(&reply, ATTEMPT_HEADER)), (Some(status), Some(attempt.into())));
        assert_eq!((reply.body.len(), reply.headers.get("content-type")), (70_000, Some("text/html".into())));
    }
    let reset = [Steering { fail_first: Some(1), fail_with: Some(0), ..Steering::default() }.header()];
    assert!(matches!(ours.http("GET", "/", "", &reset).await, Err(Failure::Refused(_))));
}

#[tokio::test]
async fn each_exchange_reaches_the_backend_behind_a_proxy_protocol_header() {
    let ours = Ours::start(true).await;
    let call = Exchange::Grpc { method: "shop.Cart/Add".into() };
    let socket = Exchange::WebSocket { path: "/a".into() };
    let cases = [
        (Protocol::Http, socket.clone(), Some(101), None),
        (Protocol::Https, socket, Some(101), None),
        (Protocol::H2c, call.clone(), Some(200), Some("OK")),
        (Protocol::Https, call, Some(200), Some("OK")),
        (Protocol::Tcp, Exchange::Tcp, None, None),
        (Protocol::Tls, Exchange::Tls, None, None),
    ];
    for (protocol, exchange, status, code) in cases {
        let tls = protocol.uses_tls().then(Tls::default);
        let proxy_protocol = "192.0.2.7".parse().ok();
        let request = Request { tls, proxy_protocol, ..Request::new(exchange, "cart.test", 80) };
        let reply = send(ours.ports[&protocol], &request).await.unwrap();
        assert_eq!((reply.status, reply.grpc_code.as_deref()), (status, code), "{request}");
        assert_eq!(received(&reply, PROXY_PROTOCOL_HEADER).as_deref(), Some("V1 192.0.2.7"), "{request}");
    }
}

#[tokio::test]
async fn the_client_offers_only_the_tls_version_and_protocols_that_it_is_given() {
    let ours = Ours::start(true).await;
    let older = Tls { version: Some(TlsVersion::V1_2), alpn: Some(vec!["http/1.1".into()]), ..Tls::default() };
    for (tls, version, alpn) in [(Tls::default(), TlsVersion::V1_3, "h2"), (older, TlsVersion::V1_2, "http/1.1")] {
        let request = Request { tls: Some(tls), ..Request::get("cart.test", 443, "/") };
        let reply = send(ours.ports[&Protocol::Https], &request).await.unwrap();
        assert_eq!((reply.tls_version, reply.alpn.as_deref()), (Some(version), Some(alpn)));
    }
}

#[tokio::test]
async fn a_refusal_shows_what_was_checked_and_names_no_backend() {
    let ours = Ours::start(true).await;
    let ask = async |authorizer| {
        let add_headers = vec![("x-user".into(), "ann".into())];
        ours.replica.set_behavior(Arc::new(Behavior { authorizer, add_headers, ..Behavior::default() }));
        ours.http("PUT", "/verify/a", "text", &[("x-envoy-internal".into(), "true".into())]).await
    };
    assert_eq!(ask(Authorizer::Allow).await.unwrap().headers.get("x-user").as_deref(), Some("ann"));
    let denied = ask(Authorizer::Deny).await.unwrap();
    let checked = json!({
        "method": "PUT", "path": "/verify/a", "host": "cart.test", "headers": {"content-length": "4", "x-envoy-internal": "true"},
        "body": "text", "context": {},
    });
    assert_eq!((denied.status, denied.echo, denied.body), (Some(403), None, json!({"checked": checked}).to_string()));
    assert_eq!(ask(Authorizer::Redirect).await.unwrap().headers.get("location").as_deref(), Some(LOGIN_PAGE));
    assert!(matches!(ask(Authorizer::Down).await, Err(Failure::Refused(_))));
}

#[tokio::test]
async fn the_provider_leads_from_discovery_to_tokens_and_refreshes_them() {
    let ours = Ours::start(true).await;
    ours.replica.set_behavior(Arc::new(Behavior { token_paths: vec!["/token".into()], ..Behavior::default() }));
    let json = async |method, path, form: &str| {
        serde_json::from_str::<Value>(&ours.http(method, path, form, &[]).await.unwrap().body).unwrap()
    };
    let discovery = json("GET", "/realm/.well-known/openid-configuration", "").await;
    assert_eq!(discovery["authorization_endpoint"], "http://cart.test/realm/authorize");
    let path = "/realm/authorize?response_type=code&client_id=wiki&state=s1&redirect_uri=http%3A%2F%2Fwiki.test%2Fback";
    let back = ours.http("GET", path, "", &[]).await.unwrap().headers.get("location").unwrap();
    let code = back.strip_prefix("http://wiki.test/back?").unwrap().strip_suffix("&state=s1").unwrap();
    let tokens = json("POST", "/token", code).await;
    assert_eq!(credentials::claims(tokens["id_token"].as_str().unwrap()).unwrap()["aud"], "wiki");
    let refresh = format!("refresh_token={}", tokens["refresh_token"].as_str().unwrap());
    assert_eq!(json("POST", "/token", &refresh).await, tokens);
    assert_eq!(json("POST", "/token", "code=made-up").await["error"], "invalid_grant");
}
