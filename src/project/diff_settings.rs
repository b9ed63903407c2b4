//! Which `gatelab.yaml` counts in a `diff`.
//!
//! Each revision names its own stack, because a new release is a change to test. But a change does not judge itself:
//! what fails, what is allowed and what is read are as the earlier revision has them, and an edit to those is reported.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::Reading;
use super::config::{Config, List};
use crate::model::error::Result;
use crate::model::finding::{Code, Finding, Location, Severity};
use crate::model::outcome::Allow;
use crate::model::pair::Pair;
use crate::model::paths;
use crate::model::stack::StackRequest;
use crate::source::{Export, Options};

pub struct DiffSettings {
    /// The files that name each revision's stack.
    pub earlier: Config,
    pub later: Config,
    /// The earlier revision has no file, so it runs on the stack that the later one's names.
    pub borrows_stack: bool,
    /// The file that judges this change, and the one that will judge the next.
    judge: Config,
    next_judge: Config,
    /// The file at the tip of the target branch, if that has moved on. It then judges in place of `judge`, which only
    /// tells what the change has edited.
    at_tip: Option<Config>,
    /// The current folder's file, or the one of `--config`.
    own: Config,
    /// Where the paths of the file that judges start in the later revision.
    later_folder: PathBuf,
}

impl DiffSettings {
    /// For a file that belongs to neither revision.
    pub fn neutral(own: Config) -> Self {
        let [earlier, later, judge, next_judge] = std::array::from_fn(|_| own.clone());
        Self {
            earlier,
            later,
            borrows_stack: false,
            judge,
            next_judge,
            at_tip: None,
            later_folder: own.folder.clone(),
            own,
        }
    }

    /// For a file that is part of the change, where the earlier revision has `before` in its place.
    fn of_change(own: Config, before: Option<Config>) -> Self {
        Self {
            borrows_stack: before.is_none() && own.exists(),
            earlier: before.clone().unwrap_or_else(|| own.clone()),
            judge: before.unwrap_or_default(),
            ..Self::neutral(own)
        }
    }

    /// For the file of `--config`, which the earlier revision may have at `counterpart`. A file that it lacks was put
    /// there by whoever named it.
    fn of_named_file(own: Config, counterpart: Option<PathBuf>) -> Result<Self> {
        let judge = match counterpart.filter(|file| file.is_file()) {
            Some(file) => Config::load(Some(&file))?,
            None => own.clone(),
        };
        Ok(Self { judge, ..Self::neutral(own) })
    }

    /// For `diff --base`. `named` is the file of `--config`, from which `own` was then read. `flags` is the stack that
    /// the command line names.
    pub fn for_export(own: Config, named: Option<&Path>, flags: &StackRequest, export: &Export) -> Result<Self> {
        if let Some(file) = named {
            return Self::of_named_file(own, export.counterpart(file));
        }
        Ok(match export.counterpart(Path::new(".")) {
            Some(folder) => Self::of_change(own, Config::found_in_earlier(&folder, flags)?),
            None => Self::neutral(own),
        })
    }

    /// For `diff BEFORE AFTER`, where each may have a file of its own.
    pub fn for_inputs(
        own: Config,
        named: Option<&Path>,
        flags: &StackRequest,
        Pair { before, after }: Pair<&Path>,
    ) -> Result<Self> {
        let earlier_folder = earlier_working_folder(before, after)?;
        if let Some(file) = named {
            let file = paths::absolute(file)?;
            let here = paths::absolute(Path::new("."))?;
            let counterpart = earlier_folder.zip(file.strip_prefix(here).ok()).map(|(folder, file)| folder.join(file));
            return Self::of_named_file(own, counterpart);
        }
        let mut settings = match earlier_folder {
            Some(folder) => Self::of_change(own, Config::found_in_earlier(&folder, flags)?),
            None => Self::neutral(own),
        };
        let in_before = Config::found_in_earlier(before, flags)?;
        let in_after = Config::found_in(after)?;
        if !settings.own.exists() && !settings.judge.exists() {
            settings.judge = in_before.clone().unwrap_or_default();
            settings.next_judge = in_after.clone().unwrap_or_default();
            settings.later_folder = after.into();
        }
        settings.borrows_stack &= in_before.is_none();
        settings.earlier = in_before.unwrap_or(settings.earlier);
        settings.later = in_after.unwrap_or(settings.later);
        Ok(settings)
    }

    /// Has the file of the target branch's tip judge the change. `tip` are the settings for a comparison with that.
    pub fn take_rules_from(&mut self, tip: Self) {
        self.at_tip = Some(tip.judge);
    }

    fn rules(&self) -> &Config {
        self.at_tip.as_ref().unwrap_or(&self.judge)
    }

    /// The settings that the command runs with. Going without downloads narrows the input too.
    pub fn effective(&self) -> Config {
        let Config { allow, fail_on, offline, download_timeout, .. } = self.rules().clone();
        Config { allow, fail_on, offline, download_timeout, ..self.own.clone() }
    }

    /// What to read of the earlier revision and of the working tree, when the command line names nothing. The working
    /// tree's paths can add to the earlier ones, and cannot take any away. `default` is for a revision that has none.
    pub fn manifests(&self, default: &[PathBuf]) -> Pair<Vec<PathBuf>> {
        let written = written_manifests(self.rules()).into_iter().map(|path| self.own.folder.join(path));
        let earlier = Some(Vec::from_iter(written)).filter(|paths| !paths.is_empty()).unwrap_or(default.into());
        let kept = earlier.iter().filter(|path| path.symlink_metadata().is_ok());
        let mut seen = HashSet::new();
        let later = kept.chain(&self.own.manifests.0).filter(|path| seen.insert(paths::tidy(path)));
        let later: Vec<PathBuf> = later.cloned().collect();
        Pair::new(earlier, if later.is_empty() { default.into() } else { later })
    }

