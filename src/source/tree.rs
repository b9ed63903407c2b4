//! The files that may be read: those of the repository and those that the user named, and no others.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use crate::model::error::{Context, Error, Result};
use crate::model::finding::Location;
use crate::model::k8s::unchecked::digest;
use crate::model::k8s::{Object, Resource, field};
use crate::model::paths::{is_inside, tidy};
use crate::model::yaml::{self, Document};
use crate::runtime::child::Scratch;

/// Links between folders can make a small tree endless.
const MAX_ENTRIES: usize = 500_000;

/// A text file, parsed at most once.
pub struct File {
    /// With links resolved.
    pub path: PathBuf,
    /// As it is printed. A file that is not the user's goes by its path in its own repository.
    pub name: String,
    pub is_users: bool,
    pub text: String,
    documents: OnceLock<Result<Vec<Document>>>,
}

impl File {
    /// Text that is in no file, such as standard input.
    pub fn stream(name: &str, text: String) -> Arc<Self> {
        Arc::new(Self { path: name.into(), name: name.into(), is_users: true, text, documents: OnceLock::new() })
    }

    pub fn at(&self, offset: usize) -> Location {
        Location::new(self.name.clone(), self.text[..offset].matches('\n').count() as u32 + 1)
    }

    pub fn documents(&self) -> Result<&[Document]> {
        self.documents.get_or_init(|| yaml::documents(&self.name, &self.text)).as_deref().map_err(Error::clone)
    }

    /// Its documents. Those of a file that is not the user's point at `wanted_at`, the line that asks for the file.
    pub fn resources(&self, wanted_at: &Location) -> Result<Vec<Resource>> {
        Ok(self.documents()?.iter().map(|document| self.resource(document.clone(), wanted_at)).collect())
    }

    /// As `resources`, with lists unwrapped.
    pub fn objects(&self, wanted_at: &Location) -> Result<Vec<Resource>> {
        Ok(self.documents()?.iter().cloned().flat_map(items).map(|item| self.resource(item, wanted_at)).collect())
    }

    fn resource(&self, document: Document, wanted_at: &Location) -> Resource {
        if self.is_users { document.into() } else { Resource::new(document.value, wanted_at.clone()) }
    }
}

/// The objects of a List or a JSON array, or else the document itself.
pub fn items(mut document: Document) -> Vec<Document> {
    let kind = document.value.kind().strip_suffix("List").map(str::to_owned);
    let (path, count) = match (&document.value, &kind) {
        (serde_json::Value::Array(items), _) => ("", items.len()),
        // A List whose own kind is missing or misspelt still holds objects that must not be passed over.
        (list, _) if list["items"].is_array() && (kind.is_some() || !list["items"][0].kind().is_empty()) => {
            ("items", list.items("/items").len())
        }
        _ => return vec![document],
    };
    let api_version = document.value.text("/apiVersion").to_owned();
    document.value.take();
    let parts = (0..count).filter_map(|index| document.part(&format!("{path}[{index}]")));
    let typed = parts.map(|mut part| {
        // The API server's own lists, such as HTTPRouteList, may leave these out of their items.
        if let Some(kind) = &kind
            && part.value.kind().is_empty()
        {
            field::set(&mut part.value, "apiVersion", api_version.as_str());
            field::set(&mut part.value, "kind", kind.as_str());
        }
        part
    });
    typed.flat_map(items).collect()
}

/// A repository on disk.
#[derive(Clone)]
pub struct Tree {
    /// Where the paths in Flux's and Argo CD's objects start.
    pub base: PathBuf,
    shared: Rc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// Nothing outside these is read.
    roots: RefCell<Vec<PathBuf>>,
    /// Folders and files, each with the name that the user gave it. Empty for a repository that is not the user's.
    names: Vec<(PathBuf, PathBuf)>,
    /// Folders of gatelab's own that hold links into the roots.
    scratch: RefCell<Vec<Scratch>>,
    files: RefCell<HashMap<PathBuf, Result<Arc<File>>>>,
}

/// What a walk found: a path through the folder that was walked, and where it leads.
pub struct Found {
    pub path: PathBuf,
    pub real: Result<PathBuf>,
    pub is_folder: bool,
}

impl Tree {
    /// The user's own. The last of `names` is the working directory, under the empty name.
    pub fn new(base: PathBuf, roots: Vec<PathBuf>, names: Vec<(PathBuf, PathBuf)>) -> Self {
        Self { base, shared: Rc::new(Shared { roots: roots.into(), names, ..Shared::default() }) }
    }

    /// A repository that is not the user's. No finding points at its lines.
    pub fn foreign(root: PathBuf) -> Self {
        Self::new(root.clone(), vec![root], Vec::new())
    }

    /// A tree in which nothing may be read.
    pub fn nothing(&self) -> Self {
        Self::new(self.base.clone(), Vec::new(), Vec::new())
    }

    pub fn with_base(&self, base: PathBuf) -> Self {
        Self { base, shared: self.shared.clone() }
    }

    /// An empty tree, to be filled with links into this one.
    pub fn scratch(&self) -> Result<Self> {
        let folder = Scratch::new()?;
        let base = folder.path().to_owned();
        self.shared.scratch.borrow_mut().push(folder);
        self.allow(&base);
        Ok(self.with_base(base))
    }

