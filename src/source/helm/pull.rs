//! Gets a chart from a Helm repository or an OCI registry, with `helm pull`, and keeps it in the cache.

use url::{Host, Url};

use crate::fetch::Program;
use crate::model::error::{Context, Error, Result};
use crate::runtime::child::{self, Scratch};
use crate::source::run::{self, digest};
use crate::source::{Renderer, git, range};

#[derive(Clone, Debug)]
pub struct Published {
    /// A Helm repository's URL, or an `oci://` URL without the chart's name.
    pub repository: String,
    pub name: String,
    /// A version, a range, an OCI tag or digest, or nothing for the newest.
    pub version: String,
    /// The registry speaks plain HTTP.
    pub is_insecure: bool,
}

impl Published {
    /// Argo CD writes a registry without its scheme.
    pub fn new(repository: &str, name: &str, version: &str) -> Self {
        let scheme = if repository.contains("://") { "" } else { "oci://" };
        let repository = format!("{scheme}{}", repository.trim_end_matches('/'));
        Self { repository, name: name.into(), version: version.trim().into(), is_insecure: false }
    }

    /// From an `oci://` URL that ends in the chart's name.
    pub fn in_registry(url: &str, version: &str) -> Self {
        let (repository, name) = url.trim_end_matches('/').rsplit_once('/').unwrap_or_default();
        Self::new(repository, name, version)
    }

    fn is_digest(&self) -> bool {
        self.version.starts_with("sha256:")
    }

    /// The arguments of `helm pull` that name it. Other schemes are refused, as they would start a downloader plugin.
    fn arguments(&self) -> Result<Vec<String>> {
        let is_name = self.name.starts_with(char::is_alphanumeric)
            && self.name.chars().all(|c| c.is_alphanumeric() || "._-/".contains(c));
        let url = match Url::parse(&self.repository) {
            Ok(url) if is_name && ["https", "http", "oci"].contains(&url.scheme()) => url,
            _ => return Err(Error::input("its address is not that of a Helm repository or a registry")),
        };
        let version = format!("--version={}", self.version);
        if url.scheme() != "oci" {
            return Ok(vec![format!("--repo={}", self.repository), version, "--".into(), self.name.clone()]);
        }
        // As for Docker, a registry on the loopback needs no TLS.
        let is_local = match url.host() {
            Some(Host::Domain(name)) => {
                name == "localhost" || name.parse().is_ok_and(|ip: std::net::Ipv4Addr| ip.is_loopback())
            }
            Some(Host::Ipv6(ip)) => ip.is_loopback(),
            _ => false,
        };
        let plain = format!("--plain-http={}", self.is_insecure || is_local);
        let chart = format!("{}/{}", self.repository, self.name);
        let is_tag = self.version.starts_with(char::is_alphabetic)
            && !self.version.trim_start_matches('v').starts_with(char::is_numeric);
        Ok(if self.is_digest() {
            vec![plain, "--".into(), format!("{chart}@{}", self.version)]
        } else if is_tag {
            vec![plain, "--".into(), format!("{chart}:{}", self.version)]
        } else {
            vec![plain, version, "--".into(), chart]
        })
    }

    /// Its path within the cache.
    fn cache_entry(&self) -> String {
        let plain = |text: &str| {
            format!("{:.40}", text.replace(|c: char| !c.is_ascii_alphanumeric() && !".-".contains(c), "_"))
        };
        let address = digest([&self.repository, &self.name, &self.version]);
        format!("charts/{}-{}-{}.tgz", plain(&self.name), plain(&self.version), &address[..16])
    }

    /// The error for a pull that the server refused. It does not show a password in the repository's URL.
    fn refusal(&self, mut complaint: String) -> Error {
        if let Ok(url) = Url::parse(&self.repository)
            && let Some(password) = url.password()
        {
            complaint = complaint.replace(password, "[hidden]");
        }
        let help = format!("log in with `helm registry login` if it is private, or pass --chart {}=PATH", self.name);
        Error::environment(format!("helm pull failed: {complaint:.300}")).help(help)
    }
}

impl Renderer<'_> {
    /// The chart's archive. What a range or a moving tag means is asked again whenever gatelab is online.
    pub async fn pull(&self, chart: &Published) -> Result<Vec<u8>> {
        let arguments = chart.arguments()?;
        let entry = chart.cache_entry();
        let is_fixed = chart.is_digest() || range::version(&chart.version).is_some();
        match self.fetcher.cache().get(&entry) {
            Some(archive) if is_fixed || self.fetcher.offline() => return Ok(archive),
            None if self.fetcher.offline() => {
                return Err(git::offline()
                    .help("run `gatelab cache fetch` on the same input while online, or pass --chart NAME=PATH"));
            }
            _ => {}
        }
        let helm = self.program(Program::Helm).await?;
        let _turn = self.downloads.acquire().await;
        let host = chart.repository.split('/').nth(2).unwrap_or_default();
        // A hundred charts must not each wait for a host that does not answer.
        if let Some(error) = self.silent_hosts.borrow().get(host) {
            return Err(error.clone());
        }
        let folder = Scratch::new()?;
        let mut command = child::command(helm);
        // The user's environment stays, for proxies and for the logins of `helm registry login`.
        command.arg("pull").args(arguments).current_dir(folder.path());
        command
            .env("HELM_PLUGINS", folder.path().join("none"))
            .env("HELM_REPOSITORY_CACHE", folder.path().join("index"));
        command.env("HELM_CONTENT_CACHE", folder.path().join("content"));
        tracing::debug!("pulling {} {}", chart.name, chart.version);
        let remember = |error: &Error| {
            self.silent_hosts.borrow_mut().insert(host.into(), error.clone());
        };
        if let Err(complaint) = run::output(&mut command, "helm pull").await.inspect_err(remember)? {
            let Some(start) = complaint.find("dial tcp") else { return Err(chart.refusal(complaint)) };
            let error = Error::environment(format!("helm pull failed: {:.200}", &complaint[start..]))
                .help("if that server cannot be reached, pass --offline with a filled cache, or --chart NAME=PATH");
            remember(&error);
            return Err(error);
        }
        let mut files = std::fs::read_dir(folder.path()).into_iter().flatten().flatten().map(|file| file.path());
        let file = files.find(|file| file.is_file()).ok_or_else(|| Error::environment("helm pull saved no chart"))?;
        let archive = std::fs::read(file).or_environment("cannot read the chart back")?;
        if !self.fetcher.cache().is_read_only() {
            self.fetcher.cache().put(&entry, &archive)?;
        }
        Ok(archive)
    }
}
