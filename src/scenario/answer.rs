//! Judges the answer to one request.

use indexmap::IndexMap;

use super::declared::{Holder, Materials};
use super::format::{Received, Took};
use super::matcher::{Matcher, shown};
use super::request::RequestStep;
use crate::model::message::{Certificate, Echo, Failure, Headers, Reply};
use crate::model::outcome::Mismatch;

impl RequestStep {
    pub fn judge(&self, answer: &Result<Reply, Failure>, materials: &Materials) -> Vec<Mismatch> {
        let expect = &self.expect;
        match answer {
            Err(Failure::Refused(_)) if expect.refused => Vec::new(),
            Err(failure) if expect.refused => vec![Mismatch::new("refused", "a refusal", failure)],
            Ok(reply) if expect.refused => vec![Mismatch::new("refused", "a refusal", expect.summary(reply))],
            Err(failure) => vec![Mismatch::new("answer", "an answer", failure)],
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
            ("tlsVersion", &expect.tls_version, reply.tls_version.map(|version| version.to_string()).as_deref()),
            ("alpn", &expect.alpn, reply.alpn.as_deref()),
        ]);
        if let Some(wanted) = &expect.backend
            && !wanted.holds(backend.as_deref())
        {
            found.push(Mismatch::new("backend", wanted, backend.clone().unwrap_or_else(|| expect.summary(reply))));
        }
        found.extend(headers("headers", &expect.headers, &reply.headers));
        match (&expect.received, &reply.echo) {
            (Some(wanted), Some(echo)) => found.extend(self.judge_received(wanted, echo)),
            (Some(_), None) => found.push(Mismatch::new("received", "a request at a backend", expect.summary(reply))),
            (None, _) => {}
        }
        // The backend that answers logs the original request, which would be mistaken for a mirrored copy.
        if let Some(backend) = &backend
            && expect.mirrors.iter().any(|mirror| mirror.wanted && mirror.backend.name == *backend)
        {
            found.push(Mismatch::new("mirroredTo", format!("a copy at {backend}"), "it answered the request itself"));
        }
        if let Some(echo) = &reply.echo
            && self.respond.failures().is_some()
            && !echo.path.starts_with("/retry/")
        {
            let path = shown(self.as_written(&echo.path));
            found.push(Mismatch::new("respond", "a path under /retry/, where backends can fail", path));
        }
        if let Some(holder) = &expect.certificate_from {
            found.extend(certificate(holder, reply.certificate.as_ref(), materials));
        }
        if let Some(took) = expect.took {
            found.extend(took.judge(reply.took));
        }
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
    let mut found = Vec::new();
    for (name, matcher) in wanted {
        let lines = actual.all(name);
        let matches_with_spaces = lines.len() > 1 && matcher.holds(Some(&lines.join(", ")));
        if !matches_with_spaces {
            found.extend(matcher.judge(&format!("{key}.{name}"), actual.get(name).as_deref()));
        }
    }
    found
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
    Some(Mismatch::new("certificateFrom", wanted.name(), actual))
}

impl Took {
    fn judge(self, took: std::time::Duration) -> Option<Mismatch> {
        let actual = format!("{took:.2?}");
        match (self.min, self.max) {
            (Some(min), _) if took < min.0 => Some(Mismatch::new("took", format!("at least {:?}", min.0), actual)),
            (_, Some(max)) if took > max.0 => Some(Mismatch::new("took", format!("at most {:?}", max.0), actual)),
            _ => None,
        }
    }
}
