//! Names all that a prediction left out: annotations, settings, and paths that could not be understood.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::Value;

use super::annotations::{self, Ingress, PREFIX, is_predicted, is_predicted_entry};
use super::controller::{Controller, named_class};
use super::findings::located;
use super::inputs::{content, is_ingress};
use super::moves::Moves;
use crate::model::finding::{Code, Finding, ObjectName};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{Manifest, ObjectKey, field};
use crate::model::listing::first_few;
use crate::model::pair::{Pair, Side};

/// How the annotations begin that only say what made an object, or which class it is of.
const INERT: [&str; 7] = [
    "kubernetes.io/ingress.class",
    "kubectl.",
    "meta.helm.sh/",
    "helm.sh/",
    "argocd.argoproj.io/",
    "kustomize.toolkit.",
    "gatelab/",
];

/// Parts of the names of the ConfigMap's entries that change no answer.
const INERT_ENTRIES: [&str; 7] =
    ["log", "worker-", "annotation", "strict-validate", "keep-alive", "keepalive", "hash-"];

/// How many names a finding lists.
const NAMED: usize = 8;

/// Whether a setting that gatelab does not know may be what keeps clients out.
fn may_guard(name: &str, value: &Value) -> bool {
    let text = value.as_str().unwrap_or_default();
    let in_name = ["auth", "allow", "whitelist", "deny", "block", "middleware", "modsecurity", "inbound-cidrs"];
    let in_snippet = ["deny ", "allow ", "auth_", "return 4"];
    if name.ends_with("-snippet") && !name.contains("modsecurity") {
        in_snippet.iter().any(|word| text.contains(word))
    } else {
        !name.starts_with(&format!("{PREFIX}auth-"))
            && !name.starts_with("global-auth-")
            && in_name.iter().any(|word| name.contains(word))
            && !name.starts_with("allow-")
    }
}

fn listed<'n>(names: impl Iterator<Item = &'n str>) -> String {
    first_few(names.unique(), NAMED)
}

/// One thing that was not tested, on one Ingress.
struct Gap<'a> {
    side: Side,
    manifest: &'a Manifest,
    field: String,
    name: String,
    may_guard: bool,
}

/// By their reason and, for a controller's annotation, by its name. Each group becomes one finding.
type Gaps<'a> = IndexMap<(&'static str, String), Vec<Gap<'a>>>;

struct Account<'d, 'a> {
    by_key: Pair<HashMap<ObjectKey, &'a Manifest>>,
    moved: HashSet<ObjectKey>,
    differ: &'d HashSet<&'d ObjectKey>,
    gaps: Gaps<'a>,
    /// The objects whose edits need no other word than the differences and the gaps.
    compared: HashSet<ObjectName>,
}

/// Whether all that an edit to an Ingress changes has shown as a difference, or is an annotation that gets a gap.
fn is_accounted_for(revisions: Pair<&Manifest>, differs: bool) -> bool {
    let specs = revisions.map(|it| &it.value["spec"]);
    let predicted =
        revisions.map(|it| annotations::all(it).filter(|(name, _)| is_predicted(name)).collect::<HashSet<_>>());
    let unseen = revisions.map(|it| (&it.value["spec"]["tls"], named_class(it)));
    !unseen.differs() && (differs || !(specs.differs() || predicted.differs()))
}

