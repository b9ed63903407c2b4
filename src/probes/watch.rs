//! Which headers and bodies of an answer are the manifests' doing, and so worth comparing.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde_json::Value;

use crate::k8s::field;
use crate::k8s::reference::{self, Role};
use crate::message::Headers;
use crate::prepare::Setup;

/// Stands for a value that differs from one request to the next.
pub const VARIES: &str = "(varies)";

/// One of Envoy's command operators, such as `%START_TIME%`.
static OPERATOR: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"%[A-Z][A-Z_0-9]{2,}[%(:]").expect("it is valid"));

const ALWAYS_VARY: [&str; 6] =
    ["date", "x-request-id", "x-forwarded-for", "traceparent", "content-length", "x-envoy-upstream-service-time"];

const CORS_HEADERS: [&str; 3] =
    ["access-control-allow-origin", "access-control-allow-credentials", "access-control-expose-headers"];

#[derive(Clone)]
pub enum Source {
    Fixed,
    Removed,
    /// It may be filled in for each request.
    Template,
    /// A script names the header. Only a value that the script spells out is sure to stay.
    Script(Arc<str>),
    Issued,
}

#[derive(Clone, Default)]
pub struct Watch {
    /// By lower-case name.
    pub response: BTreeMap<String, Source>,
    pub received: BTreeMap<String, Source>,
    pub body: Option<Source>,
}

impl Source {
    fn of(text: &str) -> Self {
        if OPERATOR.is_match(text) { Self::Template } else { Self::Fixed }
    }

    /// The value, or `VARIES`. A template that comes back unfilled is kept, since starting to fill it is a change.
    pub fn settle(&self, value: &str) -> String {
        let stays = match self {
            Self::Fixed => true,
            Self::Template => OPERATOR.is_match(value),
            Self::Script(script) => ['"', '\''].iter().any(|quote| script.contains(&format!("{quote}{value}{quote}"))),
            Self::Removed | Self::Issued => false,
        };
        if stays { value.into() } else { VARIES.into() }
    }
}

impl Watch {
    pub(super) fn new(route: &Value, rule: &Value, filters: &[&Value], policies: &[&Value], setup: &Setup<'_>) -> Self {
        let mut watch = Self::default();
        for filter in
            ["filters[]", "backendRefs[].filters[]"].into_iter().flat_map(|pattern| field::values(rule, pattern))
        {
            modifier(&mut watch.received, &filter["requestHeaderModifier"]);
            modifier(&mut watch.response, &filter["responseHeaderModifier"]);
            watch.cors(&filter["cors"]);
        }
        if let Some(session) = rule.get("sessionPersistence") {
            let header = session["sessionName"].as_str().filter(|_| session["type"] == "Header");
            watch.response.insert(header.unwrap_or("set-cookie").to_lowercase(), Source::Issued);
        }
        for filter in filters {
            watch.fixed_response(route, &filter["spec"]["directResponse"], setup);
            if let Some(injection) = filter["spec"].get("credentialInjection") {
                watch
                    .received
                    .insert(injection["header"].as_str().unwrap_or("authorization").to_lowercase(), Source::Fixed);
            }
        }
        for policy in policies {
            let spec = &policy["spec"];
            modifier(&mut watch.received, &spec["headers"]["earlyRequestHeaders"]);
            modifier(&mut watch.response, &spec["headers"]["lateResponseHeaders"]);
            watch.cors(&spec["cors"]);
            field::values(spec, "responseOverride[].response")
                .for_each(|response| watch.fixed_response(policy, response, setup));
            let forwarded = ["basicAuth.forwardUsernameHeader", "apiKeyAuth.forwardClientIDHeader"];
            let forwarded = forwarded.iter().flat_map(|pattern| field::texts(spec, pattern));
            watch.received.extend(forwarded.map(|name| (name.to_lowercase(), Source::Fixed)));
            watch.script(script(policy, setup).into());
        }
        watch
    }

