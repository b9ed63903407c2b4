//! Copies a kustomization and all that it names into folders of numbered files, and rewrites it to name the copies.
//!
//! Every path is checked on the way, remote entries come from gatelab's cache, charts are rendered beforehand, and
//! plugins that are not built in are left out. So kustomize itself has nothing to fetch and nothing to run.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use super::references::{self, FILES, PATCHES, PLUGIN_FILES, PLUGINS, RESOURCES};
use super::remote::{self, Remote};
use super::{Build, Root, file_in};
use crate::model::error::{Error, Result};
use crate::model::finding::{Code, Finding, Location};
use crate::model::k8s::{CONTROLLER_NAMESPACE, Object, Resource, SETTINGS_KEY, field};
use crate::source::origin::{self, Base, Entry, Patch};
use crate::source::rendered::{Gap, RENDER_IT, Rendered};
use crate::source::run::Files;
use crate::source::tree::{File, Tree};
use crate::source::{Renderer, git};

const MAX_DEPTH: usize = 50;

pub struct Stage<'s, 'r> {
    renderer: &'s Renderer<'r>,
    pub out: &'s mut Rendered,
    pub files: Files,
    /// By the name of their folder in the copy.
    pub kustomizations: Vec<(String, Value)>,
    /// The files that hold objects, by their name in the copy.
    pub bases: BTreeMap<String, Base>,
    pub patches: Vec<Patch>,
    pub entries: Vec<Entry>,
    /// Something that would have given objects was left out.
    pub is_partial: bool,
    /// It is built from someone's own copy, and not from a clone that Flux or Argo CD has made.
    is_built_by_hand: bool,
    /// The first reason why it cannot be built. Copying goes on, to learn what is lost.
    pub failure: Option<(Location, Error)>,
    /// All the files that went into it.
    pub read: Vec<Arc<File>>,
    /// The digest of each file that it names and that is no text.
    pub not_text: Vec<u64>,
    /// Each name in the copy, with what the user calls that file or folder.
    names: Vec<(String, String)>,
    /// The name of each folder's copy. It is `None` while the folder is being copied, which is how a cycle is found.
    copies: HashMap<PathBuf, Option<String>>,
}

/// A kustomization that is being copied.
struct Source<'a> {
    tree: &'a Tree,
    folder: &'a Path,
    kustomization: &'a Resource,
    copy: &'a str,
}

/// The controller's ConfigMap without its defaults, for a kustomization's patches to fill.
fn blank_settings(at: &Location) -> Resource {
    let metadata = json!({"name": "envoy-gateway-config", "namespace": CONTROLLER_NAMESPACE});
    let value = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {SETTINGS_KEY: ""}});
    Resource::new(value, at.clone())
}

impl<'s, 'r> Stage<'s, 'r> {
    pub fn new(renderer: &'s Renderer<'r>, out: &'s mut Rendered) -> Self {
        Self {
            renderer,
            out,
            files: Files::new(),
            kustomizations: Vec::new(),
            bases: BTreeMap::new(),
            patches: Vec::new(),
            entries: Vec::new(),
            is_partial: false,
            is_built_by_hand: false,
            failure: None,
            read: Vec::new(),
            not_text: Vec::new(),
            names: Vec::new(),
            copies: HashMap::new(),
        }
    }

    /// Copies the whole build, and returns the name of the root's folder in the copy.
    pub async fn root(&mut self, build: &Build) -> String {
        let Build { tree, at, .. } = build;
        self.is_built_by_hand = build.overlay.is_none();
        let copy = self.name("folder", build.subject.clone());
        let (folder, kustomization) = match &build.root {
            Root::Folder(folder) => (folder, self.open(tree, folder, at)),
            Root::Listed(folder, entries) => (folder, Ok(Resource::new(json!({"resources": entries}), at.clone()))),
            Root::Objects(_) => (&tree.base, Ok(Resource::new(json!({}), at.clone()))),
        };
        self.copies.insert(folder.clone(), None);
        let mut value = json!({});
        for part in self.or_fail(kustomization, at).iter().chain(&build.overlay) {
            let rewritten = self.rewrite(&Source { tree, folder, kustomization: part, copy: &copy }).await;
            for (key, added) in rewritten.as_object().into_iter().flatten().filter(|(_, added)| !added.is_null()) {
                match (&mut value[key], added) {
                    (Value::Array(own), Value::Array(added)) => own.extend(added.clone()),
                    (own, added) => json_patch::merge(own, added),
                }
            }
        }
        if let Root::Objects(resources) = &build.root {
            value["resources"] = json!([self.add_objects(&copy, &build.subject, resources.clone())]);
        }
        self.kustomizations.push((copy.clone(), value));
        copy
    }

