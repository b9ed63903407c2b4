//! A chart in memory, with its dependencies, so that Helm is handed a copy and never a path into the repository.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use ignore::gitignore::GitignoreBuilder;
use serde_json::Value;

use super::{ChartSource, Published, scalar};
use crate::model::error::{Context, Error, Result};
use crate::model::k8s::{Object, Resource, field};
use crate::model::paths::tidy;
use crate::source::pins::{CONTROLLER_CHART, CRDS_CHART, Pin, Pins};
use crate::source::run::{self, Files, Output};
use crate::source::tree::{File, Tree};
use crate::source::{Renderer, hidden, range};

/// Helm's own limit on a chart once it is unpacked.
const MAX_BYTES: u64 = 100 << 20;
const MAX_DEPTH: usize = 8;

#[derive(Clone, Default)]
pub struct Chart {
    pub digest: String,
    /// An archive is unpacked only if Helm has to run. The chart's own is under the empty name.
    files: Files,
    /// Those of its text files that are the user's, by their path in the chart.
    pub sources: BTreeMap<String, Arc<File>>,
    /// The files on disk that it was made from.
    pub paths: Vec<PathBuf>,
    pub dependencies: Vec<Dependency>,
    pub pins: Pins,
}

#[derive(Clone)]
pub struct Dependency {
    pub name: String,
    /// The key of its values in those of the parent chart.
    pub key: String,
    pub version: Pin,
    condition: String,
    /// Why it could not be fetched. The chart is then rendered without it.
    pub failure: Option<Error>,
}

impl Dependency {
    pub fn is_enabled(&self, values: &Value) -> bool {
        let mut conditions = self.condition.split(',').flat_map(|path| field::values(values, path.trim()));
        conditions.find_map(Value::as_bool).unwrap_or(true)
    }
}

impl Chart {
    fn packed(archive: Vec<u8>) -> Self {
        Self { digest: run::digest([&archive]), files: [(String::new(), archive)].into(), ..Self::default() }
    }

    /// The template that an object came from, if that is a file of the user's.
    pub fn source_of(&self, output: &Output) -> Option<&Arc<File>> {
        self.sources.get(output.template.split_once('/')?.1)
    }

    fn size(&self) -> u64 {
        self.files.values().map(|bytes| bytes.len() as u64).sum()
    }

    /// Puts a dependency's files into `charts/`. Helm reports its templates under `key`, which is its alias or name.
    fn include(&mut self, dependency: &Chart, name: &str, key: &str) {
        for (path, bytes) in &dependency.files {
            let path = if path.is_empty() { format!("charts/{name}.tgz") } else { format!("charts/{name}/{path}") };
            self.files.insert(path, bytes.clone());
        }
        for (path, file) in &dependency.sources {
            self.sources.insert(format!("charts/{key}/{path}"), file.clone());
        }
        self.paths.extend(dependency.paths.iter().cloned());
        self.pins.absorb(dependency.pins.clone());
    }

    /// Every file, including those of packed dependencies. A schema is left out if it would make Helm read a URL or
    /// another file.
    pub fn unpacked(&self) -> Result<Files> {
        let mut files = Files::new();
        let mut budget = MAX_BYTES;
        let mut open: Vec<(String, Vec<u8>)> = self.files.clone().into_iter().collect();
        while let Some((path, bytes)) = open.pop() {
            let is_in_charts = Path::new(&path).parent().is_some_and(|folder| folder.ends_with("charts"));
            if path.is_empty() || (is_in_charts && path.ends_with(".tgz")) {
                let folder = path.strip_suffix(".tgz").map_or(String::new(), |folder| format!("{folder}/"));
                for (path, bytes) in unpack(&bytes, &mut budget)? {
                    open.push((format!("{folder}{path}"), bytes));
                }
            } else if !path.ends_with("values.schema.json") || is_self_contained(&bytes) {
                files.insert(path, bytes);
            }
        }
        Ok(files)
    }

    /// The text of one of its files.
    pub fn text(&self, path: &str) -> Result<String> {
        let bytes = self.unpacked()?.remove(&tidy(Path::new(path)).display().to_string());
        Ok(String::from_utf8_lossy(&bytes.ok_or_else(|| Error::input(format!("the chart has no file {path}")))?).into())
    }

    /// Whether any template mentions Gateway API, or an object of Flux or Argo CD that could deploy routes.
    pub fn may_hold_routes(&self) -> bool {
        let speaks = |text: &str| {
            hidden::mentions_gateway_api(text)
                || text.contains("kind: Application")
                || text.contains("toolkit.fluxcd.io/v")
        };
        let is_template = |path: &str| path.starts_with("templates/") || path.contains("/templates/");
        self.unpacked().map_or(true, |files| {
            files.iter().any(|(path, bytes)| is_template(path) && speaks(&String::from_utf8_lossy(bytes)))
        })
    }
}