    /// Each revision's options, with the input settings of the file that judges. With `is_exported`, the earlier
    /// revision's paths are still those of the working tree.
    pub fn apply(&self, flags: Pair<Options>, is_exported: bool) -> Pair<Options> {
        let reading = Reading::of(self.rules());
        let earlier = reading.apply(if is_exported { &self.later_folder } else { &self.judge.folder }, &flags.before);
        let reading = reading.for_later_revision(&Reading::of(&self.next_judge), &self.later_folder);
        Pair::new(earlier, reading.apply(&self.later_folder, &flags.after))
    }

    /// A warning for each edit to the settings that judge. `earlier_file` says how a file of that revision is shown.
    pub fn edits(&self, earlier_file: &dyn Fn(&str) -> String) -> Vec<Finding> {
        let before = &self.judge;
        let after = &self.next_judge;
        let finding = |key: &str, at: Location, edit: String| {
            let message = format!(
                "this change {edit}. A change does not judge itself, so the earlier revision's `{key}` was used"
            );
            let remedy = "review the edit, which counts from the next change on; to try it now, pass --config with a \
                          copy of the file";
            Finding::new(Code::SettingsChanged, message, remedy).field(key).at(&at)
        };
        let in_earlier = |at: Location| Location { file: earlier_file(&at.file), ..at };
        let lacks = |config: &Config, entry: &Allow| {
            config.allow.iter().all(|other| (other.code, &other.object) != (entry.code, &entry.object))
        };
        let mut findings = Vec::new();
        for entry in after.allow.iter().filter(|entry| lacks(before, entry)) {
            let edit = format!("adds {} on {} to `allow`", entry.code, entry.object);
            findings.push(finding("allow", entry.at.clone(), edit));
        }
        for entry in before.allow.iter().filter(|entry| lacks(after, entry)) {
            let edit = format!("removes {} on {} from `allow`", entry.code, entry.object);
            findings.push(finding("allow", in_earlier(entry.at.clone()), edit));
        }
        for ((key, old), (_, new)) in judging_values(before).into_iter().zip(judging_values(after)) {
            findings.extend(match (old, new) {
                (None, Some(new)) => Some(finding(key, after.locate(key), format!("sets `{key}` to {new}"))),
                (Some(old), None) => {
                    Some(finding(key, in_earlier(before.locate(key)), format!("removes `{key}: {old}`")))
                }
                (Some(old), Some(new)) if old != new => {
                    Some(finding(key, after.locate(key), format!("changes `{key}` from {old} to {new}")))
                }
                _ => None,
            });
        }
        for key in Reading::of(before).edited_keys(&Reading::of(after)) {
            let at = if after.exists() { after.locate(&key) } else { in_earlier(before.locate(&key)) };
            findings.push(finding(&key, at, format!("edits `{key}`")));
        }
        findings
    }

    /// For a change that brings the first `gatelab.yaml`, and with it another stack for both revisions. On a stack
    /// where a policy does nothing, removing it would show no difference, so this fails if objects were edited too.
    pub fn borrowed_stack(&self, edits_objects: bool) -> Finding {
        let file = &self.own.source.0;
        let message = format!("this change adds {file}, and so chose the stack that the earlier revision ran on too");
        let remedy = format!("merge {file} in a change of its own or, if you trust it, pass --config {file}");
        let severity = if edits_objects { Severity::Error } else { Severity::Warning };
        Finding::new(Code::SettingsChanged, message, remedy).at(&self.own.locate("")).severity(severity)
    }
}

fn written_manifests(config: &Config) -> Vec<&Path> {
    config.manifests.0.iter().map(|path| config.as_written(path)).collect()
}

/// The settings beside `allow` that the earlier revision decides, as text. A default is the same as no value.
fn judging_values(config: &Config) -> [(&'static str, Option<String>); 4] {
    let List(fail_on) = &config.fail_on;
    let list = |items: Vec<String>| Some(items.join(", ")).filter(|text| !text.is_empty());
    let manifests = written_manifests(config).into_iter().map(|path| paths::tidy(path).display().to_string());
    [
        ("fail-on", list(fail_on.iter().map(|rule| String::from(*rule)).collect())),
        ("manifests", list(manifests.collect())),
        ("offline", config.offline.filter(|offline| *offline).map(|offline| offline.to_string())),
        ("download-timeout", config.download_timeout.map(String::from)),
    ]
}

/// The earlier revision's counterpart of the current folder, if the current folder is the later revision's. That is so
/// in `diff ../main/k8s k8s` and in `diff ../main .`, and not in `diff old new`.
fn earlier_working_folder(before: &Path, after: &Path) -> Result<Option<PathBuf>> {
    let here = paths::absolute(Path::new("."))?;
    let after = paths::absolute(after)?;
    let Some(below) = after.strip_prefix(here).ok().filter(|below| before.ends_with(below)) else { return Ok(None) };
    let folder = before.ancestors().nth(below.components().count());
    Ok(folder.filter(|folder| Path::new(".").join(folder).is_dir()).map(Into::into))
}
