//! The keys for gatelab's stand-in servers, and for the credentials that they issue.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Names, Scalar};
use crate::model::backend::Authorizer;

/// The parts that a backend plays besides the echo.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Behavior {
    /// Its verdict as an external authorizer or processor. Default: allow.
    #[serde(default)]
    pub authorizer: Authorizer,
    /// The headers that it adds as an authorizer that allows.
    #[serde(default)]
    pub add_headers: IndexMap<String, Scalar>,
    /// The paths at which it serves the key set that verifies `token` and `login`.
    #[serde(default)]
    pub jwks_paths: Names,
    /// The paths at which it is the token endpoint for `login`.
    #[serde(default)]
    pub token_paths: Names,
}

/// A JSON Web Token of the stand-in issuer.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Token {
    /// All of its claims. None is added.
    pub claims: Map<String, Value>,
    /// True signs it with a key that the key set lacks.
    #[serde(default)]
    pub forged: bool,
    /// The header that holds it, bare. Default: Authorization, as a bearer token.
    pub header: Option<String>,
}

/// An OpenID Connect login.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Login {
    /// All the claims of the user's tokens.
    pub claims: Map<String, Value>,
    /// The path at which the login begins. Default: the step's own.
    pub path: Option<String>,
}
