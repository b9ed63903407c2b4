//! Judges the answer to one request.

use std::sync::Arc;

use indexmap::IndexMap;

use super::Split;
use crate::message::{Certificate, Echo, Failure, Headers, Reply};
use crate::outcome::Mismatch;
use crate::scenario::format::{Received, Took};
use crate::scenario::matcher::{Matcher, mismatch, shown};
use crate::scenario::materials::Materials;
use crate::scenario::model::{BackendRef, Holder};
use crate::scenario::request::RequestStep;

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
    /// All of the scenario's, to name the one that answered.
    pub(in crate::scenario) backends: Arc<[BackendRef]>,
}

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
        (copies.min(sent) != expected).then(|| mismatch(key, words(expected), words(copies)))
    }
}

impl Expect {
    /// The key of the backend that sent `echo`, or else its namespace and Service, which can equal no key.
    pub(super) fn backend_name(&self, echo: &Echo) -> String {
        let known =
            self.backends.iter().find(|known| known.service == echo.service && known.namespace == echo.namespace);
        known.map_or_else(|| format!("{}/{}", echo.namespace, echo.service), |known| known.name.clone())
    }

    /// An answer in a few words.
    pub fn summary(&self, reply: &Reply) -> String {
        let status = reply.grpc_code.clone().or(reply.status.map(|status| status.to_string()));
        let from = reply.echo.as_ref().map_or("no backend".into(), |echo| self.backend_name(echo));
        format!("{} from {from}", status.as_deref().unwrap_or("an answer"))
    }
}

impl RequestStep {
    pub fn judge(&self, answer: &Result<Reply, Failure>, materials: &Materials) -> Vec<Mismatch> {
        let expect = &self.expect;
        match answer {
            Err(Failure::Refused(_)) if expect.refused => Vec::new(),
            Err(failure) if expect.refused => vec![mismatch("refused", "a refusal", failure)],
            Ok(reply) if expect.refused => vec![mismatch("refused", "a refusal", expect.summary(reply))],
            Err(failure) => vec![mismatch("answer", "an answer", failure)],
            Ok(reply) => self.judge_reply(reply, materials),
        }
    }

    fn judge_reply(&self, reply: &Reply, materials: &Materials) -> Vec<Mismatch> {
        let expect = &self.expect;
        let status = reply.status.map(|status| status.to_string());
        let backend = reply.echo.as_ref().map(|echo| expect.backend_name(echo));
        let mut found = fields([
            ("status", &expect.status, status.as_deref()),
            ("code", &expect.code, reply.grpc_code.as_deref()),
            ("message", &expect.message, reply.grpc_message.as_deref()),
            ("body", &expect.body, Some(&reply.body)),
        ]);
        if let Some(wanted) = expect.backend.as_ref().filter(|wanted| !wanted.holds(backend.as_deref())) {
            found.push(mismatch("backend", wanted, backend.clone().unwrap_or_else(|| expect.summary(reply))));
        }
        found.extend(headers("headers", &expect.headers, &reply.headers));
        match (&expect.received, &reply.echo) {
            (Some(wanted), Some(echo)) => found.extend(self.judge_received(wanted, echo)),
            (Some(_), None) => found.push(mismatch("received", "a request at a backend", expect.summary(reply))),
            (None, _) => {}
        }
        // The request itself is in the log of the backend that answers it, and would pass for a copy.
        if let Some(mirror) =
            expect.mirrors.iter().find(|mirror| mirror.wanted && Some(&mirror.backend.name) == backend.as_ref())
        {
            found.push(mismatch(
                "mirroredTo",
                format!("a copy at {}", mirror.backend.name),
                "it answered the request itself",
            ));
        }
        if let Some(echo) =
            reply.echo.as_ref().filter(|echo| self.respond.failures().is_some() && !echo.path.starts_with("/retry/"))
        {
            found.push(mismatch(
                "respond",
                "a path under /retry/, where backends can fail",
                shown(self.as_written(&echo.path)),
            ));
        }
        found.extend(
            expect
                .certificate_from
                .as_ref()
                .and_then(|holder| certificate(holder, reply.certificate.as_ref(), materials)),
        );
        found.extend(expect.took.and_then(|took| took.judge(reply.took)));
        found
    }

    fn judge_received(&self, wanted: &Received, echo: &Echo) -> Vec<Mismatch> {
        let mut found = fields([
            ("received.method", &wanted.method, Some(&echo.method)),
            ("received.path", &wanted.path, Some(self.as_written(&echo.path))),
            ("received.host", &wanted.host, Some(&echo.host)),
            ("received.protocol", &wanted.protocol, Some(&echo.protocol)),
            ("received.sni", &wanted.sni, echo.sni.as_deref().filter(|name| !name.is_empty())),
        ]);
        found.extend(headers("received.headers", &wanted.headers, &echo.headers));
        found
    }
}

fn fields<const N: usize>(all: [(&str, &Option<Matcher>, Option<&str>); N]) -> Vec<Mismatch> {
    all.into_iter().filter_map(|(key, wanted, actual)| wanted.as_ref()?.judge(key, actual)).collect()
}

/// Several lines of a header count as one value, joined by a comma with or without a space.
fn headers(key: &str, wanted: &IndexMap<String, Matcher>, actual: &Headers) -> Vec<Mismatch> {
    let judge = |(name, matcher): (&String, &Matcher)| {
        let found = matcher.judge(&format!("{key}.{name}"), actual.get(name).as_deref())?;
        let lines = actual.all(name);
        (lines.len() < 2 || !matcher.holds(Some(&lines.join(", ")))).then_some(found)
    };
    wanted.iter().filter_map(judge).collect()
}

fn certificate(wanted: &Holder, shown: Option<&Certificate>, materials: &Materials) -> Option<Mismatch> {
    let actual = match shown {
        None => "no certificate".into(),
        Some(shown) => match materials.pairs.iter().find(|(_, pair)| shown.is(pair)) {
            Some((holder, _)) if holder == wanted => return None,
            Some((holder, _)) => holder.name().into(),
            None => format!("another certificate, for {}", shown.names.join(", ")),
        },
    };
    Some(mismatch("certificateFrom", wanted.name(), actual))
}

impl Took {
    fn judge(self, took: std::time::Duration) -> Option<Mismatch> {
        let actual = format!("{took:.2?}");
        match (self.min, self.max) {
            (Some(min), _) if took < min.0 => Some(mismatch("took", format!("at least {:?}", min.0), actual)),
            (_, Some(max)) if took > max.0 => Some(mismatch("took", format!("at most {:?}", max.0), actual)),
            _ => None,
        }
    }
}