    fn cors(&mut self, cors: &Value) {
        if cors.is_object() {
            self.response.extend(CORS_HEADERS.map(|name| (name.into(), Source::Fixed)));
        }
    }

    fn fixed_response(&mut self, holder: &Value, response: &Value, setup: &Setup<'_>) {
        modifier(&mut self.response, &response["header"]);
        if response.get("contentType").is_some() {
            self.response.insert("content-type".into(), Source::Fixed);
        }
        if let Some(body) = response.get("body").filter(|_| !matches!(self.body, Some(Source::Template))) {
            self.body = Some(Source::of(&format!("{body} {}", stored_text(holder, &body["valueRef"], setup))));
        }
    }

    fn script(&mut self, script: Arc<str>) {
        static QUOTED: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"["']([A-Za-z][\w-]*)["']"#).expect("it is valid"));
        for name in QUOTED.captures_iter(&script).map(|found| found[1].to_lowercase()) {
            self.response.insert(name.clone(), Source::Script(script.clone()));
            self.received.insert(name, Source::Script(script.clone()));
        }
    }

    /// The watched headers that are present.
    pub fn pick(watched: &BTreeMap<String, Source>, headers: &Headers) -> BTreeMap<String, String> {
        let settle = |(name, source): (&String, &Source)| {
            let value = headers.get(name)?;
            let settled = match name.as_str() {
                "set-cookie" => cookies(headers.all(name)),
                name if ALWAYS_VARY.contains(&name) => VARIES.into(),
                _ => source.settle(&value),
            };
            Some((name.clone(), settled))
        };
        watched.iter().filter_map(settle).collect()
    }
}

/// The names and attributes of cookies, without their values and dates. Those of an OIDC login have random names.
fn cookies(lines: &[String]) -> String {
    let settle = |line: &String| {
        let mut parts = line.split(';').map(str::trim);
        let name = parts.next()?.split('=').next()?;
        let attributes = parts.filter(|part| !part.to_lowercase().starts_with("expires="));
        let settled = attributes.fold(format!("{name}={VARIES}"), |text, attribute| format!("{text}; {attribute}"));
        (!name.starts_with("OauthNonce") && !name.starts_with("CodeVerifier")).then_some(settled)
    };
    lines.iter().filter_map(settle).collect::<Vec<_>>().join(", ")
}

fn modifier(watched: &mut BTreeMap<String, Source>, modifier: &Value) {
    for name in field::texts(modifier, "remove[]") {
        watched.entry(name.to_lowercase()).or_insert(Source::Removed);
    }
    for header in ["set[]", "add[]", "addIfAbsent[]"].iter().flat_map(|pattern| field::values(modifier, pattern)) {
        let (Some(name), Some(value)) = (header["name"].as_str(), header["value"].as_str()) else { continue };
        let known = watched.entry(name.to_lowercase()).or_insert(Source::Fixed);
        if matches!(known, Source::Fixed | Source::Removed) {
            *known = Source::of(value);
        }
    }
}

/// The text of the user's ConfigMap that a `valueRef` names.
fn stored_text(holder: &Value, reference: &Value, setup: &Setup<'_>) -> String {
    let found = setup.manifests.get(&reference::resolve(holder, reference, Role::Entry("")));
    let entries = found.map(|found| field::strings(&found.value["data"], "")).unwrap_or_default();
    entries.into_iter().map(|(_, text)| text).collect()
}

/// A policy's Lua and xDS patches, as text.
pub(super) fn script(policy: &Value, setup: &Setup<'_>) -> String {
    let inline = field::texts(policy, "spec.lua[].inline").map(Into::into);
    let stored = field::values(policy, "spec.lua[].valueRef").map(|reference| stored_text(policy, reference, setup));
    let patches = field::values(policy, "spec.jsonPatches[].operation.value")
        .map(|value| value.to_string().replace("\\\"", "\""));
    inline.chain(stored).chain(patches).collect()
}
