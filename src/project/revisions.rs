//! The two revisions of a `diff`: where each is read from, and which of their clusters go together.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;

use super::change::{Change, EarlierFile, RequestLog};
use super::config::Config;
use super::diff_settings::DiffSettings;
use super::load::leaves_settings_open;
use super::unchecked::{self, Trees};
use super::{Input, Pinned, Project, live, resolve, unseen};
use crate::analysis::ingress::{self, Tally};
use crate::analysis::snapshot::diff::StackMove;
use crate::model::error::{Error, Result};
use crate::model::finding::Location;
use crate::model::pair::{Pair, Side};
use crate::model::stack::{Stack, StackRequest};
use crate::sandbox::{Plan, SandboxTarget};
use crate::source::{self, Cluster, DEFAULTS, Export, Options, Pin};

/// What the command line says about the two revisions.
pub struct DiffInput {
    /// With `base`, the working tree's paths. Without it, one path for each revision.
    pub options: Options,
    /// The git revision to compare the working tree with.
    pub base: Option<String>,
    /// The plan whose two sides go with the two revisions.
    pub plan: Option<Arc<source::Plan>>,
    /// The two revisions, if they are neither two paths nor from git.
    pub sides: Option<Pair<Options>>,
    /// The later revision is taken to have no Ingresses.
    pub drops_ingresses: bool,
    /// If the command line names no input, gatelab.yaml does. These are then the paths for a revision that has none.
    pub default_paths: Option<Vec<PathBuf>>,
    /// The current folder's gatelab.yaml, or the file of `--config`, which is then `config_file`.
    pub config: Config,
    pub config_file: Option<PathBuf>,
    /// Gives the stack that the flags name, over that of a revision's gatelab.yaml.
    pub named: Box<dyn Fn(&Config) -> StackRequest>,
    pub needs_one_cluster: Option<&'static str>,
}

/// Two revisions that have been found, and not yet read.
pub struct Revisions {
    inputs: Pair<Input>,
    settings: DiffSettings,
    /// The stack that the flags name by themselves.
    flags: StackRequest,
    /// The temporary copy of the earlier revision, if that comes from git.
    export: Option<Rc<Export>>,
    drops_ingresses: bool,
}

impl DiffInput {
    pub async fn find_revisions(&self) -> Result<Revisions> {
        let config = &self.config;
        let options = &Options { is_for_diff: true, ..self.options.clone() };
        options.refuse_outward_links()?;
        let flags = (self.named)(&Config::default());
        let config_file = self.config_file.as_deref();
        let with_paths = |paths: Vec<PathBuf>| Options { paths, ..options.clone() };

        let with_plan = |options: Pair<Options>| {
            Pair::from_fn(|side| Options { plan: self.plan.clone().map(|plan| (plan, side)), ..options[side].clone() })
        };
        let (options, settings, export) = if let Some(sides) = &self.sides {
            let settings = DiffSettings::neutral(config.clone());
            (settings.apply(with_plan(sides.clone()), false), settings, None)
        } else if let Some(base) = &self.base {
            if options.stdin.is_some() {
                let error = Error::input("--base cannot give standard input as it was at another revision");
                return Err(error.help("pass the command that prints it as --render"));
            }
            let export = Export::of_merge_base(base, options.paths.first().map_or(Path::new("."), |path| path)).await?;
            let settings = DiffSettings::for_export(config.clone(), config_file, &flags, &export);
            let mut settings = settings.map_err(|error| export.blame(error))?;
            // Otherwise a change could choose its rules by the commit that it starts from.
            if export.revision() != base {
                let tip = Export::new(base, export.working_tree()).await?;
                let at_tip = DiffSettings::for_export(config.clone(), config_file, &flags, &tip);
                settings.take_rules_from(at_tip.map_err(|error| tip.blame(error))?);
            }
            let mut options = match &self.default_paths {
                Some(default) => settings.manifests(default).map(with_paths),
                None => Pair::from_fn(|_| options.clone()),
            };
            options.after.ignored = export.ignored().await?;
            options.before.ignored.clone_from(&options.after.ignored);
            let mut options = settings.apply(with_plan(options), true);
            options.before = export.options(&options.before).await?;
            (options, settings, Some(Rc::new(export)))
        } else {
            let paths = Self::two_paths(&options.paths)?;
            let settings = DiffSettings::for_inputs(config.clone(), config_file, &flags, paths)?;
            let options = paths.map(|path| {
                let stdin = if path == Path::new("-") { options.stdin.clone() } else { None };
                Options { stdin, ..with_paths(vec![path.into()]) }
            });
            (settings.apply(options, false), settings, None)
        };
        let input = |options: Options, config: &Config| Input {
            // The releases are those that a cluster runs, whatever gatelab.yaml says.
            named: if options.live.is_some() { flags.clone() } else { (self.named)(config) },
            options,
            needs_one_cluster: self.needs_one_cluster,
        };
        let inputs = Pair::new(input(options.before, &settings.earlier), input(options.after, &settings.later));
        Ok(Revisions { inputs, settings, flags, export, drops_ingresses: self.drops_ingresses })
    }

