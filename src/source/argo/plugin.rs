//! Applications that a plugin renders. Most plugins run kustomize or Helm and then fill in secrets, so gatelab does
//! the first, makes up the second, and says so.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::model::finding::{Code, Finding};
use crate::model::k8s::{FromSecret, Object, Resource, field};
use crate::source::helm::scalar;
use crate::source::rendered::{RENDER_IT, Rendered};
use crate::source::stand_in::{self, StandIn};
use crate::source::{Renderer, envsubst, variables};

/// The placeholders of argocd-vault-plugin and its like, such as `<path:kv/site#domain>`.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"<(?:path|secret):(?:[^<>#|]*#)?([\w.-]+)[^<>]*>").expect("it is valid"));

impl Renderer<'_> {
    /// Whether the repository sets up a plugin that chooses its own folders.
    fn has_plugin_with_discovery(&self) -> bool {
        let paths = self.scan(&self.tree.base, &mut Rendered::default()).unwrap_or_default();
        let mut files = paths.iter().filter_map(|path| self.tree.read_named(path).ok());
        files.any(|file| file.text.contains("discover:") && file.text.contains("generate:"))
    }

    pub(super) fn instead_of_plugin(
        &self,
        application: &Resource,
        source: &Resource,
        resources: &mut [Resource],
        out: &mut Rendered,
    ) {
        // A plugin can also choose a folder by itself, and then only placeholders tell, or variables in its routes.
        let needs_filling =
            |it: &Resource| it.value.group().starts_with("gateway.") && it.value.to_string().contains("${");
        let has_plugin = !source.value["plugin"].is_null()
            || (resources.iter().any(needs_filling)
                && *self.has_discovery.get_or_init(|| self.has_plugin_with_discovery()));
        let at = source.locate("plugin");
        let name =
            source.value["plugin"]["name"].as_str().map_or("a plugin".into(), |name| format!("the plugin {name}"));
        let given = |variable: &str| {
            let mut settings = field::values(&source.value, "plugin.env[]");
            let own = settings
                .find(|it| it["name"] == variable.trim_start_matches("ARGOCD_ENV_"))
                .map(|it| scalar(&it["value"]));
            self.options.variables.get(variable).cloned().or(own)
        };
        for resource in resources.iter_mut() {
            if !has_plugin && !field::strings(&resource.value, "").iter().any(|(_, text)| text.contains('<')) {
                continue;
            }
            let mut secrets = Vec::new();
            variables::fill_where(
                &mut resource.value,
                if has_plugin { &['$', '<'] } else { &['<'] },
                &mut |text, field| {
                    let mut lookup = |variable: &str, has_default: bool| match given(variable) {
                        Some(value) => value,
                        None if has_default => String::new(),
                        None => {
                            let (value, why) =
                                (stand_in::value(variable, field, text), format!("{name} fills it, and is not run"));
                            out.stand_ins.push(StandIn {
                                name: variable.into(),
                                value: value.clone(),
                                why,
                                at: at.clone(),
                                is_variable: true,
                            });
                            value
                        }
                    };
                    let text = PLACEHOLDER.replace_all(text, |found: &Captures<'_>| {
                        // A placeholder stands for a value in a vault, so one that the user gives is the real secret.
                        secrets.extend(given(&found[1]).map(|value| FromSecret::new(&value, &found[1])));
                        lookup(&found[1], false)
                    });
                    Ok(if has_plugin { envsubst::expand_leniently(&text, &mut lookup) } else { text.into() })
                },
            );
            resource.add_secrets(secrets);
        }
        if has_plugin && resources.iter().any(|resource| resource.value.group().starts_with("gateway.")) {
            let message = format!(
                "{name} is not run, so the folders of the Applications that use it, such as {}, were read as they stand",
                application.value.name()
            );
            let first = self
                .plugins
                .borrow_mut()
                .entry(name)
                .or_insert_with(|| Finding::new(Code::StandIn, message, RENDER_IT).at(&at))
                .clone();
            out.findings.push(first);
        }
    }
}
