//! Lists a repository's releases through GitHub's REST API.

use std::time::Duration;

use backon::Retryable;
use jiff::Timestamp;
use reqwest::header::{ACCEPT, HeaderMap, LINK, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use serde::Deserialize;
use url::Url;

use super::Fetcher;
use super::download::{DownloadSource, Failure, backoff, shown};
use crate::model::error::{Context, Error, Result};
use crate::model::stack::Version;

const MOST_PAGES: usize = 50;
/// A rate limit that ends sooner than this is waited out.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct GitHub {
    pub api: Url,
    /// Sent to `api` alone: not to a mirror, nor to where a link or a redirect leads.
    pub token: Option<String>,
}

pub struct Tag {
    pub version: Version,
    pub is_prerelease: bool,
}

#[derive(Deserialize)]
struct Release {
    tag_name: String,
    #[serde(default)]
    draft: bool,
    #[serde(default)]
    prerelease: bool,
}

impl Fetcher {
    /// Drafts are left out, and so are tags that are no version, such as Envoy Gateway's `latest`.
    pub async fn releases(&self, github: &GitHub, repository: &str) -> Result<Vec<Tag>> {
        let first = format!("{}/repos/{repository}/releases?per_page=100", github.api.as_str().trim_end_matches('/'));
        let mut next = Some(first);
        let mut releases = Vec::new();
        for _ in 0..MOST_PAGES {
            let Some(url) = next.take() else { break };
            let source = match self.downloader.locate(&url) {
                Err(_) if self.offline() => {
                    return Err(Error::environment("gatelab is offline, so it cannot ask GitHub for releases"));
                }
                source => source?,
            };
            let (from, body) = match source {
                DownloadSource::File(path) => {
                    let from = path.display().to_string();
                    (from.clone(), std::fs::read(path).or_environment(format!("cannot read {from}"))?)
                }
                DownloadSource::Server(url) => {
                    let page = (|| self.page(github, &url)).retry(backoff());
                    let (body, link) = page.when(|failure| matches!(failure, Failure::Transient(_))).await?;
                    next = link.map(String::from);
                    (shown(&url), body)
                }
            };
            let page = serde_json::from_slice::<Vec<Release>>(&body);
            releases.extend(page.or_environment(format!("{from} is not a list of releases"))?);
        }
        if next.is_some() {
            return Err(Error::environment(format!("the releases of {repository} go on past {MOST_PAGES} pages")));
        }
        let tags = releases.into_iter().filter(|release| !release.draft).filter_map(|release| {
            let version: Version = release.tag_name.parse().ok()?;
            Some(Tag { is_prerelease: release.prerelease || version.is_prerelease(), version })
        });
        Ok(tags.collect())
    }

    /// A page's body, and the address of the next.
    async fn page(&self, github: &GitHub, url: &Url) -> Result<(Vec<u8>, Option<Url>), Failure> {
        let mut request = self.downloader.client()?.get(url.clone());
        request = request.header(ACCEPT, "application/vnd.github+json").header("X-GitHub-Api-Version", "2022-11-28");
        let token = if url.origin() == github.api.origin() { github.token.as_ref() } else { None };
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        let response = request.send().await.map_err(|error| self.downloader.broken(url, error))?;
        if !response.status().is_success() {
            return Err(refusal(url, &response, token.is_some()).await);
        }
        let next = next_link(response.headers()).and_then(|link| url.join(link).ok());
        let body = response.bytes().await.map_err(|error| self.downloader.broken(url, error))?;
        Ok((body.into(), next))
    }
}

/// The error for a response that is no success. A rate limit that ends soon is waited out first.
async fn refusal(url: &Url, response: &Response, had_token: bool) -> Failure {
    let status = response.status();
    let headers = response.headers();
    let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<u32>().ok();
    let reset = if number("x-ratelimit-remaining") == Some(0) { number("x-ratelimit-reset") } else { None };
    let now = Timestamp::now().as_second();
    let until = number(RETRY_AFTER.as_str()).map(|wait| now + i64::from(wait)).or(reset.map(i64::from));
    let answered = Error::environment(format!("{} answered {status}", shown(url)));
    match (status, until) {
        (StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS, Some(until)) => {
            let time = Timestamp::from_second(until).unwrap_or_default();
            let help =
                if had_token { "try again then" } else { "try again then, or set GITHUB_TOKEN for a higher limit" };
            let error = Error::environment(format!("GitHub's rate limit is used up until {time}")).help(help);
            let wait = Duration::from_secs((until - now).try_into().unwrap_or_default());
            if wait > LONGEST_WAIT {
                return Failure::Permanent(error);
            }
            tokio::time::sleep(wait).await;
            Failure::Transient(error)
        }
        (StatusCode::TOO_MANY_REQUESTS, None) => answered.help("this is a rate limit: wait a minute or more").into(),
        (StatusCode::UNAUTHORIZED, _) if had_token => answered.help("GITHUB_TOKEN is wrong or has expired").into(),
        _ if status.is_server_error() => Failure::Transient(answered),
        _ => answered.into(),
    }
}

fn next_link(headers: &HeaderMap) -> Option<&str> {
    let links = headers.get(LINK)?.to_str().ok()?.split('<');
    links.filter_map(|link| link.split_once('>')).find(|(_, rest)| rest.contains("rel=\"next\"")).map(|(url, _)| url)
}
