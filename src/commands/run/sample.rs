//! The checks that take many answers: `split` and `sticky`. The sample is taken once, since sampling until one fits
//! would pass any gateway.

use serde_json::json;

use super::attempt::Attempt;
use crate::model::message::{Failure, Reply, Request, STICKY_SAMPLE};
use crate::sandbox::{Repeat, Sender};
use crate::scenario::{Expect, Materials, RequestStep, new_id};

/// Enough samples to meet a server that gets one request in a hundred.
const CONTROL_ROUNDS: usize = 20;

pub fn is_wanted(step: &RequestStep) -> bool {
    step.expect.split.is_some() || step.expect.sticky.is_some()
}

/// Adds to a step whose single answers have passed, beginning with `first`.
pub async fn judge(step: &RequestStep, sender: &Sender, materials: &Materials, first: &Reply, attempt: &mut Attempt) {
    if let Err(wrong) = take_and_judge(step, sender, materials, first, attempt).await {
        attempt.mismatches.extend(wrong.mismatches);
    }
}

async fn take_and_judge(
    step: &RequestStep,
    sender: &Sender,
    materials: &Materials,
    first: &Reply,
    attempt: &mut Attempt,
) -> Result<(), Attempt> {
    let expect = &step.expect;
    let mut request = step.request(materials, &new_id());
    let unanswered = |failure: Failure| Attempt::wrong("sample", "an answer to every request", failure);
    if let Some(split) = &expect.split {
        let replies = take(sender, &request, split.sample_size()).await.map_err(unanswered)?;
        let counts = expect.tally(&replies);
        attempt.mismatches.extend(split.judge(&counts));
        attempt.actual["split"] = json!(counts);
        let mut judged = replies.into_iter().map(|reply| step.judge(&Ok(reply), materials));
        attempt.mismatches.extend(judged.find(|mismatches| !mismatches.is_empty()).unwrap_or_default());
    }
    if let Some(sticky) = expect.sticky {
        match step.session.as_ref().map(|session| session.header(first)) {
            Some(Some(header)) => {
                if sticky && !spreads(expect, sender, &request).await.map_err(unanswered)? {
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
        let mut replies = take(sender, &request, STICKY_SAMPLE).await.map_err(unanswered)?;
        replies.push(first.clone());
        attempt.mismatches.extend(expect.judge_sticky(sticky, &replies));
    }
    Ok(())
}

/// Where one server gets every request anyway, sticking to it shows nothing.
async fn spreads(expect: &Expect, sender: &Sender, request: &Request) -> Result<bool, Failure> {
    for _ in 0..CONTROL_ROUNDS {
        if expect.judge_sticky(false, &take(sender, request, STICKY_SAMPLE).await?).is_none() {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn take(sender: &Sender, request: &Request, size: usize) -> Result<Vec<Reply>, Failure> {
    sender.send(request, Repeat::Sample(size)).await.into_iter().collect()
}
