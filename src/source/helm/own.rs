//! A repository's own charts: the releases that install them from a registry, and what their values leave out.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use regex::Regex;
use serde_json::Value;

use super::{Chart, ChartSource, Release, inputs};
use crate::model::error::Error;
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::{Object, ObjectKey, Resource, field, reference};
use crate::source::deployment::set_namespace;
use crate::source::rendered::{Gap, Rendered};
use crate::source::run::Output;
use crate::source::tree::File;
use crate::source::{Renderer, hidden, range};

pub const GIVE_VALUES: &str = "give the chart the values that it is installed with: pass --values FILE or --set \
                               KEY=VALUE, or set `values` or `set` in gatelab.yaml";

/// A chart with routes that is kept in the repository, and probably published from it.
pub struct OwnChart {
    pub folder: PathBuf,
    pub version: String,
}

impl Renderer<'_> {
    /// Takes a release's chart from the working tree if the repository has one of that name. Otherwise an edit to the
    /// chart would not be tested with the values of any environment.
    pub(super) fn prefer_own_chart(&self, release: &mut Release, out: &mut Rendered) {
        let is_elsewhere = matches!(release.source, ChartSource::Published(_) | ChartSource::Unknown(_));
        let Some(own) = self.own_charts.get().and_then(|charts| charts.get(&release.chart)) else { return };
        if !is_elsewhere || self.named_charts.contains_key(&release.chart) {
            return;
        }
        release.source = ChartSource::Local(self.tree.clone(), own.folder.clone());
        let folder = self.tree.name(&own.folder);
        let asked = &release.version.version;
        let is_same_version = asked.is_empty() || range::highest(asked, [own.version.as_str()]).is_some();
        // It names no path, so that it reads the same in both revisions of a `diff`.
        let mut message =
            format!("the release {} was rendered from this repository's chart {}", release.name, release.chart);
        if !is_same_version {
            message += &format!(", although it asks for version {asked} and that chart has {}", own.version);
        }
        let remedy = format!("to use the published chart instead, pass --exclude {}", folder.trim_start_matches("./"));
        let severity = if is_same_version { Severity::Note } else { Severity::Warning };
        out.findings.push(Finding::new(Code::Assumed, message, remedy).severity(severity).at(&release.version.at));
    }

    /// Renders a chart that was given no namespace again, if its own references show which one it is installed in.
    pub async fn move_to_expected_namespace(&self, release: &Release, built: &mut Vec<Resource>, out: &mut Rendered) {
        let Some(namespace) = expected_namespace(built, &release.namespace) else { return };
        let moved = Release { namespace: namespace.clone(), ..release.clone() };
        let Some(mut again) = self.release(moved, &mut Rendered::default()).await else { return };
        set_namespace(&mut again, &namespace);
        // An object whose template names another namespace is a mistake wherever the chart is installed.
        if expected_namespace(&again, &release.namespace).is_some() {
            return;
        }
        *built = again;
        let message = format!(
            "the chart {} was taken to be installed in the namespace {namespace}, because its references work only there",
            release.chart
        );
        let remedy = "pass -n with the namespace that it is installed in, or set `namespace` in gatelab.yaml";
        out.findings.push(Finding::new(Code::Assumed, message, remedy).severity(Severity::Warning).at(&release.at));
    }
}

/// The one namespace in which references look for objects that a chart put in the release's namespace.
fn expected_namespace(resources: &[Resource], of_release: &str) -> Option<String> {
    let defined: HashSet<ObjectKey> = resources.iter().map(|it| reference::key_of(&it.value)).collect();
    let is_defined_in =
        |key: &ObjectKey, namespace: &str| defined.contains(&ObjectKey { namespace: namespace.into(), ..key.clone() });
    let targets = resources.iter().flat_map(|it| reference::find(&it.value, &[])).map(|reference| reference.to);
    let unresolved = targets.filter(|to| !["", of_release].contains(&to.namespace.as_str()) && !defined.contains(to));
    let misplaced = unresolved.filter(|to| is_defined_in(to, "") || is_defined_in(to, of_release));
    misplaced.map(|to| to.namespace).all_equal_value().ok()
}

