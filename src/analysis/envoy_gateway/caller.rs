//! A client, as authorization rules and rate limits see it, and how to be that client in a request.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use serde_json::{Map, Value};

use super::setting::InForce;
use crate::analysis::case::Case;
use crate::analysis::routing::matches::RequestPart;
use crate::analysis::routing::pattern::Pattern;
use crate::model::k8s::{Object, field};

/// The address of a client that no rule is about. RFC 5737 keeps it for documentation.
pub const SOME_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 251));

/// The address that every probe really comes from.
pub const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

#[derive(Clone, Default)]
pub struct Caller {
    pub address: Option<IpAddr>,
    /// The method, path, headers and parameters that it sends in place of the match's.
    pub parts: Vec<(RequestPart, String)>,
    /// The JWT provider whose token it holds, if not the first.
    pub provider: Option<String>,
    pub claims: Map<String, Value>,
}

/// How a listener learns a client's address.
pub enum AddressSource<'a> {
    /// `X-Forwarded-For`, with this many proxies after the client.
    ForwardedFor(u64),
    Header(&'a str),
    ProxyProtocol,
    /// The connection's own, which for a probe is the proxy's loopback.
    Connection,
}

impl<'a> AddressSource<'a> {
    pub fn of(in_force: &'a InForce<'_>) -> Self {
        let detection = in_force.get("ClientTrafficPolicy", "clientIPDetection");
        if let Some(name) = detection["customHeader"]["name"].as_str() {
            Self::Header(name)
        } else if field::has(detection, "xForwardedFor.trustedCIDRs") {
            Self::ForwardedFor(0)
        } else if let Some(hops @ 1..=32) = detection["xForwardedFor"]["numTrustedHops"].as_u64() {
            Self::ForwardedFor(hops - 1)
        } else if takes_proxy_protocol(in_force) {
            Self::ProxyProtocol
        } else {
            Self::Connection
        }
    }

    pub fn apply(&self, mut case: Case, address: IpAddr) -> Case {
        match *self {
            Self::ForwardedFor(proxies) => {
                case.with_header("x-forwarded-for", &format!("{address}{}", ",192.0.2.250".repeat(proxies as usize)))
            }
            Self::Header(name) => case.with_header(name, &address.to_string()),
            Self::ProxyProtocol => {
                case.request.proxy_protocol = Some(address);
                case
            }
            Self::Connection => case,
        }
    }
}

pub fn takes_proxy_protocol(in_force: &InForce<'_>) -> bool {
    let setting = |key| in_force.get("ClientTrafficPolicy", key);
    setting("enableProxyProtocol") == true || setting("proxyProtocol").is_object()
}

/// Reads a CIDR range, or a single address.
pub fn range(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

/// Envoy refuses a connection that claims any other address.
fn is_unicast(address: &IpAddr) -> bool {
    !address.is_unspecified() && !address.is_multicast() && *address != Ipv4Addr::BROADCAST
}

/// The first and last addresses of a range, if a client can have them.
pub fn addresses_at_edges(range: IpNet) -> Vec<IpAddr> {
    let mut addresses = vec![range.network(), range.broadcast()];
    addresses.retain(is_unicast);
    addresses.dedup();
    addresses
}

/// The addresses just before and just after a range.
pub fn addresses_outside(range: IpNet) -> Vec<IpAddr> {
    let step = |address: IpAddr, by: i8| match address {
        IpAddr::V4(v4) => v4.to_bits().checked_add_signed(by.into()).map(|bits| IpAddr::V4(bits.into())),
        IpAddr::V6(v6) => v6.to_bits().checked_add_signed(by.into()).map(|bits| IpAddr::V6(bits.into())),
    };
    let neighbours = [step(range.network(), -1), step(range.broadcast(), 1)];
    neighbours.into_iter().flatten().filter(is_unicast).collect()
}

/// Whether a path fits a policy's `{type, value, invert}`.
pub fn path_fits(wanted: &Value, path: &str) -> bool {
    let value = wanted["value"].as_str().unwrap_or("/");
    let fits = match wanted.text("/type") {
        "" | "PathPrefix" => {
            path.strip_prefix(value.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        }
        kind => Pattern::new(kind, value).fits(path),
    };
    fits != (wanted["invert"] == true)
}

/// A path that a policy's `{type, value}` names.
pub fn named_path(wanted: &Value) -> Option<String> {
    let pattern = Pattern::new(wanted.text("/type"), wanted["value"].as_str().unwrap_or("/"));
    pattern.samples(|sample| vec![format!("/{}", sample.trim_start_matches('/'))]).into_iter().next()
}
