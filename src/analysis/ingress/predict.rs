//! Answers a request as a server of ingress-nginx would, in the order of nginx's phases.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use itertools::Itertools;
use regex::{Captures, Regex, RegexBuilder};

use super::annotations::{self, Ingress};
use super::outcome::{ABSENT, Fate, NONE, Outcome, Part, Parts, SET, as_list, on_or_off};
use super::server::{Backend, Found, Location, Server};
use super::visit::{Visit, normalised};
use crate::analysis::case::ClientCertificate;
use crate::analysis::envoy_gateway::caller::SOME_ADDRESS;
use crate::analysis::routing::matches::RequestPart;

/// The `by` of the redirect from `/path` to `/path/`.
pub const BY_SLASH: &str = "the slash";

/// The headers that ingress-nginx sets for a backend, and Envoy Gateway does not.
pub const FORWARDED: [&str; 5] =
    ["x-real-ip", "x-forwarded-host", "x-forwarded-port", "x-forwarded-scheme", "x-scheme"];
pub const HSTS: &str = "strict-transport-security";

/// The locations that have no login and no redirect to HTTPS, by how their paths begin.
const EXEMPT: &str = "/.well-known/acme-challenge";

const CORS_DEFAULTS: [(&str, &str, &str); 3] = [
    ("cors-allow-methods", "access-control-allow-methods", "GET, PUT, POST, DELETE, PATCH, OPTIONS"),
    (
        "cors-allow-headers",
        "access-control-allow-headers",
        "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization",
    ),
    ("cors-max-age", "access-control-max-age", "1728000"),
];

impl Server<'_> {
    pub fn answer(&self, visit: &Visit) -> Outcome {
        let code = self.ingresses[0].entry("http-redirect-code").and_then(|it| it.parse().ok()).unwrap_or(308);
        if let Some(host) = &self.redirects_to {
            let target = visit.filled("$request_uri", None);
            let location = format!("{}://{host}{}", visit.scheme(), target.strip_suffix('/').unwrap_or(&target));
            return Outcome::redirect(code, location, "from-to-www-redirect");
        }
        if let Some(refusal) = self.refusal_of_connection(visit) {
            return refusal;
        }
        let path = normalised(&visit.sample.path);
        if let Some(root) = self.locations.iter().find_map(|it| it.ingress.get("app-root")).filter(|_| path == "/") {
            return Outcome::redirect(302, format!("{}://{}{root}", visit.scheme(), visit.host), "app-root");
        }
        let location = match self.find(&path) {
            Some(Found::Location(location)) => location,
            Some(Found::WithSlash(_)) => {
                return Outcome::redirect(301, visit.filled("$scheme://$host$uri/$is_args$args", None), BY_SLASH);
            }
            None => return Outcome::not_found(),
        };
        let own_answer = || location.preflight(visit).or_else(|| location.redirect(visit, &path));
        if location.ingress.body_limit().is_some_and(|limit| visit.body_bytes > limit) {
            Outcome::new(Fate::Refused, 413, "proxy-body-size")
        } else if let Some(outcome) = own_answer() {
            outcome
        } else if !visit.tls && self.redirects_to_https(location) {
            let target = visit.filled("$request_uri", None);
            let without_slash = target.strip_suffix('/').filter(|_| !location.ingress.is_on("preserve-trailing-slash"));
            Outcome::redirect(
                code,
                format!("https://{}{}", visit.host, without_slash.unwrap_or(&target)),
                "ssl-redirect",
            )
        } else {
            location.refusal(visit).unwrap_or_else(|| location.proxied(visit, &path))
        }
    }

    pub fn redirects_to_https(&self, location: &Location<'_>) -> bool {
        let ingress = location.ingress;
        let for_its_certificate = self.has_certificate && ingress.flag("ssl-redirect") != Some(false);
        ingress.is_nginx
            && !location.path.starts_with(EXEMPT)
            && (for_its_certificate || ingress.is_on("force-ssl-redirect"))
    }

    /// How it checks clients' certificates: `on`, `optional` or `optional_no_ca`.
    pub fn client_validation(&self) -> Option<String> {
        let mode = self.first_with("auth-tls-secret")?.get("auth-tls-verify-client").unwrap_or("on".into());
        (mode != "off").then_some(mode)
    }

    fn refusal_of_connection(&self, visit: &Visit) -> Option<Outcome> {
        let is_refused = match (self.client_validation().filter(|_| visit.tls).as_deref(), visit.certificate) {
            (Some("on"), certificate) => certificate != ClientCertificate::Trusted,
            (Some("optional"), certificate) => certificate == ClientCertificate::Untrusted,
            _ => false,
        };
        if is_refused {
            return Some(Outcome::new(Fate::Refused, 400, "auth-tls-secret"));
        }
        let buffers = self.ingresses[0].entry("large-client-header-buffers").unwrap_or_default();
        let longest = buffers.split_whitespace().nth(1).and_then(annotations::size).unwrap_or(8 << 10);
        let is_too_long = visit.sample.values.iter().any(|(_, value)| value.len() > longest);
        is_too_long.then(|| Outcome::new(Fate::Refused, 400, "large-client-header-buffers"))
    }
}

