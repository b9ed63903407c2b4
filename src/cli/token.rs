//! `gatelab token`: a token that the policies of a running `serve` take.

use itertools::Itertools;
use serde_json::{Value, json};

use super::exit::Exit;
use crate::analysis::serving::Issuer;
use crate::model::error::{Error, Result};
use crate::model::terminal::{print_document, tell};
use crate::project::DEFAULT_SANDBOX;
use crate::sandbox::store::SandboxDir;

#[derive(clap::Args)]
pub struct Args {
    /// Any name. One of `serve.users` in gatelab.yaml gets the claims that it has there
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    user: String,
    /// Add or replace a claim. A value is JSON if it can be read as that, and null removes the claim; may be repeated
    #[arg(long = "claim", value_name = "KEY=VALUE", value_parser = claim)]
    claims: Vec<(String, Value)>,
    /// Make one that expired an hour ago
    #[arg(long)]
    expired: bool,
    /// The sandbox that `serve` runs on
    #[arg(long, value_name = "NAME", default_value = DEFAULT_SANDBOX)]
    sandbox: String,
}

fn claim(text: &str) -> Result<(String, Value), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected a name, `=` and a value")?;
    Ok((key.into(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

pub async fn run(args: Args) -> Result<Exit> {
    let dir = SandboxDir::named(&args.sandbox)?;
    let served = dir.served().ok_or_else(|| {
        let error = Error::input(format!("`gatelab serve` is not running on the sandbox {}", dir.name));
        error.help("start it first, since a token's issuer and audience come from its manifests")
    })?;
    dir.hide_secrets()?;
    let issuers = &served.issuers.0;
    let named = args.claims.iter().rfind(|(key, _)| key == "iss").map(|(_, name)| name);
    let unknown = Issuer::default();
    let issuer = issuers
        .iter()
        .find(|issuer| named.is_some_and(|name| *name == issuer.name))
        .or(issuers.first())
        .unwrap_or(&unknown);
    if named.is_none() && issuers.len() > 1 {
        let others = issuers[1..].iter().map(|other| &other.name).join(", ");
        tell(format!("note: the token is from {}; --claim iss=ISSUER picks one of {others}", issuer.name));
    }
    let now = jiff::Timestamp::now().as_second();
    let mut claims =
        issuer.claims(&args.user, &served.users, if args.expired { Issuer::long_before(now) } else { now });
    claims.extend(args.claims);
    claims.retain(|_, value| !value.is_null());
    print_document(dir.signing_key()?.sign(&json!(claims))?).map(|()| Exit::Success)
}
