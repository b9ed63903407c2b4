//! Moves the bytes of one upstream URL, from a mirror folder or over HTTP, and tries again where that may help.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use indicatif::HumanBytes;
use reqwest::{Client, StatusCode, redirect};
use url::Url;

use super::cache::{Entry, Origin};
use super::progress;
use crate::model::error::{Context, Error, Result, causes};

const RETRIES: usize = 2;

/// A folder or server where `HOST/PATH` stands for `https://HOST/PATH`.
#[derive(Clone, Debug)]
pub enum DownloadMirror {
    Folder(PathBuf),
    Server(Url),
}

impl DownloadMirror {
    pub fn is_url(text: &str) -> bool {
        text.starts_with("https://") || text.starts_with("http://")
    }

    fn origin(&self) -> Origin {
        Origin::Mirror(match self {
            Self::Folder(folder) => folder.display().to_string(),
            Self::Server(url) => shown(url).trim_end_matches('/').into(),
        })
    }

    pub fn parse(text: &str) -> Result<Self> {
        if Self::is_url(text) {
            return Url::parse(text).map(Self::Server).or_input("the mirror's URL is not valid");
        }
        let folder = std::fs::canonicalize(text).or_input(format!("cannot use the mirror {text}"))?;
        if folder.is_dir() {
            Ok(Self::Folder(folder))
        } else {
            Err(Error::input(format!("the mirror {text} is not a folder")))
        }
    }
}

/// Downloads files, from the mirror if there is one.
pub struct Downloader {
    mirror: Option<DownloadMirror>,
    offline: bool,
    stall_timeout: Duration,
    client: OnceLock<Result<Client>>,
}

/// Why a download failed.
#[derive(Debug)]
pub enum Failure {
    /// The server or the mirror has no such file.
    Missing(Error),
    /// Another try may succeed.
    Transient(Error),
    Permanent(Error),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Missing(error) | Failure::Transient(error) | Failure::Permanent(error)) = failure;
        error
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

/// Where the bytes of an upstream URL really come from.
pub enum DownloadSource {
    File(PathBuf),
    Server(Url),
}

impl Downloader {
    pub fn new(mirror: Option<DownloadMirror>, offline: bool, stall_timeout: Duration) -> Self {
        Self { mirror, offline, stall_timeout, client: OnceLock::new() }
    }

    /// Where a download of `url` comes from.
    pub fn origin_of(&self, url: &str) -> Origin {
        match &self.mirror {
            Some(mirror) if Url::parse(url).is_ok_and(|url| url.scheme() == "https") => mirror.origin(),
            _ => Origin::Upstream,
        }
    }

    /// Whether this run may use a cache entry. A file with no seal was put there by hand, by the cache's owner.
    pub fn trusts(&self, entry: &Entry) -> bool {
        match entry.origin() {
            None | Some(Origin::Upstream | Origin::Added(_)) => true,
            Some(Origin::Downloaded) => false,
            Some(origin) => self.mirror.as_ref().is_some_and(|mirror| mirror.origin() == origin),
        }
    }

    pub fn is_offline(&self) -> bool {
        self.offline
    }

    /// The HTTP client. It is built at the first download, because that fails on a machine with no CA certificates.
    pub fn client(&self) -> Result<Client> {
        let build = || {
            let redirects = redirect::Policy::custom(|attempt| {
                let was_secure = attempt.previous().last().is_some_and(|url| url.scheme() == "https");
                if was_secure && attempt.url().scheme() != "https" {
                    return attempt.error("it redirects from HTTPS to plain HTTP");
                }
                redirect::Policy::default().redirect(attempt)
            });
            let builder = Client::builder().user_agent(concat!("gatelab/", env!("CARGO_PKG_VERSION")));
            let builder =
                builder.redirect(redirects).connect_timeout(self.stall_timeout).read_timeout(self.stall_timeout);
            builder.build().or_environment("cannot set up downloads")
        };
        self.client.get_or_init(build).clone()
    }

    pub fn locate(&self, url: &str) -> Result<DownloadSource> {
        let parsed = Url::parse(url).or_input(format!("`{url}` is not a URL"))?;
        // Only `https://` addresses are mirrored, so a user's own plain server is reached directly.
        let mirror = if parsed.scheme() == "https" { self.mirror.as_ref() } else { None };
        let path = &parsed[url::Position::BeforeHost..url::Position::AfterPath];
        match mirror {
            // A manifest can name any URL, and `..` is a valid host.
            Some(_) if path.split('/').any(|part| part == "..") => {
                Err(Error::input(format!("{} leads outside the mirror", shown(&parsed))))
            }
            Some(DownloadMirror::Folder(folder)) => Ok(DownloadSource::File(folder.join(path))),
            _ if self.offline => {
                let message = format!("{} is not in the cache, and gatelab is offline", shown(&parsed));
                Err(Error::environment(message).help("run `gatelab cache fetch` while online, or use --mirror DIR"))
            }
            Some(DownloadMirror::Server(base)) => {
                let mut mirrored = base.clone();
                mirrored.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
                mirrored.set_query(parsed.query().or(base.query()));
                Ok(DownloadSource::Server(mirrored))
            }
            None => Ok(DownloadSource::Server(parsed)),
        }
    }

