//! Sends the derived requests, and says where an answer is not what its route asks for.

use std::collections::HashSet;
use std::time::Duration;

use futures::{StreamExt, stream};

use super::{AT_ONCE, Deployed, Survey};
use crate::finding::{Code, Finding, Severity};
use crate::probes::{Answer, Probe, Status, Verdict};
use crate::sandbox::proxies::Proxy;
use crate::traffic::Connection;

/// An answer that nothing explains is asked for again after each of these, in case a connection was merely slow.
const SECOND_CHANCES: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(2)];

/// `faulty` names the objects that an error has been found in already.
pub(super) async fn probe(deployed: &Deployed<'_>, faulty: &HashSet<String>, survey: &mut Survey) {
    let explained = |probe: &Probe| probe.depends_on.iter().any(|object| faulty.contains(object));
    let mut answers = vec![Answer::from(Status::NoProxy); deployed.probes.len()];
    let mut pauses = SECOND_CHANCES.into_iter();
    let mut pending: Vec<usize> = (0..answers.len()).collect();
    loop {
        let asks: Vec<_> = pending
            .iter()
            .map(|&index| &deployed.probes[index])
            .map(|probe| ask(deployed, probe, survey.proxies.get(&probe.gateway)))
            .collect();
        let got: Vec<Answer> = stream::iter(asks).buffered(AT_ONCE).collect().await;
        pending.iter().zip(got).for_each(|(&index, answer)| answers[index] = answer);
        pending.retain(|&index| {
            let (probe, answer) = (&deployed.probes[index], &answers[index]);
            probe.judge(answer) == Verdict::Unexpected && (!explained(probe) || *answer == Status::Broken.into())
        });
        match pauses.next().filter(|_| !pending.is_empty()) {
            Some(pause) => tokio::time::sleep(pause).await,
            None => break,
        }
    }

    survey.findings.extend(deployed.unprobed.iter().cloned());
    let (mut probed, mut said) = (HashSet::new(), HashSet::new());
    for (probe, answer) in deployed.probes.iter().zip(&answers) {
        let verdict = probe.judge(answer);
        if verdict != Verdict::Elsewhere && answer.seen.iter().any(|seen| seen.status != Status::NoProxy) {
            probed.insert((&probe.route, &probe.field));
        }
        let finding = finding(probe, answer, verdict, explained(probe));
        if let Some(finding) = finding.filter(|finding| said.insert((&probe.route, &probe.field, finding.severity))) {
            survey.findings.push(deployed.setup.manifests.blame(finding, &probe.route, &probe.field));
        }
    }
    survey.probed.matches = probed.len();
    survey.answers = answers.into_iter().map(Some).collect();
}

async fn ask(deployed: &Deployed<'_>, probe: &Probe, proxy: Option<&Proxy>) -> Answer {
    let Some(proxy) = proxy else { return Status::NoProxy.into() };
    let request = deployed.request(probe);
    let mut answer = Answer::default();
    answer.seen.insert(
        probe.see(&proxy.confirm(&request, async { proxy.open(&request).await?.send(&request).await }.await).await),
    );
    let mut connection: Option<Connection> = None;
    for samples in 1.. {
        if !probe.wants_more(&answer, samples) {
            break;
        }
        // The gateway may close a connection that has been used, and that is no answer of the route's.
        let mut reused = connection.take().filter(Connection::is_open);
        let reply = match &mut reused {
            Some(open) => open.send(&request).await.ok().map(Ok),
            None => None,
        };
        let reply = match reply {
            Some(reply) => {
                connection = reused;
                reply
            }
            None => async { connection.insert(proxy.open(&request).await?).send(&request).await }.await,
        };
        answer.seen.insert(probe.see(&reply));
    }
    answer
}

fn finding(probe: &Probe, answer: &Answer, verdict: Verdict, explained: bool) -> Option<Finding> {
    let backends = Vec::from_iter(probe.target_names()).join(", ");
    let unprobed = |message: String, remedy: &str| Some(Finding::new(Code::NotProbed, message, remedy));
    match verdict {
        Verdict::AsAsked => None,
        Verdict::Intercepted(_) if probe.followed => None,
        Verdict::Intercepted(policy) => {
            let behind =
                if backends.is_empty() { "what the rule does".into() } else { format!("the backend {backends}") };
            let message =
                format!("{policy} answered {} with {}, so {behind} was not probed", probe.request, answer.status());
            unprobed(message, "check the manifests once more without that policy")
        }
        Verdict::Anonymous => {
            let message = format!(
                "{} was answered {answer}, but an echo server does not name itself to that request, so the backend {backends} is unconfirmed",
                probe.request
            );
            unprobed(message, "nothing to change")
        }
        Verdict::Unreached(names) => unprobed(
            format!("no request for {} reached the backend {}", probe.request, names.join(", ")),
            "check its weight and the load balancer's settings",
        ),
        Verdict::Elsewhere => {
            let message =
                format!("{probe} reached {}, which is not this rule's backend", answer.backend().unwrap_or_default());
            let finding = unprobed(message, "look for another match that takes precedence over this one")?;
            Some(Finding { severity: if explained { Severity::Note } else { Severity::Warning }, ..finding })
        }
        Verdict::Unexpected if explained => None,
        Verdict::Unexpected => {
            let due =
                if backends.is_empty() { "the rule's own answer".into() } else { format!("the backend {backends}") };
            let message = format!("{probe} got \"{answer}\" where {due} was due, and no condition says why");
            let remedy = "run again with --keep, and read the proxy's log with `gatelab logs`";
            Some(Finding::new(Code::UnexpectedAnswer, message, remedy))
        }
    }
}
