//! The programs that sandboxes run: where upstream publishes each, and how it gets into the cache.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use sha2::{Sha256, Sha512};
use tempfile::NamedTempFile;

use super::cache::{Entry, Origin, State, digest};
use super::download::{Failure, verify};
use super::{Cache, Fetcher, blocking};
use crate::model::error::{Context, Error, Result};
use crate::model::k8s::Object;
use crate::model::stack::{Kubernetes, Version};
use crate::model::yaml;

/// The release of Helm that is downloaded where PATH has none.
pub const HELM: &str = "v4.2.0";

const LARGEST: u64 = 2 << 30;
const EXECUTABLE: u32 = 0o755;
const ENVTEST_INDEX: &str =
    "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml";

/// A program that gatelab can download. etcd goes by the version of the Kubernetes that it was published with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Program {
    Kind,
    Etcd,
    KubeApiserver,
    Kubectl,
    EnvoyGateway,
    Envoy,
    Helm,
    /// gatelab's own static build for Linux, which a kind cluster on macOS runs as the stand-in servers.
    #[value(skip)]
    Gatelab,
}

/// A program in the cache.
#[derive(Clone, Debug)]
pub struct Installed {
    pub path: PathBuf,
    /// Offline, this may be another patch than the one asked for.
    pub version: Version,
}

/// One published file.
#[derive(Clone)]
struct Asset {
    url: String,
    checksums: Checksums,
    /// The programs in a `.tar.gz`, each with its path there. Empty if the file is the program itself.
    members: Vec<(Program, String)>,
}

#[derive(Clone)]
enum Checksums {
    /// A file in the form that `sha256sum` writes.
    Sums(String),
    /// The same, for a project that is not known to publish one with every release.
    SumsIfAny(String),
    EnvtestIndex,
    /// Only the archive's own CRC guards it.
    Unpublished,
}

#[derive(Clone)]
enum Checksum {
    Sha256(String),
    Sha512(String),
}

impl Program {
    fn asset(self, version: &Version) -> Result<Asset> {
        let (os, arch, envoy_arch) = match (std::env::consts::OS, std::env::consts::ARCH) {
            ("linux", "x86_64") => ("linux", "amd64", "x86_64"),
            ("linux", "aarch64") => ("linux", "arm64", "aarch_64"),
            ("macos", "x86_64") if self != Self::Envoy => ("darwin", "amd64", ""),
            ("macos", "aarch64") if self != Self::Envoy => ("darwin", "arm64", ""),
            (os, arch) => return Err(Error::environment(format!("{self} is not published for {os} on {arch}"))),
        };
        let release = |repository: &str| format!("https://github.com/{repository}/releases/download");
        Ok(match self {
            Self::Kind => {
                let url = format!("{}/{version}/kind-{os}-{arch}", release("kubernetes-sigs/kind"));
                Asset { checksums: Checksums::Sums(format!("{url}.sha256sum")), url, members: Vec::new() }
            }
            Self::Etcd | Self::KubeApiserver | Self::Kubectl => Asset {
                url: format!(
                    "{}/envtest-{version}/envtest-{version}-{os}-{arch}.tar.gz",
                    release("kubernetes-sigs/controller-tools")
                ),
                checksums: Checksums::EnvtestIndex,
                members: [Self::Etcd, Self::KubeApiserver, Self::Kubectl]
                    .map(|program| (program, format!("controller-tools/envtest/{program}")))
                    .into(),
            },
            Self::EnvoyGateway => Asset {
                url: format!("{}/{version}/envoy-gateway_{version}_{os}_{arch}.tar.gz", release("envoyproxy/gateway")),
                checksums: Checksums::Unpublished,
                members: vec![(self, format!("bin/{os}/{arch}/envoy-gateway"))],
            },
            Self::Helm => {
                let url = format!("https://get.helm.sh/helm-{version}-{os}-{arch}.tar.gz");
                let members = vec![(self, format!("{os}-{arch}/helm"))];
                Asset { checksums: Checksums::Sums(format!("{url}.sha256sum")), url, members }
            }
            Self::Gatelab => {
                let folder = option_env!("GATELAB_RELEASE_URL");
                let folder = folder.ok_or_else(|| Error::environment("this build of gatelab is not a release"))?;
                Asset {
                    url: format!("{folder}/gatelab-{version}-linux-{arch}.tar.gz"),
                    checksums: Checksums::Sums(format!("{folder}/SHA256SUMS")),
                    members: vec![(self, "gatelab".into())],
                }
            }
            Self::Envoy => {
                let folder = format!("{}/{version}", release("envoyproxy/envoy"));
                Asset {
                    url: format!("{folder}/envoy-{}-{os}-{envoy_arch}", version.number()),
                    checksums: Checksums::SumsIfAny(format!("{folder}/checksums.txt.asc")),
                    members: Vec::new(),
                }
            }
        })
    }