impl<'a> Moves<'a> {
    /// `differ` are the Ingresses at which some difference was laid.
    pub(super) fn account_for_ingresses(
        &self,
        differ: &HashSet<&ObjectKey>,
        untested: &mut Vec<Finding>,
        earlier_file: &dyn Fn(&str) -> String,
    ) -> Vec<Finding> {
        let by_key = self.manifests.map(|it| it.ingresses.iter().map(|it| (key_of(&it.value), it)).collect());
        let moved = self.moved.iter().map(|it| key_of(&it.value)).collect();
        let mut account = Account { by_key, moved, differ, gaps: Gaps::new(), compared: HashSet::new() };
        let mut notes = Vec::new();
        for side in Side::BOTH {
            for (class, controller) in &self.controllers[side] {
                let involved = self.account_for_class(side, class, &mut account);
                add_doubts(side, controller, &involved, &mut account.gaps);
                let assumed = assumption(class, controller, &involved).into_iter().chain(path_type_note(&involved));
                let assumed = assumed.chain(age_notes(controller, &involved));
                notes.extend(assumed.map(|(it, at)| located(it, side, at, "spec", earlier_file)));
            }
        }
        self.add_shortfalls(&mut account.gaps);
        untested.retain(|finding| finding.object.as_ref().is_none_or(|object| !account.compared.contains(object)));
        let guarding: HashSet<ObjectName> =
            self.manifests.before.ingresses.iter().filter(|it| guards(it)).map(|it| (&it.id).into()).collect();
        for finding in untested {
            finding.is_access_control |= finding.object.as_ref().is_some_and(|object| guarding.contains(object));
        }
        let findings = account.gaps.into_iter().map(|((reason, _), gaps)| finding(reason, &gaps, earlier_file));
        findings.chain(notes.into_iter().unique_by(|it| it.message.clone())).collect()
    }

    /// Returns the Ingresses of the class that the change bears on.
    fn account_for_class(&self, side: Side, class: &str, account: &mut Account<'_, 'a>) -> Vec<Ingress<'a>> {
        let mut involved = Vec::new();
        let mut has_moves = false;
        for &ingress in &self.controllers[side][class].ingresses {
            let manifest = ingress.manifest;
            let key = key_of(&manifest.value);
            let twin = account.by_key[side.other()].get(&key).copied();
            let has_moved = side == Side::Before && account.moved.contains(&key);
            let is_edited = twin.is_some_and(|twin| content(twin) != content(manifest));
            let differs = account.differ.contains(&key);
            if self.out_of_sight.contains(&key) || !(has_moved || is_edited || differs) {
                continue;
            }
            involved.push(ingress);
            has_moves |= has_moved;
            self.add_annotations(side, ingress, twin.filter(|_| !has_moved), has_moved, &mut account.gaps);
            if twin.is_none_or(|twin| is_accounted_for(Pair::new(twin, manifest), differs)) {
                account.compared.insert((&manifest.id).into());
            }
        }
        if has_moves && !self.controllers.after.contains_key(class) {
            let declared =
                account.by_key.before.values().filter(|it| it.id.kind == "IngressClass" && it.id.name == class);
            account.compared.extend(declared.map(|it| (&it.id).into()));
        }
        self.add_settings(side, class, has_moves, &mut account.gaps);
        involved
    }

    /// The annotations that no prediction goes by, unless the Ingress's other revision or the routes have them too.
    fn add_annotations(
        &self,
        side: Side,
        ingress: Ingress<'a>,
        twin: Option<&Manifest>,
        has_moved: bool,
        gaps: &mut Gaps<'a>,
    ) {
        let manifest = ingress.manifest;
        let is_gone = twin.is_none() && !has_moved && side == Side::Before;
        for (name, value) in annotations::all(manifest).filter(|_| !is_gone) {
            let has_it = |other: &Manifest| other.value["metadata"]["annotations"][name] == *value;
            let has_its_name = |other: &Manifest| other.value["metadata"]["annotations"].get(name).is_some();
            let is_of_a_controller = name.contains("ingress.") || name.contains("nginx.") || name.contains("haproxy");
            let is_carried_over =
                || !is_of_a_controller && has_moved && self.manifests.after.objects.iter().any(has_its_name);
            if (ingress.is_nginx && is_predicted(name))
                || INERT.iter().any(|it| name.starts_with(it))
                || twin.is_some_and(has_it)
                || is_carried_over()
            {
                continue;
            }
            let short = name.strip_prefix(PREFIX).unwrap_or(name);
            let group = match () {
                () if !is_of_a_controller => {
                    ("another program reads such annotations, and may need them on a route or a Gateway", "")
                }
                () if short.ends_with("-snippet") => {
                    ("gatelab does not read nginx's configuration, so the predictions leave it out", short)
                }
                () if may_guard(name, value) => ("it may keep clients out, and no prediction goes by it", short),
                () => ("no prediction goes by such annotations", ""),
            };
            let (field, may_guard) =
                (format!("metadata.annotations.{name}"), is_of_a_controller && may_guard(name, value));
            gaps.entry((group.0, group.1.into())).or_default().push(Gap {
                side,
                manifest,
                field,
                name: short.into(),
                may_guard,
            });
        }
    }

    /// The entries of a controller's ConfigMap that no prediction goes by: all for a move, and else those that change.
    fn add_settings(&self, side: Side, class: &str, has_moves: bool, gaps: &mut Gaps<'a>) {
        let Some(manifest) = self.controllers[side][class].settings else { return };
        let other = self.controllers[side.other()]
            .get(class)
            .map(|it| it.settings.map_or(&Value::Null, |it| &it.value["data"]));
        for (name, value) in manifest.value["data"].as_object().into_iter().flatten() {
            let is_edited = other.is_some_and(|other| other[name] != *value);
            if !is_predicted_entry(name)
                && !INERT_ENTRIES.iter().any(|it| name.contains(it))
                && (has_moves || is_edited)
            {
                let gap = Gap {
                    side,
                    manifest,
                    field: field::join("data", name),
                    name: name.clone(),
                    may_guard: may_guard(name, value),
                };
                gaps.entry(("no prediction goes by these settings of ingress-nginx", String::new()))
                    .or_default()
                    .push(gap);
            }
        }
    }

    fn add_shortfalls(&self, gaps: &mut Gaps<'a>) {
        let side_of = |manifest: &Manifest| {
            if self.manifests.before.ingresses.iter().any(|it| std::ptr::eq(it, manifest)) {
                Side::Before
            } else {
                Side::After
            }
        };
        for &(manifest, reason) in &self.trials.shortfalls {
            let gap = Gap {
                side: side_of(manifest),
                manifest,
                field: "spec".into(),
                name: "some requests".into(),
                may_guard: guards(manifest),
            };
            gaps.entry((reason, String::new())).or_default().push(gap);
        }
        let with_authorizer = self
            .trials
            .list
            .iter()
            .filter(|it| it.class.has_authorizer)
            .filter_map(|it| it.class.ingresses.before.as_ref());
        let field = format!("metadata.annotations.{PREFIX}auth-signin");
        for (manifest, _) in with_authorizer.filter(|(it, _)| field::get(&it.value, &field).is_some()) {
            let reason = "Envoy passes on the authorizer's own refusal, so that has to be the redirect to the login";
            let gap = Gap {
                side: Side::Before,
                manifest,
                field: field.clone(),
                name: "auth-signin".into(),
                may_guard: false,
            };
            gaps.entry((reason, String::new())).or_default().push(gap);
        }
    }
}

