//! Which of the repositories that manifests name is this one, and which revision of it to read.
//!
//! A branch is read from the working tree, because the change under test is what the branch will hold. A tag or a commit
//! is read as it is, so that moving one is a change like any other.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::git::{Revision, identity};
use super::rendered::CORRECT_THE_PATH;
use super::rendered::Rendered;
use super::revision::{self, Export};
use super::tree::{File, Tree};
use super::{Memo, Renderer, flux};
use crate::model::error::{Error, Result};
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::Object;

/// Each is a copy of the whole repository.
const MAX_EXPORTS: usize = 50;

pub struct OwnRepository {
    /// The addresses that are known to mean it.
    addresses: RefCell<HashSet<String>>,
    /// A manifest names it by one of those, so an address with another name is another repository's.
    is_named: Cell<bool>,
    /// The tree for each revision. `None` for a branch, and for what the clone lacks.
    revisions: Memo<Option<Tree>>,
    exports: RefCell<Vec<Export>>,
    branches: RefCell<BTreeSet<String>>,
    /// Folders of the working tree that are deployed as they were at some revision.
    pinned_folders: RefCell<Vec<(PathBuf, String)>>,
}

impl OwnRepository {
    pub fn new(remotes: &[String]) -> Self {
        Self {
            addresses: RefCell::new(remotes.iter().map(|url| identity(url)).collect()),
            is_named: Cell::new(false),
            revisions: Memo::new(),
            exports: RefCell::default(),
            branches: RefCell::default(),
            pinned_folders: RefCell::default(),
        }
    }

    /// Notes whether a file names this repository: by a remote's address, or as the source of `flux bootstrap`.
    pub fn learn_from(&self, file: &File) {
        static ADDRESS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"(?:repoURL|url)"?: *["']?([^\s"',}]+)"#).expect("it is valid"));
        if file.text.contains("kind: GitRepository") {
            for object in file.documents().into_iter().flatten().map(|document| &document.value) {
                if (object.kind(), object.name()) == ("GitRepository", flux::BOOTSTRAP) {
                    self.addresses.borrow_mut().insert(identity(object.text("/spec/url")));
                }
            }
        } else if !file.text.contains("argoproj.io") {
            return;
        }
        let mut named = ADDRESS.captures_iter(&file.text);
        if named.any(|found| self.addresses.borrow().contains(&identity(&found[1]))) {
            self.is_named.set(true);
        }
    }

    pub fn branches(&self) -> BTreeSet<String> {
        self.branches.borrow().clone()
    }

    /// The revision at which a path of the working tree is deployed, if that is not the working tree itself.
    pub fn pin_of(&self, path: &Path) -> Option<String> {
        let folders = self.pinned_folders.borrow();
        folders.iter().find(|(folder, _)| path.starts_with(folder)).map(|(_, revision)| revision.clone())
    }
}

impl Renderer<'_> {
    /// Whether an address means this repository. A fork or an export has no remote that says so. There, the address is
    /// taken to be this repository's if the working tree has `path`.
    pub fn is_this_repository(&self, url: &str, revision: &Revision, path: &str) -> bool {
        let address = identity(url);
        if self.own.addresses.borrow().contains(&address) {
            return true;
        }
        let is_likely =
            (!self.own.is_named.get() || self.is_namesake(&address)) && self.has_path(revision, &address, path);
        if is_likely {
            let message = format!("{address} was taken to be this repository, because both have the path {path}");
            let remedy = "if it is another one, add the address by which the manifests name this one as a git remote";
            self.assume(Finding::new(Code::Assumed, message, remedy));
            self.own.addresses.borrow_mut().insert(address);
        }
        is_likely
    }

    /// As `is_this_repository`, for an artifact or a bucket. Its address is never that of a remote.
    pub fn is_published_here(&self, revision: &Revision, url: &str, path: &str) -> bool {
        let address = identity(url);
        let is_likely = self.has_path(revision, &address, path);
        if is_likely {
            let message = format!("{address} was taken to be published from this repository, and was not fetched");
            self.assume(Finding::new(Code::Assumed, message, "if it holds other files, give them with --render"));
        }
        is_likely
    }

