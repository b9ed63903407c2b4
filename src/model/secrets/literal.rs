//! Secrets' data and credentials as a document spells them out. Each value gets one placeholder wherever it shows, so
//! that a reader can still see which values are equal, and a bundled scenario still matches its Secret.

use std::collections::{HashMap, HashSet};
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, MatchKind};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use regex::{Captures, Regex};
use serde_json::Value;

use crate::model::k8s::{Object, field};

static CREDENTIAL_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let endings = "authorization|cookie|api[-_]?key|token|secret|password|credentials?|signature";
    let words = "key|auth|jwt|pass|passwd|pwd|sig|session|session[-_]?id";
    Regex::new(&format!("(?i)({endings}|(^|[-_ ])({words}))$")).expect("a valid pattern")
});
/// The password in a URL, or a parameter of its query.
static IN_URL: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"://[^/\s:@]*:(?<password>[^/\s@]+)@|[?&](?<name>[\w.-]+)=(?<value>[^&\s"'#]+)"#;
    Regex::new(pattern).expect("a valid pattern")
});
static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+").expect("a valid pattern"));

/// The values to hide.
#[derive(Default)]
pub struct Secrets {
    /// The placeholder for each value, in each of its encodings.
    placeholders: HashMap<String, String>,
    count: usize,
    /// The headers that the objects name as holding a credential, in lower case.
    headers: HashSet<String>,
    /// Finds the values that are not short, with their placeholders in its patterns' order.
    finder: OnceLock<(AhoCorasick, Vec<String>)>,
}

/// Whether a header, a cookie or a query parameter of this name holds a credential, whoever chose its value.
pub fn is_credential(name: &str) -> bool {
    CREDENTIAL_NAME.is_match(name)
}

/// A value such as `80` or `password`, which outside a request is more likely a port or a file's name.
pub fn is_short(value: &str) -> bool {
    value.len() < if value.bytes().all(|byte| byte.is_ascii_lowercase()) { 10 } else { 6 }
}

/// Calls `visit` on every Secret, and on what a step expects of one, however deep it lies.
pub fn each_secret(value: &mut Value, mut visit: impl FnMut(&mut Value)) {
    field::visit(value, &mut |value| match value.kind() {
        "Secret" => visit(value),
        "SecretList" => {
            for secret in value["items"].as_array_mut().into_iter().flatten() {
                visit(secret);
            }
        }
        _ if value.text("/get").starts_with("Secret") => {
            if let Some(expected) = value.get_mut("expect") {
                visit(expected);
            }
        }
        _ => {}
    });
}

/// Calls `visit` on each entry of a Secret, saying whether it is in base64.
pub fn each_entry(secret: &mut Value, mut visit: impl FnMut(&mut Value, bool)) {
    for (field, is_encoded) in [("data", true), ("stringData", false)] {
        let Some(Value::Object(entries)) = secret.get_mut(field) else { continue };
        for entry in entries.values_mut() {
            visit(entry, is_encoded);
        }
    }
}

/// The ways in which a gateway or a backend may send `text` back.
pub fn encodings(text: &str) -> Vec<String> {
    let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
    let json = unquoted(Value::from(text).to_string());
    let go_json = json.replace('<', r"\u003c").replace('>', r"\u003e").replace('&', r"\u0026");
    let percent = utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let uri = percent.replace("%2D", "-").replace("%2E", ".").replace("%5F", "_").replace("%7E", "~");
    let mut all = vec![unquoted(format!("{text:?}")), unquoted(format!("{json:?}")), regex::escape(text)];
    all.extend([uri.replace("%20", "+"), hex::encode(text), json, go_json, percent, uri]);
    // Envoy Gateway writes a host name like this in the names of routes, which Envoy logs.
    all.push(text.replace('.', "_"));
    // Inside longer base64, as in Basic credentials, it can begin at any of three bytes of a group.
    for (offset, mixed) in [(0, 0), (1, 2), (2, 3)] {
        let bytes = [&[0; 2][..offset], text.as_bytes()].concat();
        let encoded = BASE64_STANDARD_NO_PAD.encode(&bytes);
        let own = encoded.get(mixed..bytes.len() * 4 / 3).unwrap_or_default();
        all.extend([own.replace('+', "-").replace('/', "_"), own.into()]);
    }
    all
}

/// A credential can come back without its scheme, and a password without its user.
fn credential_parts(text: &str) -> Vec<String> {
    let is_scheme = |word: &str| ["basic", "bearer"].contains(&word.to_lowercase().as_str());
    let token = match text.trim().split_once(' ') {
        Some((scheme, token)) if is_scheme(scheme) => token.trim(),
        _ => text.trim(),
    };
    // A matcher may name the scheme alone.
    if is_scheme(token) {
        return Vec::new();
    }
    let decoded = BASE64_STANDARD.decode(token).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let password = decoded.as_deref().unwrap_or(token).split_once(':').map(|(_, password)| password.trim());
    let password = password.filter(|password| !is_short(password) && !password.starts_with("//"));
    [token].into_iter().chain(password).map(String::from).collect()
}

