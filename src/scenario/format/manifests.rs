//! The key `manifests`, by which a scenario names the user's own manifests.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::{Names, Scalar};

/// The long form of `manifests`. Each key means what the flag of `gatelab check` does.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ManifestOptions {
    /// Files, folders, kustomizations, charts or a repository, relative to this file.
    pub paths: Names,
    /// Which of the repository's clusters or overlays to take.
    pub cluster: Option<String>,
    /// The namespace of objects that name none. Default: default.
    pub namespace: Option<String>,
    /// Values for Flux-style variables.
    #[serde(default)]
    pub vars: BTreeMap<String, Scalar>,
    /// Patterns of files and folders to leave out.
    #[serde(default)]
    pub exclude: Names,
    /// Files of values for a chart's folder, relative to this file.
    #[serde(default)]
    pub values: Names,
}

pub fn schema(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"anyOf": [generator.subschema_for::<Names>(), generator.subschema_for::<ManifestOptions>()]})
}
