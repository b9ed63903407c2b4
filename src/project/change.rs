//! What a change does to one cluster: its two revisions, ready to be compared.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use super::Pinned;
use super::stack::assumed_settings;
use crate::analysis::envoy_gateway::adapt::SandboxSettings;
use crate::analysis::ingress::Tally;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::Replay;
use crate::analysis::routing::Router;
use crate::analysis::snapshot::diff::StackMove;
use crate::model::error::{Context, Result};
use crate::model::finding::Finding;
use crate::model::k8s::reference::{is_listener_set, key_of};
use crate::model::k8s::{Manifests, ObjectKey};
use crate::model::pair::Pair;
use crate::model::paths;
use crate::model::stack::Stack;
use crate::sandbox::Plan;

pub struct Change {
    pub manifests: Pair<Arc<Manifests>>,
    pub pinned: Pair<Pinned>,
    /// Each with the controller settings of its revision's manifests.
    pub stacks: Pair<Stack>,
    /// `None` if the two stacks are the same.
    pub stack_move: Option<StackMove>,
    /// The sandbox starts on the earlier revision's stack.
    pub plan: Plan,
    /// The changes that no request can show, such as a release that cannot be rehearsed or an edit to `allow`.
    pub untested: Vec<Finding>,
    /// The requests of `--requests`.
    pub requests: Option<Replay>,
    /// How many of them each path of an Ingress took.
    pub ingress_requests: Tally,
    pub earlier_file: EarlierFile,
}

/// Says how a file of the earlier revision is shown, such as `main:apps/shop.yaml`.
pub type EarlierFile = Rc<dyn Fn(&str) -> String>;

impl Change {
    pub fn revisions(&self) -> Pair<&Manifests> {
        self.manifests.as_ref().map(AsRef::as_ref)
    }

    /// The two revisions as a sandbox would probably get them, for what has to be known before one starts.
    pub fn prepare_without_sandbox(&self) -> Pair<Desired> {
        self.prepare(&assumed_settings(&self.stacks.before))
    }

    /// Whether both revisions render to the same objects, on the same stack.
    pub fn is_empty(&self) -> bool {
        // The controller's settings are part of the stack.
        let documents = |manifests: &Arc<Manifests>| {
            manifests.documents().map(|(value, _)| value).filter(|value| value["kind"] != "EnvoyGateway").collect()
        };
        self.stack_move.is_none() && !self.manifests.as_ref().map::<HashSet<Value>>(documents).differs()
    }

    /// Whether it is an upgrade, and not only a change of the controller's settings.
    pub fn moves_release(&self) -> bool {
        self.stack_move.is_some() && self.stacks.as_ref().map(Stack::id).differs()
    }

    /// Whether a policy of either revision goes by clients' addresses.
    pub fn names_addresses(&self) -> bool {
        self.manifests.iter().any(|manifests| manifests.names_addresses())
    }

    /// A Gateway or Service that the change deletes gets no stand-in, unless it may have gone where gatelab cannot read.
    pub fn prepare(&self, settings: &SandboxSettings) -> Pair<Desired> {
        let Pair { before, after } = self.manifests.clone();
        let mut deleted = HashSet::new();
        if after.unread.sources <= before.unread.sources {
            let keys = before.objects.iter().chain(before.support.values()).map(|manifest| key_of(&manifest.value));
            let could_be_stood_in =
                |key: &ObjectKey| ["Gateway", "Service"].contains(&key.kind.as_str()) || is_listener_set(&key.kind);
            deleted.extend(keys.filter(|key| could_be_stood_in(key) && after.get(key).is_none()));
        }
        Pair::new(Desired::new(before, Some(settings)), Desired::without(after, Some(settings), deleted))
    }

    /// It needs no sandbox, so a bad log is refused before any starts.
    pub(super) fn read_requests(&mut self, log: &RequestLog) -> Result<()> {
        let desired = self.prepare_without_sandbox();
        let routers = desired.as_ref().map(|desired| Router::new(desired.topology()));
        (&log.file).rewind().or_environment("cannot read the log again")?;
        let (tally, replay) = Tally::count(self.revisions(), &routers.after, |complete| {
            Replay::read(&log.name, BufReader::new(&log.file), routers.as_ref(), complete)
        });
        let replay = replay?;
        self.ingress_requests = tally;
        self.untested.extend(replay.warning(&log.name));
        self.requests = Some(replay);
        Ok(())
    }
}

/// The file of `--requests`, which is read once for each cluster.
pub struct RequestLog {
    name: String,
    file: File,
}

impl RequestLog {
    /// A pipe, or `-` for standard input, is copied to a temporary file.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let doing = format!("cannot read {name}");
        paths::refuse_outward_links(path)?;
        if path.is_file() {
            return Ok(Self { name, file: File::open(path).or_input(doing)? });
        }
        let mut pipe: Box<dyn Read> =
            if name == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(path).or_input(&doing)?) };
        let mut file = tempfile::tempfile().or_environment("cannot make a temporary file")?;
        std::io::copy(&mut pipe, &mut file).or_input(doing)?;
        Ok(Self { name, file })
    }
}
