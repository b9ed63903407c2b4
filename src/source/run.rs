//! Runs `helm template` or `kubectl kustomize` on copies of vetted files, unless the cache has that very result.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::process::Command;

use super::{Renderer, files, tree};
use crate::fetch::{HELM, Program};
use crate::model::error::{Context, Error, Result};
use crate::model::k8s::{field, is_crd};
use crate::model::yaml;
use crate::runtime::child::{self, Finished, Scratch};

/// A template can loop for ever.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// Changes whenever `Output` does, so that older results in the cache are not used.
const FORMAT: &str = concat!(env!("CARGO_PKG_VERSION"), " 2");

pub type Files = BTreeMap<String, Vec<u8>>;

/// One object of the output, and the template that Helm says it is from.
#[derive(Serialize, Deserialize)]
pub struct Output {
    pub template: String,
    pub value: Value,
    /// A key that it has twice, if it is of Gateway API or Envoy Gateway.
    pub repeated_key: Option<String>,
}

/// The SHA-256 of several byte strings. Their lengths are hashed too, so `ab`, `c` differs from `a`, `bc`.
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
    /// Finds Helm or kubectl on PATH, or else in the cache, or else downloads it.
    pub async fn program(&self, program: Program) -> Result<PathBuf> {
        let find = async || match which::which(program.to_string()) {
            Ok(own) => std::path::absolute(own).or_environment(format_args!("cannot run {program}")),
            Err(_) if program == Program::Helm => {
                Ok(self.fetcher.program(program, &HELM.parse().map_err(Error::input)?).await?.path)
            }
            Err(_) => Ok(self.fetcher.kubernetes_program(program, &self.options.kubernetes).await?.path),
        };
        let found = if program == Program::Helm { &self.helm } else { &self.kubectl };
        found.get_or_init(find).await.clone()
    }

    /// Runs a program in a folder of `files`, of which `inputs` is the digest. The inner error is its error message.
    pub async fn run(
        &self,
        program: Program,
        arguments: &[String],
        inputs: &str,
        files: impl FnOnce() -> Result<Files>,
    ) -> Result<Result<Vec<Output>, String>> {
        let path = self.program(program).await?;
        let build = std::fs::metadata(&path).map(|it| format!("{} {}", it.len(), it.mtime())).unwrap_or_default();
        let key = digest([FORMAT, &build, inputs].into_iter().chain(arguments.iter().map(String::as_str)));
        let entry = format!("rendered/{}", &digest([&key])[..40]);
        let saved = self.fetcher.cache().get(&entry).and_then(|encrypted| decrypt(&key, encrypted));
        if let Some(result) = saved.and_then(|json| serde_json::from_slice(&json).ok()) {
            return Ok(result);
        }

        let _turn = self.cores.acquire().await;
        let folder = Scratch::new()?;
        write(folder.path(), &files()?)?;
        tracing::debug!("running {program} {}", arguments.last().map_or("", String::as_str));
        let mut command = child::command(&path);
        // With no PATH and an empty home, there is no git, no plugin, no credential and no cluster to be found.
        command.args(arguments).current_dir(folder.path()).env_clear().env("HOME", folder.path().join("home"));
        if is_script(&path) {
            // A version manager's shim needs the user's environment to find the real program.
            command.envs(std::env::vars_os()).env("GIT_ALLOW_PROTOCOL", "none");
        }
        command.env("KUBECONFIG", "/dev/null").env("HELM_PLUGINS", folder.path().join("home"));
        command.env("TMPDIR", folder.path());
        let result = match output(&mut command, &program.to_string()).await? {
            Ok(text) => parse(&text),
            Err(complaint) => Err(complaint.replace(&format!("{}/", folder.path().display()), "")),
        };
        // A result is used from memory, so a cache that cannot be written only costs time.
        if let Some(encrypted) = serde_json::to_vec(&result).ok().and_then(|json| encrypt(&key, json)) {
            let _ = self.fetcher.cache().put(&entry, &encrypted);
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

pub fn write(folder: &Path, files: &Files) -> Result<()> {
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

/// What a command of `child::command` prints. The inner error is its complaint, if it ended by itself with a status of
/// 1 or 128. A complaint can quote the program's input, so the caller has to mask it.
pub async fn output(command: &mut Command, name: &str) -> Result<Result<String, String>> {
    let late = |_| Error::environment(format!("{name} did not end within {}", humantime::format_duration(TIME_LIMIT)));
    let Finished { status, stdout, stderr } =
        tokio::time::timeout(TIME_LIMIT, child::run(command, name)).await.map_err(late)??;
    let is_aside =
        |line: &&str| ["# Warning", "WARNING", "level=", "Use --debug"].iter().any(|start| line.starts_with(start));
    let words: Vec<&str> = stderr.lines().filter(|line| !is_aside(line)).flat_map(str::split_whitespace).collect();
    let complaint = words.strip_prefix(&["Error:"]).or(words.strip_prefix(&["error:"])).unwrap_or(&words).join(" ");
    match status.code() {
        Some(0) => Ok(Ok(String::from_utf8_lossy(&stdout).into_owned())),
        Some(1 | 128) => Ok(Err(complaint)),
        // The shell could not start it, so it has read nothing.
        Some(126 | 127) => Err(Error::environment(format!("cannot run {name}: {complaint:.300}"))),
        // What it printed as it crashed is left out, because that can hold its input.
        _ => Err(Error::environment(format!("{name} crashed with {status}"))),
    }
}

fn parse(text: &str) -> Result<Vec<Output>, String> {
    let mut outputs = Vec::new();
    let mut template = "";
    for piece in text.split("\n---\n") {
        template = piece.lines().take(2).find_map(|line| line.strip_prefix("# Source: ")).unwrap_or(template);
        let documents = yaml::documents(&format!("the output of {template}"), piece).map_err(|error| error.message)?;
        let mut repeated_key = files::first_repeated_key(&documents, piece).map(|(key, _)| key);
        for mut value in documents.into_iter().flat_map(tree::items).map(|item| item.value).filter(Value::is_object) {
            if is_crd(&value)
                && let Some(Value::Array(versions)) = field::get_mut(&mut value, "spec.versions")
            {
                // Schemas are most of what charts print, and nothing here reads them.
                for version in versions {
                    field::remove(version, "schema");
                }
            }
            outputs.push(Output { template: template.into(), value, repeated_key: repeated_key.take() });
        }
    }
    Ok(outputs)
}

/// Output may hold Secrets, and caches get shared. So it is encrypted, with a key that only the inputs give.
fn encrypt(key: &str, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
    let nonce: [u8; NONCE_LEN] = *uuid::Uuid::new_v4().as_bytes().first_chunk()?;
    cipher(key)?.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes).ok()?;
    bytes.extend(nonce);
    Some(bytes)
}

fn decrypt(key: &str, mut encrypted: Vec<u8>) -> Option<Vec<u8>> {
    let (bytes, nonce) = encrypted.split_last_chunk_mut()?;
    Some(cipher(key)?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), bytes).ok()?.to_vec())
}

fn cipher(key: &str) -> Option<LessSafeKey> {
    UnboundKey::new(&CHACHA20_POLY1305, &hex::decode(key).ok()?).ok().map(LessSafeKey::new)
}
