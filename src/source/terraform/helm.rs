//! Renders a `helm_release`.

use std::path::Path;

use itertools::Itertools;
use serde_json::Value;

use super::module::Addressed;
use super::{Reading, sensitive, unknown};
use crate::model::error::{Error, Result};
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::unchecked::Unchecked;
use crate::model::k8s::{FromSecret, Object, Resource};
use crate::model::pair::Side;
use crate::model::yaml;
use crate::source::Renderer;
use crate::source::helm::{ChartSource, Published, Release, Set, scalar};
use crate::source::pins::{CONTROLLER_CHART, CRDS_CHART, Pin};
use crate::source::rendered::Rendered;
use crate::source::secrets::held_by;

impl Renderer<'_> {
    /// A chart on disk is found from `root`, the root module's folder.
    pub(super) async fn terraform_release(&self, reading: &Reading<'_>, root: &Path) -> Rendered {
        let mut out = Rendered::default();
        let Reading { instance, at, .. } = reading;
        let values = reading.values(reading.side);
        let chart = values.text("/chart");
        let namespace = values["namespace"].as_str().filter(|it| !it.is_empty()).unwrap_or("default");
        let mut release =
            Release::new(values.text("/name"), namespace, chart, self.chart_source(&values, root), at.clone());
        if !unknown::is_unknown(&values["version"]) {
            release.version = Pin { version: scalar(&values["version"]), at: at.clone() };
        }
        release.sets = reading.sets(&values, &mut out);
        match reading.chart_values(&values) {
            Ok(documents) => release.values = documents,
            Err(error) => out.gaps.push(reading.gap(error)),
        }

        let parts = ["name", "namespace", "chart", "repository", "values", "set", "set_list", "set_sensitive"];
        let is_open = parts.iter().any(|key| unknown::is_unknown(&values[key]))
            || values.items("/values").iter().any(unknown::is_unknown);
        let is_the_stack = [CONTROLLER_CHART, CRDS_CHART].contains(&release.chart.as_str());
        if is_open
            && (is_the_stack
                || self.chart(&release.chart, &release.source).await.map_or(true, |it| it.may_hold_routes()))
        {
            let mut gap = reading.unknown_gap("some of its values");
            gap.contents.names.extend([release.name.clone(), release.chart.clone()]);
            out.gaps.push(gap);
        }
        if (is_open || !out.gaps.is_empty()) && !is_the_stack {
            return out;
        }
        let is_on_disk = matches!(release.source, ChartSource::Local(..));
        let resources = self.release(release, &mut out).await.unwrap_or_default();
        if resources.iter().any(|it| it.value.group().starts_with("gateway.")) {
            reading.note_unseen_parts(&values, is_on_disk, &mut out);
        }
        for Resource { value, origin } in resources {
            out.resources.push(Resource::new(value, Addressed { origin, address: instance.address.clone() }));
        }
        crate::source::deployment::set_namespace(&mut out.resources, namespace);
        out
    }

    fn chart_source(&self, values: &Value, root: &Path) -> ChartSource {
        let [repository, chart] = ["/repository", "/chart"].map(|pointer| values.text(pointer));
        let version = if unknown::is_unknown(&values["version"]) { String::new() } else { scalar(&values["version"]) };
        let path = root.join(repository).join(chart);
        if chart.starts_with("oci://") {
            ChartSource::Published(Published::in_registry(chart, &version))
        } else if repository.contains("://") {
            ChartSource::Published(Published::new(repository, chart, &version))
        } else if path.exists() {
            ChartSource::Local(self.tree.clone(), path)
        } else {
            let error = Error::input("it is neither in a repository that the plan names, nor on disk");
            ChartSource::Unknown(error.help("run gatelab in the root module's folder, or pass --chart NAME=PATH"))
        }
    }
}

impl Reading<'_> {
    fn chart_values(&self, values: &Value) -> Result<Vec<Resource>> {
        let parse = |text: &Value| Ok(yaml::values("an entry of `values`", text.text(""))?.pop().unwrap_or_default());
        let later = self.values(Side::After);
        let mut documents = Vec::new();
        for (index, text) in values.items("/values").iter().enumerate().filter(|(_, text)| !unknown::is_unknown(text)) {
            let document: Value = parse(text)?;
            let later: Result<Value> = parse(&later["values"][index]);
            let secrets = sensitive::in_document(&document, later.ok().as_ref(), &self.plan.secrets);
            if document.is_object() {
                documents.push(Resource::new(document, self.at.clone()));
                documents.last_mut().into_iter().for_each(|it| it.add_secrets(secrets.clone()));
            }
        }
        Ok(documents)
    }

    /// In the provider's order.
    fn sets(&self, values: &Value, out: &mut Rendered) -> Vec<Set> {
        let mut sets = Vec::new();
        for key in ["set", "set_list", "set_sensitive"] {
            for entry in values[key].items("") {
                let name = entry.text("/name");
                let mut text_of = |value: &Value| {
                    if !unknown::is_unknown(value) {
                        return scalar(value);
                    }
                    let made_up = unknown::made_up(&self.instance.address, name);
                    out.stand_ins.push(self.stand_in(name, &made_up));
                    made_up
                };
                let text = match &entry["value"] {
                    Value::Array(items) => format!("{{{}}}", items.iter().map(&mut text_of).join(",")),
                    Value::Null => "null".into(),
                    other => text_of(other),
                };
                let mut set = match entry.text("/type") {
                    "literal" => Set::literal(name, &text, self.at.clone()),
                    kind => Set {
                        assignment: format!("{name}={text}"),
                        is_string: kind == "string",
                        secret: None,
                        at: self.at.clone(),
                    },
                };
                set.secret =
                    held_by(&entry["value"], &self.plan.secrets).pop().map(|it| FromSecret { value: text, ..it });
                sets.push(set);
            }
        }
        sets
    }

    /// Says what goes into the release that a plan does not show.
    fn note_unseen_parts(&self, values: &Value, is_on_disk: bool, out: &mut Rendered) {
        let address = &self.instance.address;
        let unseen = [
            ("postrender", "its post-renderer was not run"),
            ("set_wo_revision", "its write-only values are not in the plan"),
        ];
        for (key, what) in unseen {
            if !values[key].is_null() && values[key] != serde_json::json!([]) {
                let message = format!("{address} was rendered without all of its input: {what}");
                let remedy = "to check the real objects, pipe them to `gatelab check -`";
                out.findings
                    .push(Finding::new(Code::Assumed, message, remedy).severity(Severity::Warning).at(&self.at));
                out.unchecked.push(Unchecked::skipped(
                    format!("{key} of {address}"),
                    self.at.clone(),
                    what,
                    &values[key],
                ));
            }
        }
        let versions = self.instance.values.as_ref().map(|values| values["version"].as_str());
        if is_on_disk && versions.both().is_some_and(|versions| versions.differs()) {
            let reason = "both sides were rendered from the chart that is on disk now";
            let remedy = "compare the chart's two revisions with `gatelab diff --base`".into();
            let subject = format!("the version of the chart of {address}");
            out.unchecked
                .push(Unchecked { remedy, ..Unchecked::skipped(subject, self.at.clone(), reason, &values["version"]) });
        }
    }
}
