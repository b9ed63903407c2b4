//! The page of `serve`, on the proxy's own port: the addresses, the map, and the latest requests.

use std::collections::{BTreeSet, VecDeque};

use http::header::HOST;
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use itertools::Itertools;
use serde_json::json;

use super::shared::{Routes, Shared};
use super::{login, proxy};
use crate::model::error::Result;
use crate::model::outcome::{Overview, Trace};
use crate::report::serving;
use crate::runtime::relay::{self, Response};
use crate::runtime::stubs::parameter;

pub const PROXY_SCRIPT: &str = "/proxy.pac";
pub const KEY_SET: &str = "/jwks.json";

const MOST_KEPT: usize = 500;

const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'self'; connect-src 'self'; img-src data:";

#[derive(Default)]
pub struct Page {
    /// It rises whenever an open page has to be loaded again.
    revision: usize,
    pub overview: Overview,
    problems: Vec<String>,
    /// The latest requests, and how many there have been.
    requests: VecDeque<Trace>,
    count: usize,
    /// The hosts that a browser was last told to send to the proxy.
    browser_hosts: Option<BTreeSet<String>>,
}

fn hosts(routes: &Routes) -> BTreeSet<String> {
    routes.entrances.hosts().chain(routes.issuers.hosts()).map(Into::into).collect()
}

impl Page {
    pub fn show(&mut self, overview: Overview, problems: Vec<String>) {
        self.overview = overview;
        self.show_problems(problems);
    }

    pub fn show_problems(&mut self, problems: Vec<String>) {
        self.problems = problems;
        self.revision += 1;
    }

    pub fn add(&mut self, trace: Trace) {
        self.requests.truncate(MOST_KEPT - 1);
        self.requests.push_front(trace);
        self.count += 1;
    }

    /// A browser reads the proxy script only as it starts, and would take a newer host for one on the internet.
    pub fn hosts_unknown_to_the_browser(&self, routes: &Routes) -> Option<String> {
        let new = hosts(routes).difference(self.browser_hosts.as_ref()?).join(", ");
        (!new.is_empty())
            .then(|| format!("warning: the open browser does not send {new} to the sandbox until it starts again"))
    }
}

/// Only the key set is for everyone, since a program may run as another user, and it holds nothing secret.
pub fn answer(shared: &Shared, request: &Parts, is_own: bool) -> Response {
    // Any other name could be a web page's own, which its DNS server has pointed at the loopback.
    let is_named_rightly =
        |host: &str| request.headers.get(HOST).is_some_and(|it| *it == format!("{host}:{}", shared.port));
    let mut response = if request.uri.path() == KEY_SET {
        login::key_set(shared)
    } else if !is_own {
        relay::text(StatusCode::FORBIDDEN, proxy::ANOTHER_USER)
    } else if !["127.0.0.1", "localhost"].into_iter().any(is_named_rightly) {
        relay::text(StatusCode::MISDIRECTED_REQUEST, format!("the page is at {}", shared.url()))
    } else {
        draw(shared, request).unwrap_or_else(|error| relay::text(StatusCode::INTERNAL_SERVER_ERROR, error))
    };
    response.headers_mut().insert("content-security-policy", HeaderValue::from_static(POLICY));
    response.headers_mut().insert("cross-origin-resource-policy", HeaderValue::from_static("same-origin"));
    response
}

fn draw(shared: &Shared, request: &Parts) -> Result<Response> {
    let mut page = shared.page();
    let (content_type, body) = match request.uri.path() {
        "/" => ("text/html; charset=utf-8", serving::page(page.revision, &page.overview, &page.problems)?),
        "/page.js" => ("text/javascript", serving::SCRIPT.into()),
        "/requests" => {
            let seen = parameter(request, "after").and_then(|count| count.parse().ok()).unwrap_or(0);
            let unseen: Vec<&Trace> = page.requests.iter().take(page.count.saturating_sub(seen)).collect();
            let news = json!({"revision": page.revision, "seen": page.count, "html": serving::requests(&unseen)?});
            ("application/json", news.to_string())
        }
        PROXY_SCRIPT => {
            let hosts = json!(page.browser_hosts.insert(hosts(&shared.routes())));
            let proxy = format!("PROXY 127.0.0.1:{}", shared.port);
            let choice = format!(r#"{hosts}.some((own) => shExpMatch(host, own)) ? "{proxy}" : "DIRECT""#);
            (
                "application/x-ns-proxy-autoconfig",
                format!("function FindProxyForURL(url, host) {{\n  return {choice};\n}}\n"),
            )
        }
        _ => return Ok(relay::text(StatusCode::NOT_FOUND, "there is no such page")),
    };
    Ok(relay::respond(StatusCode::OK, content_type, body))
}
