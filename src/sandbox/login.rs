//! An OpenID Connect login through a gateway, as a browser does it.

use indexmap::IndexMap;
use serde_json::Value;
use url::{Position, Url};

use super::sender::{Repeat, Sender};
use crate::model::credentials;
use crate::model::message::{Exchange, Reply, Request};

/// What a browser holds after a login.
#[derive(Clone, Debug, Default)]
pub struct Session {
    /// The value of the Cookie header.
    pub cookie: String,
}

impl Session {
    /// The request, with the session's cookies added to its own.
    pub fn sign(&self, request: &Request) -> Request {
        let mut request = request.clone();
        if self.cookie.is_empty() {
            return request;
        }
        match request.headers.iter_mut().find(|(name, _)| name.eq_ignore_ascii_case("cookie")) {
            Some((_, own)) => *own = format!("{own}; {}", self.cookie),
            None => request.headers.push(("cookie".into(), self.cookie.clone())),
        }
        request
    }
}

/// Each variant says what happened at which step.
#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    /// The first request was not redirected, so the gateway asks for no login.
    #[error("{0}")]
    NotAskedFor(String),
    #[error("{0}")]
    Failed(String),
}

/// Sends `request`, follows the gateway to the provider and back, and returns the session of a user with `claims`.
/// The provider's own page is not visited, as a code is all that it would give.
pub async fn log_in(sender: &Sender, request: &Request, claims: &Value) -> Result<Session, LoginError> {
    let mut cookies = Cookies::default();
    let first = redirect(sender, request, &mut cookies, "the first request", "the provider").await;
    let (provider, _) = first.map_err(LoginError::NotAskedFor)?;
    call_back(sender, request, claims, provider, cookies).await.map_err(LoginError::Failed)
}

/// Returns to the gateway with a code, as the provider would have the browser do.
async fn call_back(
    sender: &Sender,
    request: &Request,
    claims: &Value,
    provider: String,
    mut cookies: Cookies,
) -> Result<Session, String> {
    let parameter = |name: &str| {
        let found = Url::parse(&provider).ok()?.query_pairs().find(|(key, _)| key == name)?.1.into_owned();
        Some(found)
    };
    let mut callback = parameter("redirect_uri").and_then(|uri| Url::parse(&uri).ok()).ok_or_else(|| {
        format!("the first request was redirected to {}, with no redirect_uri that is a URL", without_query(&provider))
    })?;
    let step = format!("the callback {callback}");
    callback.query_pairs_mut().append_pair("code", &credentials::authorization_code(claims));
    callback.query_pairs_mut().extend_pairs(parameter("state").map(|state| ("state", state)));

    let callback = cookies.session().sign(&browse(&callback, request));
    let (back, reply) = redirect(sender, &callback, &mut cookies, &step, "the first URL").await?;
    if without_query(&back) == without_query(&provider) {
        return Err(format!("{step} was redirected to the provider again"));
    }
    if reply.headers.all("set-cookie").is_empty() {
        return Err(format!("{step} was redirected to {}, but set no cookie", without_query(&back)));
    }
    Ok(cookies.session())
}

/// Sends a request that has to be redirected, and returns where to.
async fn redirect(
    sender: &Sender,
    request: &Request,
    cookies: &mut Cookies,
    step: &str,
    wanted: &str,
) -> Result<(String, Reply), String> {
    let answer = sender.send(request, Repeat::Times(1)).await.pop().ok_or("nothing was sent")?;
    let got = |what: String| format!("{step} got {what}, and no redirect to {wanted}");
    let reply = answer.map_err(|failure| got(failure.to_string()))?;
    cookies.take(&reply);
    let status = reply.status.unwrap_or_default();
    match (reply.headers.get("location"), &reply.echo) {
        (Some(location), None) if (300..400).contains(&status) => Ok((location, reply)),
        (_, Some(echo)) => Err(got(format!("{status} from the backend {}", echo.service))),
        _ => Err(got(format!("{status} {}", crate::model::secrets::cut(reply.body.trim(), 200)).trim_end().into())),
    }
}

/// A GET for `url` from the client that sent `first`. A URL that names the first one's host and no port goes to the
/// same listener, since a load balancer in front may have changed both scheme and port.
fn browse(url: &Url, first: &Request) -> Request {
    let host = url.host_str().unwrap_or_default();
    let is_secure = url.scheme() == "https";
    let path = url[Position::BeforePath..Position::AfterQuery].into();
    let exchange = Exchange::Http { method: "GET".into(), path, body: String::new() };
    let mut request = Request { exchange, ..first.clone() };
    if host != first.host || url.port().is_some_and(|port| port != first.port) {
        request.headers.retain(|(name, _)| !name.eq_ignore_ascii_case("host"));
        request.host = host.into();
        if url.port().is_some() || is_secure != first.uses_tls() {
            request.port = url.port_or_known_default().unwrap_or(first.port);
            request.tls = is_secure.then(|| first.tls.clone().unwrap_or_default());
        }
    }
    request
}

/// The query holds values that differ at each login.
fn without_query(url: &str) -> &str {
    url.split('?').next().unwrap_or(url)
}

/// A browser's cookies for the gateway, by name.
#[derive(Default)]
struct Cookies(IndexMap<String, String>);

impl Cookies {
    fn take(&mut self, reply: &Reply) {
        for line in reply.headers.all("set-cookie") {
            let Some((name, value)) = line.split(';').next().and_then(|pair| pair.split_once('=')) else { continue };
            // Envoy removes a cookie with this value, and a date in the past.
            match value {
                "deleted" => self.0.shift_remove(name),
                _ => self.0.insert(name.into(), value.into()),
            };
        }
    }

    fn session(&self) -> Session {
        let pairs: Vec<String> = self.0.iter().map(|(name, value)| format!("{name}={value}")).collect();
        Session { cookie: pairs.join("; ") }
    }
}
