//! Finds new upstream releases, and adds them to a catalog file.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::fetch::{Fetcher, GitHub};
use crate::model::error::{Context, Error, Result};
use crate::model::stack::catalog::KubernetesRelease;
use crate::model::stack::{Catalog, Project, Version};
use crate::model::yaml;
use crate::project;

/// An editor of one catalog file.
pub struct CatalogEditor {
    /// The built-in catalog with the file's entries over it.
    pub known: Catalog,
    pub file: PathBuf,
    /// The file marks the releases that have not been run, as gatelab's own does, so new ones are marked too.
    marks_not_run: bool,
    fetcher: Fetcher,
}

impl CatalogEditor {
    pub fn open(file: PathBuf, fetcher: Fetcher) -> Result<Self> {
        let mut known = Catalog::built_in()?;
        let own = project::read_catalog(&file)?;
        let marks_not_run = own.envoy_gateway.releases.values().any(|release| release.not_run);
        known.merge(own);
        Ok(Self { known, file, marks_not_run, fetcher })
    }

    /// Whether the catalog already has the release. A controller whose Envoy version is missing counts as unknown.
    pub fn knows(&self, project: Project, version: &Version) -> bool {
        match project {
            Project::EnvoyGateway => {
                self.known.envoy_gateway.releases.get(version).is_some_and(|it| it.envoy.is_some())
            }
            _ => self.known.versions(project).contains(version),
        }
    }

    /// The releases on GitHub that are newer than the catalog's.
    pub async fn new_releases(&self, github: &GitHub, prereleases: bool) -> Result<Vec<(Project, Version)>> {
        let mut new = Vec::new();
        for (project, repository) in
            [(Project::GatewayApi, "kubernetes-sigs/gateway-api"), (Project::EnvoyGateway, "envoyproxy/gateway")]
        {
            let tags = self.fetcher.releases(github, repository).await?.into_iter();
            let versions = tags.filter(|tag| prereleases || !tag.is_prerelease).map(|tag| tag.version);
            new.extend(self.known.newer(project, versions).into_iter().map(|version| (project, version)));
        }
        Ok(new)
    }

    /// Adds a release, and returns the new entries. `None`, with nothing changed, if its files are not published.
    pub async fn add(
        &mut self,
        project: Project,
        version: &Version,
        node_image: Option<String>,
    ) -> Result<Option<Catalog>> {
        let known = self.known.versions(project);
        if let Some(oldest) = known.first().map(Version::series).filter(|oldest| version.series() < *oldest) {
            return Err(Error::input(format!("{project} {version} is too old: gatelab works with {oldest} and later")));
        }
        let mut new = Catalog::empty();
        match project {
            Project::EnvoyGateway => {
                let Some(mut release) = self.fetcher.read_envoy_gateway(version).await? else { return Ok(None) };
                release.not_run = self.marks_not_run;
                let bundle = release.gateway_api.clone();
                new.envoy_gateway.releases.insert(version.clone(), release);
                if !self.knows(Project::GatewayApi, &bundle) {
                    let Some(release) = self.fetcher.read_gateway_api(&bundle).await? else {
                        let cause =
                            format!("was built for Gateway API {bundle}, whose manifests are not there to download");
                        return Err(Error::environment(format!("{project} {version} {cause}")));
                    };
                    new.gateway_api.releases.insert(bundle, release);
                }
            }
            Project::GatewayApi => {
                let Some(release) = self.fetcher.read_gateway_api(version).await? else { return Ok(None) };
                new.gateway_api.releases.insert(version.clone(), release);
            }
            Project::Kubernetes => {
                if let Some(release) = self.kubernetes(version, node_image) {
                    new.kubernetes.insert(version.clone(), release);
                }
            }
        }
        save(&self.file, new.clone())?;
        self.known.merge(new.clone());
        Ok(Some(new))
    }

    /// The entry for a Kubernetes release. There is no manifest to read it from, so the version of kind is copied from
    /// the nearest older release.
    fn kubernetes(&self, version: &Version, node_image: Option<String>) -> Option<KubernetesRelease> {
        let releases = &self.known.kubernetes;
        let (nearest, release) = releases.range(..=version).next_back().or(releases.first_key_value())?;
        Some(KubernetesRelease {
            node_image: node_image.unwrap_or(format!("kindest/node:{version}")),
            // etcd and kube-apiserver are published for the first patch of each minor, and seldom for later ones.
            envtest: if nearest.series() == version.series() { release.envtest.clone() } else { version.first_patch() },
            inherited_from: (nearest != version).then(|| nearest.clone()),
            ..release.clone()
        })
    }
}

/// Merges `new` into a catalog file atomically, and keeps the comments at the file's top.
fn save(file: &Path, new: Catalog) -> Result<()> {
    let writing = format!("cannot write {}", file.display());
    // The catalog may be a symbolic link into the user's dotfiles, so the link's target is replaced and not the link.
    let file = file.canonicalize().or_else(|_| std::path::absolute(file)).or_environment(&writing)?;
    let folder = file.parent().unwrap_or(&file);
    let lock = fs::create_dir_all(folder).and_then(|()| File::open(folder)).or_environment(&writing)?;
    lock.lock().or_environment(&writing)?;
    let mut catalog = project::read_catalog(&file)?;
    catalog.merge(new);
    let before = if file.exists() { yaml::read(&file)? } else { String::new() };
    let comments: String =
        before.split_inclusive('\n').take_while(|line| line.starts_with('#') && line.ends_with('\n')).collect();
    let mut builder = tempfile::Builder::new();
    let mut after =
        builder.permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder).or_environment(&writing)?;
    write!(after, "{comments}{}", yaml::to_string(&catalog)).or_environment(&writing)?;
    after.persist(&file).map(drop).or_environment(&writing)
}
