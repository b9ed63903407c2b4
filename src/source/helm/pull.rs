//! Gets a chart from a Helm repository or an OCI registry, with `helm pull`, and keeps it in the cache.

use std::path::Path;

use regex::Regex;
use serde_json::{Value, json};
use url::{Host, Url};

use crate::fetch::Program;
use crate::model::error::{Context, Error, Result};
use crate::model::k8s::Object;
use crate::model::yaml;
use crate::runtime::child::{self, Scratch};
use crate::source::run::{self, Files, digest};
use crate::source::{Renderer, git, range};

#[derive(Clone, Debug)]
pub struct Published {
    /// A Helm repository's URL, or an `oci://` URL without the chart's name.
    pub repository: String,
    pub name: String,
    /// A version, a range, an OCI tag or digest, or nothing for the newest.
    pub version: String,
    /// A regular expression that the tags in a range have to match.
    pub tag_filter: String,
    /// The registry speaks plain HTTP.
    pub is_insecure: bool,
}

impl Published {
    /// Argo CD writes a registry without its scheme.
    pub fn new(repository: &str, name: &str, version: &str) -> Self {
        let scheme = if repository.contains("://") { "" } else { "oci://" };
        let repository = format!("{scheme}{}", repository.trim_end_matches('/'));
        Self {
            repository,
            name: name.into(),
            version: version.trim().into(),
            tag_filter: String::new(),
            is_insecure: false,
        }
    }

    /// From an `oci://` URL that ends in the chart's name.
    pub fn in_registry(url: &str, version: &str) -> Self {
        let (repository, name) = url.trim_end_matches('/').rsplit_once('/').unwrap_or_default();
        Self::new(repository, name, version)
    }

    fn is_digest(&self) -> bool {
        self.version.starts_with("sha256:")
    }

    /// Whether it will always mean the same files.
    fn is_fixed(&self) -> bool {
        self.is_digest() || range::version(&self.version).is_some()
    }

    /// Whether its version is a word, such as `latest`.
    fn is_tag(&self) -> bool {
        self.version.starts_with(char::is_alphabetic)
            && !self.version.trim_start_matches('v').starts_with(char::is_numeric)
    }

    /// As for Docker, a registry on the loopback needs no TLS.
    fn speaks_plain_http(&self) -> bool {
        let is_local = |url: Url| match url.host() {
            Some(Host::Domain(name)) => {
                name == "localhost" || name.parse().is_ok_and(|ip: std::net::Ipv4Addr| ip.is_loopback())
            }
            Some(Host::Ipv6(ip)) => ip.is_loopback(),
            _ => false,
        };
        self.is_insecure || Url::parse(&self.repository).is_ok_and(is_local)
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
        let plain = format!("--plain-http={}", self.speaks_plain_http());
        let chart = format!("{}/{}", self.repository, self.name);
        Ok(if self.is_digest() {
            vec![plain, "--".into(), format!("{chart}@{}", self.version)]
        } else if self.is_tag() {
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
        let address = digest([&self.repository, &self.name, &format!("{}{}", self.version, self.tag_filter)]);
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

/// The entry that `helm repo add` made for this URL, if it has more than an address, such as a login.
async fn added_repository(helm: &Path, url: &str) -> Option<Value> {
    if url.starts_with("oci://") {
        return None;
    }
    let file =
        run::output(child::command(helm).args(["env", "HELM_REPOSITORY_CONFIG"]), "helm env").await.ok()?.ok()?;
    let list = yaml::values("", &yaml::read_trusted(Path::new(file.trim())).ok()?).ok()?.pop()?;
    let has_settings = |entry: &&Value| {
        ["/username", "/certFile", "/caFile"].iter().any(|key| !entry.text(key).is_empty())
            || entry["insecure_skip_tls_verify"] == true
    };
    let mut entries = list.items("/repositories").iter().filter(has_settings);
    entries.find(|entry| entry.text("/url").trim_end_matches('/') == url).cloned()
}

impl Renderer<'_> {
    /// The same chart by its digest, if it is in a registry and is not named by a version. Helm cannot pull a tag such as
    /// `latest`, and passes over the tags that start with `v` when it looks for a range. A registry that wants a login
    /// is left to Helm, which has it.
    async fn with_digest(&self, chart: &Published) -> Published {
        let resolve = async || {
            let address = chart.repository.strip_prefix("oci://").filter(|_| !chart.is_fixed())?;
            let image = format!("{address}/{}", chart.name);
            let mut registry = self.fetcher.registry(&image, chart.speaks_plain_http())?;
            if chart.is_tag() {
                return registry.digest(&chart.version.replace('+', "_")).await;
            }
            // A registry's tags cannot hold the `+` of a version.
            let mut tags: Vec<String> = registry.tags().await?.iter().map(|tag| tag.replace('_', "+")).collect();
            let filter = Regex::new(&chart.tag_filter).ok()?;
            tags.retain(|tag| filter.is_match(tag));
            let tag = range::highest(&chart.version, tags.iter().map(String::as_str))?;
            registry.digest(&tag.replace('+', "_")).await
        };
        Published { version: resolve().await.unwrap_or(chart.version.clone()), ..chart.clone() }
    }

    /// The chart's archive. What a range or a moving tag means is asked again whenever gatelab is online.
    pub async fn pull(&self, chart: &Published) -> Result<Vec<u8>> {
        chart.arguments()?;
        let entry = chart.cache_entry();
        match self.fetcher.cache().get(&entry) {
            Some(archive) if chart.is_fixed() || self.fetcher.offline() => return Ok(archive),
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
        // The user's environment stays, for proxies and for the logins of `helm registry login`.
        let helm_command = || {
            let mut command = child::command(&helm);
            command.current_dir(folder.path()).env("HELM_PLUGINS", folder.path().join("none"));
            // Helm fails if its list names a repository whose index is not in its cache, so both are gatelab's own.
            command.env("HELM_REPOSITORY_CONFIG", folder.path().join("list/repositories.yaml"));
            command.env("HELM_REPOSITORY_CACHE", folder.path().join("index"));
            command.env("HELM_CONTENT_CACHE", folder.path().join("content"));
            command
        };
        let mut command = helm_command();
        if let Some(mut added) = added_repository(&helm, &chart.repository).await {
            added["name"] = "added".into();
            let list =
                Files::from([("list/repositories.yaml".into(), json!({"repositories": [added]}).to_string().into())]);
            run::write(folder.path(), &list)?;
            // If this fails, so does the pull, which says why.
            let _ = run::output(helm_command().args(["repo", "update"]), "helm repo update").await?;
            command.args(["pull", &format!("--version={}", chart.version), "--", &format!("added/{}", chart.name)]);
        } else {
            command.arg("pull").args(self.with_digest(chart).await.arguments()?);
        }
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