/// Records which of a chart's templates gave objects, and which hold one of ours and gave none.
pub(super) fn account_for_templates(
    release: &Release,
    chart: &Chart,
    values: &Value,
    outputs: &[Output],
    out: &mut Rendered,
) {
    let rendered: HashSet<&str> = outputs.iter().filter_map(|it| Some(chart.source_of(it)?.name.as_str())).collect();
    // Helm reports the templates of an aliased dependency under a path that the chart does not have.
    let untraced: Vec<&Output> = outputs.iter().filter(|output| chart.source_of(output).is_none()).collect();
    for (path, file) in &chart.sources {
        let in_dependency = || Some(path.strip_prefix("charts/")?.rsplit_once("/templates/")?.1);
        let Some(name) = path.strip_prefix("templates/").or_else(in_dependency) else { continue };
        if name.split('/').any(|part| part.starts_with('_') || ["tests", "NOTES.txt"].contains(&part)) {
            continue;
        }
        let contents = hidden::in_file(file);
        let Some(at) =
            hidden::first_mention(file).filter(|_| !contents.is_empty() || hidden::has_an_object(&file.text))
        else {
            continue;
        };
        if rendered.contains(file.name.as_str()) || untraced.iter().any(|output| output.template.ends_with(name)) {
            out.accounted.insert(file.name.clone());
            continue;
        }
        let gap = if release.lacks_values {
            Gap::new(&file.name, at, Error::input("switched off by the chart's default values").help(GIVE_VALUES))
                .made_of(inputs::of(&file.text, chart, values))
        } else {
            let error = Error::input("switched off by the release's values")
                .help("switch it on in the values to have it checked");
            Gap { is_note: true, ..Gap::new(&file.name, at, error) }
        };
        out.gaps.push(Gap { is_source: false, is_provisional: true, ..gap.holding(contents) });
    }
}

/// Takes out the objects in which a chart's default values leave a name or a host empty. The API server would refuse
/// them, but nobody installs the chart like that.
pub fn leave_out_unfinished(resources: &mut Vec<Resource>, chart: &[Arc<File>], out: &mut Rendered) {
    resources.retain(|resource| {
        let object = &resource.value;
        let Some(field) = unfinished_field(object, chart).filter(|_| object.group().starts_with("gateway.")) else {
            return true;
        };
        let at = resource.locate(&field);
        let error =
            Error::input("the chart's default values leave a name, a host or the listeners empty").help(GIVE_VALUES);
        let contents = hidden::in_object(object, &at.file);
        let gap = Gap::new(format!("the {} in {}", object.kind(), resource.locate("").file), at, error);
        out.gaps.push(Gap { is_source: object.kind() == "Gateway", ..gap.holding(contents) });
        false
    });
}

/// Whether someone wrote this very word in the chart, so that no missing value made it.
fn is_typed(word: &str, chart: &[Arc<File>]) -> bool {
    let lines = chart.iter().flat_map(|file| file.text.lines()).filter(|line| !line.contains("{{"));
    lines.flat_map(|line| line.split([' ', '"', '\'', ',', '[', ']', '{', '}'])).any(|typed| typed == word)
}

fn unfinished_field(object: &Value, chart: &[Arc<File>]) -> Option<String> {
    // What Go prints for a missing value, and what people write for one.
    static PLACEHOLDER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("<.+>|REPLACE|CHANGE.?ME|TODO").expect("it is valid"));
    let names = [
        "spec.gatewayClassName",
        "spec.controllerName",
        "spec.listeners[].hostname",
        "spec.hostnames[]",
        "spec.parentRefs[].name",
        "spec.targetRefs[].name",
        "spec.rules[].backendRefs[].name",
    ];
    // Only a listener does without a host name.
    let is_unfinished = |(field, value): &(String, &Value)| match value.as_str() {
        Some(text) if PLACEHOLDER.is_match(text) => true,
        Some(text) => text.is_empty() || ((text.starts_with('.') || text.ends_with('.')) && !is_typed(text, chart)),
        None => value.is_null() && !field.ends_with(".hostname"),
    };
    let unnamed = object.name().is_empty().then(|| "metadata.name".into());
    let has_no_listener = object.kind() == "Gateway" && object.items("/spec/listeners").is_empty();
    let missing = unnamed.or(has_no_listener.then(|| "spec".into()));
    missing.or_else(|| Some(names.iter().flat_map(|pattern| field::each(object, pattern)).find(is_unfinished)?.0))
}
