//! The ways in which a request to the API server fails. Only a refusal says anything about the object.

use http::StatusCode;
use serde_json::Value;

use crate::model::error::Error;
use crate::model::k8s::Object;

pub type ApiResult<T> = Result<T, ApiError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{kind} is not served at {api_version}{}", alternatives(.served))]
    NotServed {
        api_version: String,
        kind: String,
        /// The versions at which the kind is served, preferred first.
        served: Vec<String>,
    },
    #[error("{message}")]
    Refused {
        code: u16,
        message: String,
        /// The fields that the server blamed.
        fields: Vec<String>,
    },
    #[error("the API server does not answer: {0}")]
    Unreachable(String),
}

impl ApiError {
    pub(super) fn from_reply(code: StatusCode, status: &Value) -> Self {
        let message = status.as_str().unwrap_or(status.text("/message")).trim().to_owned();
        // Server-side apply reports an object that does not fit the schema as an internal error.
        let misfit = message.contains("failed to create typed patch object");
        if (code.is_server_error() && !misfit) || code == StatusCode::TOO_MANY_REQUESTS {
            return Self::Unreachable(format!("{code}: {message}"));
        }
        let fields = status.items("/details/causes").iter().map(|cause| cause.text("/field"));
        let fields = fields.filter(|field| !["", "<nil>"].contains(field)).map(Into::into).collect();
        Self::Refused { code: if misfit { 400 } else { code.as_u16() }, message, fields }
    }
}

fn alternatives(served: &[String]) -> String {
    match served {
        [] => ", nor at any other version".into(),
        _ => format!("; it is served at {}", served.join(", ")),
    }
}

/// For gatelab's own requests. Callers that send users' objects tell the variants apart.
impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self::environment(error)
    }
}