    /// Shortens kustomize's error message, and has it name the user's files in place of the copies.
    pub fn reword(&self, complaint: &str) -> String {
        let complaint = match complaint.split_once(" with config: `").zip(complaint.rsplit_once("`: ")) {
            Some(((before, _), (_, after))) => format!("{before}: {after}"),
            None => complaint.into(),
        };
        // It quotes the object that it chokes on, and that may be a Secret.
        let end = ["{\"", "map[", "[apiVersion:", " patch: ", "[patch:"]
            .iter()
            .filter_map(|quote| complaint.find(quote))
            .min();
        let mut text = complaint[..end.unwrap_or(complaint.len())].to_owned();
        // Of the chain of bases that led to the error, only the last step is kept.
        let is_step =
            |part: &&str| ["accumulati", "recursed", "couldn't make target"].iter().any(|it| part.starts_with(it));
        let parts: Vec<&str> = text.split(": ").collect();
        text = parts[parts.iter().rposition(is_step).unwrap_or(0)..].join(": ");
        for (copy, own) in self.names.iter().filter(|(copy, _)| copy.starts_with("folder")) {
            text = text.replace(&format!("{copy}/file"), "file").replace(&format!("../{copy}"), own);
        }
        for (copy, own) in &self.names {
            text = text.replace(copy, own);
        }
        text
    }

