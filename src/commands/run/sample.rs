//! The checks that take many answers: `split` and `sticky`. The sample is taken once, since sampling until one fits
//! would pass any gateway.

use futures::future::try_join_all;
use serde_json::json;

use super::streak::Attempt;
use super::traffic::new_id;
use crate::message::{Failure, Reply, Request};
use crate::sandbox::proxies::Proxy;
use crate::scenario::{Expect, Materials, Probe};
use crate::traffic::Connection;

const CONNECTIONS: usize = 4;
/// Enough samples to meet a server that gets one request in a hundred.
const CONTROL_ROUNDS: usize = 20;

pub fn is_wanted(probe: &Probe) -> bool {
    probe.expect.split.is_some() || probe.expect.sticky.is_some()
}

/// Adds to a step whose single answers have held, the last of which was `first`.
pub async fn judge(probe: &Probe, proxy: &Proxy, materials: &Materials, first: Reply, seen: &mut Attempt) {
    if let Err(wrong) = take_and_judge(probe, proxy, materials, first, seen).await {
        seen.mismatches.extend(wrong.mismatches);
    }
}

async fn take_and_judge(
    probe: &Probe,
    proxy: &Proxy,
    materials: &Materials,
    first: Reply,
    seen: &mut Attempt,
) -> Result<(), Attempt> {
    let (expect, mut request) = (&probe.expect, probe.request(materials, &new_id()));
    let unanswered = |failure: Failure| Attempt::wrong("sample", "an answer to every request", failure);
    if let Some(split) = &expect.split {
        let replies = take(proxy, &request, split.sample_size()).await.map_err(unanswered)?;
        let counts = expect.tally(&replies);
        seen.mismatches.extend(split.judge(&counts));
        seen.actual["split"] = json!(counts);
        let mut judged = replies.into_iter().map(|reply| probe.judge(&Ok(reply), materials));
        seen.mismatches.extend(judged.find(|mismatches| !mismatches.is_empty()).unwrap_or_default());
    }
    if let Some(sticky) = expect.sticky {
        match probe.session.as_ref().map(|session| session.header(&first)) {
            Some(Some(header)) => {
                if sticky && !spreads(expect, proxy, &request).await.map_err(unanswered)? {
                    return Err(Attempt::wrong(
                        "sticky",
                        "requests that spread without the session",
                        "one server gets all",
                    ));
                }
                request.headers.push(header);
            }
            Some(None) if sticky => return Err(Attempt::wrong("session", "a value issued by the gateway", "none")),
            _ => {}
        }
        let mut replies = take(proxy, &request, Expect::STICKY_SAMPLE).await.map_err(unanswered)?;
        replies.push(first);
        seen.mismatches.extend(expect.judge_sticky(sticky, &replies));
    }
    Ok(())
}

/// Where one server gets every request anyway, sticking to it shows nothing.
async fn spreads(expect: &Expect, proxy: &Proxy, request: &Request) -> Result<bool, Failure> {
    for _ in 0..CONTROL_ROUNDS {
        if expect.judge_sticky(false, &take(proxy, request, Expect::STICKY_SAMPLE).await?).is_none() {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn take(proxy: &Proxy, request: &Request, size: usize) -> Result<Vec<Reply>, Failure> {
    let share = async |lane: usize| {
        let (mut replies, mut open) = (Vec::new(), None::<Connection>);
        for _ in (lane..size).step_by(CONNECTIONS) {
            let connection = match open.take().filter(Connection::is_open) {
                Some(connection) => connection,
                None => proxy.open(request).await?,
            };
            replies.push(open.insert(connection).send(request).await?);
        }
        Ok::<_, Failure>(replies)
    };
    Ok(try_join_all((0..CONNECTIONS).map(share)).await?.into_iter().flatten().collect())
}
