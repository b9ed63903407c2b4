//! `gatelab render`: prints the objects that `check` would use.

use serde_json::Value;

use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs};
use super::input::InputArgs;
use crate::analysis::envoy_gateway::secrets::Form;
use crate::commands::check::NO_OBJECTS;
use crate::model::error::Result;
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::field;
use crate::model::secrets::{self, Replacement};
use crate::model::terminal::{print_document, tell};
use crate::model::{inert, yaml};
use crate::source::{self, Cluster};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    stack: StackArgs,
    #[command(flatten)]
    source: SourceArgs,
}

pub async fn run(mut args: Args) -> Result<Exit> {
    args.input.require(&args.source.config()?)?;
    let config = args.source.config()?;
    let clusters =
        args.input.read(&config, &args.source.fetcher(&config)?, &args.input.stack(&args.stack, &config)).await?;
    for cluster in &clusters {
        print_document(documents(cluster, args.input.kubeconfig.is_some()))?;
        let name = if clusters.len() > 1 { format!("{}: ", cluster.name) } else { String::new() };
        for finding in &cluster.manifests.findings {
            tell(one_line(&format!("{name}{}", describe(finding))));
        }
    }
    if clusters.iter().flat_map(|cluster| &cluster.manifests.findings).any(Finding::is_error) {
        return Ok(Exit::Failed);
    }
    if clusters.iter().all(|cluster| cluster.manifests.objects.is_empty()) {
        tell(NO_OBJECTS);
        return Ok(Exit::Usage);
    }
    Ok(Exit::Success)
}

/// A snapshot of a live cluster also has the objects that say which releases it runs.
fn documents(Cluster { name, manifests, pins, .. }: &Cluster, is_live: bool) -> String {
    let comment = |text: String| inert::without_commands(&format!("# {}\n", one_line(&secrets::mask_long(&text))));
    let cluster = if name.is_empty() { String::new() } else { comment(format!("Cluster: {name}")) };
    let mut text = String::new();
    for (project, pin) in [("Envoy Gateway", &pins.envoy_gateway), ("Gateway API", &pins.gateway_api)] {
        text.extend(pin.iter().map(|pin| comment(format!("{project} {} is pinned at {}", pin.version, pin.at))));
    }
    let controller = pins.envoy_gateway.iter().filter(|_| is_live).map(|pin| source::deployment_stub(&pin.version));
    for value in controller.chain(manifests.stored_crds.iter().cloned()) {
        text += &format!("---\n{}", yaml::to_inert_string(&value));
    }
    for (mut value, at) in manifests.documents() {
        Form::remove_fingerprint(&mut value);
        if is_live {
            field::visit(&mut value, &mut escape_variables);
        }
        secrets::mask_document(&mut value, Replacement::Name);
        text += &format!("---\n{cluster}{}{}", comment(format!("Source: {at}")), yaml::to_inert_string(&value));
    }
    text
}

/// In a cluster `${name}` is text, which must not be taken for a variable when the snapshot is read.
fn escape_variables(value: &mut Value) {
    if let Value::String(text) = value {
        *text = text.replace("${", "$${");
    }
}

fn describe(finding: &Finding) -> String {
    let at = finding.location().map(|at| format!("{at}: ")).unwrap_or_default();
    let remedy = if finding.code == Code::StandIn && finding.severity == Severity::Note {
        String::new()
    } else {
        format!(" ({})", finding.remedy)
    };
    format!("{} {}: {at}{}{remedy}", finding.severity, finding.code, finding.message)
}

/// A name with a line break in it must not end a comment, or start a line of a CI system's commands.
fn one_line(text: &str) -> String {
    text.replace(inert::is_special, " ")
}
