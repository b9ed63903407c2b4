//! Renders one input by itself.

use super::inputs::{Input, Kind, first};
use crate::model::error::Error;
use crate::model::finding::Location;
use crate::model::k8s::unchecked::{Why, digest_of_text};
use crate::model::k8s::{Object, Resource};
use crate::source::deployment::set_namespace;
use crate::source::helm::{ChartSource, GIVE_VALUES, Release, Set, leave_out_unfinished};
use crate::source::kustomize::{Build, Root};
use crate::source::rendered::{Gap, Rendered};
use crate::source::tree::File;
use crate::source::{Renderer, files, hidden};

fn is_broken_and_no_manifest(file: &File) -> bool {
    file.documents().is_err() && !files::may_be_a_manifest(&file.text)
}

impl Renderer<'_> {
    pub(super) async fn render(&self, input: &Input) -> Rendered {
        let mut out = Rendered::default();
        let options = self.options;
        let at = Location::new(self.tree.name(&input.path), 1);
        let built = match input.kind {
            Kind::File | Kind::Unused => {
                for file in &input.files {
                    let resources = files::filled_objects(file, input.is_named, &options.variables, &mut out);
                    out.resources.extend(resources);
                }
                // Nothing deploys an example, so a mistake in one does not stop the run.
                if !input.is_named && self.is_documentation(&input.path) {
                    for gap in std::mem::take(&mut out.unparsed) {
                        files::unreadable(&at.file, gap.mistake(), &mut out);
                    }
                }
                // Such as a tsconfig.json with comments. Whatever uses it as values says if it cannot.
                if input.files.iter().all(|file| is_broken_and_no_manifest(file)) {
                    out.gaps.iter_mut().for_each(|gap| gap.is_note = true);
                }
                return out;
            }
            Kind::Kustomization => {
                let root = Root::Folder(input.folder().into());
                let subject = self.tree.name(input.folder());
                self.kustomize(Build { tree: self.tree.clone(), root, overlay: None, subject, at }, &mut out).await
            }
            Kind::Chart => self.chart_by_itself(input, &at, &mut out).await,
        };
        out.files.insert(input.path.clone());
        match built {
            Some(mut resources) => {
                // A chart's output is final, unless --var says that something fills it afterwards.
                if input.kind == Kind::Kustomization || !options.variables.is_empty() {
                    files::fill(&mut resources, &options.variables);
                }
                set_namespace(&mut resources, options.namespace());
                out.resources.extend(resources);
            }
            None if input.is_named => out.failed = out.gaps.last().map(Gap::error),
            None => {}
        }
        out
    }

    async fn chart_by_itself(&self, chart: &Input, at: &Location, out: &mut Rendered) -> Option<Vec<Resource>> {
        let mut release = self.release_of(chart, at);
        if let Some(file) = &chart.values {
            if let Err(error) = file.documents() {
                out.gaps.push(self.broken_values(chart, file, error));
                return None;
            }
            release.values = files::values(file, at, out).unwrap_or_default();
        }
        release.lacks_values = release.values.is_empty() && release.sets.is_empty();
        let mut built = self.release(release.clone(), out).await;
        if let Some(resources) = &mut built {
            if self.options.namespace.is_none() {
                self.move_to_expected_namespace(&release, resources, out).await;
            }
            if release.lacks_values {
                leave_out_unfinished(resources, &chart.files, out);
            }
        }
        if let Some(helmfile) = self.helmfile_above(chart.folder()) {
            for gap in out.gaps.iter_mut().filter(|gap| gap.remedy == GIVE_VALUES) {
                gap.cause.clone_from(&helmfile.cause);
                gap.remedy.clone_from(&helmfile.remedy);
                gap.is_note = helmfile.is_note;
            }
        }
        built
    }

    /// The release of a chart that is itself an input, with the values from the command line.
    fn release_of(&self, chart: &Input, at: &Location) -> Release {
        let options = self.options;
        let path = if chart.files.is_empty() { &chart.path } else { chart.folder() };
        let file_name = path.file_stem().unwrap_or_default().to_string_lossy().replace('.', "-");
        let chart_name = first(chart).map_or(file_name.as_str(), |chart| chart.text("/name"));
        let name = options.release.clone().unwrap_or_else(|| chart_name.to_lowercase());
        let source = ChartSource::Local(self.tree.clone(), path.into());
        let mut release = Release::new(&name, options.namespace(), chart_name, source, at.clone());
        release.values.clone_from(&self.values);
        for (assignments, is_string) in [(&options.sets, false), (&options.string_sets, true)] {
            for assignment in assignments {
                release.sets.push(Set { assignment: assignment.clone(), is_string, secret: None, at: at.clone() });
            }
        }
        release
    }

    fn broken_values(&self, chart: &Input, values: &File, error: Error) -> Gap {
        let contents = hidden::in_files(chart.templates());
        let at = files::place_of(&values.name, &error);
        let gap = Gap::new(
            self.tree.name(chart.folder()),
            at,
            error.help("fix that values file, or leave it out with --exclude"),
        );
        let texts = Vec::from_iter(chart.files.iter().map(|file| digest_of_text(&file.text)));
        Gap { why: Why::Broken, ..gap.holding(contents).made_of(texts) }
    }
}