impl Secrets {
    /// Notes the Secrets' data and the credential headers in objects, scenarios or replies.
    pub fn learn(&mut self, mut value: Value) {
        each_secret(&mut value, |secret| {
            each_entry(secret, |entry, is_encoded| self.learn_entry(entry.as_str().unwrap_or_default(), is_encoded));
        });
        self.learn_header_names(&mut value);
        let mut found = Vec::new();
        self.each_credential(&mut value, |name, text| found.push((name.to_lowercase(), text.clone())));
        for (name, text) in found {
            match name.as_str() {
                "cookie" => {
                    for pair in text.split(';') {
                        self.learn_cookie(pair);
                    }
                }
                "set-cookie" => self.learn_cookie(text.split(';').next().unwrap_or_default()),
                _ => self.learn_credential(&text),
            }
        }
    }

    /// Notes the headers and query parameters that policies and filters name as holding a credential.
    pub(super) fn learn_header_names(&mut self, value: &mut Value) {
        field::visit(value, &mut |part| {
            let patterns = [
                "credentialInjection.header",
                "apiKeyAuth.extractFrom[].headers[]",
                "apiKeyAuth.extractFrom[].params[]",
            ];
            let names = patterns.into_iter().flat_map(|pattern| field::texts(part, pattern));
            self.headers.extend(names.map(str::to_lowercase));
        });
    }

    fn is_credential(&self, name: &str) -> bool {
        is_credential(name) || self.headers.contains(&name.to_lowercase())
    }

    /// The credentials in a document's headers, matches and URLs, each with the name that it stands under.
    pub fn credentials_in(&self, value: &mut Value) -> Vec<(String, String)> {
        let mut found = Vec::new();
        self.each_credential(value, |name, text| {
            // Envoy fills a template such as `%REQ(x-user)%` for each request.
            if text.starts_with('%') && text.ends_with('%') {
                return;
            }
            if name.to_lowercase().ends_with("cookie") {
                let cookies = text.split(';').take(if name.eq_ignore_ascii_case("cookie") { usize::MAX } else { 1 });
                let pairs = cookies.filter_map(|pair| pair.trim().split_once('='));
                found.extend(pairs.map(|(name, value)| (name.into(), value.trim_matches('"').into())));
            } else {
                found.extend(credential_parts(text).into_iter().map(|part| (name.to_owned(), part)));
            }
        });
        for (_, text) in field::strings(value, "") {
            for part in IN_URL.captures_iter(text) {
                match part.name("password") {
                    Some(password) => found.push(("password".into(), password.as_str().into())),
                    None if self.is_credential(&part["name"]) => {
                        found.push((part["name"].into(), part["value"].into()))
                    }
                    None => {}
                }
            }
        }
        found
    }

    /// Calls `visit` with the name and value of each credential header, under `headers` or as `{name, value}`.
    pub fn each_credential(&self, value: &mut Value, mut visit: impl FnMut(&str, &mut String)) {
        let mut header = |name: &str, value: &mut Value| {
            if self.is_credential(name) {
                field::visit(value, &mut |part| {
                    // Such as the value of Access-Control-Allow-Credentials.
                    let is_switch = ["true", "false"].contains(&part.text(""));
                    if !is_switch && let Value::String(text) = part {
                        visit(name, text);
                    }
                });
            }
        };
        field::visit(value, &mut |part| {
            if let Some(Value::Object(headers)) = part.get_mut("headers") {
                for (name, value) in headers {
                    header(name, value);
                }
            }
            if part.get("value").is_some() && part["type"] != "RegularExpression" {
                let name = part.text("/name").to_owned();
                header(&name, &mut part["value"]);
            }
        });
    }

    fn learn_entry(&mut self, entry: &str, is_encoded: bool) {
        let plain =
            if is_encoded { BASE64_STANDARD.decode(entry.replace('\n', "")).unwrap_or_default() } else { entry.into() };
        let text = String::from_utf8_lossy(&plain);
        let placeholder = self.add(text.trim());
        let encoded = BASE64_STANDARD.encode(&placeholder);
        self.insert(BASE64_STANDARD.encode(&plain), &encoded);
        self.insert(entry.into(), if is_encoded { &encoded } else { &placeholder });
        for line in text.lines().filter(|line| !line.starts_with("-----") && !is_short(line.trim())) {
            self.learn_credential(line);
        }
    }

