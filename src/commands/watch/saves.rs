//! Loads the input again after each save, and skips a save that changes nothing.

use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

use super::files::Files;
use super::{Screen, Update};
use crate::model::error::Result;
use crate::model::k8s::Manifests;
use crate::project::Pinned;
use crate::sandbox::Plan;

/// The input as it was at one save.
pub struct Save<T> {
    pub content: T,
    pub pinned: Pinned,
    /// If it is a rehearsal, judging it upgrades the sandbox, which is then of no use to another save.
    pub plan: Plan,
    /// The manifests whose settings the controller starts with.
    pub settings: Arc<Manifests>,
}

impl<T> Save<T> {
    pub fn can_use_the_sandbox_of(&self, other: &Self) -> bool {
        let settings = |save: &Self| save.settings.settings.as_ref().map(|settings| settings.value.clone());
        self.plan.stack == other.plan.stack
            && settings(self) == settings(other)
            && !self.plan.rehearsal
            && !other.plan.rehearsal
    }
}

/// A digest of what was read, and the paths that it came from.
#[derive(Default)]
pub struct Fingerprint {
    hasher: DefaultHasher,
    pub paths: Vec<PathBuf>,
}

impl Fingerprint {
    pub fn manifests(&mut self, manifests: &Manifests) {
        for (value, location) in manifests.documents() {
            (value, &location).hash(&mut self.hasher);
            let path = PathBuf::from(location.file);
            if path.is_file() {
                self.paths.push(path);
            }
        }
        self.value((&manifests.findings, &manifests.skipped, &manifests.unused_services));
        self.value(Vec::from_iter(manifests.network_policies.iter().map(|policy| &policy.value)));
    }

    /// Adds a value that does not come from one of the user's files.
    pub fn value(&mut self, value: impl Debug) {
        format!("{value:?}").hash(&mut self.hasher);
    }

    pub fn file(&mut self, path: PathBuf) {
        (&path, std::fs::read(&path).ok()).hash(&mut self.hasher);
        self.paths.push(path);
    }
}

pub struct Saves<L> {
    load: L,
    files: Files,
    /// The files' state just before they were last loaded.
    state: u64,
    /// The digest of what was last loaded, or its error.
    last: Option<Result<u64, String>>,
}

impl<T, L: AsyncFn(&mut Fingerprint) -> Result<Save<T>>> Saves<L> {
    pub fn new(files: Files, load: L) -> Self {
        Self { load, files, state: 0, last: None }
    }

    /// The next input that can be loaded, and is not the one whose verdict is on the screen.
    pub async fn next(&mut self, screen: Screen<'_>) -> Result<Save<T>> {
        loop {
            if self.last.is_some() {
                self.files.changed(self.state).await;
            }
            self.state = self.files.state();
            let mut fingerprint = Fingerprint::default();
            let loaded = Box::pin((self.load)(&mut fingerprint)).await;
            let now = match &loaded {
                Ok(save) => {
                    fingerprint.value((&save.plan.requested, &save.pinned.request));
                    Ok(fingerprint.hasher.finish())
                }
                Err(error) => Err(error.to_string()),
            };
            // A file that is new to the list changes the state, so it is read once more, in case it was just saved.
            for path in &fingerprint.paths {
                self.files.add(path);
            }
            if self.last.as_ref() == Some(&now) {
                continue;
            }
            self.last = Some(now);
            match loaded {
                Ok(save) => return Ok(save),
                Err(error) => screen(Update::BadInput(&error))?,
            }
        }
    }
}
