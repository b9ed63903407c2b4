//! The controller's own settings, where the manifests hold them.

use serde_json::{Value, json};

use super::edit::NOT_COVERED;
use super::policies::rate_limit;
use crate::model::error::{Error, Result};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::{ENVOY_GROUP, Manifests, Object, Resource, SETTINGS_KEY, Settings, field};
use crate::model::stack::Stack;
use crate::model::yaml;

/// The settings that decide how objects are translated. The others are about running the controller, which is the
/// sandbox's business, and some of them name servers outside it.
const TAKEN: [&str; 4] = ["extensionApis", "gatewayAPI", "runtimeFlags", "provider.kubernetes.deploy"];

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

    /// The one set of settings in the manifests. Several copies are allowed if they agree.
    pub fn only(all: Vec<Self>) -> Result<Option<Self>> {
        if let Some(pair) = all.windows(2).find(|pair| pair[0].taken() != pair[1].taken()) {
            let here = pair[1].origin.locate("");
            let there = pair[0].origin.locate("");
            let error = Error::input(format!("{here}: the controller has other settings at {there}"));
            return Err(error.help("name only the files of one cluster"));
        }
        Ok(all.into_iter().next())
    }

    /// The part of the settings that the sandbox's controller gets.
    fn taken(&self) -> Value {
        let mut taken = json!({});
        for (path, value) in TAKEN.iter().flat_map(|pattern| field::each(&self.value, pattern)) {
            let nested = path.rsplit('.').fold(value.clone(), |inner, key| json!({key: inner}));
            json_patch::merge(&mut taken, &nested);
        }
        if field::has(&self.value, rate_limit::SERVICE_KEY) {
            taken[rate_limit::SERVICE_KEY] = json!({});
        }
        taken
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

impl Manifests {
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