    /// Whether both are views of one repository.
    pub fn is_same(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.shared, &other.shared)
    }

    pub fn allow(&self, folder: &Path) {
        self.shared.roots.borrow_mut().push(folder.into());
    }

    /// A path as Flux and Argo CD write them, where a leading slash means the repository's top.
    pub fn join(&self, path: &str) -> PathBuf {
        self.base.join(path.trim_start_matches('/'))
    }

    /// Resolves links and `..`, and refuses what then lies outside.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let real = path.canonicalize().map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => Error::input(format!("{} does not exist", self.name(path))),
            _ => Error::input(format!("cannot read {}: {error}", self.name(path))),
        })?;
        if self.shared.roots.borrow().iter().any(|root| is_inside(&real, root)) {
            return Ok(real);
        }
        let error = Error::input(format!("{} leads outside the repository", self.name(path)));
        Err(error.help("if you trust what it leads to, name a folder that holds both with --root"))
    }

    fn is_users(&self, path: &Path) -> bool {
        let is_scratch = |folder: &Scratch| path.iter().any(|part| Some(part) == folder.path().file_name());
        !self.shared.names.is_empty() && !self.shared.scratch.borrow().iter().any(is_scratch)
    }

    /// A path as the user would write it.
    pub fn name(&self, path: &Path) -> String {
        let name = self.shown_path(&tidy(path)).display().to_string();
        if name.is_empty() { ".".into() } else { name.trim_end_matches('/').into() }
    }

    fn shown_path(&self, path: &Path) -> PathBuf {
        let directory = match self.shared.names.last() {
            Some((directory, _)) if self.is_users(path) => directory,
            _ => return path.strip_prefix(&self.base).unwrap_or(path).into(),
        };
        for (real, name) in &self.shared.names {
            if let Ok(rest) = path.strip_prefix(real) {
                return name.join(rest);
            }
        }
        // A path that shares only `/` with the working directory is clearer when it is absolute.
        let is_near = directory.ancestors().any(|folder| folder.parent().is_some() && path.starts_with(folder));
        match pathdiff::diff_paths(path, directory) {
            Some(relative) if is_near => relative,
            _ => path.into(),
        }
    }

    pub fn read(&self, path: &Path) -> Result<Arc<File>> {
        if let Some(known) = self.shared.files.borrow().get(path) {
            return known.clone();
        }
        let real = self.resolve(path)?;
        if !real.is_file() {
            return Err(Error::input(format!("{} is not a file", self.name(path))));
        }
        self.read_named(&real)
    }

    /// Reads a file that is known to be allowed, which may be a pipe.
    pub fn read_named(&self, real: &Path) -> Result<Arc<File>> {
        let read = || {
            let name = self.name(real);
            let text =
                super::read_text(&name, std::fs::File::open(real).or_input(format_args!("cannot read {name}"))?)?;
            Ok(Arc::new(File {
                path: real.into(),
                name,
                is_users: self.is_users(real),
                text,
                documents: OnceLock::new(),
            }))
        };
        self.shared.files.borrow_mut().entry(real.into()).or_insert_with(read).clone()
    }

    /// A file that `read` may refuse, as `yaml::glimpse` makes it out. Its `documents` are then that refusal.
    pub fn glimpse(&self, path: &Path) -> Option<Arc<File>> {
        let refusal = match self.read(path) {
            Ok(file) => return Some(file),
            Err(error) => error,
        };
        let real = self.resolve(path).ok()?;
        let text = yaml::glimpse(&real)?;
        let documents = OnceLock::from(Err(refusal));
        Some(Arc::new(File { name: self.name(&real), is_users: self.is_users(&real), path: real, text, documents }))
    }

    pub fn digest_of_glimpse(&self, path: &Path) -> u64 {
        digest(self.glimpse(path).as_ref().map(|file| &file.text))
    }

    /// Lists what is below a resolved folder, in order of name. `is_wanted` is given each path and whether it is a
    /// folder. A folder that it rejects is not entered. A link is followed unless it loops or leads outside.
    pub fn walk(&self, folder: &Path, mut is_wanted: impl FnMut(&Path, bool) -> bool) -> Result<Vec<Found>> {
        let mut found = Vec::new();
        self.walk_below(folder, folder, &mut HashSet::from([folder.into()]), &mut is_wanted, &mut found)?;
        Ok(found)
    }

    fn walk_below(
        &self,
        path: &Path,
        real: &Path,
        open: &mut HashSet<PathBuf>,
        is_wanted: &mut dyn FnMut(&Path, bool) -> bool,
        found: &mut Vec<Found>,
    ) -> Result<()> {
        let reading = || format!("cannot read {}", self.name(path));
        let mut entries = match std::fs::read_dir(real).and_then(Iterator::collect::<std::io::Result<Vec<_>>>) {
            Ok(entries) => entries,
            Err(error) => {
                found.push(Found { path: path.into(), real: Err(error).or_input(reading()), is_folder: true });
                return Ok(());
            }
        };
        entries.sort_by_cached_key(std::fs::DirEntry::file_name);
        for entry in entries.into_iter().filter(|entry| !entry.file_name().eq_ignore_ascii_case(".git")) {
            let Ok(kind) = entry.file_type() else { continue };
            let is_folder = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
            let path = path.join(entry.file_name());
            if !is_wanted(&path, is_folder) || !(is_folder || kind.is_file() || kind.is_symlink()) {
                continue;
            }
            if found.len() >= MAX_ENTRIES {
                return Err(Error::input(format!("{}: more than the limit of {MAX_ENTRIES} files", reading())));
            }
            let real = if kind.is_symlink() { self.resolve(&entry.path()) } else { Ok(entry.path()) };
            found.push(Found { path: path.clone(), real: real.clone(), is_folder });
            if let Ok(inner) = real
                && is_folder
                && open.insert(inner.clone())
            {
                self.walk_below(&path, &inner, open, is_wanted, found)?;
                open.remove(&inner);
            }
        }
        Ok(())
    }
}

pub fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
