//! The edits to what no sandbox runs: unread charts and folders, encrypted Secrets, and skipped kinds.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::analysis::envoy_gateway::{access_control, references};
use crate::model::error::{Error, Result};
use crate::model::finding::{Code, Finding, Location, Severity};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::unchecked::{Unchecked, Why, digest, digest_of_text};
use crate::model::k8s::{Manifest, Manifests};
use crate::model::pair::{Pair, Side};
use crate::model::paths::{refuse_outward_links, tidy};
use crate::model::yaml;
use crate::source::{Cluster, Export, Options};

/// Where each revision's files are.
pub struct Trees<'a> {
    pub options: Pair<&'a Options>,
    /// The earlier revision, if it comes from git. Otherwise the revisions are two folders with different names.
    pub export: Option<&'a Export>,
    pub earlier_file: &'a dyn Fn(&str) -> String,
}

impl Trees<'_> {
    fn top(&self, side: Side) -> &Path {
        match (self.export, self.options[side].paths.first()) {
            (None, Some(folder)) => folder,
            _ => Path::new(""),
        }
    }

    /// A text without the temporary folder that git's revision was written to.
    fn shown(&self, text: &str) -> String {
        self.export.map_or(text.into(), |export| export.with_working_names(text, self.options.after))
    }

    /// A file's or a folder's name, as it is in both revisions.
    fn common_path(&self, side: Side, name: &str) -> PathBuf {
        let path = tidy(Path::new(&self.shown(name)));
        path.strip_prefix(tidy(self.top(side))).map_or(path.clone(), Into::into)
    }

    /// The same for a text that may have names of files in it.
    fn common_text(&self, side: Side, text: &str) -> String {
        let top = self.top(side).to_string_lossy();
        if top.is_empty() { self.shown(text) } else { text.replace(top.trim_end_matches('/'), "") }
    }

    fn digest(&self, side: Side, part: &Unchecked) -> u64 {
        let of_file = || {
            let path = self.options[side].directory.join(&part.at.file);
            refuse_outward_links(&path).ok()?;
            Some(digest_of_text(&yaml::read(&path).ok().or_else(|| yaml::glimpse(&path))?))
        };
        // Why a source cannot be fetched may be all that tells which revision of it is wanted.
        let reason = (part.why == Why::Unread && part.digest.is_some()).then(|| self.common_text(side, &part.cause));
        digest((part.digest.or_else(of_file), reason))
    }

    fn was_there_before(&self, part: &Unchecked) -> bool {
        let name = self.top(Side::Before).join(self.common_path(Side::After, &part.at.file));
        self.options.before.directory.join(name).exists()
    }
}

/// A manifest that is not valid YAML is bad input, unless the change has left it as it was.
pub fn refuse_new_unparsed(revisions: Pair<&Vec<Cluster>>) -> Result<()> {
    let unparsed = revisions.map(|clusters| {
        let parts = clusters.iter().flat_map(|cluster| &cluster.manifests.unchecked);
        parts.filter(|part| part.why == Why::Unparsed).unique_by(|part| &part.at.file).collect_vec()
    });
    // A copy of an old one is new.
    let counts = unparsed.as_ref().map(|parts| parts.iter().counts_by(|part| part.digest));
    match unparsed.after.iter().find(|part| counts.after.get(&part.digest) > counts.before.get(&part.digest)) {
        Some(part) => Err(Error::input(&part.cause).help(&part.remedy)),
        None => Ok(()),
    }
}

/// A part that is not the same in both revisions. It has a side in each revision that does not check it.
struct Changed {
    parts: Pair<Option<Unchecked>>,
}

/// Reports each such edit, and takes the warnings that would repeat it out of the later revision. An object that seems
/// to be removed, and may only have gone out of sight, is put back, so that its requests do not look closed.
pub fn edits(before: &Manifests, after: &mut Manifests, trees: &Trees<'_>) -> Vec<Finding> {
    let (changed, old_warnings) = changed_parts(Pair::new(before, after), trees);
    after.findings.retain(|it| it.code != Code::NotRendered || old_warnings.contains(&it.message));
    let mut removed: Vec<&Manifest> =
        before.objects.iter().filter(|it| after.get(&key_of(&it.value)).is_none()).collect();
    let mut findings = Vec::new();
    for part in &changed {
        let out_of_sight: Vec<&Manifest> = removed.extract_if(.., |object| part.may_hold(object, trees)).collect();
        findings.extend(part.finding(&out_of_sight, trees));
        for object in out_of_sight {
            put_back(object, before, after);
        }
    }
    findings
}

