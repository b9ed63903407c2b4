//! The mask through which answers are compared: the headers and bodies that are the manifests' doing.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde_json::Value;

use crate::model::k8s::field;

/// Stands for a value that differs from one request to the next.
pub const VARIES: &str = "(varies)";

/// One of Envoy's command operators, such as `%START_TIME%`.
static OPERATOR: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"%[A-Z][A-Z_0-9]{2,}[%(:]").expect("it is valid"));

const CORS_HEADERS: [&str; 3] =
    ["access-control-allow-origin", "access-control-allow-credentials", "access-control-expose-headers"];

/// Where a header's or a body's value comes from.
#[derive(Clone)]
pub enum Source {
    Fixed,
    Removed,
    /// It may be filled in for each request.
    Template,
    /// A script names the header. Only a value that the script spells out is sure to stay.
    Script(Arc<str>),
    /// The gateway makes it up, as it does a session's.
    Issued,
}

#[derive(Clone, Default)]
pub struct Mask {
    /// By lower-case name.
    pub response: BTreeMap<String, Source>,
    pub received: BTreeMap<String, Source>,
    pub body: Option<Source>,
}

impl Source {
    pub fn of(text: &str) -> Self {
        if OPERATOR.is_match(text) { Self::Template } else { Self::Fixed }
    }

    /// The value, or `VARIES`. A template that comes back unfilled is kept, since starting to fill it is a change.
    pub fn stable(&self, value: &str) -> String {
        let stays = match self {
            Self::Fixed => true,
            Self::Template => OPERATOR.is_match(value),
            Self::Script(script) => ['"', '\''].iter().any(|quote| script.contains(&format!("{quote}{value}{quote}"))),
            Self::Removed | Self::Issued => false,
        };
        if stays { value.into() } else { VARIES.into() }
    }
}

impl Mask {
    pub fn cors(&mut self) {
        self.response.extend(CORS_HEADERS.map(|name| (name.into(), Source::Fixed)));
    }

    /// Takes in a header that the gateway sets for the backend.
    pub fn forwarded(&mut self, name: Option<&str>) {
        self.received.extend(name.map(|name| (name.to_lowercase(), Source::Fixed)));
    }

    /// Takes in a direct response or an override. `stored` is the text of the ConfigMap that its body refers to.
    pub fn fixed_response(&mut self, response: &Value, stored: &str) {
        modifier(&mut self.response, &response["header"]);
        if response.get("contentType").is_some() {
            self.response.insert("content-type".into(), Source::Fixed);
        }
        if let Some(body) = response.get("body")
            && !matches!(self.body, Some(Source::Template))
        {
            self.body = Some(Source::of(&format!("{body} {stored}")));
        }
    }

    /// Takes in the header modifiers for the request and for the response.
    pub fn modifiers(&mut self, request: &Value, response: &Value) {
        modifier(&mut self.received, request);
        modifier(&mut self.response, response);
    }

    /// Takes in every quoted word of a script as a header's name.
    pub fn script(&mut self, script: &str) {
        static QUOTED: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"["']([A-Za-z][\w-]*)["']"#).expect("it is valid"));
        let source = Source::Script(script.into());
        for name in QUOTED.captures_iter(script).map(|found| found[1].to_lowercase()) {
            self.response.insert(name.clone(), source.clone());
            self.received.insert(name, source.clone());
        }
    }
}

fn modifier(masked: &mut BTreeMap<String, Source>, modifier: &Value) {
    for name in field::texts(modifier, "remove[]") {
        masked.entry(name.to_lowercase()).or_insert(Source::Removed);
    }
    for header in ["set[]", "add[]", "addIfAbsent[]"].iter().flat_map(|pattern| field::values(modifier, pattern)) {
        let (Some(name), Some(value)) = (header["name"].as_str(), header["value"].as_str()) else { continue };
        let known = masked.entry(name.to_lowercase()).or_insert(Source::Fixed);
        if matches!(known, Source::Fixed | Source::Removed) {
            *known = Source::of(value);
        }
    }
}
