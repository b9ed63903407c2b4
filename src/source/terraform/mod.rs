//! A plan or a state of Terraform or OpenTofu as an input.

mod helm;
mod module;
mod plan;
mod sensitive;
mod text;
mod typed;
mod unknown;

use futures::future::join_all;
use itertools::Itertools;
use serde_json::Value;

use super::deployment::Deployment;
use super::pins::{CONTROLLER_CHART, CRDS_CHART};
use super::rendered::{Gap, Rendered};
use super::stand_in::StandIn;
use super::{Renderer, hidden};
use crate::analysis::envoy_gateway::access_control;
use crate::model::error::Error;
use crate::model::finding::{Code, Finding, Location};
use crate::model::k8s::unchecked::Unchecked;
use crate::model::k8s::{ENVOY_GROUP, FromSecret, Object, ObjectRef, Resource, field};
use crate::model::pair::Side;
use crate::model::yaml;
use module::Modules;
use plan::Instance;
pub use plan::Plan;
pub use text::{is_terraforms, read_text};

/// The kinds beside Gateway API's and Envoy Gateway's in which an unknown value can change an answer.
const SUPPORTING: [&str; 4] = ["Service", "Namespace", "Ingress", "NetworkPolicy"];

/// One side of one resource.
struct Reading<'a> {
    plan: &'a Plan,
    instance: &'a Instance,
    side: Side,
    at: Location,
}

impl Renderer<'_> {
    /// What one side of a plan deploys. Each alias of a provider is a cluster, if there are several.
    pub(super) async fn terraform(&self, plan: &Plan, side: Side) -> Deployment {
        let mut modules = Modules::new(plan, &self.tree);
        let present = plan.instances.iter().filter(|instance| !instance.values[side].is_null());
        let readings =
            present.map(|instance| Reading { plan, instance, side, at: modules.locate(instance) }).collect_vec();
        let render = async |reading: &Reading<'_>| match reading.instance.kind.as_str() {
            "helm_release" => Box::pin(self.terraform_release(reading, &modules.root)).await,
            _ => reading.object(),
        };
        let results = join_all(readings.iter().map(render)).await;

        // A resource that is removed is no longer in the configuration, which is what has the aliases.
        let declared = plan.instances.iter().filter(|it| !it.values.after.is_null());
        let aliases: Vec<&str> = declared.map(|it| modules.alias(it)).unique().collect();
        let mut deployment = Deployment::of(whole_plan(plan, side), self.options.namespace());
        for (reading, mut rendered) in readings.iter().zip(results) {
            let alias = if aliases.len() > 1 { modules.alias(reading.instance) } else { "" };
            if !alias.is_empty() {
                let message = format!(
                    "the resources of the providers with the alias {alias} were taken for a cluster of their own"
                );
                rendered.findings.push(Finding::new(Code::Assumed, message, "pick one cluster with --cluster"));
            }
            deployment.add_to_cluster(alias, rendered, self.options.namespace());
        }
        deployment
    }
}

/// What concerns no single object.
fn whole_plan(plan: &Plan, side: Side) -> Rendered {
    let mut out = Rendered::default();
    if side == Side::Before {
        return out;
    }
    let at = |address: &str| Location { address: Some(address.into()), ..Location::whole(&plan.name) };
    for address in &plan.deferred {
        let error = Error::input("Terraform has deferred it").help("apply what it depends on, and plan again");
        out.gaps.push(Gap::new(address, at(address), error).made_of(address));
    }
    let has_moved = |instance: &&Instance, chart: &str| {
        let releases = instance.values.as_ref().map(|it| (it.text("/chart").ends_with(chart), it.text("/version")));
        releases.after.0 && releases.differs()
    };
    let is_edited_crd = |instance: &&Instance| {
        let is_ours = instance.values.after["manifest"].name().ends_with(ENVOY_GROUP);
        !instance.values.before.is_null() && (has_moved(instance, CRDS_CHART) || (is_ours && instance.values.differs()))
    };
    if !plan.instances.iter().any(|it| has_moved(&it, CONTROLLER_CHART))
        && let Some(crd) = plan.instances.iter().find(is_edited_crd)
    {
        let reason = "a sandbox has the CRDs of its controller's release, and that does not move";
        out.unchecked.push(Unchecked::skipped("another release of Envoy Gateway's CRDs", at(&crd.address), reason, ()));
    }
    out
}