/// Whether an Ingress has a login or an address list.
fn guards(manifest: &Manifest) -> bool {
    let is_guard = |(name, value): (&String, &Value)| {
        ["auth-url", "auth-type", "auth-tls-secret"].iter().any(|it| name.ends_with(it)) || may_guard(name, value)
    };
    is_ingress(&manifest.value) && annotations::all(manifest).filter(|(name, _)| !name.contains("cors-")).any(is_guard)
}

fn add_doubts<'a>(side: Side, controller: &Controller<'a>, involved: &[Ingress<'a>], gaps: &mut Gaps<'a>) {
    let involved: HashSet<*const Manifest> = involved.iter().map(|it| std::ptr::from_ref(it.manifest)).collect();
    for server in controller.servers.values() {
        for location in server.locations.iter().filter(|it| involved.contains(&std::ptr::from_ref(it.ingress.manifest)))
        {
            let manifest = location.ingress.manifest;
            let is_unspecified = !controller.is_nginx
                && location.written != "/"
                && field::get(&manifest.value, &location.field)
                    .is_some_and(|it| it["pathType"] == "ImplementationSpecific");
            let of_type = is_unspecified
                .then(|| (location.field.clone(), "its pathType is left to the controller, and was taken for Prefix"));
            if let Some((field, reason)) = server.doubt(location).or(of_type) {
                let gap = Gap {
                    side,
                    manifest,
                    field,
                    name: format!("the path {}", location.written),
                    may_guard: guards(manifest),
                };
                gaps.entry((reason, String::new())).or_default().push(gap);
            }
        }
    }
}

