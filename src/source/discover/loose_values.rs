//! Values files that nothing in the repository gives to a chart, as when a pipeline passes them to `helm -f`. Which chart
//! such a file is for is a guess, so it makes no cluster. But it is named if it bears on routes, and `diff` sees its edits.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use futures::future::join_all;
use itertools::Itertools;
use regex::Regex;
use serde_json::Value;

use super::Root;
use super::charts::{environment_of, is_a_part, is_example};
use super::inputs::{Input, Kind, belongs_to_chart, first};
use crate::model::error::Error;
use crate::model::k8s::unchecked::{digest, digest_of_text};
use crate::model::k8s::{Object, field};
use crate::model::shell;
use crate::source::rendered::{CHART, Gap, Rendered};
use crate::source::tree::File;
use crate::source::{Renderer, hidden};

/// How many tenths of a file's keys a chart must know: if it is the likely chart for that path, and if it is not.
const KNOWN_IF_NEAR: usize = 5;
const KNOWN_OTHERWISE: usize = 9;

struct Chart<'i> {
    input: &'i Input,
    defaults: &'i Value,
    /// The top keys that its templates use, and those of its dependencies.
    used: HashSet<&'i str>,
}

impl<'i> Chart<'i> {
    fn of(input: &'i Input) -> Self {
        static USE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\.Values\.[A-Za-z0-9_]+").expect("it is valid"));
        let file = input.files.iter().find(|file| file.path == input.folder().join("values.yaml"));
        let defaults = file.and_then(|file| file.documents().ok()?.first()).map_or(&Value::Null, |it| &it.value);
        let uses = input.files.iter().flat_map(|file| USE.find_iter(&file.text));
        let mut used: HashSet<&str> = uses.filter_map(|found| found.as_str().rsplit('.').next()).collect();
        for pattern in ["dependencies[].name", "dependencies[].alias"] {
            used.extend(first(input).into_iter().flat_map(|chart| field::texts(chart, pattern)));
        }
        Self { input, defaults, used }
    }

    /// Whether it has a value of this name. Below a key for which its defaults list nothing, any name will do.
    fn knows(&self, (top, inner): &Key) -> bool {
        match (self.defaults.get(top), inner) {
            (Some(Value::Object(listed)), Some(inner)) if !listed.is_empty() => listed.contains_key(inner),
            (default, _) => default.is_some() || self.used.contains(top.as_str()),
        }
    }

    fn fit(&self, file: &Path, keys: &[Key], is_only_chart: bool) -> Option<Fit> {
        let folder = self.input.folder();
        let shared = folder.iter().zip(file).take_while(|(ours, theirs)| ours == theirs).count();
        let name = first(self.input)?.text("/name");
        let rest = Vec::from_iter(file.iter().skip(shared).map(|part| part.to_string_lossy().to_lowercase()));
        let says = |word: &str| rest.iter().any(|part| part.contains(word));
        let is_near = says(name) || is_only_chart || file.starts_with(folder);
        let is_named = says(name) || (is_near && says("value"));
        let known = keys.iter().filter(|key| self.knows(key)).count();
        let needed = if is_near { KNOWN_IF_NEAR } else { KNOWN_OTHERWISE };
        (known > 0 && 10 * known >= needed * keys.len()).then_some(Fit { is_named, known, shared })
    }
}

/// How well a file fits a chart. The greater is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    /// Its path says that it is for the chart.
    is_named: bool,
    /// How many of its keys the chart knows.
    known: usize,
    /// How many folders their paths have in common.
    shared: usize,
}

/// A key at the top of a file, with one of those below it if it has any.
type Key = (String, Option<String>);

/// The keys of a file. Those of a template are the words that start its lines.
fn keys_of(file: &File) -> Vec<Key> {
    static KEY: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^([A-Za-z0-9_-]+):").expect("it is valid"));
    let Ok(documents) = file.documents() else {
        return KEY.captures_iter(&file.text).map(|found| (found[1].to_owned(), None)).collect();
    };
    let mut keys = Vec::new();
    for (top, value) in documents.iter().filter_map(|document| document.value.as_object()).flatten() {
        keys.push((top.clone(), None));
        keys.extend(value.as_object().into_iter().flatten().map(|(inner, _)| (top.clone(), Some(inner.clone()))));
    }
    keys
}

/// The folder of the innermost chart that a path is in.
fn chart_around(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join("Chart.yaml").is_file())
}

/// What decides how a rendered chart answers requests. Labels are left out, since they have the chart's version.
fn routing(root: &Root) -> u64 {
    let objects = root.deployment.resources().map(|(_, it)| &it.value);
    let parts = objects.filter_map(|object| {
        let settings: [&Value; 2] = match object.kind() {
            "Service" => [&object["spec"]["ports"], &Value::Null],
            "Ingress" if root.counts(object) => [&object["spec"], &object["metadata"]["annotations"]],
            _ if root.counts(object) => [&object["spec"], &Value::Null],
            _ => return None,
        };
        Some((object.kind(), object.namespace(), object.name(), settings))
    });
    digest(parts.collect_vec())
}

