//! What a step expects of its answers, and the checks that take many of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;

use super::split::Split;
use crate::model::message::{Echo, Reply};
use crate::model::outcome::Mismatch;
use crate::scenario::declared::{BackendRef, Holder};
use crate::scenario::format::{Received, Took};
use crate::scenario::matcher::Matcher;

/// The `expect` of a step that sends traffic.
///
/// The public fields take more than one answer to judge, so `RequestStep::judge` leaves them to the runner.
pub struct Expect {
    pub split: Option<Split>,
    pub sticky: Option<bool>,
    pub mirrors: Vec<MirrorCheck>,
    pub attempts: Option<Matcher>,
    pub(in crate::scenario) took: Option<Took>,
    pub(in crate::scenario) refused: bool,
    pub(in crate::scenario) status: Option<Matcher>,
    pub(in crate::scenario) code: Option<Matcher>,
    pub(in crate::scenario) message: Option<Matcher>,
    pub(in crate::scenario) headers: IndexMap<String, Matcher>,
    pub(in crate::scenario) body: Option<Matcher>,
    pub(in crate::scenario) backend: Option<Matcher>,
    pub(in crate::scenario) received: Option<Received>,
    pub(in crate::scenario) certificate_from: Option<Holder>,
    pub(in crate::scenario) tls_version: Option<Matcher>,
    pub(in crate::scenario) alpn: Option<Matcher>,
    /// All of the scenario's backends, so that the one that answered can be named.
    pub(in crate::scenario) backends: Arc<[BackendRef]>,
}

/// An entry of `mirroredTo` or `notMirroredTo`.
pub struct MirrorCheck {
    pub backend: BackendRef,
    /// Whether it should get a copy. If not, only a wait can show that none came.
    pub wanted: bool,
}

impl MirrorCheck {
    /// Judges how many `copies` came of the requests that were `sent`.
    pub fn judge(&self, copies: usize, sent: usize) -> Option<Mismatch> {
        let words = |copies: usize| match copies {
            0 => format!("no copy at {}", self.backend.name),
            some if some < sent => format!("a copy of {some} of {sent} requests at {}", self.backend.name),
            _ => format!("a copy at {}", self.backend.name),
        };
        let (key, expected) = if self.wanted { ("mirroredTo", sent) } else { ("notMirroredTo", 0) };
        (copies.min(sent) != expected).then(|| Mismatch::new(key, words(expected), words(copies)))
    }
}

impl Expect {
    /// The scenario's name for the backend that sent `echo`. An unknown backend is named `NAMESPACE/SERVICE`.
    pub fn backend_name(&self, echo: &Echo) -> String {
        let known =
            self.backends.iter().find(|known| known.service == echo.service && known.namespace == echo.namespace);
        known.map_or_else(|| format!("{}/{}", echo.namespace, echo.service), |known| known.name.clone())
    }

    /// Whether the checks need the backend's echo of the request.
    pub(in crate::scenario) fn needs_echo(&self) -> bool {
        self.backend.is_some() || self.received.is_some() || self.split.is_some() || self.sticky.is_some()
    }

    /// An answer in a few words.
    pub fn summary(&self, reply: &Reply) -> String {
        let status = reply.grpc_code.clone().or(reply.status.map(|status| status.to_string()));
        let from = reply.echo.as_ref().map_or("no backend".into(), |echo| self.backend_name(echo));
        format!("{} from {from}", status.as_deref().unwrap_or("an answer"))
    }

    /// How many replies each backend gave. The gateway's own are counted under words such as `500 from no backend`.
    pub fn tally(&self, replies: &[Reply]) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for reply in replies {
            let name = reply.echo.as_ref().map_or_else(|| self.summary(reply), |echo| self.backend_name(echo));
            *counts.entry(name).or_default() += 1;
        }
        counts
    }

    /// Whether the replies all came from one server, or from several if `sticky` is false.
    pub fn judge_sticky(&self, sticky: bool, replies: &[Reply]) -> Option<Mismatch> {
        let expected = if sticky { "one server for every request" } else { "requests spread over several servers" };
        if let Some(reply) = replies.iter().find(|reply| reply.echo.is_none()) {
            return Some(Mismatch::new("sticky", expected, self.summary(reply)));
        }
        let echoes = replies.iter().filter_map(|reply| reply.echo.as_ref());
        let servers: BTreeSet<(&str, &str)> = echoes.map(|echo| (echo.pod.as_str(), echo.namespace.as_str())).collect();
        if replies.len() > 1 && (servers.len() == 1) == sticky {
            return None;
        }
        let pods = servers.iter().map(|(pod, _)| pod).join(", ");
        Some(Mismatch::new("sticky", expected, format!("{} requests went to {pods}", replies.len())))
    }
}
