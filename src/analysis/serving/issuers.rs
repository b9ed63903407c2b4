//! The token issuers that the manifests trust, and the addresses at which `serve` plays their part.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use url::Url;

use crate::analysis::prepare::Desired;
use crate::model::k8s::{Object, field};

/// In seconds. It lasts for a working day.
const LIFETIME: i64 = 8 * 3600;

pub type Claims = Map<String, Value>;

/// The users of `gatelab.yaml`, each with the claims that their tokens have.
pub type Users = IndexMap<String, Option<Claims>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Endpoint {
    Discovery,
    Authorization,
    Token,
    KeySet,
    UserInfo,
    EndSession,
}

/// The paths below an issuer of the endpoints that no policy names.
const DEFAULT_PATHS: [(Endpoint, &str); 6] = [
    (Endpoint::Discovery, ".well-known/openid-configuration"),
    (Endpoint::Authorization, "authorize"),
    (Endpoint::Token, "token"),
    (Endpoint::KeySet, "jwks.json"),
    (Endpoint::UserInfo, "userinfo"),
    (Endpoint::EndSession, "logout"),
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Issuer {
    /// The claim `iss`. It is empty for a JWT provider that takes any.
    pub name: String,
    pub audiences: Vec<String>,
    #[serde(skip)]
    endpoints: Vec<(Endpoint, Url)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Issuers(pub Vec<Issuer>);

impl Issuer {
    pub fn url(&self, wanted: Endpoint) -> Option<&str> {
        self.endpoints.iter().find(|(endpoint, _)| *endpoint == wanted).map(|(_, url)| url.as_str())
    }

    /// The claims of a token that the policies take, and that was issued at the Unix time `now`.
    pub fn claims(&self, user: &str, users: &Users, now: i64) -> Claims {
        let audience = match &self.audiences[..] {
            [] => Value::Null,
            [only] => json!(only),
            several => json!(several),
        };
        let issuer = Some(&self.name).filter(|name| !name.is_empty());
        let standard =
            [("iss", json!(issuer)), ("aud", audience), ("sub", json!(user)), ("preferred_username", json!(user))];
        let mut claims: Claims = standard.into_iter().map(|(name, value)| (name.into(), value)).collect();
        Self::renew(&mut claims, now);
        claims.extend(users.get(user).cloned().flatten().unwrap_or_default());
        claims.retain(|_, value| !value.is_null());
        claims
    }

    pub fn renew(claims: &mut Claims, now: i64) {
        claims.extend([("iat".into(), now.into()), ("exp".into(), (now + LIFETIME).into())]);
    }

    /// The time at which a token was issued that has been expired for an hour, which no allowance for clocks covers.
    pub fn long_before(now: i64) -> i64 {
        now - LIFETIME - 3600
    }

    fn add_endpoint(&mut self, endpoint: Endpoint, url: &str) {
        if let Ok(url) = Url::parse(url)
            && url.domain().is_some()
            && !self.endpoints.contains(&(endpoint, url.clone()))
        {
            self.endpoints.push((endpoint, url));
        }
    }
}

impl Issuers {
    pub fn of(desired: &Desired) -> Self {
        let mut all = IndexMap::<&str, Issuer>::new();
        // The issuers of JWT policies come first, since those are what `gatelab token` is for.
        for provider in desired.values().flat_map(|policy| field::values(policy, "spec.jwt.providers[]")) {
            let issuer = all.entry(provider.text("/issuer")).or_default();
            issuer.add_endpoint(Endpoint::KeySet, provider.text("/remoteJWKS/uri"));
            let audiences: Vec<&str> = field::texts(provider, "audiences[]").collect();
            if !audiences.iter().any(|wanted| issuer.audiences.iter().any(|own| own == wanted)) {
                issuer.audiences.extend(audiences.first().map(ToString::to_string));
            }
        }
        for provider in desired.values().flat_map(|policy| field::values(policy, "spec.oidc.provider")) {
            let issuer = all.entry(provider.text("/issuer")).or_default();
            issuer.add_endpoint(Endpoint::Authorization, provider.text("/authorizationEndpoint"));
            issuer.add_endpoint(Endpoint::Token, provider.text("/tokenEndpoint"));
            issuer.add_endpoint(Endpoint::EndSession, provider.text("/endSessionEndpoint"));
        }
        let complete = |(name, mut issuer): (&str, Issuer)| {
            for (endpoint, path) in DEFAULT_PATHS {
                if issuer.url(endpoint).is_none() {
                    issuer.add_endpoint(endpoint, &format!("{}/{path}", name.trim_end_matches('/')));
                }
            }
            Issuer { name: name.into(), ..issuer }
        };
        Self(all.into_iter().map(complete).collect())
    }

    fn endpoints(&self) -> impl Iterator<Item = (&Issuer, Endpoint, &Url)> {
        self.0.iter().flat_map(|issuer| issuer.endpoints.iter().map(move |(endpoint, url)| (issuer, *endpoint, url)))
    }

    fn on(&self, host: &str, port: u16) -> impl Iterator<Item = (&Issuer, Endpoint, &Url)> {
        self.endpoints()
            .filter(move |(.., url)| url.domain() == Some(host) && url.port_or_known_default() == Some(port))
    }

    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.endpoints().filter_map(|(.., url)| url.domain())
    }

    /// `http` or `https`, if some endpoint is on this host and port.
    pub fn scheme(&self, host: &str, port: u16) -> Option<&str> {
        self.on(host, port).next().map(|(.., url)| url.scheme())
    }

    pub fn find(&self, host: &str, port: u16, path: &str) -> Option<(&Issuer, Endpoint)> {
        self.on(host, port).find(|(.., url)| url.path() == path).map(|(issuer, endpoint, _)| (issuer, endpoint))
    }
}
