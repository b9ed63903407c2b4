//! Renders one input by itself.

use super::inputs::{Input, Kind, first};
use crate::model::error::Error;
use crate::model::finding::Location;
use crate::model::k8s::Object;
use crate::source::deployment::set_namespace;
use crate::source::helm::{ChartSource, Release, Set};
use crate::source::kustomize::{Build, Root};
use crate::source::rendered::{Contents, Gap, Rendered};
use crate::source::tree::File;
use crate::source::{Renderer, files, hidden};

impl Renderer<'_> {
    pub(super) async fn render(&self, input: &Input) -> Rendered {
        let mut out = Rendered::default();
        let options = self.options;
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
                let root = Root::Folder(input.folder().into());
                let subject = self.tree.name(input.folder());
                self.kustomize(Build { tree: self.tree.clone(), root, overlay: None, subject, at }, &mut out).await
            }
            Kind::Chart => self.release(self.release_of(input, &at), &mut out).await,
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
            None if input.is_named => out.failed = out.gaps.last().map(Gap::error),
            None => {}
        }
        out
    }

    /// The release of a chart that is itself an input, with the values from the command line.
    fn release_of(&self, chart: &Input, at: &Location) -> Release {
        let options = self.options;
        let path = if chart.files.is_empty() { &chart.path } else { chart.folder() };
        let file_name = path.file_stem().unwrap_or_default().to_string_lossy().replace('.', "-");
        let chart_name = first(chart).map_or(file_name.as_str(), |chart| chart.text("/name"));
        let name = options.release.clone().unwrap_or_else(|| chart_name.to_lowercase());
        let source = ChartSource::Local(self.tree.clone(), path.into());
        let mut release = Release::new(&name, &options.namespace, chart_name, source, at.clone());
        release.values.clone_from(&self.values);
        for (assignments, is_string) in [(&options.sets, false), (&options.string_sets, true)] {
            for assignment in assignments {
                release.sets.push(Set { assignment: assignment.clone(), is_string, secret: None, at: at.clone() });
            }
        }
        release
    }

    /// The gap to report for an input that nothing deploys, if it holds routes or policies.
    pub(super) fn left_out(&self, input: &Input, files: &[&File]) -> Option<Gap> {
        let mut contents = Contents::default();
        let mut holders = Vec::new();
        for &file in files {
            let in_file = hidden::in_file(file);
            if !in_file.is_empty() {
                holders.push(file);
            }
            contents.add(in_file);
        }
        contents.names.clear();
        if input.kind == Kind::Unused {
            let has_objects =
                |file: &&File| file.text.contains("apiVersion") && !file.text.contains("CustomResourceDefinition");
            holders.extend(files.iter().copied().filter(has_objects));
        }
        let at = holders.into_iter().find_map(hidden::first_mention)?;
        let gap = if input.kind == Kind::Unused {
            let error = Error::input("left out by the kustomization in the same folder")
                .help("add it to `resources`, or name the file itself");
            Gap::new(at.file.clone(), at, error)
        } else {
            let path = if input.kind == Kind::File { &input.path } else { input.folder() };
            let error = Error::input("no Kustomization or Application deploys it")
                .help("name it to check it too, or leave it out with --exclude");
            Gap::new(self.tree.name(path), at, error)
        };
        Some(Gap { is_source: false, ..gap.holding(contents) })
    }
}
