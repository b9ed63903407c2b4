//! The defaults in which ingress-nginx and Envoy Gateway differ. Each is reported once, however many hosts have it.

use super::outcome::Part;
use super::predict::{FORWARDED, HSTS};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Default {
    Redirect,
    TrailingSlash,
    PlainHttp,
    OtherHosts,
    Timeout,
    BodyLimit,
    EscapedSlash,
    Underscore,
    LongHeader,
    ForwardedFor,
    ForwardedHeaders,
    Hsts,
}

pub struct Words {
    /// `allow` knows it as `Default/NAME`.
    pub name: &'static str,
    pub effect: &'static str,
    /// Empty for one that nothing restores. Those do no harm either, and are only notes.
    pub remedy: &'static str,
}

impl Default {
    pub fn of_part(part: &Part) -> Option<Self> {
        match part {
            Part::Timeout => Some(Self::Timeout),
            Part::BodyLimit => Some(Self::BodyLimit),
            Part::ClientsForwardedFor => Some(Self::ForwardedFor),
            Part::HasHeader(HSTS) => Some(Self::Hsts),
            Part::Receives(name) if FORWARDED.contains(&name.as_str()) => Some(Self::ForwardedHeaders),
            _ => None,
        }
    }

    /// Whether a policy on the Gateway decides it, so that a stand-in Gateway cannot show it.
    pub fn is_of_the_gateway(self) -> bool {
        ![Self::Timeout, Self::BodyLimit].contains(&self)
    }

    pub fn words(self) -> Words {
        let (name, effect, remedy) = match self {
            Self::Redirect => (
                "redirect",
                "ingress-nginx redirects HTTP to HTTPS with 308, which keeps a request's method",
                "give the HTTP listener only a route with a RequestRedirect, `scheme: https` and `statusCode: 308`",
            ),
            Self::TrailingSlash => (
                "trailing-slash",
                "ingress-nginx drops the slash at the end of a path that it redirects, and Envoy keeps it",
                "",
            ),
            Self::PlainHttp => (
                "plain-http",
                "ingress-nginx serves plain HTTP for an Ingress that has no `tls`, or has `ssl-redirect` off",
                "if clients still use HTTP, attach the route to the HTTP listener too",
            ),
            Self::OtherHosts => (
                "other-hosts",
                "ingress-nginx answers 404 for a host that no Ingress names",
                "give the route or its listener `hostnames`",
            ),
            Self::Timeout => (
                "timeout",
                "ingress-nginx waits 60 s, or `proxy-read-timeout`, between two reads. Envoy limits the whole answer, by default to 15 s",
                "in a BackendTrafficPolicy, set `timeout.http.requestTimeout: 0s` and `timeout.http.streamIdleTimeout`",
            ),
            Self::BodyLimit => (
                "body-limit",
                "ingress-nginx refuses a body over 1 MiB, or over `proxy-body-size`. By default Envoy has no limit",
                "set `requestBuffer.limit` in a BackendTrafficPolicy, except on routes that have WebSockets or streams",
            ),
            Self::EscapedSlash => (
                "escaped-slash",
                "ingress-nginx serves a path with %2F. By default Envoy redirects it",
                "set `path.escapedSlashesAction: KeepUnchanged` in a ClientTrafficPolicy",
            ),
            Self::Underscore => (
                "underscore",
                "ingress-nginx serves a request that has an underscore in a header's name. By default Envoy refuses it",
                "set `headers.withUnderscoresAction: DropHeader` in a ClientTrafficPolicy",
            ),
            Self::LongHeader => {
                ("long-header", "ingress-nginx refuses a header over 8 KiB. Envoy takes 60 KiB in all", "")
            }
            Self::ForwardedFor => (
                "forwarded-for",
                "ingress-nginx replaces a client's X-Forwarded-For. Envoy adds to it, so its first entry can be forged",
                "in a ClientTrafficPolicy, put X-Forwarded-For under `headers.earlyRequestHeaders.remove`",
            ),
            Self::ForwardedHeaders => (
                "forwarded-headers",
                "ingress-nginx tells a backend the client's address, host, port and scheme in headers that Envoy does not set",
                "if a backend reads them, set them under `headers.earlyRequestHeaders.set` in a ClientTrafficPolicy",
            ),
            Self::Hsts => (
                "hsts",
                "ingress-nginx adds Strict-Transport-Security to every answer over HTTPS",
                "set it under `headers.lateResponseHeaders.set` in a ClientTrafficPolicy",
            ),
        };
        Words { name, effect, remedy }
    }
}
