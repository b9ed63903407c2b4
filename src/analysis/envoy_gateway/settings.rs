//! The controller's own settings, where the manifests hold them.

use itertools::Itertools;
use serde_json::{Value, json};

use super::edit::NOT_COVERED;
use super::policies::rate_limit;
use super::references;
use crate::model::error::Result;
use crate::model::finding::{Code, Finding, Location, Severity};
use crate::model::k8s::reference::is_backend;
use crate::model::k8s::unchecked::Unchecked;
use crate::model::k8s::{ENVOY_GROUP, Manifests, Object, Resource, SETTINGS_KEY, Settings, field};
use crate::model::stack::Stack;
use crate::model::yaml;

/// The settings that decide how objects are translated. The others are about running the controller, which is the
/// sandbox's business, and some of them name servers outside it.
const TAKEN: [&str; 4] = ["extensionApis", "gatewayAPI", "runtimeFlags", "provider.kubernetes.deploy"];

/// Sets a field, and makes the mappings above it.
fn set_nested(settings: &mut Value, path: &str, value: Value) {
    json_patch::merge(settings, &path.rsplit('.').fold(value, |inner, key| json!({key: inner})));
}

impl Settings {
    /// Looks in the controller's ConfigMap, in a bare document, and in the values of upstream's chart.
    pub fn find(document: &Resource) -> Result<Option<Self>> {
        let object = &document.value;
        let found = if object.kind() == "ConfigMap"
            && let Some(text) = object["data"][SETTINGS_KEY].as_str()
        {
            let field = format!("data.{SETTINGS_KEY}");
            let name = format!("{}: {SETTINGS_KEY}", document.locate(&field));
            yaml::values(&name, text)?.into_iter().next().map(|value| (field, value))
        } else if object.kind() == "EnvoyGateway" && object.group() == ENVOY_GROUP {
            Some((String::new(), object.clone()))
        } else {
            let roots = ["config", "spec.values.config", "spec.source.helm.valuesObject.config"];
            let mut fields = roots.iter().flat_map(|root| field::each(object, &format!("{root}.envoyGateway")));
            fields.next().map(|(field, value)| (field, value.clone()))
        };
        let found = found.filter(|(_, value)| value.is_object());
        Ok(found.map(|(field, value)| Self { value, field, origin: document.clone() }))
    }

    /// A warning if the manifests hold several copies of the settings that do not agree. The first is used.
    pub fn disagreement(all: &[Self]) -> Option<Finding> {
        let (first, others) = all.split_first()?;
        let other = others.iter().find(|other| other.taken() != first.taken())?;
        let message = format!("the controller has other settings at {}, and those were used", first.origin.locate(""));
        let remedy = "name only the files of one cluster, leave one out with --exclude, or pass --controller-config";
        let finding = Finding::new(Code::DefinedTwice, message, remedy).severity(Severity::Warning);
        Some(finding.object("EnvoyGateway").at(&other.origin.locate("")))
    }

    /// The copies that are not used, unless they say the same as the first.
    pub fn unused(all: &[Self]) -> impl Iterator<Item = Unchecked> {
        all.iter().filter(|copy| copy.value != all[0].value).map(|copy| {
            let at = copy.origin.locate(&copy.field);
            let subject = "a second copy of the controller's settings";
            let unchecked = Unchecked::skipped(subject, at, "a sandbox has one controller", &copy.value);
            Unchecked { object: Some("EnvoyGateway".into()), ..unchecked }
        })
    }

    /// The part of the settings that the sandbox's controller gets.
    fn taken(&self) -> Value {
        let mut taken = json!({});
        for (path, value) in TAKEN.iter().flat_map(|pattern| field::each(&self.value, pattern)) {
            set_nested(&mut taken, &path, value.clone());
        }
        if field::has(&self.value, rate_limit::SERVICE_KEY) {
            taken[rate_limit::SERVICE_KEY] = json!({});
        }
        taken
    }

    /// Each setting that the sandbox's controller does not get.
    pub fn unchecked(&self) -> Vec<Unchecked> {
        let mut rest = self.value.clone();
        for path in TAKEN.into_iter().chain(["apiVersion", "kind", "logging", "provider.type"]) {
            field::remove(&mut rest, path);
        }
        let mut settings = Vec::new();
        for parent in ["provider.kubernetes", "provider", ""] {
            let Some(Value::Object(map)) = field::get_mut(&mut rest, parent) else { continue };
            settings.extend(std::mem::take(map).into_iter().map(|(key, value)| (field::join(parent, &key), value)));
        }
        settings.retain(|(_, value)| !value.is_null() && *value != json!({}));
        let unchecked = |(path, value): (String, Value)| {
            let at = self.origin.locate(&field::join(&self.field, &path));
            let subject = format!("the controller's setting {path}");
            let unchecked = Unchecked::skipped(subject, at, "the sandbox's controller runs without it", value);
            Unchecked { object: Some("EnvoyGateway".into()), ..unchecked }
        };
        settings.into_iter().map(unchecked).collect()
    }

