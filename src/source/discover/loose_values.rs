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

/// A chart, with the keys that its values can have at the top.
struct Chart<'i> {
    input: &'i Input,
    keys: HashSet<String>,
}

impl<'i> Chart<'i> {
    fn of(input: &'i Input) -> Self {
        static USE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\.Values\.([A-Za-z0-9_]+)").expect("it is valid"));
        let defaults = input.files.iter().filter(|file| file.path == input.folder().join("values.yaml"));
        let used = input.files.iter().flat_map(|file| USE.captures_iter(&file.text)).map(|found| found[1].to_owned());
        let dependencies = ["dependencies[].name", "dependencies[].alias"]
            .into_iter()
            .flat_map(|pattern| first(input).into_iter().flat_map(move |chart| field::texts(chart, pattern)));
        let keys = defaults.flat_map(|file| top_keys(file)).chain(used).chain(dependencies.map(String::from));
        Self { input, keys: keys.collect() }
    }

    /// How well a file with these keys fits, to be compared with other charts. It has to know at least half of them.
    fn fit(&self, file: &Path, keys: &[String]) -> Option<(bool, bool, usize, usize)> {
        let folder = self.input.folder();
        let known = keys.iter().filter(|key| self.keys.contains(*key)).count();
        let shared = folder.iter().zip(file).take_while(|(ours, theirs)| ours == theirs).count();
        let name = folder.file_name()?.to_string_lossy();
        let is_named = file.iter().skip(shared).any(|part| part.to_string_lossy().contains(&*name));
        (known > 0 && 2 * known >= keys.len()).then_some((file.starts_with(folder), is_named, shared, known))
    }
}

/// The keys at the top of a file. Those of a template are the words that start its lines.
fn top_keys(file: &File) -> Vec<String> {
    static KEY: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^([A-Za-z0-9_-]+):").expect("it is valid"));
    match file.documents() {
        Ok(documents) => {
            documents.iter().filter_map(|it| it.value.as_object()).flat_map(|it| it.keys()).cloned().collect()
        }
        Err(_) => KEY.captures_iter(&file.text).map(|found| found[1].to_owned()).collect(),
    }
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
        let pairs = self.files_like_values(inputs).into_iter().filter_map(|file| {
            let keys = top_keys(&file);
            let fits = charts.iter().filter_map(|chart| Some((chart.fit(&file.path, &keys)?, chart.input)));
            // Of charts that fit equally well, one with routes is the one that must not be missed.
            let (_, chart) = fits.max_by_key(|(fit, chart)| (*fit, defaults_of(chart).is_some()))?;
            let is_environment = chart.files.iter().any(|own| own.path == file.path)
                && environment_of(&file.path, chart.folder()).is_some()
                && !is_a_part(&file);
            (!is_environment).then_some((file, chart, defaults_of(chart)?))
        });
        let gaps = join_all(pairs.map(|(file, chart, defaults)| self.gap_for_values(file, chart, defaults))).await;
        gaps.into_iter().flatten().collect()
    }

    /// The files that are no manifests, and that no chart, kustomization or setting uses.
    fn files_like_values(&self, inputs: &[Input]) -> Vec<Arc<File>> {
        let options = self.options;
        let of_kind = |kind: Kind| inputs.iter().filter(move |input| input.kind == kind);
        let built = of_kind(Kind::Kustomization).flat_map(|input| &input.files).map(|file| file.path.clone());
        let described = options.described.iter().flat_map(|(_, own)| &own.values);
        let used: HashSet<PathBuf> =
            built.chain(described.filter_map(|path| options.directory.join(path).canonicalize().ok())).collect();
        let is_free = |path: &PathBuf| {
            !used.contains(path)
                && !self.is_documentation(path)
                && !path.file_name().is_some_and(|name| is_example(&name.to_string_lossy()))
                && !of_kind(Kind::Chart).any(|chart| belongs_to_chart(path, Kind::File, chart.folder()))
        };
        let scanned =
            self.named_folders.iter().flat_map(|it| self.scan(it, &mut Rendered::default()).unwrap_or_default());
        let paths = scanned.chain(self.other_files().into_iter().filter(|path| may_be_yaml(path))).unique();
        let files = paths.filter(is_free).filter_map(|path| self.tree.glimpse(&path));
        files.filter(|file| !top_keys(file).iter().any(|key| key == "apiVersion")).collect()
    }

    async fn gap_for_values(&self, file: Arc<File>, chart: &Input, defaults: &Root) -> Option<Gap> {
        let root = self.root(&Input { values: Some(file.clone()), is_named: false, ..chart.clone() }, &[]).await;
        let (cause, made_of) = if file.documents().is_err() {
            ("it looks like values for this chart, and is not valid YAML as it stands", digest_of_text(&file.text))
        } else if root.deployment.resources().next().is_none() && root.gaps().next().is_some() {
            ("it looks like values for this chart, which does not render with it alone", digest_of_text(&file.text))
        } else if routing(&root) != routing(defaults)
            && [&root, defaults].iter().any(|it| it.objects_that_count().next().is_some())
        {
            ("it would change the chart's routes, and nothing here gives it to the chart", routing(&root))
        } else {
            return None;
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