    /// Records an error as the reason why the build fails, unless there is one already.
    fn or_fail<T>(&mut self, result: Result<T>, at: &Location) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(error) => {
                self.failure.get_or_insert((at.clone(), error));
                None
            }
        }
    }

    fn leave_out(&mut self, subject: String, at: Location, error: Error) {
        self.is_partial = true;
        self.out.gaps.push(Gap::new(&subject, at, error).made_of(subject));
    }

    /// Makes a new name for the copy of what the user calls `own`.
    fn name(&mut self, kind: &str, own: String) -> String {
        let name = format!("{kind}{}_", self.names.len());
        self.names.push((name.clone(), own));
        name
    }

    fn add(&mut self, copy: &str, own: &str, text: &str) -> String {
        let name = self.name("file", own.into());
        self.files.insert(format!("{copy}/{name}"), text.into());
        name
    }

    fn add_objects(&mut self, copy: &str, own: &str, resources: Vec<Resource>) -> String {
        let text: String = resources.iter().map(|resource| format!("---\n{}\n", resource.value)).collect();
        let name = self.add(copy, own, &text);
        self.bases.insert(name.clone(), Base::Rendered(resources.into()));
        name
    }

    fn read(&mut self, tree: &Tree, path: &Path) -> Result<Arc<File>> {
        let file = tree.read(path).inspect_err(|_| self.not_text.push(tree.digest_of_glimpse(path)))?;
        self.out.files.insert(file.path.clone());
        self.read.push(file.clone());
        Ok(file)
    }

    fn open(&mut self, tree: &Tree, folder: &Path, at: &Location) -> Result<Resource> {
        let path =
            file_in(folder).ok_or_else(|| Error::input(format!("{} has no kustomization", tree.name(folder))))?;
        let file = self.read(tree, &path)?;
        let first = file.resources(at)?.into_iter().next().filter(|first| first.value.is_object());
        let mut kustomization = first.ok_or_else(|| Error::input(format!("{} is empty", file.name)))?;
        references::normalise(&mut kustomization.value);
        Ok(kustomization)
    }

    /// Copies all that a kustomization names, and returns the kustomization with the names of the copies.
    async fn rewrite(&mut self, source: &Source<'_>) -> Value {
        let mut value = source.kustomization.value.clone();
        let mut generated = self.charts(source).await;
        for key in ["helmCharts", "helmGlobals", "helmChartInflationGenerator", "buildMetadata"] {
            field::remove(&mut value, key);
        }
        for key in RESOURCES.into_iter().chain(PLUGINS).filter(|key| source.kustomization.value[key].is_array()) {
            let mut copies = Vec::new();
            for (field, entry) in field::each(&source.kustomization.value, &format!("{key}[]")) {
                let at = source.kustomization.locate(&field);
                let entry = entry.text("").trim();
                let copy = if PLUGINS.contains(&key) {
                    self.plugins(source, &field, entry, &mut generated)
                } else {
                    self.resource(source, entry, &at).await
                };
                copies.extend(self.or_fail(copy, &at).flatten());
            }
            value[key] = copies.into();
        }
        if !generated.is_empty() {
            value["resources"] = [value.items("/resources"), &generated].concat().into();
        }
        self.patches(source, &mut value);
        if self.is_built_by_hand {
            self.drop_uncommitted_secrets(source, &mut value);
        }
        let downloaded = self.download_generators_files(source, &mut value).await;
        self.copy_files(source, &FILES, &mut value, source.kustomization);
        for (field, entry) in downloaded {
            if let Some(Value::Array(files)) = field::get_mut(&mut value, &field) {
                files.push(entry.into());
            }
        }
        value
    }

    /// Takes the URLs out of the generators' `files`. Returns an entry for the copy of each, with the field of its list.
    async fn download_generators_files(&mut self, source: &Source<'_>, value: &mut Value) -> Vec<(String, String)> {
        let lists = ["configMapGenerator[].files", "secretGenerator[].files"].map(|it| field::each(value, it));
        let lists = Vec::from_iter(lists.into_iter().flatten().map(|(field, _)| field));
        let mut downloaded = Vec::new();
        for field in lists {
            let Some(Value::Array(files)) = field::get_mut(value, &field) else { continue };
            for entry in Vec::from_iter(files.extract_if(.., |entry| entry.text("").contains("://"))) {
                let entry = entry.text("");
                let keyed = entry.split_once('=').filter(|(key, _)| !key.contains("://"));
                let (key, url) = keyed.unwrap_or((entry.rsplit('/').next().unwrap_or_default(), entry));
                match self.download(url).await {
                    Ok(text) => {
                        downloaded.push((field.clone(), format!("{key}={}", self.add(source.copy, key, &text))))
                    }
                    Err(error) => self.leave_out(remote::short_name(url), source.kustomization.locate(&field), error),
                }
            }
        }
        downloaded
    }

    async fn download(&self, url: &str) -> Result<String> {
        let fetcher = self.renderer.fetcher;
        fetcher.remote_file(url).await.map_err(|error| if fetcher.offline() { git::offline() } else { error })
    }

    /// Takes out the generators of Secrets whose files are missing, as a `.env` is that people keep out of git.
    fn drop_uncommitted_secrets(&mut self, source: &Source<'_>, value: &mut Value) {
        let Some(generators) = value.get_mut("secretGenerator").and_then(Value::as_array_mut) else { return };
        generators.retain(|generator| {
            let entries = ["envs[]", "env", "files[]"].into_iter().flat_map(|it| field::texts(generator, it));
            let mut paths = entries.filter_map(|entry| entry.rsplit('=').next());
            let Some(path) = paths.find(|path| !path.contains("://") && !source.folder.join(path).exists()) else {
                return true;
            };
            let name = generator.text("/name");
            let message = format!("{path} does not exist, so the Secret {name} was taken to be kept out of git");
            let finding = Finding::new(Code::Assumed, message, "if it is not, correct the path");
            self.out.findings.push(finding.at(&source.kustomization.locate("secretGenerator")));
            self.is_partial = true;
            false
        });
    }

    /// Copies a file, a base or a component. `None` if it is left out.
    async fn resource(&mut self, source: &Source<'_>, entry: &str, at: &Location) -> Result<Option<String>> {
        let local = source.folder.join(entry);
        let remote = if entry.contains("://") || !local.exists() { remote::parse(entry) } else { None };
        let (tree, path) = match remote {
            None if !local.exists() => return Err(Error::input(format!("it lists {entry}, which does not exist"))),
            None => (source.tree.clone(), local),
            Some(_) if self.out.pins.address(entry, at) => {
                self.is_partial = true;
                let has_settings = entry.contains("envoyproxy/gateway/") && entry.ends_with("/install.yaml");
                return Ok(has_settings.then(|| self.add_objects(source.copy, entry, vec![blank_settings(at)])));
            }
            Some(Remote::File) => return Ok(self.remote_file(source, entry, at).await),
            // A base is read at the revision that it names, even if it is in this repository.
            Some(Remote::Folder { repository, revision, path }) => {
                match self.renderer.checkout(&repository, &revision).await {
                    Ok(tree) => (tree.clone(), tree.join(&path)),
                    Err(error) => {
                        self.leave_out(git::identity(&repository), at.clone(), error);
                        return Ok(None);
                    }
                }
            }
        };
        let real = tree.resolve(&path);
        if self.renderer.exclusions.has(real.as_ref().unwrap_or(&crate::model::paths::tidy(&path))) {
            self.is_partial = true;
            return Ok(None);
        }
        let real = real?;
        if real.is_dir() {
            return Ok(Some(format!("../{}", Box::pin(self.folder(&tree, &real, at)).await?)));
        }
        let file = self.read(&tree, &real)?;
        let name = self.add(source.copy, &file.name, &file.text);
        self.bases.insert(name.clone(), Base::File(file));
        Ok(Some(name))
    }

    /// Downloads and copies a file of objects. `None` if it is left out.
    async fn remote_file(&mut self, source: &Source<'_>, url: &str, at: &Location) -> Option<String> {
        let name = remote::short_name(url);
        let objects = self.download(url).await.and_then(|text| File::stream(&name, text).objects(at));
        match objects {
            Ok(objects) => {
                let objects = objects.into_iter().map(|object| Resource::new(object.value, at.clone())).collect();
                Some(self.add_objects(source.copy, &name, objects))
            }
            Err(error) => {
                self.leave_out(name, at.clone(), error);
                None
            }
        }
    }

    async fn folder(&mut self, tree: &Tree, folder: &Path, at: &Location) -> Result<String> {
        match self.copies.get(folder) {
            Some(Some(copy)) => return Ok(copy.clone()),
            Some(None) => return Err(Error::input(format!("{} includes itself", tree.name(folder)))),
            None if self.copies.values().filter(|copy| copy.is_none()).count() > MAX_DEPTH => {
                return Err(Error::input(format!("its bases are nested deeper than the limit of {MAX_DEPTH}")));
            }
            None => {}
        }
        let kustomization = self.open(tree, folder, at)?;
        self.copies.insert(folder.into(), None);
        let copy = self.name("folder", tree.name(folder));
        let value = self.rewrite(&Source { tree, folder, kustomization: &kustomization, copy: &copy }).await;
        self.kustomizations.push((copy.clone(), value));
        self.copies.insert(folder.into(), Some(copy.clone()));
        Ok(copy)
    }

    /// Renders `helmCharts`, and gives the files that hold their objects.
    async fn charts(&mut self, source: &Source<'_>) -> Vec<Value> {
        let kustomization = source.kustomization;
        let mut files = Vec::new();
        if field::has(&kustomization.value, "helmChartInflationGenerator") {
            let error = Error::input("gatelab reads `helmCharts`, and not this older form");
            self.leave_out("a chart".into(), kustomization.locate("helmChartInflationGenerator"), error);
        }
        for (field, chart) in field::each(&kustomization.value, "helmCharts[]") {
            let entry = origin::part(kustomization, &field, chart.clone());
            let release =
                crate::source::helm::inflation(source.tree, source.folder, &kustomization.value, &entry, self.out);
            let Some(release) = self.or_fail(release, &entry.locate("")) else { continue };
            match self.renderer.release(release, self.out).await {
                Some(resources) => files.push(self.add_objects(source.copy, chart.text("/name"), resources).into()),
                None => self.is_partial = true,
            }
        }
        files
    }

    /// Copies the configurations of the plugins that are built in.
    fn plugins(
        &mut self,
        source: &Source<'_>,
        field: &str,
        entry: &str,
        generated: &mut Vec<Value>,
    ) -> Result<Option<String>> {
        let at = source.kustomization.locate(field);
        let configurations = match source.folder.join(entry) {
            _ if entry.contains('\n') => origin::embedded(source.kustomization, field, entry)?,
            path if path.is_dir() || remote::parse(entry).is_some() => {
                let error = Error::input("gatelab takes a plugin's configuration only from a file").help(RENDER_IT);
                self.leave_out(format!("the output of the plugins in {entry}"), at, error);
                return Ok(None);
            }
            path => self.read(source.tree, &path)?.objects(&at)?,
        };
        let mut kept = String::new();
        for configuration in configurations {
            let mut value = configuration.value.clone();
            references::normalise(&mut value);
            if value["apiVersion"] == "builtin" && !value.kind().starts_with("HelmChart") {
                self.copy_files(source, &PLUGIN_FILES, &mut value, &configuration);
                kept += &format!("---\n{value}\n");
            } else if value.kind().eq_ignore_ascii_case("ksops") {
                // Its files are objects that SOPS encrypted, whose names still say what they are.
                self.is_partial = true;
                for entry in field::texts(&value, "files[]") {
                    let file = self.read(source.tree, &source.folder.join(entry))?;
                    let (named, unnamed) =
                        file.objects(&at)?.into_iter().partition(|it| !it.value.kind().starts_with("ENC["));
                    self.out.resources.extend::<Vec<Resource>>(unnamed);
                    generated.push(self.add_objects(source.copy, &file.name, named).into());
                }
            } else {
                let error =
                    Error::input("it is a program, and gatelab runs none that a repository names").help(RENDER_IT);
                let subject = format!("the output of the kustomize plugin {}", value.kind());
                self.leave_out(subject, configuration.locate(""), error);
            }
        }
        if kept.is_empty() { Ok(None) } else { Ok(Some(self.add(source.copy, &at.file, &kept))) }
    }

    fn patches(&mut self, source: &Source<'_>, value: &mut Value) {
        let kustomization = source.kustomization;
        for (field, entry) in PATCHES.iter().flat_map(|key| field::each(&kustomization.value, &format!("{key}[]"))) {
            let (field, text, is_inline) = match (entry.as_str(), entry.text("/path")) {
                (Some(text), _) => (field, text, text.contains('\n') || text.starts_with('{')),
                (None, "") => (field + ".patch", entry.text("/patch"), true),
                (None, path) => (field + ".path", path, false),
            };
            // A patch that gatelab cannot parse is for kustomize to complain about.
            let bodies = if is_inline {
                origin::embedded(kustomization, &field, text).unwrap_or_default()
            } else {
                let at = kustomization.locate(&field);
                let file = self.read(source.tree, &source.folder.join(text));
                let Some(file) = self.or_fail(file, &at) else { continue };
                let name = self.add(source.copy, &file.name, &file.text);
                if let Some(path) = field::get_mut(value, &field) {
                    *path = name.into();
                }
                file.resources(&at).unwrap_or_default()
            };
            self.patches.extend(bodies.into_iter().map(|body| Patch { target: entry["target"].clone(), body }));
        }
    }

    /// Copies the files that the fields `patterns` of `value` name, and has those fields name the copies.
    fn copy_files(&mut self, source: &Source<'_>, patterns: &[&str], value: &mut Value, holder: &Resource) {
        if remote::parse(value.text("/openapi/path")).is_some() {
            // A schema only changes how lists are merged.
            field::remove(value, "openapi");
        }
        let entries = patterns.iter().flat_map(|pattern| field::each(value, pattern));
        let entries: Vec<(String, String)> = entries.map(|(field, entry)| (field, entry.text("").to_owned())).collect();
        for (field, entry) in entries.iter().filter(|(_, entry)| !entry.is_empty() && !entry.contains('\n')) {
            // An entry of a generator's `files` is `KEY=PATH`, or a path whose file name is the key.
            let is_keyed = field.contains("files[");
            let (key, path) = match entry.split_once('=') {
                Some(pair) if is_keyed => pair,
                _ => (entry.rsplit('/').next().unwrap_or_default(), entry.as_str()),
            };
            let real = source.tree.resolve(&source.folder.join(path));
            let Some(real) = self.or_fail(real, &holder.locate(field)) else { continue };
            let file = self.read(source.tree, &real);
            let is_generators = field.contains("Generator") || holder.value.kind().ends_with("Generator");
            let file = if is_generators { file.ok() } else { self.or_fail(file, &holder.locate(field)) };
            // A generator's file may be no text, as an icon or a locked Secret is. A comment with its digest shows an edit.
            let text = match &file {
                Some(file) => file.text.clone(),
                None => format!("# {}", source.tree.digest_of_glimpse(&real)),
            };
            let name = self.add(source.copy, &source.tree.name(&real), &text);
            if let Some(file) = file
                && is_keyed
                && file.is_users
                && field.starts_with("configMap")
            {
                let index = field.split(['[', ']']).nth(1).and_then(|index| index.parse().ok()).unwrap_or(0);
                let generator = field::values(value, "configMapGenerator[]").nth(index);
                let generator = generator.map_or("", |generator| generator.text("/name")).into();
                self.entries.push(Entry { generator, key: key.into(), file });
            }
            if let Some(path) = field::get_mut(value, field) {
                *path = if is_keyed { format!("{key}={name}").into() } else { name.into() };
            }
        }
    }
}