impl Reading<'_> {
    /// The resource's attributes, with a mark for each that is unknown.
    fn values(&self, side: Side) -> Value {
        let mut values = self.instance.values[side].clone();
        if side == Side::After {
            unknown::mark(&mut values, &self.instance.unknown);
        }
        values
    }

    fn gap(&self, error: Error) -> Gap {
        Gap::new(&self.instance.address, self.at.clone(), error).made_of(self.values(self.side))
    }

    fn unknown_gap(&self, what: &str) -> Gap {
        self.gap(
            Error::input(format!("{what} will be known only after apply"))
                .help("apply what it depends on, and plan again"),
        )
    }

    fn stand_in(&self, place: &str, value: &str) -> StandIn {
        StandIn {
            name: place.into(),
            value: value.into(),
            why: unknown::WHY.into(),
            at: self.at.clone(),
            is_variable: false,
        }
    }

    /// The object that one side of the resource makes, which may be unknown as a whole.
    fn parse(&self, side: Side) -> Result<Value, Error> {
        let mut values = self.values(side);
        if let Some(object) = typed::object(&self.instance.kind, &values).filter(|_| !values.is_null()) {
            return Ok(object);
        }
        let Some(body) = values.get("yaml_body") else { return Ok(values["manifest"].take()) };
        if unknown::is_unknown(body) {
            return Ok(body.clone());
        }
        // The provider reads only the first document.
        let mut object = yaml::values("yaml_body", body.text(""))?.into_iter().next().unwrap_or_default();
        if let Some(namespace) = values["override_namespace"].as_str().filter(|it| !it.is_empty()) {
            field::set(&mut object, "metadata.namespace", namespace);
        }
        Ok(object)
    }

    fn object(&self) -> Rendered {
        let mut out = Rendered::default();
        match self
            .parse(self.side)
            .map_err(|error| self.gap(error).into())
            .and_then(|object| self.settle(object, &mut out))
        {
            Ok(object) => {
                let secrets = self.secrets_in(&object);
                out.resources.push(Resource::new(object, self.at.clone()));
                out.resources[0].add_secrets(secrets);
            }
            Err(gap) => out.gaps.push(*gap),
        }
        out
    }

    /// Replaces what is unknown in an object, and has `diff` count that as an edit which it could not test.
    fn settle(&self, mut object: Value, out: &mut Rendered) -> Result<Value, Box<Gap>> {
        let address = &self.instance.address;
        let earlier = self.parse(Side::Before).ok().filter(Value::is_object);
        let matters = |object: &Value| object.group().starts_with("gateway.") || SUPPORTING.contains(&object.kind());
        let settled = match unknown::settle(address, &mut object, earlier.as_ref()) {
            Ok(settled) => settled,
            Err(place) if place.is_empty() => return Err(self.unknown_gap("its object").into()),
            Err(place) if matters(&object) => {
                let contents = hidden::in_object(&object, address);
                return Err(Gap { is_source: false, ..self.unknown_gap(&place).holding(contents) }.into());
            }
            Err(_) => Vec::new(),
        };
        out.stand_ins.extend(settled.iter().filter_map(|(place, value)| Some(self.stand_in(place, value.as_ref()?))));
        let places = settled.iter().map(|(place, _)| if place.is_empty() { "all of it" } else { place });
        let places =
            places.filter(|place| !place.starts_with("metadata.annotations") || object.kind() == "Ingress").join(", ");
        if !places.is_empty() && matters(&object) {
            let id = ObjectRef::of(&object);
            let subject = format!("a value of {id} that is known only after apply");
            let unchecked =
                Unchecked::skipped(subject, self.at.clone(), format!("the plan does not have {places}"), ());
            out.unchecked.push(Unchecked {
                object: Some((&id).into()),
                is_access_control: access_control::is_set_by(&object),
                ..unchecked
            });
            if settled.iter().any(|(_, value)| value.is_none()) {
                let message = format!("the plan does not have {places}, so {id} was checked as it is now");
                out.findings.push(Finding::new(Code::StandIn, message, "").object(&id).at(&self.at));
            }
        }
        Ok(object)
    }

    fn secrets_in(&self, object: &Value) -> Vec<FromSecret> {
        let address = &self.instance.address;
        let mut secrets = sensitive::in_document(object, self.parse(Side::After).ok().as_ref(), &self.plan.secrets);
        if self.plan.is_state && self.instance.kind == "kubectl_manifest" {
            secrets.extend(sensitive::header_values(address, object));
        }
        for place in
            field::texts(&self.instance.values[self.side], "sensitive_fields[]").filter(|_| object.kind() != "Secret")
        {
            let texts = field::get(object, place).map(|part| field::strings(part, place)).unwrap_or_default();
            secrets.extend(texts.into_iter().map(|(place, text)| FromSecret::new(text, &place)));
        }
        secrets
    }
}
