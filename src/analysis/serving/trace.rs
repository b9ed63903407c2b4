//! Says what became of a request that passed through `serve`: which rule took it, who sent it, and what answered.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::{Captures, Regex};

use crate::analysis::case::Case;
use crate::analysis::envoy_gateway::access_log::LogEntry;
use crate::analysis::envoy_gateway::precedence::InForce;
use crate::analysis::envoy_gateway::resource_name::ResourceName;
use crate::analysis::prepare::Desired;
use crate::analysis::routing::Router;
use crate::analysis::routing::matches::Match;
use crate::analysis::routing::topology::Listener;
use crate::analysis::snapshot::cite::{self, cite};
use crate::model::backend::CASE_HEADER;
use crate::model::k8s::ObjectKey;
use crate::model::k8s::reference::key_of;
use crate::model::message::{Echo, Exchange, GRPC_CODES, Request};
use crate::model::outcome::{Cited, Trace};
use crate::model::secrets;
use crate::model::signing::SigningKey;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"eyJ[\w-]+\.[\w-]+\.[\w-]*").expect("a valid pattern"));

/// A request, or a connection that `serve` does not read.
pub struct Passage {
    /// The value of `CASE_HEADER`, by which Envoy's access log names it.
    pub id: String,
    pub time: jiff::Zoned,
    /// `None` if the login provider answered.
    pub gateway: Option<ObjectKey>,
    pub request: Request,
    pub response: Response,
}

#[derive(Default)]
pub struct Response {
    pub status: Option<u16>,
    pub headers: Vec<(String, String)>,
    /// The request as a backend received it.
    pub echo: Option<Echo>,
    /// Why `serve` could not pass the request on.
    pub problem: Option<String>,
    /// Until the headers came.
    pub took: Duration,
}

pub struct Tracer<'a> {
    desired: &'a Desired,
    router: Router<'a>,
    key: &'a SigningKey,
    /// By the match's address. Finding a line in a file takes longer than all the rest.
    cited: HashMap<usize, Cited>,
}

impl<'a> Tracer<'a> {
    pub fn new(desired: &'a Desired, key: &'a SigningKey) -> Self {
        Self { desired, router: Router::new(desired.topology()), key, cited: HashMap::new() }
    }

    /// Without Envoy's `log`, which a stream gets only at its end, the rule is the one that the manifests predict.
    pub fn trace(&mut self, passage: &Passage, log: Option<&LogEntry>) -> Trace {
        let Passage { time, gateway, request, response, .. } = passage;
        let decision = gateway.as_ref().and_then(|it| Case::new(it.clone(), request.clone()).decision(&self.router));
        let listener = decision.as_ref().map(|decision| decision.listener);
        let predicted = decision.and_then(|decision| decision.matched);
        let matched = log.map_or(predicted, |log| logged_match(&self.router, log, predicted));
        let details = log.map_or("", |log| &log.details);
        let mut outcome = match (&response.echo, &response.problem) {
            (Some(echo), Some(problem)) => format!("{}: {problem}", echo.service),
            (Some(echo), None) => format!("{} {}", echo.service, without_query(&echo.path)),
            (None, Some(problem)) => problem.clone(),
            (None, None) if gateway.is_none() => "the login provider".into(),
            (None, None) => self.answered_by(listener.zip(matched), details),
        };
        // A gRPC call that fails has status 200 too.
        let grpc_code = pairs(&response.headers).find(|(name, _)| *name == "grpc-status");
        if let Some(code) = grpc_code.and_then(|(_, code)| GRPC_CODES.get(code.parse::<usize>().ok()?)) {
            outcome += &format!(": {code}");
        }
        let rule = matched.map(|matched| {
            let cited = self.cited.entry(matched.address());
            cited.or_insert_with(|| cite(self.desired, matched.route, &matched.field, matched)).clone()
        });
        let (method, path) = match &request.exchange {
            Exchange::Http { method, path, .. } => (method.as_str(), path.as_str()),
            _ => ("TCP", ""),
        };
        let target = match listener {
            Some(listener) if listener.protocol() == "TCP" => format!("port {}", request.port),
            _ => format!("{}{}", request.authority(), without_query(path)),
        };
        let received = response
            .echo
            .iter()
            .flat_map(|echo| lines(format!("{} {}{}", echo.method, echo.host, echo.path), echo.headers.iter()));
        let status = response.status.map(|status| status.to_string()).unwrap_or_default();
        Trace {
            time: time.strftime("%H:%M:%S").to_string(),
            method: method.into(),
            target: masked(&target),
            outcome: masked(&outcome),
            reached_backend: response.echo.is_some(),
            user: self.user(passage),
            rule,
            milliseconds: response.took.as_millis(),
            sent: lines(format!("{method} {}{path}", request.authority()), pairs(&request.headers)),
            received: received.collect(),
            answer: lines(status.clone(), pairs(&response.headers)),
            status,
        }
    }

