//! The echo on any path: as slow, large or failing as the request's `Steering` header says.

use std::collections::HashMap;
use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use http::StatusCode;
use http::header::CONTENT_TYPE;
use http::request::Parts;

use super::replica::Visit;
use super::web::{StubResponse, host, lossy, text};
use super::{echo, grpc};
use crate::model::backend::{ATTEMPT_HEADER, STEERING_HEADER, Steering};

const LONGEST_BODY: usize = 64 << 20;

/// Far more requests than are ever in flight.
const MOST_COUNTED: usize = 100_000;

/// How often each request has arrived, at any backend, since a retry may go to another.
#[derive(Default)]
pub struct Attempts(Mutex<HashMap<RequestKey, u32>>);

/// What the retries of one request have in common. A mirrored copy is counted apart, because Envoy gives it another
/// host or marks it as internal.
#[derive(PartialEq, Eq, Hash)]
struct RequestKey {
    steering_id: Option<String>,
    request_id: Option<String>,
    internal: Option<String>,
    host: String,
}

impl Attempts {
    fn count(&self, steering: &Steering, request: &Parts) -> u32 {
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if counts.len() == MOST_COUNTED {
            counts.clear();
        }
        let key = RequestKey {
            steering_id: steering.id.clone(),
            request_id: request.headers.get("x-request-id").map(lossy),
            internal: request.headers.get("x-envoy-internal").map(lossy),
            host: host(request),
        };
        let count = counts.entry(key).or_default();
        *count += 1;
        *count
    }
}

pub async fn answer(visit: &Visit, mut request: Parts) -> io::Result<StubResponse> {
    let steering = request.headers.get(STEERING_HEADER).map(|json| serde_json::from_slice(json.as_bytes()));
    let steering: Steering = match steering.transpose() {
        Ok(steering) => steering.unwrap_or_default(),
        Err(error) => return Ok(text(400, &format!("{STEERING_HEADER}: {error}"))),
    };
    let is_grpc = grpc::is_grpc(&request);
    if is_grpc {
        echo::grpc::log(visit, &request);
    } else {
        echo::http::log(visit, &request);
    }
    let is_meant = steering.replica.is_none_or(|number| number == visit.replica.number);
    let mut status = if is_meant { steering.status } else { None };
    if steering.id.is_some() || steering.fail_first.is_some() {
        let attempt = visit.replica.shared.attempts.count(&steering, &request);
        request.headers.insert(ATTEMPT_HEADER, attempt.into());
        if attempt <= steering.fail_first.unwrap_or_default() {
            status = steering.fail_with.or(Some(503));
        }
    }
    if let Some(delay) = steering.delay_ms {
        tokio::time::sleep(Duration::from_millis(delay)).await;
    }
    if status == Some(0) {
        return Err(io::ErrorKind::ConnectionReset.into());
    }
    let mut answer = if is_grpc && status.is_none_or(|status| status == 200) {
        echo::grpc::echo(visit, &request)
    } else {
        echo::http::echo(visit, &request, steering.body_bytes.unwrap_or_default().min(LONGEST_BODY))
    };
    *answer.status_mut() = StatusCode::from_u16(status.unwrap_or(200)).unwrap_or(StatusCode::BAD_REQUEST);
    if let Some(content_type) = steering.content_type.and_then(|name| name.parse().ok()) {
        answer.headers_mut().insert(CONTENT_TYPE, content_type);
    }
    Ok(answer)
}
