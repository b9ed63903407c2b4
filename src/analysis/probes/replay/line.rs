//! One line of a log: Envoy's access log in JSON or in its default text form, ingress-nginx's, or a URL. A collector
//! may have put a prefix before it, or wrapped it in JSON of its own.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;

const METHODS: [&str; 8] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE"];

/// The keys under which Loki, Docker, Elasticsearch and the clouds' log services keep the line that they collected.
const WRAPPERS: [&str; 7] = ["line", "log", "message", "@message", "textPayload", "jsonPayload", "_source"];

/// A prefix, such as Loki's labels, may have braces too.
const MOST_BRACES: usize = 3;

#[derive(Debug, PartialEq)]
pub struct Line {
    pub method: &'static str,
    /// In lower case.
    pub host: String,
    /// With the query.
    pub target: String,
    /// Where the line says so.
    pub port: Option<u16>,
    pub tls: Option<bool>,
    /// Envoy's name for the route that took it.
    pub route: Option<String>,
    /// For ingress-nginx, whose lines have no host: `namespace-service-port`.
    pub upstream: Option<String>,
}

/// The keys of Envoy Gateway's default format, and the usual names for them in others.
#[derive(Deserialize)]
struct Json<'a> {
    #[serde(borrow, alias = ":method")]
    method: Cow<'a, str>,
    #[serde(rename = ":authority", alias = "authority")]
    authority: Option<String>,
    #[serde(alias = "vhost")]
    host: Option<String>,
    #[serde(rename = "x-envoy-origin-path")]
    original_path: Option<String>,
    #[serde(alias = ":path")]
    path: Option<String>,
    downstream_local_address: Option<String>,
    route_name: Option<String>,
}

impl Line {
    pub fn parse(text: &str) -> Option<Self> {
        let mut from_each_brace = text.match_indices('{').take(MOST_BRACES).map(|(start, _)| &text[start..]);
        from_each_brace
            .find_map(|rest| Self::from_json(rest.trim_end_matches(',')))
            .or_else(|| Self::from_default_format(text))
            .or_else(|| Self::from_nginx_format(text))
            .or_else(|| Self::from_url(text))
    }

    /// An item of a JSON list.
    pub fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Self::parse(text.trim()),
            Value::Object(_) => {
                Json::deserialize(value).ok().and_then(Self::from_fields).or_else(|| Self::unwrapped(value))
            }
            _ => None,
        }
    }

    fn from_json(text: &str) -> Option<Self> {
        let direct = serde_json::from_str(text).ok().and_then(Self::from_fields);
        direct.or_else(|| Self::unwrapped(&serde_json::from_str(text).ok()?))
    }

    fn unwrapped(wrapper: &Value) -> Option<Self> {
        WRAPPERS.iter().find_map(|key| Self::from_value(wrapper.get(key)?))
    }

    fn from_fields(json: Json<'_>) -> Option<Self> {
        let line = Self::new(&json.method, &json.authority.or(json.host)?, &json.original_path.or(json.path)?)?;
        let local_port = json.downstream_local_address.and_then(|address| address.rsplit_once(':')?.1.parse().ok());
        Some(Self { port: local_port.or(line.port), route: json.route_name, ..line })
    }

    /// Reads `[time] "GET /path HTTP/1.1" 200 ... "forwarded for" "user agent" "request id" "authority" "upstream"`.
    fn from_default_format(text: &str) -> Option<Self> {
        let parts: Vec<&str> = text.split('"').collect();
        if parts.len() < 13 || !parts[0].ends_with("] ") {
            return None;
        }
        // The user agent may contain quotes, so the authority is counted from the end.
        let authority = parts[parts.len() - 4];
        let mut request = parts[1].split(' ');
        Self::new(request.next()?, authority, request.next()?)
    }

    /// Reads `address - user [time] "GET /path HTTP/1.1" 200 size "referer" "user agent" size seconds [upstream] ...`.
    fn from_nginx_format(text: &str) -> Option<Self> {
        let parts: Vec<&str> = text.split('"').collect();
        let [start, request, _, _, _, _, end] = parts[..] else { return None };
        let (upstream, _) = end.split_once('[').filter(|_| start.ends_with("] "))?.1.split_once(']')?;
        let mut request = request.split(' ');
        let line = Self::new(request.next()?, "unknown", request.next()?)?;
        Some(Self { host: String::new(), upstream: Some(upstream.into()), ..line })
    }

    /// Reads a URL, which may follow a method.
    fn from_url(text: &str) -> Option<Self> {
        let (method, url) = text.split_once(' ').unwrap_or(("GET", text));
        let (scheme, rest) = url.trim().split_once("://").filter(|(scheme, _)| ["http", "https"].contains(scheme))?;
        let rest = rest.split('#').next()?;
        let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let target = format!("/{}", target.strip_prefix('/').unwrap_or(target));
        let line = Self::new(method, authority.rsplit('@').next()?, &target)?;
        let tls = scheme == "https";
        let default_port = if tls { 443 } else { 80 };
        Some(Self { tls: Some(tls), port: line.port.or(Some(default_port)), ..line })
    }

    fn new(method: &str, authority: &str, target: &str) -> Option<Self> {
        let path = target.split('?').next()?;
        // Envoy logs a missing value as a hyphen.
        if authority == "-" || !path.starts_with('/') || path.parse::<http::uri::PathAndQuery>().is_err() {
            return None;
        }
        let authority: http::uri::Authority = authority.parse().ok()?;
        Some(Self {
            method: METHODS.into_iter().find(|known| *known == method)?,
            host: authority.host().to_lowercase(),
            target: target.into(),
            port: authority.port_u16(),
            tls: None,
            route: None,
            upstream: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_gives_the_same_request_and_other_logs_give_none() {
        let forms = [
            r#"{":authority":"Shop.test","method":"PUT","x-envoy-origin-path":"/a?b=c","response_code":200}"#,
            r#"[2026-01-02T03:04:05.678Z] "PUT /a?b=c HTTP/2" 200 - 0 1 2 3 "-" "say "hi"" "id" "shop.test" "10.0.0.1:80""#,
            "PUT https://ann:pw@shop.test/a?b=c#top",
            r#"[pod/envoy-1/envoy] 2026-01-02T03:04:05Z {"host":"shop.test","method":"PUT","path":"/a?b=c"}"#,
            r#"2026-01-02T03:04:05Z {app="envoy"} {"host":"shop.test","method":"PUT","path":"/a?b=c"}"#,
            r#"2026-01-02T03:04:05Z stdout F [2026-01-02T03:04:05Z] "PUT /a?b=c HTTP/2" 200 "-" "curl" "id" "shop.test" "-""#,
            r#"{"labels":{},"line":"{\"host\":\"shop.test\",\"method\":\"PUT\",\"path\":\"/a?b=c\"}"}"#,
        ];
        for line in forms.map(|text| Line::parse(text).unwrap()) {
            assert_eq!((line.method, &*line.host, &*line.target), ("PUT", "shop.test", "/a?b=c"));
        }
        for other in [
            r#"10.0.0.1 - - [02/Jan/2026:03:04:05 +0000] "GET / HTTP/1.1" 200 612 "-" "curl""#,
            r#"[2026-01-02T03:04:05.678Z] "- - -" 0 - 0 1 2 - "-" "-" "-" "-" "10.0.0.1:80""#,
            r#"{"method":null,":authority":null}"#,
            "shop.test/a",
        ] {
            assert_eq!(Line::parse(other), None, "{other}");
        }
    }
}