    /// The policy that answered in the backend's place, or else Envoy's own word for what happened.
    fn answered_by(&self, taken: Option<(&Listener<'_>, &Match<'_>)>, details: &str) -> String {
        let Some((listener, matched)) = taken else {
            return if ["", "route_not_found"].contains(&details) { "no rule takes it".into() } else { details.into() };
        };
        let in_force = InForce::new(&self.router.topology, matched.rule, listener);
        let mut settings = in_force.settings.iter();
        match settings.find(|it| it.feature.responses(it).details.iter().any(|part| details.contains(part))) {
            Some(setting) => format!("{} ({})", key_of(setting.policy), setting.key),
            None if details == "cors_response" => "a CORS preflight".into(),
            None if matched.rule.has_filter("requestRedirect") => "a redirect".into(),
            // A connection that is passed on unread has no details.
            None if details.is_empty() => cite::backends(matched, &self.router.topology).join(", "),
            None => details.into(),
        }
    }

    /// The subject of one of the sandbox's tokens, or the name that goes with a password. A login's cookies are
    /// encrypted, so its user shows only in what the backend received.
    fn user(&self, passage: &Passage) -> Option<String> {
        let received = passage.response.echo.iter().flat_map(|echo| echo.headers.iter());
        pairs(&passage.request.headers).chain(received).find_map(|(_, value)| {
            if let Some(encoded) = value.strip_prefix("Basic ") {
                let text = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
                // A name with no password is often an API key.
                return text.split_once(':').filter(|(_, password)| !password.is_empty()).map(|(name, _)| name.into());
            }
            let claims = TOKEN.find_iter(value).find_map(|token| self.key.claims(token.as_str()))?;
            Some(claims["preferred_username"].as_str().or(claims["sub"].as_str())?.into())
        })
    }
}

fn logged_match<'r, 'a>(
    router: &'r Router<'a>,
    log: &LogEntry,
    predicted: Option<&'r Match<'a>>,
) -> Option<&'r Match<'a>> {
    let ResourceName { rule, match_index, .. } = ResourceName::parse(&log.route)?;
    predicted.into_iter().chain(&router.matches).find(|matched| {
        rule.index == Some(matched.rule.index)
            && matched.index.is_none_or(|index| Some(index) == match_index)
            && key_of(matched.route) == rule.route
    })
}

fn pairs(headers: &[(String, String)]) -> impl Iterator<Item = (&str, &str)> {
    headers.iter().map(|(name, value)| (name.as_str(), value.as_str()))
}

fn without_query(path: &str) -> &str {
    path.split('?').next().unwrap_or_default()
}

fn lines<'h>(first: String, headers: impl Iterator<Item = (&'h str, &'h str)>) -> Vec<String> {
    let headers = headers.filter(|(name, _)| *name != CASE_HEADER).map(|(name, value)| {
        if secrets::is_credential(name) { format!("{name}: ***") } else { masked(&format!("{name}: {value}")) }
    });
    [masked(&first)].into_iter().chain(headers).collect()
}

/// Masks tokens, the parameters that hold a credential, and the values of Secrets.
fn masked(text: &str) -> String {
    static PARAMETER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([?&])([\w.-]+)=[^&\s]*").expect("a valid pattern"));
    let text = TOKEN.replace_all(text, "***");
    let text = PARAMETER.replace_all(&text, |found: &Captures<'_>| match &found[2] {
        name if name == "code" || secrets::is_credential(name) => format!("{}{name}=***", &found[1]),
        _ => found[0].into(),
    });
    secrets::mask_traffic(&text)
}