/// The files below the top folder of a `.tgz`.
fn unpack(archive: &[u8], budget: &mut u64) -> Result<Files> {
    let reading = "it is not a chart's archive";
    let mut tar = tar::Archive::new(flate2::read::GzDecoder::new(archive).take(2 * MAX_BYTES));
    let mut files = Files::new();
    for member in tar.entries().or_input(reading)? {
        let mut member = member.or_input(reading)?;
        *budget = budget.checked_sub(member.size().saturating_add(512)).ok_or_else(too_large)?;
        let path = String::from_utf8_lossy(&member.path_bytes()).into_owned();
        if let Some((_, path)) = path.split_once('/')
            && !path.is_empty()
            && member.header().entry_type().is_file()
        {
            member.read_to_end(files.entry(path.into()).or_default()).or_input(reading)?;
        }
    }
    Ok(files)
}

fn too_large() -> Error {
    Error::input(format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20))
}

/// Whether a JSON schema refers to nothing outside itself, apart from the standard dialects.
fn is_self_contained(schema: &[u8]) -> bool {
    // One that is not JSON is for Helm to complain about, unless its parser might be more lenient.
    let Ok(mut schema) = serde_json::from_slice::<Value>(schema) else {
        return !schema.contains(&b'$') && !schema.contains(&b'\\');
    };
    let mut is_contained = true;
    field::visit(&mut schema, &mut |part| {
        for key in ["$ref", "$dynamicRef", "$recursiveRef"] {
            if let Some(target) = part.get(key).and_then(Value::as_str) {
                is_contained &= target.starts_with('#');
            }
        }
        if let Some(dialect) = part.get("$schema").and_then(Value::as_str) {
            is_contained &= dialect.split_once("://").is_some_and(|(_, rest)| rest.starts_with("json-schema.org/"));
        }
    });
    is_contained
}

