//! Where a command runs: on a new sandbox, on one that stays, or on a cluster of the user's.

use std::path::PathBuf;

use tokio::sync::OnceCell;

use super::config::ProviderChoice;
use super::stack::{resolve, running_stack};
use crate::model::error::Result;
use crate::model::outcome::{Event, Listener};
use crate::model::stack::{Catalog, Stack, StackRequest};
use crate::runtime::provider::existing::Existing;
use crate::runtime::provider::kind::{self, KindOptions, Unusable};
use crate::sandbox::store::{ProviderName, SandboxDir};
use crate::sandbox::{Plan, SandboxTarget};

pub const DEFAULT_SANDBOX: &str = "default";

pub struct Placement {
    /// The name from `--sandbox`.
    pub sandbox: Option<String>,
    pub keep: bool,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    kind: KindOptions,
    choice: ProviderChoice,
    provider: OnceCell<ProviderName>,
    /// It is told which provider was chosen.
    listener: Listener,
}

impl Placement {
    /// On new sandboxes that are removed afterwards.
    pub fn new(choice: ProviderChoice, kind: KindOptions, listener: Listener) -> Self {
        let provider = OnceCell::new();
        Self { sandbox: None, keep: false, kubeconfig: None, context: None, kind, choice, provider, listener }
    }

    /// The stack of the named sandbox, if that exists.
    pub fn running_stack(&self) -> Result<Option<Stack>> {
        let Some(name) = &self.sandbox else { return Ok(None) };
        let folder = SandboxDir::named(name)?;
        Ok(if folder.exists() { Some(folder.record()?.stack) } else { None })
    }

    pub async fn plan(&self, catalog: &Catalog, request: &StackRequest) -> Result<Plan> {
        if let Some(kubeconfig) = &self.kubeconfig {
            let stack = Existing::new(kubeconfig, self.context.as_deref()).stack(catalog, request).await?;
            let place = SandboxTarget::Existing { kubeconfig: kubeconfig.clone(), context: self.context.clone() };
            return Ok(Plan::new(stack, request.requested(), place));
        }
        if let Some(name) = &self.sandbox
            && (!self.keep || SandboxDir::named(name)?.exists())
        {
            let found = SandboxDir::named(name)?.record()?.stack;
            let stack = running_stack(name, found, &resolve(catalog, request)?, request)?;
            return Ok(Plan::new(stack, request.requested(), SandboxTarget::Kept(name.clone())));
        }
        let stack = resolve(catalog, request)?;
        Ok(Plan::new(stack, request.requested(), self.new_sandbox().await?))
    }

    /// One that is kept and has no name is called `default`, if that name is free.
    pub async fn new_sandbox(&self) -> Result<SandboxTarget> {
        let mut name = self.sandbox.clone();
        if name.is_none() && self.keep && !SandboxDir::named(DEFAULT_SANDBOX)?.exists() {
            name = Some(DEFAULT_SANDBOX.into());
        }
        Ok(SandboxTarget::New { name, provider: self.provider().await, kind: self.kind.clone(), keep: self.keep })
    }

    /// The provider of new sandboxes.
    pub async fn provider(&self) -> ProviderName {
        *self.provider.get_or_init(|| self.choose_provider()).await
    }

    async fn choose_provider(&self) -> ProviderName {
        let (provider, why) = match self.choice {
            ProviderChoice::Kind => (ProviderName::Kind, String::new()),
            ProviderChoice::Local => (ProviderName::Local, String::new()),
            ProviderChoice::Auto => match kind::check_engine().await {
                Ok(()) => (ProviderName::Kind, ", as a Docker engine answers".into()),
                Err(Unusable::Absent(_)) => (ProviderName::Local, ", as no Docker engine answers".into()),
                Err(Unusable::Unsuited(error)) => (ProviderName::Local, format!(", as {}", error.message)),
            },
        };
        (self.listener)("", Event::Note(&format!("provider: {provider}{why}")));
        provider
    }
}
