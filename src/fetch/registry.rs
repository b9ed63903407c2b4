//! Asks an OCI registry, without a login, which tags an image has and what digest a tag has.

use reqwest::header::{ACCEPT, LINK, WWW_AUTHENTICATE};
use reqwest::{Client, Response, StatusCode};
use serde_json::Value;
use url::Url;

use super::Fetcher;
use crate::model::k8s::{Object, field};

/// How many pages of tags are read.
const MAX_PAGES: usize = 100;
const LARGEST: usize = 16 << 20;

/// One image in a registry. Each request gives `None` if it fails for any reason.
pub struct Registry {
    client: Client,
    base: Url,
    token: Option<String>,
}

impl Fetcher {
    /// `image` is `HOST/PATH`.
    pub fn registry(&self, image: &str, is_plain_http: bool) -> Option<Registry> {
        let (host, path) = image.split_once('/').filter(|_| !self.offline())?;
        let host = if host == "docker.io" { "registry-1.docker.io" } else { host };
        let scheme = if is_plain_http { "http" } else { "https" };
        let base = Url::parse(&format!("{scheme}://{host}/v2/{path}/")).ok()?;
        Some(Registry { client: self.downloader.client().ok()?, base, token: None })
    }
}

impl Registry {
    pub async fn tags(&mut self) -> Option<Vec<String>> {
        let mut tags = Vec::new();
        let mut page = "tags/list".to_owned();
        for _ in 0..MAX_PAGES {
            let response = self.get(&page).await?;
            let next =
                header(&response, LINK.as_str()).and_then(|link| Some(link.split(['<', '>']).nth(1)?.to_owned()));
            tags.extend(field::texts(&json(response).await?, "tags[]").map(String::from));
            let Some(next) = next else { return Some(tags) };
            page = next;
        }
        None
    }

    pub async fn digest(&mut self, tag: &str) -> Option<String> {
        let response = self.get(&format!("manifests/{tag}")).await?;
        header(&response, "docker-content-digest").filter(|digest| digest.starts_with("sha256:")).map(String::from)
    }

    async fn get(&mut self, path: &str) -> Option<Response> {
        let url = self.base.join(path).ok().filter(|url| url.origin() == self.base.origin())?;
        let mut response = self.send(&url).await?;
        // A public registry hands a token to anyone, and says where.
        if response.status() == StatusCode::UNAUTHORIZED {
            let answer =
                self.client.get(token_url(header(&response, WWW_AUTHENTICATE.as_str())?)?).send().await.ok()?;
            let answer = json(answer).await?;
            self.token = Some(answer["token"].as_str().unwrap_or(answer.text("/access_token")).into());
            response = self.send(&url).await?;
        }
        response.error_for_status().ok()
    }

    async fn send(&self, url: &Url) -> Option<Response> {
        let mut request = self.client.get(url.clone()).header(ACCEPT, "application/vnd.oci.image.manifest.v1+json");
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        request.send().await.ok()
    }
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

async fn json(mut response: Response) -> Option<Value> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.ok()?.filter(|_| body.len() < LARGEST) {
        body.extend(chunk);
    }
    serde_json::from_slice(&body).ok()
}

/// Where a challenge such as `Bearer realm="https://host/token",scope="repository:a:pull"` says to get a token.
fn token_url(challenge: &str) -> Option<Url> {
    let parameter = |name: &str| challenge.split_once(&format!("{name}=\""))?.1.split('"').next();
    let query = ["service", "scope"].into_iter().filter_map(|name| Some((name, parameter(name)?)));
    Url::parse_with_params(parameter("realm")?, query).ok().filter(|url| url.scheme() == "https")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_challenge_names_the_server_of_tokens() {
        let url =
            super::token_url(r#"Bearer realm="https://a.test/token",service="r.test",scope="repository:x/y:pull""#);
        assert_eq!(url.unwrap().as_str(), "https://a.test/token?service=r.test&scope=repository%3Ax%2Fy%3Apull");
        assert_eq!(super::token_url(r#"Basic realm="registry""#), None);
    }
}