    /// Fails as a download would if no try at `url` is even possible.
    pub fn check_available(&self, url: &str) -> Result<()> {
        match self.locate(url)? {
            DownloadSource::File(path) if !path.exists() => Err(not_mirrored(&path)),
            _ => Ok(()),
        }
    }

    /// Downloads at most `limit` bytes. Each try writes into a new sink from `open`, which it then hands to `check`
    /// together with the address or path that the bytes really came from.
    pub async fn get<W: Write, T, F: Future<Output = Result<T, Failure>>>(
        &self,
        url: &str,
        limit: u64,
        open: impl Fn() -> Result<W>,
        check: impl Fn(W, String) -> F,
    ) -> Result<T, Failure> {
        let source = self.locate(url)?;
        let attempt = || async {
            let mut sink = open()?;
            let from = match &source {
                DownloadSource::File(path) => copy(path, limit, &mut sink).map(|()| path.display().to_string())?,
                DownloadSource::Server(url) => self.transfer(url, limit, &mut sink).await.map(|()| shown(url))?,
            };
            check(sink, from).await
        };
        attempt
            .retry(backoff())
            .when(|failure| matches!((failure, &source), (Failure::Transient(_), DownloadSource::Server(_))))
            .notify(|failure, _| tracing::debug!("trying again after {failure:?}"))
            .await
    }

    /// Downloads a small text file.
    pub async fn text(&self, url: &str) -> Result<String, Failure> {
        let read = |bytes: Vec<u8>, _| async move { Ok(String::from_utf8_lossy(&bytes).into_owned()) };
        self.get(url, 8 << 20, || Ok(Vec::new()), read).await
    }

    async fn transfer(&self, url: &Url, limit: u64, sink: &mut impl Write) -> Result<(), Failure> {
        let failed = |cause: String| Error::environment(format!("cannot download {}: {cause}", shown(url)));
        let mut response = self.client()?.get(url.clone()).send().await.map_err(|error| self.broken(url, error))?;
        let status = response.status();
        let answer = || failed(format!("the server answered {status}"));
        match status {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => return Err(Failure::Missing(answer())),
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => return Err(Failure::Transient(answer())),
            _ if status.is_server_error() => return Err(Failure::Transient(answer())),
            _ => return Err(answer().into()),
        }
        let length = response.content_length();
        let bar = progress::download(&shown(url), length);
        let mut received = 0;
        loop {
            let chunk = match response.chunk().await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => return Ok(()),
                Err(error) if error.is_timeout() => return Err(self.broken(url, error)),
                Err(error) => {
                    let of = length.map(|length| format!(" of {length}")).unwrap_or_default();
                    let cause = causes(&error.without_url());
                    return Err(Failure::Transient(failed(format!("truncated at {received}{of} bytes ({cause})"))));
                }
            };
            received += chunk.len() as u64;
            if received > limit {
                return Err(failed(format!("it is larger than {}", HumanBytes(limit))).into());
            }
            sink.write_all(&chunk).or_environment(format!("cannot save {} in the cache", shown(url)))?;
            bar.set_position(received);
        }
    }

    /// Turns a failed request into an error that says whether to try again.
    pub fn broken(&self, url: &Url, error: reqwest::Error) -> Failure {
        let failed = |cause: String| Error::environment(format!("cannot download {}: {cause}", shown(url)));
        if error.is_timeout() {
            let stalled =
                format!("stalled: timed out after {} with no data", humantime::format_duration(self.stall_timeout));
            Failure::Transient(failed(stalled).help("--download-timeout sets how long to wait"))
        } else if error.is_redirect() {
            Failure::Permanent(failed(causes(&error.without_url())))
        } else {
            let help = "if that server cannot be reached, use --mirror DIR|URL, or --offline with a filled cache";
            Failure::Transient(failed(causes(&error.without_url())).help(help))
        }
    }
}

/// The pauses between the three tries of a download or a pull.
pub fn backoff() -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(300)).with_factor(3.0).with_max_times(RETRIES)
}

fn not_mirrored(path: &std::path::Path) -> Error {
    Error::environment(format!("the mirror has no {}", path.display()))
}

fn copy(path: &std::path::Path, limit: u64, sink: &mut impl Write) -> Result<(), Failure> {
    if !path.exists() {
        return Err(Failure::Missing(not_mirrored(path)));
    }
    let copied = File::open(path).and_then(|file| io::copy(&mut file.take(limit + 1), sink));
    if copied.or_environment(format!("cannot copy {} to the cache", path.display()))? > limit {
        return Err(Error::environment(format!("{} is larger than {}", path.display(), HumanBytes(limit))).into());
    }
    Ok(())
}

/// A URL without the parts that may hold a password or a token.
pub fn shown(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath])
}

/// Compares two checksums. A mismatch may be damage on the way, so it is worth another try.
pub fn verify(from: &str, algorithm: &str, expected: &str, actual: &str) -> Result<(), Failure> {
    if expected.eq_ignore_ascii_case(actual) {
        return Ok(());
    }
    let message = format!("{from} has the wrong checksum: its {algorithm} is {actual}, and should be {expected}");
    Err(Failure::Transient(Error::environment(message).help("the file is corrupt or was changed; nothing was stored")))
}
