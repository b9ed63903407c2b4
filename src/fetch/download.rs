//! Moves the bytes of one upstream URL, from a mirror folder or over HTTP, and tries again where that may help.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use reqwest::{Client, StatusCode, redirect};
use url::Url;

use super::{Mirror, bars};
use crate::error::{Context, Error, Result, causes};

const RETRIES: usize = 2;

pub struct Source {
    mirror: Option<Mirror>,
    offline: bool,
    patience: Duration,
    client: OnceLock<Result<Client>>,
}

#[derive(Debug)]
pub enum Failure {
    /// The server or the mirror has no such file.
    Missing(Error),
    /// Another try may succeed.
    Passing(Error),
    Lasting(Error),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Missing(error) | Failure::Passing(error) | Failure::Lasting(error)) = failure;
        error
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

pub enum Place {
    File(PathBuf),
    Server(Url),
}

impl Source {
    pub fn new(mirror: Option<Mirror>, offline: bool, patience: Duration) -> Self {
        Self { mirror, offline, patience, client: OnceLock::new() }
    }

    pub fn is_offline(&self) -> bool {
        self.offline
    }

    /// Built at the first download, because it fails on a machine with no CA certificates, which may never need one.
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
            let builder = builder.redirect(redirects).connect_timeout(self.patience).read_timeout(self.patience);
            builder.build().or_environment("cannot set up downloads")
        };
        self.client.get_or_init(build).clone()
    }

    pub fn place(&self, url: &str) -> Result<Place> {
        let parsed = Url::parse(url).or_input(format!("`{url}` is not a URL"))?;
        // Only `https://` addresses are mirrored, so a user's own plain server is reached directly.
        let mirror = self.mirror.as_ref().filter(|_| parsed.scheme() == "https");
        let path = &parsed[url::Position::BeforeHost..url::Position::AfterPath];
        match mirror {
            Some(Mirror::Folder(folder)) => Ok(Place::File(folder.join(path))),
            _ if self.offline => {
                let message = format!("{} is not in the cache, and gatelab is offline", shown(&parsed));
                Err(Error::environment(message).help("run `gatelab cache fetch` while online, or use --mirror DIR"))
            }
            Some(Mirror::Server(base)) => {
                let mut mirrored = base.clone();
                mirrored.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
                mirrored.set_query(parsed.query().or(base.query()));
                Ok(Place::Server(mirrored))
            }
            None => Ok(Place::Server(parsed)),
        }
    }

    /// Fails as a download would if no try at `url` is even possible.
    pub fn could_have(&self, url: &str) -> Result<()> {
        match self.place(url)? {
            Place::File(path) if !path.exists() => Err(not_mirrored(&path)),
            _ => Ok(()),
        }
    }

    /// Downloads into what `open` gives and has `check` judge it, afresh for each try. Each is told where the bytes
    /// really came from. At most `limit` bytes are taken.
    pub async fn get<W: Write, T, F: Future<Output = Result<T, Failure>>>(
        &self,
        url: &str,
        limit: u64,
        open: impl Fn() -> Result<W>,
        check: impl Fn(W, String) -> F,
    ) -> Result<T, Failure> {
        let place = self.place(url)?;
        let attempt = || async {
            let mut sink = open()?;
            let from = match &place {
                Place::File(path) => copy(path, limit, &mut sink).map(|()| path.display().to_string())?,
                Place::Server(url) => self.transfer(url, limit, &mut sink).await.map(|()| shown(url))?,
            };
            check(sink, from).await
        };
        attempt
            .retry(backoff())
            .when(|failure| matches!((failure, &place), (Failure::Passing(_), Place::Server(_))))
            .notify(|failure, _| tracing::debug!("trying again after {failure:?}"))
            .await
    }

    async fn transfer(&self, url: &Url, limit: u64, sink: &mut impl Write) -> Result<(), Failure> {
        let failed = |cause: String| Error::environment(format!("cannot download {}: {cause}", shown(url)));
        let mut response = self.client()?.get(url.clone()).send().await.map_err(|error| self.broken(url, error))?;
        let status = response.status();
        let answer = || failed(format!("the server answered {status}"));
        match status {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => return Err(Failure::Missing(answer())),
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => return Err(Failure::Passing(answer())),
            _ if status.is_server_error() => return Err(Failure::Passing(answer())),
            _ => return Err(answer().into()),
        }
        let length = response.content_length();
        let bar = progress(url, length);
        let mut received = 0;
        loop {
            let chunk = match response.chunk().await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => return Ok(()),
                Err(error) if error.is_timeout() => return Err(self.broken(url, error)),
                Err(error) => {
                    let of = length.map(|length| format!(" of {length}")).unwrap_or_default();
                    let cause = causes(&error.without_url());
                    return Err(Failure::Passing(failed(format!("truncated at {received}{of} bytes ({cause})"))));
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

    pub fn broken(&self, url: &Url, error: reqwest::Error) -> Failure {
        let failed = |cause: String| Error::environment(format!("cannot download {}: {cause}", shown(url)));
        if error.is_timeout() {
            let stalled =
                format!("stalled: timed out after {} with no data", humantime::format_duration(self.patience));
            Failure::Passing(failed(stalled).help("--download-timeout sets how long to wait"))
        } else if error.is_redirect() {
            Failure::Lasting(failed(causes(&error.without_url())))
        } else {
            let help = "with no way to that server, use --mirror DIR|URL, or --offline with a filled cache";
            Failure::Passing(failed(causes(&error.without_url())).help(help))
        }
    }
}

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

/// A bar on a terminal, and one plain line elsewhere.
fn progress(url: &Url, length: Option<u64>) -> ProgressBar {
    if bars().is_hidden() {
        // A closed standard error must not fail the download.
        let _ = writeln!(io::stderr(), "downloading {}", shown(url));
    }
    let name = url.path().rsplit('/').next().unwrap_or_default().to_string();
    let style = ProgressStyle::with_template("downloading {msg} [{bar:24}] {bytes} of {total_bytes}, {bytes_per_sec}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
    let bar = ProgressBar::with_draw_target(length, indicatif::ProgressDrawTarget::hidden());
    bars().add(bar.with_style(style).with_message(name).with_finish(ProgressFinish::AndClear))
}

/// A mismatch may be damage on the way, so it is worth another try.
pub fn verify(from: &str, algorithm: &str, expected: &str, actual: &str) -> Result<(), Failure> {
    if expected.eq_ignore_ascii_case(actual) {
        return Ok(());
    }
    let message = format!("{from} has the wrong checksum: its {algorithm} is {actual}, and should be {expected}");
    Err(Failure::Passing(Error::environment(message).help("the file is corrupt or was changed; nothing was stored")))
}