    fn entry(self, cache: &Cache, version: &Version) -> Entry {
        cache.entry(format!("programs/{self}/{version}/{self}"))
    }

    /// Programs that come in one archive share a lock, so that it is downloaded once.
    fn lock_name(self, version: &Version) -> String {
        match self {
            Self::Etcd | Self::KubeApiserver | Self::Kubectl => format!("envtest-{version}"),
            _ => format!("{self}-{version}"),
        }
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().as_ref().map_or("gatelab", |value| value.get_name()))
    }
}

impl Fetcher {
    /// Returns a program from the cache, after downloading it if need be. Offline, the fallback is the nearest cached
    /// patch of the same minor release. The controller has no fallback, because it is what is being tested.
    pub async fn program(&self, program: Program, version: &Version) -> Result<Installed> {
        self.install(program, version, version).await
    }

    /// Whether the controller's binary is in the cache, or a download of it can be tried.
    pub fn can_get_controller(&self, version: &Version) -> bool {
        let program = Program::EnvoyGateway;
        program.entry(&self.cache, version).path.exists()
            || program.asset(version).is_ok_and(|asset| self.downloader.check_available(&asset.url).is_ok())
    }

    /// etcd, kube-apiserver or kubectl: the exact patch if the user added it, or else the nearest published one.
    pub async fn kubernetes_program(&self, program: Program, kubernetes: &Kubernetes) -> Result<Installed> {
        self.install(program, &kubernetes.version, &kubernetes.envtest).await
    }

    async fn install(&self, program: Program, wanted: &Version, published: &Version) -> Result<Installed> {
        let installed =
            |version: &Version| Installed { path: program.entry(&self.cache, version).path, version: version.clone() };
        let mut unusable = None;
        for version in [wanted, published] {
            match self.state(program, version).await? {
                State::Intact => return Ok(installed(version)),
                State::Absent => {}
                state => unusable = Some((state, program.entry(&self.cache, version))),
            }
        }
        let add = format!("`gatelab cache add {program} {wanted} FILE` takes one that you have");
        let asset =
            program.asset(published).and_then(|asset| self.downloader.check_available(&asset.url).map(|()| asset));
        match (asset, unusable) {
            (Ok(asset), _) => self.download(program, published, asset).await.map(|()| installed(published)),
            (Err(error), Some((State::Untrusted, entry))) => Err(entry.untrusted(&error)),
            (Err(error), Some((_, entry))) => Err(entry.damaged(&error).help(add)),
            (Err(error), None) => match self.nearest_cached(program, wanted).await? {
                Some(version) => Ok(installed(&version)),
                None => Err(Error::environment(format!("{program} {wanted} is missing: {}", error.message))
                    .help(format!("`gatelab cache fetch` gets it while online, and {add}"))),
            },
        }
    }

    async fn state(&self, program: Program, version: &Version) -> Result<State> {
        let entry = program.entry(&self.cache, version);
        let is_trusted = self.downloader.trusts(&entry);
        blocking(move || {
            let state = entry.state();
            if state == State::Intact && !is_trusted {
                return Ok(State::Untrusted);
            }
            let runs = fs::metadata(&entry.path).is_ok_and(|metadata| metadata.mode() & 0o111 != 0);
            // Some ways of saving a cache, such as zip files, lose the mode and nothing else.
            let fix = || fs::set_permissions(&entry.path, fs::Permissions::from_mode(EXECUTABLE));
            Ok(if state == State::Intact && !runs && fix().is_err() { State::Damaged } else { state })
        })
        .await
    }

    async fn nearest_cached(&self, program: Program, wanted: &Version) -> Result<Option<Version>> {
        if [Program::EnvoyGateway, Program::Gatelab].contains(&program) {
            return Ok(None);
        }
        let folders = self.cache.items(&format!("programs/{program}"));
        let mut cached: Vec<Version> = folders
            .iter()
            .filter_map(|folder| folder.path.file_name()?.to_str()?.parse::<Version>().ok())
            .filter(|version| version.minor() == wanted.minor())
            .collect();
        cached.sort_by_key(|version| version.distance_from(wanted));
        for version in cached {
            if self.state(program, &version).await? == State::Intact {
                return Ok(Some(version));
            }
        }
        Ok(None)
    }

    async fn download(&self, program: Program, version: &Version, asset: Asset) -> Result<()> {
        let _lock = self.cache.lock(&program.lock_name(version)).await?;
        if self.state(program, version).await? == State::Intact {
            return Ok(());
        }
        let checksum = self.checksum(&asset).await?;
        let unpack = |file: NamedTempFile, from: String| {
            let cache = self.cache.clone();
            let checksum = checksum.clone();
            let members = asset.members.clone();
            let work = move || {
                check(file.path(), &from, checksum)?;
                if members.is_empty() { Ok(vec![(program, file)]) } else { extract(&cache, &file, &from, &members) }
            };
            async { blocking(|| Ok(work())).await? }
        };
        let programs = self.downloader.get(&asset.url, LARGEST, || self.cache.scratch(), unpack).await?;
        for (program, file) in programs {
            // An archive must not replace a sibling that the user added or that is running.
            if self.state(program, version).await? != State::Intact {
                let entry = program.entry(&self.cache, version);
                let origin = self.downloader.origin_of(&asset.url);
                blocking(move || entry.store(file, EXECUTABLE, origin)).await?;
            }
        }
        Ok(())
    }

