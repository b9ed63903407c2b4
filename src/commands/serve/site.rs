//! One client's requests to one host and port, on their way to Envoy.
//!
//! HTTPS ends here and begins again towards Envoy. Only so can a request be shown as the client sent it, and be marked
//! so that Envoy logs which rule took it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{HOST, ORIGIN, REFERER, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, Version};
use hyper::body::Incoming;
use url::{Host, Url};

use super::journal::Event;
use super::shared::{Routes, Shared};
use super::{login, programs};
use crate::analysis::serving::{self, Entrance, Passage, Transport};
use crate::model::backend::CASE_HEADER;
use crate::model::k8s::reference::key_of;
use crate::model::message::{self, Exchange, Tls};
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::relay::{self, Response, Upstream};
use crate::runtime::stream::{Stream, splice};
use crate::runtime::traffic;

/// How long a request waits for a proxy that a save is replacing.
const PROXY_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone)]
struct Address {
    shared: Arc<Shared>,
    host: String,
    port: u16,
}

pub struct Site {
    address: Address,
    upstream: Upstream,
}

impl Address {
    /// Looks the proxy up for each connection, since a save may have replaced it.
    async fn connect(self, version: Version) -> io::Result<Stream> {
        let deadline = Deadline::new(PROXY_WAIT);
        loop {
            let routes = self.shared.routes();
            let entrance = routes.entrances.find(&self.host, self.port);
            let entrance = entrance.ok_or_else(|| io::Error::other("no route is for this host and port"))?;
            if let Some(proxy) = self.shared.proxies.of(&entrance.gateway).first() {
                self.shared.tell(Event::Proxy(proxy.pod.clone()));
                let opening = async {
                    traffic::shake_hands(proxy.connect(self.port).await?, &self.handshake(entrance, version)).await
                };
                return opening.await.map_err(|failure| io::Error::other(failure.to_string()));
            }
            if !deadline.again().await {
                return Err(io::Error::other(format!("no proxy is ready for {}", key_of(&entrance.gateway))));
            }
        }
    }

    fn handshake(&self, entrance: &Entrance, version: Version) -> message::Request {
        let tls = Tls {
            alpn: Some(vec![if version == Version::HTTP_2 { "h2" } else { "http/1.1" }.into()]),
            client: entrance.wants_client_certificate.then(|| self.shared.certificates.client.clone()),
            ..Tls::default()
        };
        message::Request {
            tls: (entrance.transport == Transport::Https).then_some(tls),
            proxy_protocol: entrance.proxy_protocol,
            ..message::Request::get(&self.host, self.port, "/")
        }
    }
}

impl Site {
    pub fn new(shared: Arc<Shared>, host: &str, port: u16) -> Arc<Self> {
        let address = Address { shared, host: host.into(), port };
        let to = address.clone();
        Arc::new(Self { address, upstream: Upstream::new(move |version| to.clone().connect(version)) })
    }

    /// Serves a tunnel to its end.
    pub async fn take_connection(self: Arc<Self>, mut stream: Stream) {
        let Address { shared, host, port } = &self.address;
        let routes = shared.routes();
        let entrance = routes.entrances.find(host, *port);
        let is_secure = match entrance.map(|entrance| entrance.transport) {
            Some(Transport::Tls | Transport::Tcp) => return self.pass_on_unread(stream).await,
            Some(transport) => transport == Transport::Https,
            None => routes.issuers.scheme(host, *port) == Some("https"),
        };
        if is_secure {
            let offers_http2 = entrance.is_none_or(|entrance| entrance.offers_http2);
            let Ok(acceptor) = shared.certificates.acceptor(host, offers_http2) else { return };
            match acceptor.accept(stream).await {
                Ok(secured) => stream = Box::new(secured),
                Err(error) => return tracing::debug!("no TLS with a client of {host}: {error}"),
            }
        }
        relay::serve(stream, move |request| self.clone().answer(request)).await;
    }

    async fn pass_on_unread(&self, mut client: Stream) {
        let began = Instant::now();
        let mut passage = self.passage(Exchange::Tcp, &HeaderMap::new());
        let connected = self.address.clone().connect(Version::HTTP_11).await;
        passage.response.problem = connected.as_ref().err().map(ToString::to_string);
        passage.response.took = began.elapsed();
        self.address.shared.tell(Event::Passed(passage.into()));
        if let Ok(mut envoy) = connected {
            // How a connection ends concerns only its two ends.
            let _ = splice(&mut client, &mut envoy).await;
        }
    }

