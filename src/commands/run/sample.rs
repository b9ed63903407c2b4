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

/// Adds the verdict on the samples to the attempt of a step whose single answers have passed. `first` is the first of
/// those answers.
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
    let request = step.request(materials, &new_id());
    judge_split(step, sender, materials, &request, attempt).await?;
    judge_sticky(step, sender, request, first, attempt).await
}

async fn judge_split(
    step: &RequestStep,
    sender: &Sender,
    materials: &Materials,
    request: &Request,
    attempt: &mut Attempt,
) -> Result<(), Attempt> {
    let Some(split) = &step.expect.split else { return Ok(()) };
    let replies = take(sender, request, split.sample_size()).await.map_err(unanswered)?;
    let counts = step.expect.tally(&replies);
    attempt.mismatches.extend(split.judge(&counts));
    attempt.actual["split"] = json!(counts);
    // Each reply must also meet the step's other expectations. Only the first that does not is reported.
    for reply in replies {
        let mismatches = step.judge(&Ok(reply), materials);
        if !mismatches.is_empty() {
            attempt.mismatches.extend(mismatches);
            break;
        }
    }
    Ok(())
}

async fn judge_sticky(
    step: &RequestStep,
    sender: &Sender,
    mut request: Request,
    first: &Reply,
    attempt: &mut Attempt,
) -> Result<(), Attempt> {
    let expect = &step.expect;
    let Some(sticky) = expect.sticky else { return Ok(()) };
    if let Some(session) = &step.session {
        if let Some(header) = session.header(first) {
            if sticky && !spreads(expect, sender, &request).await.map_err(unanswered)? {
                let expected = "requests that go to several servers when they have no session";
                return Err(Attempt::wrong("sticky", expected, "one server gets all"));
            }
            request.headers.push(header);
        } else if sticky {
            return Err(Attempt::wrong("session", "a value issued by the gateway", "none"));
        }
    }
    let mut replies = take(sender, &request, STICKY_SAMPLE).await.map_err(unanswered)?;
    replies.push(first.clone());
    attempt.mismatches.extend(expect.judge_sticky(sticky, &replies));
    Ok(())
}

fn unanswered(failure: Failure) -> Attempt {
    Attempt::wrong("sample", "an answer to every request", failure)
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
