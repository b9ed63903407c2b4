//! BackendTrafficPolicy `compressor`, and `compression`, which it replaces.

use serde_json::Value;

use super::request_buffer;
use crate::analysis::case::{Check, Want};
use crate::analysis::envoy_gateway::feature::Feature;
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials};
use crate::model::backend::Steering;
use crate::model::k8s::Object;

pub const TERM: Term = Term::tried("compression", &["compressor"], &["compression", "compressor"]);

pub struct Compression;

impl Feature for Compression {
    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        if !context.is_proxied() || context.method() == Some("HEAD") {
            return;
        }
        // The backend's body has to be long enough to be compressed.
        let long = |entry: &Value| {
            let body_bytes = Some(request_buffer::bytes(&entry["minContentLength"]).unwrap_or_default().max(2048));
            context.case().steered(Steering { body_bytes, ..Steering::default() })
        };
        for entry in setting.value.items("") {
            let name = entry.text("/type").to_lowercase();
            let encoding = if name == "brotli" { "br" } else { &name };
            // In `compressor`, an entry that lacks its own key is switched off.
            let want = if setting.key == "compression" || entry[&name].is_object() {
                Want::Is(encoding.into())
            } else {
                Want::Absent
            };
            trials
                .served(format!("{name} compression"), long(entry).with_header("accept-encoding", encoding))
                .check([Check::Header("content-encoding".into(), want)])
                .shows(&["[].gzip", "[].brotli", "[].zstd", "[].minContentLength"]);
        }
        trials
            .served("no accepted encoding", long(&setting.value[0]))
            .check([Check::Header("content-encoding".into(), Want::Absent)]);
    }
}
