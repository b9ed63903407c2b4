//! Builds kustomizations with `kubectl kustomize`, from a copy that holds only what they are allowed to read.

mod partial;
mod references;
mod remote;
mod secrets;
mod stage;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use super::origin::{Base, Built, Entry, Patch};
use super::rendered::{Contents, Gap, Rendered};
use super::run::{self, Output};
use super::secrets::pass_on;
use super::tree::Tree;
use super::{Renderer, files, hidden};
use crate::fetch::Program;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::finding::Location;
use crate::model::k8s::unchecked::{self, Why};
use crate::model::k8s::{FromSecret, Object, Resource};
use itertools::Itertools;
pub use references::uses;
use stage::Stage;

pub const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

const ORIGIN: &str = "config.kubernetes.io/origin";

pub fn is_kustomization(file: &Path) -> bool {
    NAMES.iter().any(|name| file.ends_with(name))
}

/// The kustomization file of a folder.
pub fn file_in(folder: &Path) -> Option<PathBuf> {
    NAMES.iter().map(|name| folder.join(name)).find(|file| file.is_file())
}

/// Does what `ignoreMissingComponents` asks, to the fields that Flux or Argo CD adds to the kustomization in `folder`.
pub fn drop_missing_components(overlay: &mut Value, folder: &Path) {
    if let Some(components) = overlay["components"].as_array_mut() {
        components.retain(|component| component.text("").contains("://") || folder.join(component.text("")).exists());
    }
}

pub enum Root {
    /// A folder with a kustomization.
    Folder(PathBuf),
    /// A folder without one, and the files and folders that stand for its `resources`.
    Listed(PathBuf, Vec<PathBuf>),
    Objects(Vec<Resource>),
}

pub struct Build {
    pub tree: Tree,
    pub root: Root,
    /// Fields of a kustomization that Flux or Argo CD adds to the root's own.
    pub overlay: Option<Resource>,
    /// What to call it, and the line that asks for it.
    pub subject: String,
    pub at: Location,
}

impl Renderer<'_> {
    /// Builds a kustomization. One that fails returns `None`, and leaves a gap in `out`.
    pub async fn kustomize(&self, build: Build, out: &mut Rendered) -> Option<Vec<Resource>> {
        let mut stage = Stage::new(self, out);
        let top = Box::pin(stage.root(&build)).await;
        let built = match stage.failure.take() {
            Some((at, error)) => Err((at, error)),
            None => self.build(&mut stage, &top, &build).await.map_err(|error| (build.at.clone(), error)),
        };
        let (at, error) = match built {
            Ok(resources) => return Some(resources),
            Err(failure) => failure,
        };
        let mut contents = Contents::default();
        for base in stage.bases.values() {
            match base {
                Base::File(file) => {
                    // A route that is not valid YAML is the user's mistake, and stops the run.
                    if file.is_users
                        && hidden::mentions_gateway_api(&file.text)
                        && !hidden::is_template(file, None)
                        && let Err(mistake) = file.documents()
                    {
                        stage.out.unparsed.push(files::unparsed(file, mistake));
                    }
                    contents.add(hidden::in_file(file));
                }
                Base::Rendered(resources) => {
                    for resource in resources.iter() {
                        contents.add(hidden::in_object(&resource.value, &at.file));
                    }
                }
                Base::Unknown => {}
            }
        }
        let help =
            "fix it, leave it out with --exclude, or have a command of your own build it with --render 'COMMAND'";
        let error = if error.help.is_none() { error.help(help) } else { error };
        let why = if error.kind == ErrorKind::Input && !stage.is_partial { Why::Broken } else { Why::Unread };
        let texts = stage.read.iter().map(|file| unchecked::digest_of_text(&file.text));
        let files = texts.chain(stage.not_text).sorted().collect_vec();
        let gap = Gap::new(&build.subject, at, error).holding(contents);
        out.gaps.push(Gap { why, ..gap.made_of((files, build.overlay.as_ref().map(|overlay| &overlay.value))) });
        None
    }

    async fn build(&self, stage: &mut Stage<'_, '_>, top: &str, build: &Build) -> Result<Vec<Resource>> {
        let at = &build.at;
        if let Err(error) = self.program(Program::Kubectl).await {
            stage.out.errors.push(error.clone());
            return Err(error);
        }
        if stage.is_partial {
            partial::tolerate(&mut stage.kustomizations, &stage.files, &stage.bases);
        }
        let mut files = std::mem::take(&mut stage.files);
        for (folder, kustomization) in &mut stage.kustomizations {
            if folder == top {
                kustomization["buildMetadata"] = json!(["originAnnotations"]);
            }
            files.insert(format!("{folder}/{}", NAMES[0]), kustomization.to_string().into());
        }
        // kustomize's default restriction stays: it reads no file outside the folder of the kustomization that names it.
        let arguments = ["kustomize".into(), top.into()];
        let built = self.run(Program::Kubectl, &arguments, &run::digest_of_files(&files), || Ok(files.clone())).await?;
        let given = stage.bases.values().flat_map(|base| if let Base::Rendered(all) = base { &all[..] } else { &[] });
        let mut followed: Vec<FromSecret> = given.flat_map(Resource::secrets).cloned().collect();
        let outputs = built.map_err(|complaint| {
            followed.extend(build.overlay.iter().flat_map(Resource::secrets).cloned());
            let complaint = stage.reword(&complaint);
            let complaint = secrets::masked_complaint(&complaint, &files, &followed);
            Error::input(format!("kubectl kustomize failed: {complaint:.400}"))
        })?;
        followed.extend(secrets::copied(&files, &outputs));
        let patches: Arc<[Patch]> = std::mem::take(&mut stage.patches).into();
        let entries: Arc<[Entry]> = std::mem::take(&mut stage.entries).into();
        let resource = |Output { mut value, .. }| {
            let path = take_origin(&mut value).unwrap_or_default();
            let base = stage.bases.get(&path).cloned().unwrap_or(Base::Unknown);
            Resource::new(
                value,
                Built { base, patches: patches.clone(), entries: entries.clone(), kustomization: at.clone() },
            )
        };
        let mut resources: Vec<Resource> = outputs.into_iter().map(resource).collect();
        pass_on(&followed, &mut resources);
        Ok(resources)
    }
}

/// Removes the annotation in which kustomize names an object's file, and gives that file's name.
fn take_origin(object: &mut Value) -> Option<String> {
    let metadata = object.get_mut("metadata")?.as_object_mut()?;
    let annotations = metadata.get_mut("annotations")?.as_object_mut()?;
    let origin = annotations.shift_remove(ORIGIN)?;
    if annotations.is_empty() {
        metadata.shift_remove("annotations");
    }
    Some(origin.text("").lines().find_map(|line| line.strip_prefix("path: "))?.rsplit('/').next()?.into())
}
