//! Applications that a plugin renders. Most plugins run kustomize or Helm and then fill in secrets. gatelab runs no
//! plugin: it renders the folder itself, makes up the secrets, and reports that.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::model::finding::{Code, Finding, Location};
use crate::model::k8s::{FromSecret, Object, Resource, field};
use crate::source::helm::scalar;
use crate::source::rendered::{RENDER_IT, Rendered};
use crate::source::stand_in::{self, StandIn};
use crate::source::{Renderer, envsubst, variables};

/// The placeholders of argocd-vault-plugin and similar plugins, such as `<path:kv/site#domain>`.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"<(?:path|secret):(?:[^<>#|]*#)?([\w.-]+)[^<>]*>").expect("it is valid"));

/// Fills placeholders and variables in place of the plugin of one source.
struct Filler<'a> {
    source: &'a Resource,
    /// The values of `--var`.
    variables: &'a variables::Variables,
    /// Without a known plugin, only placeholders are filled, and `${NAME}` is left alone.
    has_plugin: bool,
    /// What messages call the plugin, and the line that asks for it.
    name: &'a str,
    at: &'a Location,
}

impl Filler<'_> {
    /// A variable's value from `--var`, or else from the source's `plugin.env`.
    fn given(&self, variable: &str) -> Option<String> {
        if let Some(value) = self.variables.get(variable) {
            return Some(value.clone());
        }
        let mut settings = field::values(&self.source.value, "plugin.env[]");
        let setting = settings.find(|it| it["name"] == variable.trim_start_matches("ARGOCD_ENV_"))?;
        Some(scalar(&setting["value"]))
    }

    fn fill(&self, resource: &mut Resource, stand_ins: &mut Vec<StandIn>) {
        let signs: &[char] = if self.has_plugin { &['$', '<'] } else { &['<'] };
        let mut secrets = Vec::new();
        variables::fill_where(&mut resource.value, signs, &mut |text, field| {
            let mut lookup = |variable: &str, has_default: bool| match self.given(variable) {
                Some(value) => value,
                None if has_default => String::new(),
                None => {
                    let value = stand_in::value(variable, field, text);
                    stand_ins.push(StandIn {
                        name: variable.into(),
                        value: value.clone(),
                        why: format!("{} fills it, and is not run", self.name),
                        at: self.at.clone(),
                        is_variable: true,
                    });
                    value
                }
            };
            let text = PLACEHOLDER.replace_all(text, |found: &Captures<'_>| {
                // A placeholder stands for a value in a vault, so one that the user gives is the real secret.
                secrets.extend(self.given(&found[1]).map(|value| FromSecret::new(&value, &found[1])));
                lookup(&found[1], false)
            });
            Ok(if self.has_plugin { envsubst::expand_leniently(&text, &mut lookup) } else { text.into() })
        });
        resource.add_secrets(secrets);
    }
}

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
        // A plugin can also discover a folder by itself. The only signs are then placeholders, or variables in routes.
        let needs_filling =
            |it: &Resource| it.value.group().starts_with("gateway.") && it.value.to_string().contains("${");
        let has_plugin = !source.value["plugin"].is_null()
            || (resources.iter().any(needs_filling)
                && *self.has_discovery.get_or_init(|| self.has_plugin_with_discovery()));
        let at = source.locate("plugin");
        let name = match source.value["plugin"]["name"].as_str() {
            Some(name) => format!("the plugin {name}"),
            None => "a plugin".to_owned(),
        };
        let filler = Filler { source, variables: &self.options.variables, has_plugin, name: &name, at: &at };
        for resource in resources.iter_mut() {
            if has_plugin || field::strings(&resource.value, "").iter().any(|(_, text)| text.contains('<')) {
                filler.fill(resource, &mut out.stand_ins);
            }
        }
        if has_plugin && resources.iter().any(|resource| resource.value.group().starts_with("gateway.")) {
            let message = format!(
                "{name} is not run, so the folders of the Applications that use it, such as {}, were read as they stand",
                application.value.name()
            );
            // Every Application that uses the plugin gets the same note, so that the report shows it once.
            let mut notes = self.plugins.borrow_mut();
            let note = notes.entry(name).or_insert_with(|| Finding::new(Code::StandIn, message, RENDER_IT).at(&at));
            out.findings.push(note.clone());
        }
    }
}