impl Renderer<'_> {
    /// The gaps for such files, for the charts among `roots`, which were rendered with their defaults.
    pub(super) async fn loose_values(&self, roots: &[Root], inputs: &[Input]) -> Vec<Gap> {
        let charts = Vec::from_iter(inputs.iter().filter(|input| input.kind == Kind::Chart));
        let defaults_of = |chart: &Input| {
            let root = roots.iter().find(|root| root.kind == Kind::Chart && root.path == chart.folder())?;
            (self.may_have_routes(chart) && self.helmfile_above(chart.folder()).is_none()).then_some(root)
        };
        let is_told = self.options.has_values() || !self.options.commands.is_empty();
        if is_told || charts.iter().all(|chart| defaults_of(chart).is_none()) {
            return Vec::new();
        }
        let charts = Vec::from_iter(charts.into_iter().map(Chart::of));
        let gaps = self.files_like_values(inputs).into_iter().filter_map(|file| {
            let keys = keys_of(&file);
            let around = chart_around(&file.path);
            let possible = charts.iter().filter(|chart| around.is_none_or(|folder| folder == chart.input.folder()));
            let fits =
                possible.filter_map(|chart| Some((chart.fit(&file.path, &keys, charts.len() == 1)?, chart.input)));
            // Of charts that fit equally well, one with routes is the one that must not be missed.
            let (fit, chart) = fits.max_by_key(|(fit, chart)| (*fit, defaults_of(chart).is_some()))?;
            let is_environment = chart.files.iter().any(|own| own.path == file.path)
                && environment_of(&file.path, chart.folder()).is_some()
                && !is_a_part(&file);
            (!is_environment).then_some(self.gap_for_values(file, chart, defaults_of(chart)?, fit))
        });
        join_all(gaps).await.into_iter().flatten().collect()
    }

    /// The files that are no manifests, and that no chart, kustomization or setting uses.
    fn files_like_values(&self, inputs: &[Input]) -> Vec<Arc<File>> {
        let options = self.options;
        let kustomizations = inputs.iter().filter(|input| input.kind == Kind::Kustomization);
        let built = kustomizations.flat_map(|input| &input.files).map(|file| file.path.clone());
        let described = options.described.iter().flat_map(|(_, own)| &own.values);
        let used: HashSet<PathBuf> =
            built.chain(described.filter_map(|path| options.directory.join(path).canonicalize().ok())).collect();
        let is_free = |path: &PathBuf| {
            !used.contains(path)
                && !self.is_documentation(path)
                && !path.iter().rev().take(2).any(|name| is_example(&name.to_string_lossy()))
                && !chart_around(path).is_some_and(|chart| belongs_to_chart(path, Kind::File, chart))
                && self.helmfile_above(path).is_none()
        };
        let scanned =
            self.named_folders.iter().flat_map(|it| self.scan(it, &mut Rendered::default()).unwrap_or_default());
        let paths = scanned.chain(self.other_files().into_iter().filter(|path| may_be_yaml(path))).unique();
        let files = paths.filter(is_free).filter_map(|path| self.tree.glimpse(&path));
        files.filter(|file| !keys_of(file).iter().any(|(top, _)| top == "apiVersion")).collect()
    }

    async fn gap_for_values(&self, file: Arc<File>, chart: &Input, defaults: &Root, fit: Fit) -> Option<Gap> {
        let root = self.root(&Input { values: Some(file.clone()), is_named: false, ..chart.clone() }, &[]).await;
        let has_routes = [&root, defaults].iter().any(|it| it.objects_that_count().next().is_some());
        let (cause, made_of) = if root.deployment.resources().next().is_none() && root.gaps().any(|gap| gap.is_source) {
            // Its keys alone are too weak a sign: most charts have an `image`.
            fit.is_named.then(|| {
                ("it looks like values for this chart, which does not render with it", digest_of_text(&file.text))
            })?
        } else {
            (has_routes && routing(&root) != routing(defaults)).then(|| {
                ("it would change the chart's routes, and nothing here gives it to the chart", routing(&root))
            })?
        };
        let folder = self.tree.name(chart.folder());
        let command = shell::line(["gatelab", "check", &folder, "--values", &file.name]);
        let error = Error::input(cause).help(format!(
            "run `{command}`, or give each cluster its `values` in gatelab.yaml; if it is not for this chart, --exclude it"
        ));
        let gap = Gap::new(format!("{CHART}{folder} with {}", file.name), file.at(0), error).made_of(made_of);
        Some(Gap { is_source: false, is_provisional: true, ..gap.holding(hidden::in_file(&file)) })
    }
}

/// Whether a name such as `values.yaml.j2` or `.deploy/live.yaml` is that of YAML, or of a template for it.
fn may_be_yaml(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    [".yaml", ".yml", "values"].iter().any(|part| name.contains(part))
}