    fn learn_credential(&mut self, text: &str) {
        for part in credential_parts(text) {
            self.add(&part);
        }
    }

    /// A cookie's name and attributes stay, since steps check them.
    fn learn_cookie(&mut self, pair: &str) {
        let Some((name, value)) = pair.trim().split_once('=').filter(|(_, value)| !value.is_empty()) else { return };
        if !is_short(value) {
            self.add(value.trim_matches('"'));
        } else if !["max-age", "path", "domain", "samesite"].contains(&&*name.to_lowercase()) {
            self.count += 1;
            self.insert(pair.trim().into(), &format!("{name}=redacted-{}", self.count));
        }
    }

    pub(super) fn add(&mut self, text: &str) -> String {
        if let Some(known) = self.placeholders.get(text) {
            return known.clone();
        }
        self.count += 1;
        let placeholder = format!("redacted-{}", self.count);
        self.insert(text.into(), &placeholder);
        self.insert(BASE64_STANDARD.encode(text), &BASE64_STANDARD.encode(&placeholder));
        for encoded in encodings(text).into_iter().filter(|encoded| !is_short(encoded)) {
            self.insert(encoded, &placeholder);
        }
        placeholder
    }

    pub(super) fn insert(&mut self, text: String, placeholder: &str) {
        if !text.is_empty() && !self.placeholders.contains_key(&text) {
            self.placeholders.insert(text, placeholder.into());
            self.finder.take();
        }
    }

    /// The placeholder for a whole value, however short.
    pub fn placeholder(&self, value: &str) -> Option<&str> {
        self.placeholders.get(value).map(String::as_str)
    }

    /// Replaces every value but the short ones.
    pub fn mask(&self, text: &str) -> String {
        let (finder, placeholders) = self.finder.get_or_init(|| {
            let long = self.placeholders.iter().filter(|(value, _)| !is_short(value));
            let (values, placeholders): (Vec<&String>, _) = long.map(|(value, it)| (value, it.clone())).unzip();
            let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(values);
            (finder.expect("the input's limits are far below the finder's"), placeholders)
        });
        finder.replace_all(text, placeholders)
    }

    /// As `mask`, for what a request or a reply held. There a short value is replaced too, where it is the whole text,
    /// or a word of three letters or more.
    pub fn mask_traffic(&self, text: &str) -> String {
        if let Some(placeholder) = self.placeholder(text) {
            return placeholder.into();
        }
        let replace = |word: &Captures<'_>| match self.placeholder(&word[0]) {
            Some(placeholder) if word[0].len() >= 3 => placeholder.to_owned(),
            _ => word[0].to_owned(),
        };
        WORD.replace_all(&self.mask(text), replace).into()
    }

    /// Applies `mask` or `mask_traffic` to every string in `value`.
    pub fn mask_value(&self, value: &mut Value, mask: fn(&Self, &str) -> String) {
        field::visit(value, &mut |part| {
            if let Value::String(text) = part {
                *text = mask(self, text);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secrets(value: Value) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.learn(value);
        secrets
    }

    #[test]
    fn a_value_is_masked_in_every_encoding() {
        let value = "open \"sesame\" & co";
        let secrets = secrets(json!({"kind": "Secret", "data": {"key": BASE64_STANDARD.encode(format!("{value}\n"))}}));
        let mut texts = vec![format!("{value:?}"), json!(json!(value).to_string()).to_string(), hex::encode(value)];
        texts.extend(["/?k=open%20%22sesame%22%20%26%20co", "open+%22sesame%22+%26+co"].map(String::from));
        texts.extend(["a", "ab", "abc"].map(|user| BASE64_STANDARD.encode(format!("{user}:{value}"))));
        for text in texts {
            let masked = secrets.mask(&text);
            assert!(masked != text && masked.len() < 22, "{text} gave {masked}");
        }
    }

    #[test]
    fn credentials_are_masked_and_what_steps_check_of_them_stays() {
        let secrets = secrets(json!([
            {"spec": {"apiKeyAuth": {"extractFrom": [{"headers": ["X-Pass"]}]}}},
            {"headers": {"Authorization": "Basic YW5uOmxldC1tZS1pbg==", "x-pass": "abc", "Cookie": "group=canary"}},
            {"headers": {"set-cookie": ["visit=0123456789; Max-Age=60"], "x-user": "ann"}},
        ]));
        let masked = secrets.mask_traffic("Basic YW5uOmxldC1tZS1pbg== let-me-in abc group=canary canary ann");
        assert_eq!(masked, "Basic redacted-1 redacted-2 redacted-3 group=redacted-4 canary ann");
        assert_eq!(secrets.mask("visit=0123456789; Max-Age=60 abc"), "visit=redacted-5; Max-Age=60 abc");
    }
}