impl Renderer<'_> {
    /// The chart of `--chart NAME=PATH` if there is one, and otherwise that at `source`.
    pub async fn chart(&self, name: &str, source: &ChartSource) -> Result<Rc<Chart>> {
        Box::pin(self.chart_at_depth(name, source, 0)).await
    }

    async fn chart_at_depth(&self, name: &str, source: &ChartSource, depth: usize) -> Result<Rc<Chart>> {
        let (tree, path) = match self.named_charts.get(name).unwrap_or(source) {
            ChartSource::Unknown(error) => return Err(error.clone()),
            ChartSource::Published(published) => {
                let pull = async || Ok(Rc::new(Chart::packed(self.pull(published).await?)));
                return self.charts.once(&format!("{published:?}"), pull).await;
            }
            ChartSource::Local(tree, path) => (tree.clone(), path.clone()),
            ChartSource::Git { url, revision, path } => {
                let tree = self.repository(url, revision, path).await?;
                (tree.clone(), tree.join(path))
            }
        };
        let real = tree.resolve(&path)?;
        if depth > MAX_DEPTH {
            return Err(Error::input(format!("its dependencies are nested deeper than the limit of {MAX_DEPTH}")));
        }
        // The depth is in the key, so that charts which depend on each other do not wait for each other.
        let key = format!("{} {depth}", real.display());
        self.charts.once(&key, async || Box::pin(self.load(&tree, &real, depth)).await.map(Rc::new)).await
    }

    async fn load(&self, tree: &Tree, folder: &Path, depth: usize) -> Result<Chart> {
        let mut budget = MAX_BYTES;
        let mut read = |path: &Path| {
            let reading = || format!("cannot read {}", tree.name(path));
            budget = budget.checked_sub(path.metadata().or_input(reading())?.len()).ok_or_else(too_large)?;
            std::fs::read(path).or_input(reading())
        };
        if folder.is_file() {
            return Ok(Chart::packed(read(folder)?));
        }
        let manifest = tree.read(&folder.join("Chart.yaml"))?;
        let mut ignored = GitignoreBuilder::new(folder);
        for line in tree.read(&folder.join(".helmignore")).iter().flat_map(|file| file.text.lines()) {
            // Helm reads the file again, and complains of what is wrong in it.
            let _ = ignored.add_line(None, line);
        }
        let ignored = ignored.build().or_input("cannot use .helmignore")?;
        let mut chart = Chart::default();
        for found in tree.walk(folder, |path, is_folder| !ignored.matched(path, is_folder).is_ignore())? {
            let real = found.real?;
            if found.is_folder {
                continue;
            }
            let path = found.path.strip_prefix(folder).unwrap_or(&found.path).display().to_string();
            if (crate::model::yaml::is_file_name(&real) || path.contains("templates/"))
                && let Ok(file) = tree.read_named(&real)
                && file.is_users
            {
                if path.starts_with("crds/") {
                    chart.pins.crds(&file);
                }
                chart.sources.insert(path.clone(), file);
            }
            chart.files.insert(path, read(&real)?);
            chart.paths.push(real);
        }
        // Without a template, nothing reads a chart's other files.
        if !chart.files.keys().any(|path| path.contains("templates/")) {
            chart.paths.retain(|path| crate::model::yaml::is_file_name(path));
        }
        let (name, list) = match tree.read(&folder.join("requirements.yaml")) {
            Ok(older) => ("requirements", older),
            Err(_) => ("Chart", manifest),
        };
        if let Some(list) =
            list.resources(&list.at(0))?.pop().filter(|list| !list.value.items("/dependencies").is_empty())
        {
            let lock = tree.read(&folder.join(format!("{name}.lock"))).ok();
            let lock = lock.and_then(|lock| Some(lock.documents().ok()?.first()?.value.clone())).unwrap_or_default();
            let value = self.add_dependencies(&mut chart, tree, folder, &list, &lock, depth).await;
            chart.files.insert(format!("{name}.yaml"), value.to_string().into());
        }
        chart.digest = run::digest_of_files(&chart.files);
        Ok(chart)
    }

    /// Does what `helm dependency build` would. Returns `list` without the dependencies that cannot be fetched.
    async fn add_dependencies(
        &self,
        chart: &mut Chart,
        tree: &Tree,
        folder: &Path,
        list: &Resource,
        lock: &Value,
        depth: usize,
    ) -> Value {
        let mut kept = Vec::new();
        let vendored: Vec<String> =
            chart.files.keys().filter_map(|path| path.strip_prefix("charts/")).map(String::from).collect();
        for (index, entry) in list.value.items("/dependencies").iter().enumerate() {
            let name = entry.text("/name");
            let key = entry["alias"].as_str().unwrap_or(name);
            let asked = scalar(&entry["version"]);
            let locked = lock.items("/dependencies").iter().filter(|locked| locked["name"] == name);
            let version = range::highest(&asked, locked.map(|locked| locked.text("/version"))).unwrap_or(&asked);
            let mut failure = None;
            match dependency_source(entry, version, &vendored, tree, folder) {
                None => kept.push(entry.clone()),
                // Envoy Gateway's own charts only pin a release, and are not rendered.
                Some(_) if [CONTROLLER_CHART, CRDS_CHART].contains(&name) => {}
                Some(source) => match self.chart_at_depth(name, &source, depth + 1).await {
                    Ok(inner) if inner.size() + chart.size() > MAX_BYTES => failure = Some(too_large()),
                    Ok(inner) => {
                        chart.include(&inner, name, key);
                        failure = inner.dependencies.iter().find_map(|nested| nested.failure.clone());
                        // Helm has to accept any version, because `--chart` may have put another in its place.
                        let mut entry = entry.clone();
                        field::set(&mut entry, "version", ">=0.0.0-0");
                        kept.push(entry);
                    }
                    Err(error) => failure = Some(error),
                },
            }
            chart.dependencies.push(Dependency {
                name: name.into(),
                key: key.into(),
                version: Pin { version: version.into(), at: list.locate(&format!("dependencies[{index}].version")) },
                condition: entry.text("/condition").into(),
                failure,
            });
        }
        let mut value = list.value.clone();
        value["dependencies"] = kept.into();
        value
    }
}

/// Where to get an entry of `dependencies`. `None` if it is among `vendored`, the paths in the chart's `charts/`.
fn dependency_source(
    entry: &Value,
    version: &str,
    vendored: &[String],
    tree: &Tree,
    folder: &Path,
) -> Option<ChartSource> {
    let name = entry.text("/name");
    let repository = entry.text("/repository");
    // A vendored chart is at `NAME/` or `NAME-VERSION`.
    let ends_the_name = |rest: &str| match rest.strip_prefix('-') {
        Some(version) => version.trim_start_matches('v').starts_with(char::is_numeric),
        None => rest.starts_with('/'),
    };
    if vendored.iter().filter_map(|path| path.strip_prefix(name)).any(ends_the_name) {
        None
    } else if let Some(path) = repository.strip_prefix("file://") {
        Some(ChartSource::Local(tree.clone(), folder.join(path)))
    } else if repository.contains("://") {
        Some(ChartSource::Published(Published::new(repository, name, version)))
    } else if repository.is_empty() && !vendored.is_empty() {
        None
    } else {
        let error = Error::input("it is not in charts/, and its repository is no URL");
        Some(ChartSource::Unknown(error.help("run `helm dependency build`")))
    }
}

/// The source for a chart that the user named with `--chart`. Its `file://` dependencies may lie around it.
pub fn named(path: &Path, repository: &Tree) -> Result<ChartSource> {
    let real = path.canonicalize().or_input(format_args!("cannot read {}", path.display()))?;
    if repository.resolve(&real).is_ok() {
        return Ok(ChartSource::Local(repository.clone(), real));
    }
    let root = crate::model::paths::git_root(&real).or(real.parent()).unwrap_or(&real);
    Ok(ChartSource::Local(Tree::foreign(root.into()), real))
}
