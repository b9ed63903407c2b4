//! Findings on the form of the user's Secrets, whose stand-ins would otherwise hide it.

use std::collections::HashSet;

use serde_json::Value;

use super::Desired;
use crate::analysis::envoy_gateway::references;
use crate::analysis::envoy_gateway::secrets::{Flaw, Form};
use crate::analysis::routing::topology::{ANY_HOST, Listener};
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::field;
use crate::model::k8s::reference::{Role, key_of};

/// What a flaw means to one reader of the Secret: the severity, the cause and the remedy. A flaw that the stand-in has
/// too is left for the controller and Envoy to judge.
fn meaning(flaw: Flaw, role: Role, holder: &Value) -> Option<(Severity, &'static str, &'static str)> {
    let is_key = role == Role::ApiKeys;
    let in_authorization = field::texts(holder, "spec.apiKeyAuth.extractFrom[].headers[]")
        .any(|name| name.eq_ignore_ascii_case("authorization"));
    Some(match flaw {
        Flaw::NotBase64 => (
            Severity::Warning,
            "is not base64, so the API server would refuse the Secret",
            "encode it, or put it under stringData",
        ),
        Flaw::Placeholder => (
            Severity::Warning,
            "is not in the format that Envoy Gateway needs",
            "make sure that something in the cluster replaces it",
        ),
        Flaw::Malformed => (Severity::Error, "is PEM that cannot be read", "export it again, whole"),
        Flaw::Expired => (Severity::Error, "holds a certificate that has expired", "renew it"),
        Flaw::NotYetValid => {
            (Severity::Error, "holds a certificate that is not valid yet", "check the clock of whatever issued it")
        }
        Flaw::KeyMismatch => (
            Severity::Error,
            "holds a certificate that tls.key does not belong to",
            "store the certificate together with its own key",
        ),
        Flaw::BearerPrefix if is_key && in_authorization => (
            Severity::Warning,
            "begins with \"Bearer \", which Envoy takes off the header before it compares, so the key as stored is refused",
            "store the key alone",
        ),
        Flaw::FinalNewline if is_key || matches!(role, Role::Entry("client-secret" | "client-id")) => (
            Severity::Warning,
            "ends with a line break, which counts as part of it",
            "encode it with `printf %s`, not `echo`",
        ),
        Flaw::Duplicate if is_key => (
            Severity::Error,
            "is the same key as another client's, which the controller refuses",
            "give each client a key of its own",
        ),
        _ => return None,
    })
}

/// Whether a reader looks at an entry.
fn reads(role: Role, entry: &str) -> bool {
    match role {
        Role::Certificate | Role::ClientCertificate => entry.starts_with("tls."),
        Role::Authority => entry == "ca.crt",
        Role::Entry(name) => name == entry,
        _ => true,
    }
}

impl Desired {
    pub(super) fn find_flawed_secrets(&mut self) {
        self.findings.extend(self.flawed_entries());
        self.findings.extend(self.uncovered_hosts());
    }

    fn flawed_entries(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut reported = HashSet::new();
        for holder in self.values() {
            for reference in references(holder).into_iter().filter(|reference| reference.to.is_core("Secret")) {
                let Some(secret) = self.manifests.get(&reference.to) else { continue };
                for (entry, flaw) in Form::of(&secret.value).flaws {
                    if reads(reference.role, &entry)
                        && let Some((severity, cause, remedy)) = meaning(flaw, reference.role, holder)
                        && reported.insert((reference.to.clone(), entry.clone(), cause))
                    {
                        let finding = Finding::new(Code::InvalidSecret, format!("the entry {entry} {cause}"), remedy);
                        findings.push(secret.located(finding.severity(severity), "metadata.name"));
                    }
                }
            }
        }
        findings
    }

    /// The host names that routes serve on a listener and that none of its certificates is for.
    fn uncovered_hosts(&self) -> Vec<Finding> {
        let topology = self.topology();
        let mut findings = Vec::new();
        let mut reported = HashSet::new();
        for attachment in topology.routes.iter().flat_map(|route| topology.attachments(route)) {
            let listener = &topology.listeners[attachment.listener];
            let secrets: Option<Vec<_>> = listener.spec.certificates().map(|key| self.manifests.get(&key)).collect();
            // A Secret that is not in the manifests may cover any name.
            let Some(secrets) = secrets else { continue };
            if secrets.is_empty() || listener.spec.passes_tls_through() {
                continue;
            }
            let forms: Vec<Form> = secrets.iter().map(|secret| Form::of(&secret.value)).collect();
            for host in attachment.hosts {
                let is_uncovered = host != ANY_HOST && forms.iter().all(|form| form.covers(&host) == Some(false));
                if is_uncovered && reported.insert((secrets[0].id.clone(), host.clone())) {
                    findings.push(secrets[0].located(uncovered_host(&host, listener), "metadata.name"));
                }
            }
        }
        findings
    }
}

fn uncovered_host(host: &str, listener: &Listener<'_>) -> Finding {
    let name = listener.spec.name();
    let owner = key_of(listener.owner);
    let message = format!("its certificate is not for {host}, which the listener {name} of {owner} serves with it");
    // Clients may use only some of a wildcard's names.
    let severity = if host.starts_with('*') { Severity::Warning } else { Severity::Error };
    Finding::new(Code::InvalidSecret, message, "issue the certificate with that name too").severity(severity)
}
