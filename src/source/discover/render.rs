//! Renders one input by itself.

use super::inputs::{Input, Kind, first};
use crate::model::error::Error;
use crate::model::finding::Location;
use crate::model::k8s::Object;
use crate::source::deployment::set_namespace;
use crate::source::helm::{ChartSource, Release, Set};
use crate::source::kustomize::{Build, Root};
use crate::source::rendered::{Contents, Gap, Rendered};
use crate::source::{Renderer, files, hidden};

impl Renderer<'_> {
    pub(super) async fn render(&self, input: &Input) -> Rendered {
        let (mut out, options) = (Rendered::default(), self.options);
        let at = Location { file: self.tree.name(&input.path), line: 1 };
        let built = match input.kind {
            Kind::File | Kind::Unused => {
                for file in &input.files {
                    let resources = files::filled_objects(file, input.is_named, &options.variables, &mut out);
                    out.resources.extend(resources);
                }
                return out;
            }
            Kind::Kustomization => {
                let (root, subject) = (Root::Folder(input.folder().into()), self.tree.name(input.folder()));
                self.kustomize(Build { tree: self.tree.clone(), root, overlay: None, subject, at }, &mut out).await
            }
            Kind::Chart => {
                let path = if input.files.is_empty() { &input.path } else { input.folder() };
                let own_name = path.file_stem().unwrap_or_default().to_string_lossy().replace('.', "-");
                let name = first(input).map_or(own_name.as_str(), |chart| chart.text("/name"));
                let source = ChartSource::Local(self.tree.clone(), path.into());
                let mut release = Release::new(
                    options.release.as_deref().unwrap_or(&name.to_lowercase()),
                    &options.namespace,
                    name,
                    source,
                    at.clone(),
                );
                release.values.clone_from(&self.values);
                let set = |is_string| {
                    let at = &at;
                    move |assignment: &String| Set {
                        assignment: assignment.clone(),
                        is_string,
                        secret: None,
                        at: at.clone(),
                    }
                };
                release.sets =
                    options.sets.iter().map(set(false)).chain(options.string_sets.iter().map(set(true))).collect();
                self.release(release, &mut out).await
            }
        };
        out.files.insert(input.path.clone());
        match built {
            Some(mut resources) => {
                // A chart's output is final, unless --var says that something fills it afterwards.
                if input.kind == Kind::Kustomization || !options.variables.is_empty() {
                    files::fill(&mut resources, &options.variables);
                }
                set_namespace(&mut resources, &options.namespace);
                out.resources.extend(resources);
            }
            None => out.failed = out.gaps.last().filter(|_| input.is_named).map(Gap::error),
        }
        out
    }

    /// The gap that an input is, if it holds routes or policies and nothing deploys it.
    pub(super) fn left_out(&self, input: &Input, files: &[&crate::source::tree::File]) -> Option<Gap> {
        let mut contents = Contents::default();
        files.iter().for_each(|file| contents.add(hidden::in_file(file)));
        let is_object = |file: &&&crate::source::tree::File| {
            file.text.contains("apiVersion") && !file.text.contains("CustomResourceDefinition")
        };
        let mut holders = files
            .iter()
            .filter(|file| !hidden::in_file(file).is_empty())
            .chain(files.iter().filter(is_object).filter(|_| input.kind == Kind::Unused));
        let at = holders.find_map(|file| hidden::first_mention(file))?;
        let (subject, error) = match input.kind {
            Kind::Unused => (
                at.file.clone(),
                Error::input("left out by the kustomization in the same folder")
                    .help("add it to `resources`, or name the file itself"),
            ),
            kind => {
                let error = Error::input("no Kustomization or Application deploys it")
                    .help("name it to check it too, or leave it out with --exclude");
                (self.tree.name(if kind == Kind::File { &input.path } else { input.folder() }), error)
            }
        };
        Some(Gap {
            is_source: false,
            ..Gap::new(subject, at, error).holding(Contents { names: Vec::new(), ..contents })
        })
    }
}