/// Also returns the messages of the later revision's warnings that name a part which has not changed.
fn changed_parts(revisions: Pair<&Manifests>, trees: &Trees<'_>) -> (Vec<Changed>, HashSet<String>) {
    let digests = Pair::from_fn(|side| revisions[side].unchecked.iter().map(|it| trees.digest(side, it)).collect_vec());
    let mut old_warnings = HashSet::new();
    let mut unpaired = Pair::<Vec<&Unchecked>>::default();
    for side in Side::BOTH {
        let others: HashSet<&u64> = digests[side.other()].iter().collect();
        for (part, digest) in revisions[side].unchecked.iter().zip(&digests[side]) {
            if !others.contains(digest) {
                unpaired[side].push(part);
            } else if side == Side::After {
                old_warnings.extend(part.warning.clone());
            }
        }
    }
    let identity = |side: Side, part: &Unchecked| match &part.object {
        Some(_) => part.subject.clone(),
        // The subject of a chart has its version at the end.
        None if !part.names.is_empty() => part.names.join(" "),
        None => trees.common_text(side, &part.subject),
    };
    // Files of values can describe routes of one name, and are told apart by their paths.
    let distinct =
        |side: Side, part: &Unchecked| (identity(side, part), part.digest.is_none().then(|| part.at.file.clone()));
    let mut earlier = unpaired.before.into_iter().unique_by(|part| distinct(Side::Before, part)).collect_vec();
    let mut changed = Vec::new();
    for part in unpaired.after.into_iter().unique_by(|part| distinct(Side::After, part)) {
        let twin = earlier.iter().position(|old| identity(Side::Before, old) == identity(Side::After, part));
        // The names of a release's routes change with its values.
        let place =
            |side: Side, it: &Unchecked| (trees.common_path(side, &it.at.file), trees.common_text(side, &it.subject));
        let twin = twin.or_else(|| earlier.iter().position(|old| place(Side::Before, old) == place(Side::After, part)));
        changed.push(Changed { parts: Pair::new(twin.map(|index| earlier.remove(index).clone()), Some(part.clone())) });
    }
    changed.extend(earlier.into_iter().map(|part| Changed { parts: Pair::only(Side::Before, part.clone()) }));
    (changed, old_warnings)
}

impl Changed {
    /// Whether an object that only the earlier revision has may be in this part now.
    fn may_hold(&self, object: &Manifest, trees: &Trees<'_>) -> bool {
        let Some(part) = &self.parts.after else { return false };
        if part.why == Why::Skipped || part.why == Why::Refused {
            return false;
        }
        let subject = trees.common_path(Side::After, &part.subject);
        let file = trees.common_path(Side::Before, &object.locate("").file);
        let described_in = trees.common_path(Side::After, &part.at.file);
        let is_manifest = described_in.file_stem().is_some_and(|name| name == "Chart" || name == "kustomization");
        let folder = described_in.parent().filter(|_| is_manifest).unwrap_or(&described_in);
        let came_from_it = match &part.at.address {
            Some(address) => object.locate("").address.as_ref() == Some(address),
            None => file.starts_with(folder) || file.starts_with(&subject),
        };

        let name = &object.id.name;
        let is_made_of = |word: &String| name == word || name.starts_with(&format!("{word}-"));
        let is_named_like_it = part.names.iter().any(is_made_of) || subject.ends_with(name);
        (came_from_it && self.parts.before.is_none()) || is_named_like_it || part.subject == object.id.to_string()
    }