/// The note on what a controller was taken to be, with the Ingress to point at.
fn assumption<'a>(
    class: &str,
    controller: &Controller<'a>,
    involved: &[Ingress<'a>],
) -> Option<(Finding, &'a Manifest)> {
    let subject = if class.is_empty() {
        "the Ingresses with no class".into()
    } else {
        format!("the Ingresses of the class {class}")
    };
    let (message, remedy) = match (controller.is_nginx, controller.is_guessed, controller.settings) {
        (false, ..) => (
            "were predicted from the Ingress specification alone",
            "if ingress-nginx serves them, add its IngressClass to the input",
        ),
        (true, true, None) => (
            "were taken for ingress-nginx's, with its default settings",
            "add the IngressClass and the controller's ConfigMap to the input",
        ),
        (true, true, Some(_)) => ("were taken for ingress-nginx's", "add the IngressClass to the input"),
        (true, false, None) => {
            ("were predicted with ingress-nginx's default settings", "add the controller's ConfigMap to the input")
        }
        (true, false, Some(_)) => return None,
    };
    Some((Finding::new(Code::Assumed, format!("{subject} {message}"), remedy), involved.first()?.manifest))
}

/// People take `ImplementationSpecific` for a plain prefix.
fn path_type_note<'a>(involved: &[Ingress<'a>]) -> Option<(Finding, &'a Manifest)> {
    let is_meant = |path: &Value| {
        let text = path["path"].as_str().unwrap_or_default();
        path["pathType"] == "ImplementationSpecific"
            && !text.ends_with('/')
            && !text.is_empty()
            && regex::escape(text) == text.replace('-', "\\-")
    };
    let (ingress, path) = involved.iter().filter(|it| it.is_nginx).find_map(|ingress| {
        Some((
            ingress,
            field::values(&ingress.manifest.value, "spec.rules[].http.paths[]").find(|it| is_meant(it))?["path"]
                .as_str()?,
        ))
    })?;
    let message = format!(
        "ImplementationSpecific was taken for Prefix, as ingress-nginx takes it, so {path} does not match {path}-old unless \
         its host has regular expressions"
    );
    Some((Finding::new(Code::Assumed, message, ""), ingress.manifest))
}

/// Of two Ingresses with one path the older is served, and a file does not say which that is.
fn age_notes<'a>(controller: &Controller<'a>, involved: &[Ingress<'a>]) -> Vec<(Finding, &'a Manifest)> {
    let is_involved = |one: Ingress<'a>| involved.iter().any(|it| std::ptr::eq(it.manifest, one.manifest));
    let ties = controller.servers.iter().filter_map(|(host, server)| Some((host, server.tie()?)));
    ties.filter(|(_, (served, lost))| is_involved(served.ingress) || is_involved(lost.ingress))
        .map(|(host, (served, lost))| {
            let (older, newer) = (served.ingress.manifest, lost.ingress.manifest);
            let message = format!(
                "{} was taken to be older than {}, so it is the one that answers {host}{}",
                older.id, newer.id, served.written
            );
            let remedy =
                "check with `kubectl get ingress -A`, or read the Ingresses from the cluster with --kubeconfig";
            (Finding::new(Code::Assumed, message, remedy), older)
        })
        .collect()
}

fn finding(reason: &str, gaps: &[Gap<'_>], earlier_file: &dyn Fn(&str) -> String) -> Finding {
    let Gap { side, manifest, field, .. } = gaps.iter().find(|it| it.may_guard).unwrap_or(&gaps[0]);
    let names = gaps.iter().map(|it| it.name.as_str()).unique().join(", ");
    let objects = gaps.iter().map(|it| it.manifest.id.to_string()).collect_vec();
    let edit = format!("{names} on {}", listed(objects.iter().map(String::as_str)));
    let finding =
        Finding { is_access_control: gaps.iter().any(|it| it.may_guard), ..Finding::untested(edit, reason, "") };
    located(finding, *side, manifest, field, earlier_file)
}
