//! Runs `helm template` or `kubectl kustomize` on copies of vetted files, unless the cache has that very result.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::{Renderer, tree};
use crate::error::{Context, Error, Result};
use crate::fetch::{HELM, Program};
use crate::k8s::{field, is_crd};
use crate::yaml;

/// A template can loop for ever.
const TIME_LIMIT: Duration = Duration::from_secs(120);
const OUTPUT_LIMIT: u64 = 64 << 20;

pub type Files = BTreeMap<String, Vec<u8>>;

/// One object of the output, and the template that Helm says it is from.
#[derive(Serialize, Deserialize)]
pub struct Output {
    pub template: String,
    pub value: Value,
}

/// The SHA-256 of several byte strings, which no other division of the same bytes shares.
pub fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.as_ref().len().to_le_bytes());
        hash.update(part);
    }
    hex::encode(hash.finalize())
}

pub fn digest_of_files(files: &Files) -> String {
    digest(files.iter().flat_map(|(name, bytes)| [name.as_bytes(), bytes]))
}

impl Renderer<'_> {
    /// From PATH, else from the cache or upstream.
    pub async fn program(&self, program: Program) -> Result<PathBuf> {
        let find = async || match which::which(program.to_string()) {
            Ok(own) => std::path::absolute(own).or_environment(format_args!("cannot run {program}")),
            Err(_) if program == Program::Helm => {
                Ok(self.fetcher.program(program, &HELM.parse().map_err(Error::input)?).await?.path)
            }
            Err(_) => Ok(self.fetcher.kubernetes_program(program, &self.options.kubernetes).await?.path),
        };
        if program == Program::Helm { &self.helm } else { &self.kubectl }.get_or_init(find).await.clone()
    }

    /// Runs a program among `files`, of which `inputs` is the digest. The inner error is the program's complaint.
    pub async fn run(
        &self,
        program: Program,
        arguments: &[String],
        inputs: &str,
        files: impl FnOnce() -> Result<Files>,
    ) -> Result<Result<Vec<Output>, String>> {
        let path = self.program(program).await?;
        let build = std::fs::metadata(&path).map(|it| format!("{} {}", it.len(), it.mtime())).unwrap_or_default();
        let key =
            digest([env!("CARGO_PKG_VERSION"), &build, inputs].into_iter().chain(arguments.iter().map(String::as_str)));
        let entry = format!("rendered/{}", &digest([&key])[..40]);
        let saved = self.fetcher.cache().get(&entry).and_then(|sealed| open(&key, sealed));
        if let Some(result) = saved.and_then(|json| serde_json::from_slice(&json).ok()) {
            return Ok(result);
        }

        let _turn = self.cores.acquire().await;
        let folder = tempfile::tempdir().or_environment("cannot make a temporary folder")?;
        write(folder.path(), &files()?)?;
        tracing::debug!("running {program} {}", arguments.last().map_or("", String::as_str));
        let mut command = Command::new(&path);
        // With no PATH and an empty home, there is no git, no plugin, no credential and no cluster to be found.
        command.args(arguments).current_dir(folder.path()).env_clear().env("HOME", folder.path().join("home"));
        if is_script(&path) {
            // A version manager's shim needs the user's environment to find the real program.
            command.envs(std::env::vars_os()).env("GIT_ALLOW_PROTOCOL", "none");
        }
        command.env("KUBECONFIG", "/dev/null").env("HELM_PLUGINS", folder.path().join("home"));
        let result = match output(&mut command, &program.to_string()).await? {
            Ok(text) => parse(&text),
            Err(complaint) => {
                let real = folder.path().canonicalize().unwrap_or_default();
                Err(complaint.replace(&format!("{}/", real.display()), ""))
            }
        };
        // A result is used from memory, so a cache that cannot be written only costs time.
        if let Some(sealed) = serde_json::to_vec(&result).ok().and_then(|json| seal(&key, json)) {
            let _ = self.fetcher.cache().put(&entry, &sealed);
        }
        Ok(result)
    }
}