impl Location<'_> {
    pub fn login(&self) -> Option<&'static str> {
        self.ingress.login().filter(|_| !self.path.starts_with(EXEMPT))
    }

    /// The annotation that refuses an address.
    pub fn address_refusal(&self, address: IpAddr) -> Option<&'static str> {
        let has = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address));
        let allowed = self.ingress.ranges(self.ingress.allow_list());
        if has(&self.ingress.ranges("denylist-source-range")) {
            return Some("denylist-source-range");
        }
        (!allowed.is_empty() && !has(&allowed)).then(|| self.ingress.allow_list())
    }

    fn refusal(&self, visit: &Visit) -> Option<Outcome> {
        let ingress = self.ingress;
        let by_address = visit.address.and_then(|address| self.address_refusal(address));
        let by_login = self.login().filter(|_| !visit.has_login);
        let has_list = !ingress.ranges(ingress.allow_list()).is_empty();
        if ingress.get("satisfy").as_deref() == Some("any") && self.login().is_some() {
            let is_listed = has_list && self.address_refusal(visit.address.unwrap_or(SOME_ADDRESS)).is_none();
            if is_listed || by_login.is_none() {
                return None;
            }
        } else if let Some(by) = by_address {
            return Some(Outcome::new(Fate::Refused, 403, by));
        }
        let status = if ingress.of_authorizer("auth-signin").is_some() { 302 } else { 401 };
        Some(Outcome::new(Fate::Refused, status, by_login?))
    }

    fn groups<'p>(&self, path: &'p str) -> Option<Captures<'p>> {
        self.regex()?.captures(path)
    }

    fn redirect(&self, visit: &Visit, path: &str) -> Option<Outcome> {
        let kinds = [
            ("temporal-redirect", "temporal-redirect-code", 302, 307),
            ("permanent-redirect", "permanent-redirect-code", 301, 308),
        ];
        for (name, code, usual, highest) in kinds {
            if let Some(target) = self.ingress.get(name) {
                let status = self.ingress.number(code).filter(|it| (300..=highest).contains(it)).unwrap_or(usual);
                return Some(Outcome::redirect(status, visit.filled(&target, self.groups(path).as_ref()), name));
            }
        }
        let target = self
            .rewrite_target()
            .filter(|it| ["http://", "https://", "$scheme"].iter().any(|start| it.starts_with(start)))?;
        Some(Outcome::redirect(302, visit.filled(&target, self.groups(path).as_ref()), "rewrite-target"))
    }

    pub fn origins(&self) -> Vec<String> {
        let listed = self.ingress.list("cors-allow-origin");
        match self.ingress.is_on("enable-cors") {
            true if listed.is_empty() => vec!["*".into()],
            true => listed,
            false => Vec::new(),
        }
    }

    fn allows_origin(&self, visit: &Visit) -> bool {
        let fits = |allowed: &String| {
            let pattern = format!("{}$", regex::escape(allowed).replacen(r"\*", "[A-Za-z0-9-]+", 1));
            let regex = RegexBuilder::new(&pattern).case_insensitive(true).build();
            allowed == "*" || regex.is_ok_and(|it| it.is_match(visit.header("origin").unwrap_or_default()))
        };
        self.origins().iter().any(fits)
    }

    fn cors_parts(&self, visit: &Visit) -> Parts {
        if visit.header("origin").is_none() || self.origins().is_empty() {
            return Parts::new();
        }
        let is_allowed = self.allows_origin(visit);
        let mut parts = Parts::from([(
            Part::HasHeader("access-control-allow-origin"),
            if is_allowed { SET } else { ABSENT }.into(),
        )]);
        // A browser sends no credentials to an origin of `*`, whatever this header says.
        if is_allowed && self.origins() != ["*"] {
            let credentials = if self.ingress.flag("cors-allow-credentials") == Some(false) { ABSENT } else { "true" };
            parts.insert(Part::Header("access-control-allow-credentials"), credentials.into());
        }
        if let Some(exposed) = self.ingress.get("cors-expose-headers").filter(|_| is_allowed) {
            parts.insert(Part::Header("access-control-expose-headers"), as_list(&exposed));
        }
        parts
    }

    fn preflight(&self, visit: &Visit) -> Option<Outcome> {
        if visit.method() != "OPTIONS" || !self.allows_origin(visit) {
            return None;
        }
        let mut parts = self.cors_parts(visit);
        for (name, header, default) in CORS_DEFAULTS {
            parts.insert(Part::Header(header), as_list(&self.ingress.get(name).unwrap_or(default.into())));
        }
        Some(Outcome { parts, ..Outcome::new(Fate::Served, 204, "enable-cors") })
    }

    /// The canary's share of a request, from 0 to 1.
    fn canary_share(canary: Ingress<'_>, visit: &Visit) -> f64 {
        let by_word =
            |value: &str| [("always", 1.0), ("never", 0.0)].into_iter().find(|it| it.0 == value).map(|it| it.1);
        let by_header = || {
            let value = visit.header(&canary.get("canary-by-header")?)?;
            match (canary.get("canary-by-header-value"), canary.get("canary-by-header-pattern")) {
                (Some(wanted), _) => (value == wanted).then_some(1.0),
                (None, Some(pattern)) => Regex::new(&pattern).ok()?.is_match(value).then_some(1.0),
                (None, None) => by_word(value),
            }
        };
        let by_cookie = || by_word(visit.sample.get(&RequestPart::Cookie(canary.get("canary-by-cookie")?))?);
        let total = canary.number("canary-weight-total").unwrap_or(0).max(100);
        let by_weight = canary.number("canary-weight").unwrap_or(0).min(total) as f64 / total as f64;
        by_header().or_else(by_cookie).unwrap_or(by_weight)
    }

    fn proxied(&self, visit: &Visit, path: &str) -> Outcome {
        let Some(main) = &self.backend else { return Outcome::not_found() };
        let mut shares: Vec<(&Backend, f64)> = vec![(main, 1.0)];
        if let Some((ingress, backend)) = &self.canary {
            let share = Self::canary_share(*ingress, visit);
            shares = vec![(main, 1.0 - share), (backend, share)];
            shares.retain(|(_, share)| *share > 0.0);
        }
        let rewritten = self.rewrite_target().map(|target| visit.filled(&target, self.groups(path).as_ref()));
        let received = rewritten.as_ref().map_or(&*visit.sample.path, |it| it.split('?').next().unwrap_or_default());
        let mut parts = backend_parts(shares.iter().map(|(it, share)| (&*it.service.name, it.port, *share)));
        parts.insert(Part::Path, received.into());
        if self.ingress.is_nginx {
            parts.extend(self.cors_parts(visit));
            parts.extend(self.parts_by_annotations(visit));
        }
        let backends = shares.iter().map(|(it, _)| (it.service.namespace.clone(), it.service.name.clone())).collect();
        Outcome { fate: Fate::Served, status: "200".into(), backends, parts, ..Outcome::default() }
    }

    fn parts_by_annotations(&self, visit: &Visit) -> Parts {
        let ingress = self.ingress;
        let protocol = ingress.get("backend-protocol").unwrap_or_default().to_uppercase();
        let host = ingress.get("upstream-vhost").map_or(visit.host.clone(), |it| visit.filled(&it, None));
        let mut parts = Parts::from([
            (Part::Host, host.split(':').next().unwrap_or_default().into()),
            (Part::Tls, on_or_off(protocol.ends_with('S') || (protocol == "AUTO_HTTP" && visit.tls))),
            (Part::Timeout, in_words(ingress.read_timeout())),
            (Part::BodyLimit, size_in_words(ingress.body_limit())),
        ]);
        if protocol.starts_with("GRPC") {
            parts.insert(Part::Http2, on_or_off(true));
        }
        if let Some(prefix) = ingress.get("x-forwarded-prefix").filter(|_| self.rewrite_target().is_some()) {
            parts.insert(Part::Received("x-forwarded-prefix"), prefix);
        }
        if ingress.get("affinity").as_deref() == Some("cookie") {
            parts.insert(Part::HasHeader("set-cookie"), SET.into());
        }
        if visit.tls && ingress.entry("hsts").and_then(|it| annotations::flag(&it)) != Some(false) {
            parts.insert(Part::HasHeader(HSTS), SET.into());
        }
        if visit.header("x-forwarded-for").is_some() {
            parts.insert(Part::ClientsForwardedFor, "replaced".into());
        }
        let from_authorizer =
            ingress.of_authorizer("auth-response-headers").filter(|_| visit.has_login).unwrap_or_default();
        // The stand-in authorizer sets no cookie.
        let received =
            annotations::list(&from_authorizer.to_lowercase()).into_iter().filter(|name| !name.contains("cookie"));
        parts.extend(received.chain(FORWARDED.map(String::from)).map(|name| (Part::Receives(name), SET.into())));

        let rates = [("limit-rps", 1.0), ("limit-rpm", 60.0)]
            .map(|(name, seconds)| Some(ingress.number(name)? as f64 / seconds));
        let mut limits =
            Vec::from_iter(rates.into_iter().flatten().filter(|it| *it > 0.0).reduce(f64::min).map(rate_in_words));
        limits.extend(ingress.number("limit-connections").filter(|it| *it > 0).map(|most| format!("{most} at once")));
        parts.insert(Part::RateLimit, if limits.is_empty() { NONE.into() } else { limits.join(" and ") });
        parts
    }
}

/// The port of a single backend, or the shares of several. Each has a name, a port and a share.
pub fn backend_parts<'n>(backends: impl Iterator<Item = (&'n str, Option<u16>, f64)>) -> Parts {
    let backends = backends.sorted_by_key(|(name, ..)| *name).collect_vec();
    let total: f64 = backends.iter().map(|(.., share)| share).sum();
    let shares = backends.iter().map(|(name, _, share)| format!("{name} {:.1}%", 100.0 * share / total));
    match backends[..] {
        [] | [(_, None, _)] => Parts::new(),
        [(_, Some(port), _)] => Parts::from([(Part::Port, port.to_string())]),
        _ => Parts::from([(Part::Shares, shares.format(", ").to_string())]),
    }
}

pub fn in_words(timeout: Duration) -> String {
    format!("{} s", timeout.as_secs_f64())
}

pub fn size_in_words(bytes: Option<usize>) -> String {
    bytes.map_or(NONE.into(), |bytes| format!("{} MiB", bytes as f64 / f64::from(1 << 20)))
}

pub fn rate_in_words(per_second: f64) -> String {
    format!("{} a minute", (per_second * 60_000.0).round() / 1000.0)
}