    pub fn two_paths(paths: &[PathBuf]) -> Result<Pair<&Path>> {
        if let [before, after] = paths {
            return Ok(Pair::new(before, after));
        }
        let error = Error::input(format!("diff compares two inputs, and got {}", paths.len()));
        Err(error.help("run `gatelab diff BEFORE AFTER`, or `gatelab diff --base REVISION .`"))
    }
}

impl Revisions {
    /// The settings that the command runs with.
    pub fn config(&self) -> Config {
        self.settings.effective()
    }

    /// An error in the earlier revision, with its files named as git names them.
    fn blame(&self, error: Error) -> Error {
        match &self.export {
            Some(export) => export.blame(error),
            None => error,
        }
    }

    fn earlier_file(&self) -> EarlierFile {
        let export = self.export.clone();
        Rc::new(move |name| export.as_ref().map_or(name.into(), |export| export.file(name)))
    }
}

impl Project<'_> {
    /// As `load`, for two revisions. There is a change for each cluster that either has.
    pub async fn load_changes(&self, revisions: &Revisions, log: Option<&RequestLog>) -> Result<Vec<Change>> {
        let read = async |input: &Input| if input.is_empty() { Ok(Vec::new()) } else { self.read(input).await };
        let after = read(&revisions.inputs.after).await?;
        let before = read(&revisions.inputs.before).await.map_err(|error| revisions.blame(error))?;
        unchecked::refuse_new_unparsed(Pair::new(&before, &after))?;
        // Edits to gatelab.yaml are reported once, with the first cluster.
        let mut edited_settings = revisions.settings.edits(&*revisions.earlier_file());
        let mut changes = Vec::new();
        for clusters in pair_by_name(Pair { before, after }) {
            let borrows_stack = revisions.settings.borrows_stack;
            let by_flags = Pinned::new(self.catalog, &revisions.flags, &clusters.before.pins);
            let mut change = self.change(revisions, clusters).await?;
            change.untested.append(&mut edited_settings);
            if borrows_stack && self.is_other_stack(&change.plan, by_flags) {
                change.untested.push(revisions.settings.borrowed_stack(!change.is_empty()));
            }
            if let Some(log) = log {
                change.read_requests(log)?;
            }
            changes.push(change);
        }
        // A cluster that has only Ingresses is read for their sake, and is of no interest while they stay as they are.
        let matters = |change: &Change| {
            change.manifests.iter().any(|it| !it.objects.is_empty() || it.unread.routes > 0 || it.ingresses.is_empty())
                || !change.untested.is_empty()
                || ingress::are_edited(change.revisions())
        };
        if changes.iter().any(matters) {
            changes.retain(matters);
        }
        Ok(changes)
    }

    async fn change(&self, revisions: &Revisions, mut clusters: Pair<Cluster>) -> Result<Change> {
        if revisions.drops_ingresses {
            clusters.after.manifests.ingresses.retain(|it| !ingress::is_ingress(&it.value));
            clusters.after.manifests.unchecked.retain(|it| it.object.as_ref().is_none_or(|it| it.kind != "Ingress"));
        }
        let mut untested = unseen::changed_assumptions(clusters.as_ref());
        if revisions.inputs.before.options.live.is_some() {
            untested.extend(live::take_incomparable(&mut clusters));
        }
        // A first installation is no upgrade from the default release.
        if clusters.before.manifests.objects.is_empty() {
            clusters.before.pins.absorb(clusters.after.pins.clone());
        }
        let earlier = self.pin_and_plan(&mut clusters.before, &revisions.inputs.before.named).await;
        let (earlier, plan) = earlier.map_err(|error| revisions.blame(error))?;
        let (mut later, later_plan) = self.pin_and_plan(&mut clusters.after, &revisions.inputs.after.named).await?;
        later.facts.extend(revisions.export.as_ref().and_then(|export| export.origin.clone()));
        let plan = plan.for_cluster(&clusters.after.name);
        // Kubernetes cannot be upgraded in a sandbox.
        let later_stack = Stack { kubernetes: plan.stack.kubernetes.clone(), ..later_plan.stack };
        let mut stacks = Pair::new(plan.stack.clone(), later_stack);
        // Both revisions get what either needs on the earlier release, so a default that a new release flips is seen.
        let is_silent = Pair::from_fn(|side| leaves_settings_open(&clusters[side], &revisions.inputs[side].named));
        let silent = [Side::After, Side::Before].into_iter().filter(|side| is_silent[*side]);
        let needs: Vec<_> = silent.flat_map(|side| clusters[side].manifests.needed_settings(&plan.stack)).collect();
        for side in Side::BOTH {
            if is_silent[side] {
                clusters[side].manifests.assume_settings(&needs);
            }
            clusters[side].manifests.configure(&mut stacks[side]);
        }

        let earlier_file = revisions.earlier_file();
        untested.extend(unseen::held_objects(clusters.as_ref(), &*earlier_file));
        if stacks.before.id() == stacks.after.id() {
            untested.extend(unseen::overridden_pins(clusters.as_ref()));
        }
        let directories = revisions.inputs.as_ref().map(|input| input.options.directory.as_path());
        untested.extend(unseen::no_longer_read(clusters.as_ref(), directories));
        untested.extend(unseen::moved_branch(clusters.as_ref()));
        let options = revisions.inputs.as_ref().map(|input| &input.options);
        let trees = Trees { options, export: revisions.export.as_deref(), earlier_file: &*earlier_file };
        untested.extend(unchecked::edits(&clusters.before.manifests, &mut clusters.after.manifests, &trees));
        let stack_move = stack_move(stacks.as_ref(), clusters.as_ref(), &revisions.settings.later);
        clusters.after.manifests.age_like(&clusters.before.manifests);
        Ok(Change {
            manifests: clusters.map(|cluster| cluster.manifests.into()),
            pinned: Pair::new(earlier, later),
            stacks,
            stack_move,
            plan,
            untested,
            requests: None,
            ingress_requests: Tally::default(),
            earlier_file,
        })
    }

    /// Whether a new sandbox runs another stack than it would have without a gatelab.yaml.
    fn is_other_stack(&self, plan: &Plan, without_file: Result<Pinned>) -> bool {
        let without_file = without_file.and_then(|pinned| resolve(self.catalog, &pinned.request));
        matches!(plan.place, SandboxTarget::New { .. }) && without_file.ok().as_ref() != Some(&plan.stack)
    }
}