/// Whether a program is a script or a link to a program of another name, as the shims of asdf and mise are.
fn is_script(program: &Path) -> bool {
    let mut start = [0; 2];
    let read = std::fs::File::open(program).and_then(|mut file| std::io::Read::read_exact(&mut file, &mut start));
    (read.is_ok() && start == *b"#!")
        || program.canonicalize().is_ok_and(|real| real.file_name() != program.file_name())
}

fn write(folder: &Path, files: &Files) -> Result<()> {
    for (name, bytes) in files {
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(Error::input(format!("the path {name} leads outside its chart")));
        }
        let path = folder.join(name);
        let written = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(&path, bytes));
        written.or_environment("cannot write a temporary file")?;
    }
    Ok(())
}

/// What a program prints. The inner error is its complaint, if it ended by itself with a status of 1 or 128.
pub async fn output(command: &mut Command, name: &str) -> Result<Result<String, String>> {
    let running = format!("cannot run {name}");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().or_environment(&running)?;
    let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) else {
        return Err(Error::environment(running));
    };
    let (mut printed, mut complaint) = (Vec::new(), Vec::new());
    let work = async {
        let reading = async { stdout.take(OUTPUT_LIMIT).read_to_end(&mut printed).await };
        tokio::try_join!(reading, async { stderr.take(OUTPUT_LIMIT).read_to_end(&mut complaint).await })?;
        child.wait().await
    };
    let status = tokio::time::timeout(TIME_LIMIT, work).await;
    let late = |_| Error::environment(format!("{name} did not end within {}", humantime::format_duration(TIME_LIMIT)));
    let status = status.map_err(late)?.or_environment(&running)?;
    let complaint = String::from_utf8_lossy(&complaint);
    let is_aside =
        |line: &&str| ["# Warning", "WARNING", "level=", "Use --debug"].iter().any(|start| line.starts_with(start));
    let complaint: Vec<&str> =
        complaint.lines().filter(|line| !is_aside(line)).flat_map(str::split_whitespace).collect();
    let complaint =
        complaint.strip_prefix(&["Error:"]).or(complaint.strip_prefix(&["error:"])).unwrap_or(&complaint).join(" ");
    match status.code() {
        _ if printed.len() as u64 == OUTPUT_LIMIT => {
            Err(Error::input(format!("{name} printed more than the limit of {} MiB", OUTPUT_LIMIT >> 20)))
        }
        Some(0) => Ok(Ok(String::from_utf8_lossy(&printed).into_owned())),
        Some(1 | 128) => Ok(Err(complaint)),
        _ => Err(Error::environment(format!("{name} failed with {status}: {complaint:.300}"))),
    }
}

fn parse(text: &str) -> Result<Vec<Output>, String> {
    let (mut outputs, mut template) = (Vec::new(), "");
    for piece in text.split("\n---\n") {
        template = piece.lines().take(2).find_map(|line| line.strip_prefix("# Source: ")).unwrap_or(template);
        let documents = yaml::documents(&format!("the output of {template}"), piece).map_err(|error| error.message)?;
        for mut value in documents.into_iter().flat_map(tree::items).map(|item| item.value).filter(Value::is_object) {
            if let Some(Value::Array(versions)) =
                is_crd(&value).then(|| field::get_mut(&mut value, "spec.versions")).flatten()
            {
                // Schemas are most of what charts print, and nothing here reads them.
                versions.iter_mut().for_each(|version| field::remove(version, "schema"));
            }
            outputs.push(Output { template: template.into(), value });
        }
    }
    Ok(outputs)
}

/// Output may hold Secrets, and caches get shared. So it is encrypted, with a key that only the inputs give.
fn seal(key: &str, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
    let nonce: [u8; NONCE_LEN] = *uuid::Uuid::new_v4().as_bytes().first_chunk()?;
    cipher(key)?.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes).ok()?;
    bytes.extend(nonce);
    Some(bytes)
}

fn open(key: &str, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
    let (bytes, nonce) = sealed.split_last_chunk_mut()?;
    Some(cipher(key)?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), bytes).ok()?.to_vec())
}

fn cipher(key: &str) -> Option<LessSafeKey> {
    UnboundKey::new(&CHACHA20_POLY1305, &hex::decode(key).ok()?).ok().map(LessSafeKey::new)
}
