//! A request as nginx sees it.

use std::net::IpAddr;
use std::sync::LazyLock;

use itertools::Itertools;
use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};

use crate::analysis::case::ClientCertificate;
use crate::analysis::routing::matches::{RequestPart, Sample};

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{?(\d|\w+)\}?").expect("it is valid"));
const KNOWN_VARIABLES: [&str; 7] = ["request_uri", "uri", "host", "http_host", "scheme", "is_args", "args"];

/// A request, with what its client has to show.
#[derive(Clone)]
pub struct Visit {
    pub host: String,
    pub tls: bool,
    pub sample: Sample,
    pub has_login: bool,
    /// `None` for any that gets through.
    pub address: Option<IpAddr>,
    pub certificate: ClientCertificate,
    pub body_bytes: usize,
}

impl Visit {
    pub fn method(&self) -> &str {
        self.sample.get(&RequestPart::Method).unwrap_or("GET")
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    pub fn url(&self) -> String {
        format!("{}://{}{}", self.scheme(), self.host, self.sample.path)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.sample.get(&RequestPart::Header(name.to_lowercase()))
    }

    /// A new value takes the place of an old one.
    pub fn with(mut self, part: RequestPart, value: &str) -> Self {
        self.sample.values.retain(|(own, _)| *own != part);
        self.sample.values.push((part, value.into()));
        self
    }

    pub fn with_header(self, name: &str, value: &str) -> Self {
        self.with(RequestPart::Header(name.to_lowercase()), value)
    }

    fn query(&self) -> String {
        let pair = |(part, value): &(RequestPart, String)| match part {
            RequestPart::Query(name) => Some(format!("{name}={value}")),
            _ => None,
        };
        self.sample.values.iter().filter_map(pair).join("&")
    }

    /// Fills in nginx's variables. `$1` and the like are those of `groups`.
    pub fn filled(&self, text: &str, groups: Option<&Captures<'_>>) -> String {
        let query = self.query();
        let is_args = if query.is_empty() { "" } else { "?" };
        let value = |found: &Captures<'_>| match &found[1] {
            "request_uri" => format!("{}{is_args}{query}", self.sample.path),
            "uri" => normalised(&self.sample.path),
            "host" | "http_host" => self.host.clone(),
            "scheme" => self.scheme().into(),
            "is_args" => is_args.into(),
            "args" => query.clone(),
            digit => digit.parse().ok().and_then(|it| groups?.get(it)).map_or("", |it| it.as_str()).into(),
        };
        VARIABLE.replace_all(text, value).into()
    }
}

pub fn has_unknown_variable(text: &str) -> bool {
    VARIABLE.captures_iter(text).any(|found| !KNOWN_VARIABLES.contains(&&found[1]) && found[1].parse::<u8>().is_err())
}

/// The path that nginx matches: decoded, with single slashes, and without `.` and `..`.
pub fn normalised(path: &str) -> String {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let mut segments = Vec::new();
    for segment in decoded.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    let ends_in_slash = !segments.is_empty() && ["/", "/.", "/.."].iter().any(|end| decoded.ends_with(end));
    format!("/{}{}", segments.join("/"), if ends_in_slash { "/" } else { "" })
}
