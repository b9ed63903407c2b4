//! The user's own code in the proxy: EnvoyExtensionPolicy's `lua` and modules, and EnvoyPatchPolicy.

use std::path::Path;

use serde_json::Value;

use crate::analysis::case::{Check, Mask};
use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::feature::{Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials, WHOLE};
use crate::model::k8s::reference::{Patterns, Role};
use crate::model::k8s::{Manifests, Object, field};

pub const LUA_TERM: Term = Term::tried("a Lua script", &["lua"], &["lua"]);

/// The source of each script in a `lua` setting.
fn sources(lua: &Setting<'_>, manifests: &Manifests) -> Vec<String> {
    let source = |script: &Value| manifests.stored_text(lua.policy, &script["valueRef"]) + script.text("/inline");
    lua.value.items("").iter().map(source).collect()
}

/// The user's Lua scripts on a rule, in lower case. A script may change any header that it names, after the filters
/// have.
pub fn lua_in_force(context: &Context<'_>) -> String {
    let settings = context.in_force.settings.iter().filter(|setting| setting.key == "lua");
    settings.flat_map(|lua| sources(lua, context.manifests)).collect::<String>().to_lowercase()
}

pub struct Lua;

impl Feature for Lua {
    fn references(&self) -> Patterns {
        &[("spec.lua[].valueRef", Role::Entry("lua"))]
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::with_details(&["lua_response"])
    }

    /// gatelab cannot know what a script is meant to do, so it only looks for a sign that it did something.
    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        for (index, source) in sources(setting, context.manifests).into_iter().enumerate() {
            let with_its_values = format!("{source} {}", setting.value[index]["filterContext"]);
            trials
                .checked(format!("script {index}"), context.case())
                .check([Check::Scripted(with_its_values)])
                .shows(WHOLE);
        }
    }

    fn mask(&self, setting: &Setting<'_>, manifests: &Manifests, mask: &mut Mask) {
        for source in sources(setting, manifests) {
            mask.script(&source);
        }
    }
}

pub struct Wasm;

impl Feature for Wasm {
    fn adapt(&self, policy: &mut Edit) {
        policy.remove("spec.wasm", "removed: the Wasm module would have to be downloaded");
    }
}

pub struct DynamicModule;

impl Feature for DynamicModule {
    fn adapt(&self, policy: &mut Edit) {
        policy.remove("spec.dynamicModule", "removed: a sandbox lacks the module");
    }
}

fn with_loopback_addresses(operation: &Value) -> Option<Value> {
    let mut operation = operation.clone();
    let patches_an_address = ["/path", "/jsonPath"].iter().any(|key| operation.text(key).ends_with("address"));
    let value = operation.get_mut("value")?;
    if patches_an_address {
        change_to_loopback(value);
    }
    field::visit(value, &mut |part| {
        if let Some(address) = part.get_mut("address") {
            change_to_loopback(address);
        }
    });
    Some(operation)
}

/// An unspecified address is one to listen on, and stays.
fn change_to_loopback(address: &mut Value) {
    if address.as_str().is_some_and(|address| !["0.0.0.0", "::"].contains(&address)) {
        *address = "127.0.0.1".into();
    }
}

/// The folders at which any EnvoyProxy mounts a volume.
pub fn mounted_folders(manifests: &Manifests) -> Vec<String> {
    let texts = manifests.of_kind("EnvoyProxy").flat_map(|proxy| field::strings(&proxy.value, ""));
    texts
        .filter(|(field, _)| field.ends_with(".mountPath"))
        .map(|(_, path)| path.trim_end_matches('/').into())
        .collect()
}

/// A sandbox's proxy has none of the user's volumes, and Envoy refuses or aborts on a file that is missing.
pub fn remove_patches_that_read(folders: &[String], policy: &mut Edit) {
    let is_mounted =
        |text: &str| folders.iter().any(|folder| Path::new(text).starts_with(folder) && !folder.is_empty());
    policy.remove_if("spec.jsonPatches[]", "removed: it names a file on a volume that a sandbox lacks", |patch| {
        field::strings(&patch["operation"]["value"], "").into_iter().any(|(_, text)| is_mounted(text))
    });
}

pub struct Patches;

impl Feature for Patches {
    fn adapt(&self, policy: &mut Edit) {
        policy.remove_if(
            "spec.jsonPatches[]",
            "removed: it would let Envoy call servers outside the sandbox",
            |patch| {
                let text = patch["operation"].to_string().to_lowercase().replace('_', "");
                ["dynamicforwardproxy", "originaldst", "googlegrpc"].iter().any(|word| text.contains(word))
            },
        );
        let why = "its addresses are changed to the proxy's loopback, so that nothing outside is called";
        policy.replace("spec.jsonPatches[].operation", why, with_loopback_addresses);
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses { any: true, ..Responses::default() }
    }

    fn trials(&self, _: &Setting<'_>, _: &Context<'_>, trials: &mut Trials) {
        trials.skip("patches", "they apply, but gatelab cannot know what they are meant to do");
    }

    fn mask(&self, setting: &Setting<'_>, _: &Manifests, mask: &mut Mask) {
        for patch in setting.value.items("") {
            mask.script(&patch["operation"]["value"].to_string().replace("\\\"", "\""));
        }
    }
}
