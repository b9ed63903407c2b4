//! Puts users' manifests on a sandbox, and sees what the stack makes of them.

mod deploy;
mod diagnose;
mod observe;
mod sweep;
mod traffic;
mod validate;

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde_json::Value;

use crate::backend::KeyPair;
use crate::finding::Finding;
use crate::k8s::ObjectRef;
use crate::k8s::condition::Condition;
use crate::message::{Request, Tls};
use crate::outcome::{Outcome, ProbeResult, Probed, Recorder};
use crate::prepare::Setup;
use crate::probes::{Answer, Probe};
use crate::sandbox::proxies::Proxy;
pub use deploy::deploy;
pub use observe::observe;
pub use sweep::sweep;
pub use validate::validate;

/// How many requests are under way at once, to the API server or to proxies.
const AT_ONCE: usize = 8;

pub struct Deployed<'a> {
    pub setup: Setup<'a>,
    /// Whether the API server took each of `setup.objects`.
    pub created: Vec<bool>,
    /// Stand-ins included.
    pub gateways: Vec<ObjectRef>,
    pub probes: Vec<Probe>,
    unprobed: Vec<Finding>,
    matches: usize,
    /// Why the API server refused stand-ins and adapted objects.
    refusals: Vec<Finding>,
    /// What it said of the originals as they were created, which spares the first look from asking again.
    first_verdicts: Mutex<Option<Vec<Finding>>>,
    authority: String,
    client: KeyPair,
}

impl Deployed<'_> {
    pub fn request(&self, probe: &Probe) -> Request {
        let tls = |_| Tls {
            ca: self.authority.clone(),
            client: probe.client_certificate.then(|| self.client.clone()),
            ..Tls::default()
        };
        Request { tls: probe.request.tls.as_ref().map(tls), ..probe.request.clone() }
    }
}

pub struct Stored {
    /// Without `managedFields` and `status`.
    pub value: Value,
    pub conditions: Vec<Condition>,
}

/// One look at the manifests in a sandbox.
#[derive(Default)]
pub struct Survey {
    /// By `Manifest::id`. An object that cannot be read is absent.
    pub objects: BTreeMap<ObjectRef, Stored>,
    /// One for each of `Deployed::probes`.
    pub answers: Vec<Option<Answer>>,
    pub findings: Vec<Finding>,
    /// By Gateway.
    pub proxies: BTreeMap<ObjectRef, Proxy>,
    pub probed: Probed,
    /// Whether there was anything to pass.
    checked: bool,
}

impl Survey {
    /// Puts all but the findings in the current run.
    pub fn record(&self, deployed: &Deployed<'_>, recorder: &Recorder) {
        let row = |(probe, answer): (&Probe, &Option<Answer>)| ProbeResult {
            object: probe.route.to_string(),
            field: probe.field.clone(),
            gateway: probe.gateway.to_string(),
            request: probe.to_string(),
            answer: answer.as_ref().map_or_else(|| "not sent".into(), Answer::to_string),
            backend: answer.as_ref().and_then(Answer::backend),
            ..ProbeResult::default()
        };
        recorder.update(|run| {
            run.probes = deployed.probes.iter().zip(&self.answers).map(row).collect();
            run.probed = Some(self.probed);
            run.validated = Some(deployed.setup.manifests.objects.len());
            if self.checked {
                run.outcome = run.outcome.max(Outcome::Pass);
            }
        });
    }
}