    pub async fn answer(self: Arc<Self>, mut request: Request<Incoming>) -> Response {
        let Address { shared, host, port } = &self.address;
        let began = Instant::now();
        let routes = shared.routes();
        if let Some(page) = foreign_page(request.headers(), &routes) {
            return self.refuse(&request, StatusCode::FORBIDDEN, format!("a page of {page} may not use the sandbox"));
        }
        let mut passage = self.passage_of(&request);
        let mut response = if let Some((issuer, endpoint)) = routes.issuers.find(host, *port, request.uri().path()) {
            passage.gateway = None;
            login::answer_client(shared, &routes, issuer, endpoint, request).await
        } else {
            let stated = routes.entrances.find(host, *port).into_iter().flat_map(|entrance| entrance.headers.clone());
            for (name, value) in stated.chain([(CASE_HEADER.into(), passage.id.clone())]) {
                if let (Ok(name), Ok(value)) = (name.parse::<HeaderName>(), value.parse::<HeaderValue>()) {
                    request.headers_mut().insert(name, value);
                }
            }
            let forwarded = self.upstream.forward(request).await;
            forwarded.unwrap_or_else(|error| programs::bad_gateway(&format!("the gateway did not answer: {error}")))
        };
        let problem = response.headers_mut().remove(programs::PROBLEM_HEADER);
        passage.response = serving::Response {
            status: Some(response.status().as_u16()),
            echo: traffic::take_echo(response.headers_mut()),
            problem: problem.map(|text| String::from_utf8_lossy(text.as_bytes()).into()),
            headers: relay::header_pairs(response.headers()),
            took: began.elapsed(),
        };
        shared.tell(Event::Passed(passage.into()));
        response
    }

    /// Answers a request that does not go to the gateway, and gives it a line like any other.
    pub fn refuse(&self, request: &Request<Incoming>, status: StatusCode, why: String) -> Response {
        let response = relay::text(status, &why);
        let refusal =
            serving::Response { status: Some(status.as_u16()), problem: Some(why), ..serving::Response::default() };
        let passage = Passage { gateway: None, response: refusal, ..self.passage_of(request) };
        self.address.shared.tell(Event::Passed(passage.into()));
        response
    }

    fn passage_of(&self, request: &Request<Incoming>) -> Passage {
        let path = request.uri().path_and_query().map(ToString::to_string).unwrap_or_default();
        let exchange = Exchange::Http { method: request.method().to_string(), path, body: String::new() };
        let mut passage = self.passage(exchange, request.headers());
        // HTTP/2 has the host in the URI.
        if let Some(authority) = request.uri().authority()
            && !request.headers().contains_key(HOST)
        {
            passage.request.headers.insert(0, (HOST.to_string(), authority.to_string()));
        }
        passage
    }

    fn passage(&self, exchange: Exchange, headers: &HeaderMap) -> Passage {
        let Address { shared, host, port } = &self.address;
        Passage {
            id: shared.next_id(),
            time: jiff::Zoned::now(),
            gateway: shared.routes().entrances.find(host, *port).map(|entrance| key_of(&entrance.gateway)),
            request: message::Request {
                headers: relay::header_pairs(headers),
                ..message::Request::new(exchange, host, *port)
            },
            response: serving::Response::default(),
        }
    }
}

/// The origin of the web page that made a browser's request, unless that page is the manifests' or on the loopback.
///
/// The gateway may allow any origin to read an answer. Without this, any page in the same browser could read what the
/// developer's programs say. Other clients may state any origin, so that CORS can be tried with them.
fn foreign_page(headers: &HeaderMap, routes: &Routes) -> Option<String> {
    let header = |name: HeaderName| headers.get(name).and_then(|value| value.to_str().ok());
    let is_browser = header(USER_AGENT).is_some_and(|agent| agent.starts_with("Mozilla/"));
    if !is_browser || matches!(header(HeaderName::from_static("sec-fetch-site")), Some("same-origin" | "none")) {
        return None;
    }
    let Ok(page) = Url::parse(header(ORIGIN).or(header(REFERER))?) else { return Some("an unknown origin".into()) };
    let is_own = match page.host() {
        Some(Host::Domain(host)) => host == "localhost" || routes.has_host(host),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    (!is_own).then(|| page.origin().ascii_serialization())
}