    /// Whether an address ends in this repository's name, as that of a fork or a mirror does.
    fn is_namesake(&self, address: &str) -> bool {
        let name = |address: &str| address.rsplit('/').next().unwrap_or_default().to_owned();
        self.own.addresses.borrow().iter().any(|own| name(own) == name(address))
            || self.tree.base.file_name().is_some_and(|folder| folder.eq_ignore_ascii_case(name(address)))
    }

    /// Whether the working tree has `path`. For its top, or for a release, the two must also have the same name.
    fn has_path(&self, revision: &Revision, address: &str, path: &str) -> bool {
        let is_namesake = self.is_namesake(address);
        match self.tree.resolve(&self.tree.join(path)) {
            Ok(folder) if folder == self.tree.base => is_namesake,
            Ok(_) => is_namesake || !revision.is_fixed(),
            Err(_) => false,
        }
    }

    /// The files of a repository at a revision, of which `path` is wanted.
    pub async fn repository(&self, url: &str, revision: &Revision, path: &str) -> Result<Tree> {
        if !self.is_this_repository(url, revision, path) {
            return self.checkout(url, revision).await;
        }
        if let Some(tree) = self.own.revisions.once(revision.text(), async || self.export(revision).await).await? {
            return Ok(tree);
        }
        if revision.is_fixed() || matches!(revision, Revision::Range(_)) {
            // A shallow clone has no tags.
            if let Ok(tree) = self.checkout(url, revision).await {
                return Ok(tree);
            }
            let remedy = "fetch it with `git fetch --tags`; in GitHub Actions, give actions/checkout `fetch-depth: 0`";
            self.assume_working_tree(revision, "this clone does not have it", remedy);
        } else {
            let name = revision.text().trim_start_matches("refs/heads/");
            let is_default = ["HEAD", "main", "master"].contains(&name);
            self.own.branches.borrow_mut().insert(if is_default { "the default branch" } else { name }.into());
        }
        Ok(self.tree.clone())
    }

    async fn export(&self, revision: &Revision) -> Result<Option<Tree>> {
        let repository = self.options.repository.as_deref().unwrap_or(&self.tree.base);
        let Some(name) = revision::tag_or_commit(revision, repository).await else { return Ok(None) };
        if self.own.exports.borrow().len() >= MAX_EXPORTS {
            let error = Error::input(format!("more than {MAX_EXPORTS} revisions of this repository are deployed"));
            return Err(error.help("check one cluster or folder at a time, or leave some out with --exclude"));
        }
        let export = Export::new(&name, repository).await?;
        let tree = Tree::foreign(export.root().into());
        self.own.exports.borrow_mut().push(export);
        Ok(Some(tree))
    }

    pub fn assume_working_tree(&self, revision: &Revision, why: &str, remedy: &str) {
        let name = revision.text().trim_start_matches("refs/tags/");
        let message = format!("the revision {name} of this repository was read from the working tree, because {why}");
        self.assume(Finding::new(Code::Assumed, message, remedy).severity(Severity::Warning));
    }

    /// Resolves the folder that a Kustomization or an Application deploys, and records it as deployed.
    pub fn deployed_folder(&self, tree: &Tree, path: &str, out: &mut Rendered) -> Result<PathBuf> {
        let folder = tree.resolve(&tree.join(path)).map_err(|error| match error.help {
            Some(_) => error,
            None => error.help(CORRECT_THE_PATH),
        })?;
        out.folders.insert(folder.clone());
        if let Some(export) = self.own.exports.borrow().iter().find(|export| export.root() == tree.base)
            && let Ok(today) = self.tree.resolve(&self.tree.join(path))
        {
            let revision = export.revision().trim_start_matches("refs/tags/").to_owned();
            self.own.pinned_folders.borrow_mut().push((today.clone(), revision));
            out.folders.insert(today);
        }
        Ok(folder)
    }
}