/// Two clusters that are alone are a pair whatever they are called. One that only one revision has is empty in the other.
fn pair_by_name(mut clusters: Pair<Vec<Cluster>>) -> Vec<Pair<Cluster>> {
    let are_alone = clusters.iter().all(|side| side.len() <= 1);
    // A chart that gains or loses its first environment still has its defaults.
    for side in Side::BOTH {
        let has_defaults = clusters[side.other()].iter().any(|cluster| cluster.name == DEFAULTS);
        if let [only] = &mut clusters[side][..]
            && only.name.is_empty()
            && has_defaults
        {
            only.name = DEFAULTS.into();
        }
    }
    let mut pairs = IndexMap::<String, Pair<Option<Cluster>>>::new();
    for side in [Side::After, Side::Before] {
        for cluster in std::mem::take(&mut clusters[side]) {
            let name = if are_alone { String::new() } else { cluster.name.clone() };
            pairs.entry(name).or_default()[side] = Some(cluster);
        }
    }
    let complete = |pair: Pair<Option<Cluster>>| {
        let (name, pins) =
            pair.iter().flatten().map(|it| (it.name.clone(), it.pins.clone())).next().unwrap_or_default();
        pair.map(|cluster| cluster.unwrap_or_else(|| Cluster::empty(&name, &pins)))
    };
    pairs.into_values().map(complete).collect()
}

/// How the stack differs between the revisions, and the line that says so.
fn stack_move(stacks: Pair<&Stack>, clusters: Pair<&Cluster>, config: &Config) -> Option<StackMove> {
    let pins = &clusters.after.pins;
    let named = |key: &str| config.source.1.contains(key).then(|| config.locate(key));
    let pinned = |pin: &Option<Pin>| pin.as_ref().map(|pin| pin.at.clone());
    let parts: [(&str, Pair<String>, Option<Location>); 3] = [
        (
            "Envoy Gateway",
            stacks.map(|stack| stack.envoy_gateway.version.to_string()),
            named("envoy-gateway").or(pinned(&pins.envoy_gateway)),
        ),
        (
            "Gateway API",
            stacks.map(|stack| stack.gateway_api.to_string()),
            named("gateway-api").or(pinned(&pins.gateway_api)),
        ),
        (
            "the channel",
            stacks.map(|stack| stack.channel.to_string()),
            named("channel").or(pins.channel.clone().map(|(_, at)| at)),
        ),
    ];
    let moved: Vec<_> = parts.into_iter().filter(|(_, values, _)| values.differs()).collect();
    if !moved.is_empty() {
        let mut words =
            moved.iter().map(|(name, Pair { before, after }, _)| format!("{name} moves from {before} to {after}"));
        return Some(StackMove { description: words.join(", and "), at: moved.into_iter().find_map(|(.., at)| at) });
    }
    if stacks.before.controller_config == stacks.after.controller_config {
        return None;
    }
    let settings = clusters.after.manifests.settings.as_ref().or(clusters.before.manifests.settings.as_ref());
    let at = settings.map(|settings| settings.origin.locate(&settings.field));
    Some(StackMove { description: "the controller's settings change".into(), at })
}