    async fn checksum(&self, asset: &Asset) -> Result<Option<Checksum>> {
        let name = asset.url.rsplit('/').next().unwrap_or_default();
        let url = match &asset.checksums {
            Checksums::Sums(url) | Checksums::SumsIfAny(url) => url,
            Checksums::EnvtestIndex => ENVTEST_INDEX,
            Checksums::Unpublished => return Ok(None),
        };
        let text = match (self.downloader.text(url).await, &asset.checksums) {
            (Err(Failure::Missing(_)), Checksums::SumsIfAny(_)) => return Ok(None),
            (text, _) => text?,
        };
        let checksum = match asset.checksums {
            Checksums::EnvtestIndex => {
                let index = yaml::values(url, &text).map_err(|error| Error::environment(error.message))?;
                let releases = index.first().and_then(|index| index["releases"].as_object());
                let file = releases.into_iter().flatten().find_map(|(_, files)| files.get(name));
                file.map(|file| Checksum::Sha512(file.text("/hash").into()))
            }
            // Envoy's list names each file by the path that it had on the build machine.
            _ => text.lines().find_map(|line| {
                let (sha256, path) = line.trim().split_once(' ')?;
                (path.rsplit([' ', '*', '/']).next() == Some(name)).then(|| Checksum::Sha256(sha256.into()))
            }),
        };
        checksum.map(Some).ok_or_else(|| Error::environment(format!("{url} has no checksum for {name}")))
    }
}

impl Cache {
    /// Copies in a program that the user built. Returns false, without copying, if that same file is there already.
    pub async fn add(&self, program: Program, version: &Version, file: &Path) -> Result<bool> {
        let reading = format!("cannot read {}", file.display());
        let metadata = fs::metadata(file).or_input(&reading)?;
        if !metadata.is_file() || metadata.len() == 0 {
            return Err(Error::input(format!("{} is not a program: it is empty, or not a file", file.display())));
        }
        let mut source = File::open(file).or_input(&reading)?;
        // Package managers give different builds the same modification time, so the inode and its ctime count too.
        let identity = (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec());
        let origin = Origin::Added(format!("{identity:?}"));
        let entry = program.entry(self, version);
        if entry.origin().as_ref() == Some(&origin) && entry.state() == State::Intact {
            return Ok(false);
        }
        let _lock = self.lock(&program.lock_name(version)).await?;
        let cache = self.clone();
        blocking(move || {
            let mut copy = cache.scratch()?;
            cache.writing(io::copy(&mut source, copy.as_file_mut()))?;
            entry.store(copy, EXECUTABLE, origin).map(|()| true)
        })
        .await
    }
}

fn check(file: &Path, from: &str, checksum: Option<Checksum>) -> Result<(), Failure> {
    let reading = "cannot read the download back";
    match checksum {
        Some(Checksum::Sha256(sum)) => verify(from, "SHA-256", &sum, &digest::<Sha256>(file).or_environment(reading)?),
        Some(Checksum::Sha512(sum)) => verify(from, "SHA-512", &sum, &digest::<Sha512>(file).or_environment(reading)?),
        None => Ok(()),
    }
}

/// Copies the wanted members out. No path in the archive decides where anything is written.
fn extract(
    cache: &Cache,
    archive: &NamedTempFile,
    from: &str,
    members: &[(Program, String)],
) -> Result<Vec<(Program, NamedTempFile)>, Failure> {
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Failure::Permanent(cache.write_error(&error)),
        _ => Failure::Transient(Error::environment(format!("{from} is a corrupt archive: {error}"))),
    };
    let mut tar = tar::Archive::new(flate2::read::GzDecoder::new(cache.writing(archive.reopen())?));
    let mut programs = Vec::new();
    for member in tar.entries().map_err(failed)? {
        let mut member = member.map_err(failed)?;
        let path = member.path().map_err(failed)?.into_owned();
        if let Some((program, _)) = members.iter().find(|(_, wanted)| path.ends_with(wanted)) {
            let mut file = cache.scratch()?;
            io::copy(&mut member, file.as_file_mut()).map_err(failed)?;
            programs.push((*program, file));
        }
    }
    // gzip's CRC comes after the archive's end, and is checked only if it is read.
    io::copy(&mut tar.into_inner(), &mut io::sink()).map_err(failed)?;
    match members.iter().find(|(wanted, _)| !programs.iter().any(|(program, _)| program == wanted)) {
        Some((_, path)) => Err(Error::environment(format!("{from} does not hold {path}")).into()),
        None => Ok(programs),
    }
}
