//! Reads the rate limits that the controller publishes over xDS, as upstream's service does.

use std::convert::Infallible;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use http_body_util::StreamBody;
use hyper::body::Frame;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use crate::model::error::Result;
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::stubs::RATE_LIMIT_SERVICE;
use crate::runtime::stubs::control::RateLimitSource;
use crate::runtime::stubs::grpc::Messages;
use crate::runtime::traffic::grpc::frame;
use crate::runtime::traffic::tls;

const PORT: u16 = 18001;
const URI: &str =
    "https://envoy-gateway/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";
const TYPE: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

/// The controller says nothing until it has translated a Gateway, so a silence this long means that it has none.
const SILENCE: Duration = Duration::from_secs(5);

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

pub struct Subscription {
    requests: UnboundedSender<Result<Frame<Bytes>, Infallible>>,
    responses: Messages,
}

/// Returns the subscription with the present configuration.
pub async fn subscribe(source: &RateLimitSource) -> Result<(Option<Subscription>, Vec<Config>)> {
    let deadline = Deadline::new(Duration::from_secs(15));
    loop {
        match timeout(SILENCE, Subscription::open(source)).await {
            Ok(Ok((subscription, configs))) => return Ok((Some(subscription), configs)),
            Ok(Err(error)) => deadline.wait_for(format!("the controller to publish its rate limits ({error})")).await?,
            Err(_) => return Ok((None, Vec::new())),
        }
    }
}

/// Tells `update` of every change, through restarts of the controller.
pub async fn follow(mut subscription: Option<Subscription>, source: RateLimitSource, update: impl Fn(Vec<Config>)) {
    loop {
        let next = match subscription.take() {
            Some(mut open) => open.next().await.map(|configs| (open, configs)),
            None => Subscription::open(&source).await,
        };
        match next {
            Ok((open, configs)) => {
                subscription = Some(open);
                update(configs);
            }
            Err(_) => sleep(Duration::from_millis(250)).await,
        }
    }
}

impl Subscription {
    async fn open(source: &RateLimitSource) -> Fallible<(Self, Vec<Config>)> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(source.ca.as_bytes()).flatten());
        let (chain, key) = tls::identity(&source.identity)?;
        let builder = ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_root_certificates(roots).with_client_auth_cert(chain, key)?;
        config.alpn_protocols = vec![b"h2".into()];
        let stream = TcpStream::connect((source.controller, PORT)).await?;
        stream.set_nodelay(true)?;
        let stream = TlsConnector::from(Arc::new(config)).connect("envoy-gateway".try_into()?, stream).await?;
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(connection);

        let (requests, body) = unbounded();
        // A version that the controller never has, so that it answers even where there is no limit.
        requests.unbounded_send(Ok(request("none".into(), String::new())))?;
        let call = http::Request::post(URI).header("content-type", "application/grpc").header("te", "trailers");
        let response = sender.send_request(call.body(StreamBody::new(body))?).await?;
        let mut subscription = Self { requests, responses: Messages::new(response.into_body()) };
        let configs = subscription.next().await?;
        Ok((subscription, configs))
    }

    async fn next(&mut self) -> Fallible<Vec<Config>> {
        let response: DiscoveryResponse = self.responses.next().await?;
        self.requests.unbounded_send(Ok(request(response.version_info, response.nonce)))?;
        Ok(response.resources.into_iter().filter_map(|resource| resource.value).collect())
    }
}

fn request(version_info: String, response_nonce: String) -> Frame<Bytes> {
    let node = Some(RATE_LIMIT_SERVICE.into());
    Frame::data(frame(&DiscoveryRequest { version_info, node, type_url: TYPE.into(), response_nonce }))
}

#[derive(Message)]
struct DiscoveryRequest {
    #[prost(string, tag = "1")]
    version_info: String,
    /// A `Node` with only an id, which is encoded as a wrapped string is.
    #[prost(message, optional, tag = "2")]
    node: Option<String>,
    #[prost(string, tag = "4")]
    type_url: String,
    #[prost(string, tag = "5")]
    response_nonce: String,
}

#[derive(Message)]
struct DiscoveryResponse {
    #[prost(string, tag = "1")]
    version_info: String,
    #[prost(message, repeated, tag = "2")]
    resources: Vec<Resource>,
    #[prost(string, tag = "5")]
    nonce: String,
}

/// An `Any` of the one type that was asked for.
#[derive(Message)]
struct Resource {
    #[prost(message, optional, tag = "2")]
    value: Option<Config>,
}

/// `RateLimitConfig`.
#[derive(Message)]
pub struct Config {
    #[prost(string, tag = "2")]
    pub domain: String,
    #[prost(message, repeated, tag = "3")]
    pub descriptors: Vec<Rule>,
}

/// The configuration's `RateLimitDescriptor`. An empty value stands for any.
#[derive(Message)]
pub struct Rule {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
    #[prost(message, optional, tag = "3")]
    pub rate_limit: Option<Policy>,
    #[prost(message, repeated, tag = "4")]
    pub descriptors: Vec<Rule>,
    #[prost(bool, tag = "5")]
    pub shadow_mode: bool,
}

/// `RateLimitPolicy`.
#[derive(Message)]
pub struct Policy {
    #[prost(uint32, tag = "1")]
    pub unit: u32,
    #[prost(uint32, tag = "2")]
    pub requests_per_unit: u32,
    #[prost(bool, tag = "3")]
    pub unlimited: bool,
}