    /// Whether a reference names a kind that is in one of an extension server's lists, such as `resources`.
    pub(super) fn gives_to_extension(&self, list: &str, reference: &Value) -> bool {
        let lists = [format!("extensionManager.{list}[]"), format!("extensionManagers[].{list}[]")];
        let kinds = lists.iter().flat_map(|list| field::values(&self.value, list)).collect_vec();
        kinds.iter().any(|it| ["group", "kind"].iter().all(|key| it[key] == reference[key]))
    }

    pub fn notes(&self) -> Vec<Finding> {
        let left_out = "the sandbox's controller runs without it";
        let changes = [
            (
                "extensionManager",
                "the extension server is not called, so its changes to Envoy's configuration are missing",
            ),
            (
                "extensionManagers",
                "the extension servers are not called, so their changes to Envoy's configuration are missing",
            ),
            ("provider.kubernetes.watch", "the sandbox's controller watches every namespace"),
            ("telemetry", left_out),
            ("admin", left_out),
            ("envoyProxy", left_out),
            ("xdsServer", left_out),
        ];
        let present = changes.into_iter().filter(|(path, _)| field::has(&self.value, path));
        let note = |(path, message): (&str, &str)| {
            let at = self.origin.locate(&field::join(&self.field, path));
            Finding::new(Code::Adapted, message, NOT_COVERED).object("EnvoyGateway").field(path).at(&at)
        };
        present.map(note).collect()
    }
}

/// A setting that is off by default, with the first object that does not work without it.
pub struct Need {
    /// Its field in the controller's settings.
    setting: &'static str,
    object: String,
    at: Location,
}

impl Manifests {
    /// The settings that these objects need, and that `stack` does not have.
    pub fn needed_settings(&self, stack: &Stack) -> Vec<Need> {
        let has_lua = stack.envoy_gateway.version.minor() < (1, 9);
        let needs = |object: &Value, setting: &str| match setting {
            "extensionApis.enableLua" => {
                !has_lua && object.kind() == "EnvoyExtensionPolicy" && field::has(object, "spec.lua")
            }
            "extensionApis.enableEnvoyPatchPolicy" => object.kind() == "EnvoyPatchPolicy",
            "extensionApis.enableBackend" => references(object).iter().any(|it| is_backend(&it.to)),
            _ => object.kind() == "BackendTrafficPolicy" && field::has(object, "spec.rateLimit.global"),
        };
        let switches =
            ["extensionApis.enableLua", "extensionApis.enableEnvoyPatchPolicy", "extensionApis.enableBackend"];
        let is_lacking = |setting: &&str| stack.controller_config.as_ref().is_none_or(|it| !field::has(it, setting));
        let first_to_need = |setting| {
            let object = self.objects.iter().find(|object| needs(&object.value, setting))?;
            Some(Need { setting, object: object.id.to_string(), at: object.locate("") })
        };
        switches.into_iter().chain([rate_limit::SERVICE_KEY]).filter(is_lacking).filter_map(first_to_need).collect()
    }

    /// Takes the controller to have these settings, and warns of each that its own objects need. This is for an input
    /// that says nothing of the controller.
    pub fn assume_settings(&mut self, needs: &[Need]) {
        let Some(first) = needs.first() else { return };
        let mut value = json!({});
        for Need { setting, object, at } in needs.iter().unique_by(|need| need.setting) {
            let on = if *setting == rate_limit::SERVICE_KEY { json!({}) } else { true.into() };
            set_nested(&mut value, setting, on);
            let message = format!(
                "the input does not hold the controller's settings, so {setting} was taken to be set, as {object} needs it"
            );
            let remedy = "make sure that your controller has it; to check with its real settings, pass \
                          --controller-config FILE, or set `controller-config` in gatelab.yaml";
            let finding = Finding::new(Code::Assumed, message, remedy).severity(Severity::Warning);
            self.findings.push(finding.object("EnvoyGateway").field(setting).at(at));
        }
        let origin = Resource::new(value.clone(), first.at.clone());
        self.settings = Some(Settings { value, field: String::new(), origin });
    }

    /// Puts the settings found in the manifests under those of `--controller-config`.
    pub fn configure(&self, stack: &mut Stack) {
        let mut config = self.settings.as_ref().map_or_else(|| json!({}), Settings::taken);
        if let Some(flag) = &stack.controller_config {
            json_patch::merge(&mut config, flag);
        }
        rate_limit::use_stand_in_rate_limits(&mut config);
        stack.controller_config = (config != json!({})).then_some(config);
    }
}