    /// Whether it could be built before the change, and no longer can.
    fn is_newly_broken(&self, out_of_sight: &[&Manifest], trees: &Trees<'_>) -> bool {
        let (None, Some(part)) = (&self.parts.before, &self.parts.after) else { return false };
        match part.why {
            Why::Broken => part.has_contents || trees.was_there_before(part),
            Why::LacksValues => !out_of_sight.is_empty(),
            _ => false,
        }
    }

    fn finding(&self, out_of_sight: &[&Manifest], trees: &Trees<'_>) -> Option<Finding> {
        let part = self.parts.after.as_ref().or(self.parts.before.as_ref())?;
        let is_in_both = self.parts.iter().all(Option::is_some);
        // Its own error, or the note that the error is fixed, says it.
        if part.why == Why::Refused && !is_in_both {
            return None;
        }
        let mut finding = if self.is_newly_broken(out_of_sight, trees) {
            let message = format!("the change breaks {}, so {}", part.subject, part.reason());
            Finding::new(Code::NotRendered, message, &part.remedy).severity(Severity::Error)
        } else {
            self.untested(part, out_of_sight)
        };
        finding.object.clone_from(&part.object);
        finding.message = trees.shown(&finding.message);
        finding.remedy = trees.shown(&finding.remedy);
        Some(match self.parts.after {
            Some(_) if finding.untested => finding.at(&self.edited_file(trees).unwrap_or(part.at.clone())),
            Some(_) => finding.at(&part.at),
            None => finding.at(&Location { file: (trees.earlier_file)(&part.at.file), ..part.at.clone() }),
        })
    }

    /// If the part is a folder, the first of its files with objects of Gateway API that the change edits.
    fn edited_file(&self, trees: &Trees<'_>) -> Option<Location> {
        let names = self.parts.as_ref().map(|part| part.as_ref().map(|it| Path::new(&it.subject))).both()?;
        self.parts.after.as_ref().filter(|part| Path::new(&part.at.file).starts_with(names.after))?;
        let folders = Pair::from_fn(|side| trees.options[side].directory.join(names[side]));
        let files = ignore::WalkBuilder::new(&folders.after).sort_by_file_name(Ord::cmp).build().flatten();
        let files = files.filter(|it| it.depth() > 0 && it.file_type().is_some_and(|kind| kind.is_file()));
        let edited =
            files.filter_map(|it| Some(it.path().strip_prefix(&folders.after).ok()?.to_owned())).find(|path| {
                let texts = folders.as_ref().map(|folder| yaml::read(&folder.join(path)).unwrap_or_default());
                texts.after.contains("apiVersion: gateway.") && texts.map(|text| digest_of_text(&text)).differs()
            });
        Some(Location::new(names.after.join(edited?).display().to_string(), 1))
    }

    fn untested(&self, part: &Unchecked, out_of_sight: &[&Manifest]) -> Finding {
        let what = match (&self.parts.before, &self.parts.after) {
            (None, _) if part.why == Why::Skipped => "was added",
            (_, None) if part.why == Why::Skipped => "was removed",
            (_, None) => "was removed or repaired",
            _ => "changes",
        };
        let mut edit = format!("{} {what}", part.subject);
        if !out_of_sight.is_empty() {
            let names = out_of_sight.iter().take(3).map(|object| &object.id).join(", ");
            edit += &format!(", and may hold {names}, which the input no longer has");
        }
        let is_access_control = self.parts.iter().flatten().any(|part| part.is_access_control)
            || out_of_sight.iter().any(|object| access_control::is_set_by(&object.value));
        let is_mended = self.parts.after.is_none() && matches!(part.why, Why::Broken | Why::Unparsed);
        let remedy = if is_mended { "" } else { &part.remedy };
        Finding { is_access_control, ..Finding::untested(edit, part.reason(), remedy) }
    }
}

/// Adds an object of the earlier revision to the later one, with the Services and data that it uses.
fn put_back(object: &Manifest, before: &Manifests, after: &mut Manifests) {
    after.index.insert(key_of(&object.value), after.objects.len());
    after.objects.push(object.clone());
    for reference in references(&object.value) {
        if let Some(used) = before.support.get(&reference.to) {
            after.support.entry(reference.to).or_insert_with(|| used.clone());
        }
    }
}
