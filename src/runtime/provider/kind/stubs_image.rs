//! The image of the stand-in servers: a Linux build of gatelab and the libraries that it loads, as one layer.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::process::Command;

use crate::fetch::{Fetcher, Program};
use crate::model::error::{Context, Error, Result};

/// No registry has this name, and each cluster is given its own.
pub const IMAGE: &str = "gatelab.invalid/stubs:own";

const VARIABLE: &str = "GATELAB_STUBS_BINARY";

/// A gatelab that runs in the engine's containers.
pub struct Build {
    program: PathBuf,
    libraries: Vec<PathBuf>,
    /// As images spell it.
    architecture: &'static str,
}

impl Build {
    /// The build that the user names, else the running one, else the same version's release. `None` if none is to be
    /// had. `machine` is the engine's architecture, as `uname` spells it.
    pub async fn find(machine: &str, fetcher: &Fetcher) -> Result<Option<Self>> {
        let architecture = match machine {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            _ => return Ok(None),
        };
        let program = if let Some(named) = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
            std::fs::canonicalize(&named).or_input(format!("cannot use {VARIABLE}={}", named.display()))?
        } else if machine != std::env::consts::ARCH {
            return Ok(None);
        } else if cfg!(target_os = "linux") {
            std::env::current_exe().or_environment("cannot find gatelab's own program")?
        } else {
            let version = env!("CARGO_PKG_VERSION").parse().map_err(Error::environment)?;
            match fetcher.program(Program::Gatelab, &version).await {
                Ok(installed) => installed.path,
                Err(error) => {
                    tracing::debug!("no stand-in servers: {}", error.message);
                    return Ok(None);
                }
            }
        };
        Ok(Some(Self { libraries: libraries(&program).await, program, architecture }))
    }

    /// The image, as `docker save` would write it.
    pub async fn into_image(self) -> Result<Bytes> {
        let doing = format!("cannot make an image of {}", self.program.display());
        let packed = tokio::task::spawn_blocking(move || self.pack()).await.map_err(Error::environment)?;
        Ok(packed.or_environment(doing)?.into())
    }

    fn pack(&self) -> io::Result<Vec<u8>> {
        let mut layer = tar::Builder::new(Vec::new());
        append(&mut layer, "gatelab", &std::fs::read(&self.program)?)?;
        for library in &self.libraries {
            append(&mut layer, library.strip_prefix("/").unwrap_or(library), &std::fs::read(library)?)?;
        }
        let layer = layer.into_inner()?;
        // The image has no cache to tell the loader where libraries are.
        let folders = std::env::join_paths(self.libraries.iter().filter_map(|library| library.parent()));
        let config = json!({
            "architecture": self.architecture, "os": "linux",
            "config": {
                "Entrypoint": ["/gatelab"],
                "Env": [format!("LD_LIBRARY_PATH={}", folders.map_err(io::Error::other)?.display())],
            },
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", hex::encode(Sha256::digest(&layer)))]},
        });
        let manifest = json!([{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]);
        let mut image = tar::Builder::new(Vec::new());
        append(&mut image, "layer.tar", &layer)?;
        append(&mut image, "config.json", config.to_string().as_bytes())?;
        append(&mut image, "manifest.json", manifest.to_string().as_bytes())?;
        image.into_inner()
    }
}

fn append(archive: &mut tar::Builder<Vec<u8>>, path: impl AsRef<Path>, content: &[u8]) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(content.len() as u64);
    header.set_mode(0o755);
    archive.append_data(&mut header, path, content)
}

/// What `ldd` lists, the loader included. That is nothing for a static program, or where there is no `ldd`.
async fn libraries(program: &Path) -> Vec<PathBuf> {
    let listed = Command::new("ldd").arg(program).output().await.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&listed).split_whitespace().map(PathBuf::from).filter(|path| path.is_absolute()).collect()
}
