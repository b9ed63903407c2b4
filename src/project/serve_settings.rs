//! The key `serve` of `gatelab.yaml`: the team's own programs, and the users who can log in.

use indexmap::IndexMap;
use serde::Deserialize;

use super::config::Config;
use crate::analysis::serving::Users;
use crate::model::error::{Error, Result};
use crate::model::mapping::{Mapping, Program, ServicePort};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServeSettings {
    to: IndexMap<ServicePort, Program>,
    pub users: Users,
}

impl Config {
    pub fn mappings(&self) -> Vec<Mapping> {
        let mapping = |(service, program): (&ServicePort, &Program)| Mapping {
            service: service.clone(),
            program: program.clone(),
            at: Some(self.locate(&format!("serve.to.{service}"))),
        };
        self.serve.to.iter().map(mapping).collect()
    }

    /// The file comes with a repository, which must not be able to send a developer's traffic and tokens elsewhere.
    pub(super) fn check_serve_settings(&self) -> Result<()> {
        let Some(Mapping { service, program, at }) =
            self.mappings().into_iter().find(|it| !it.program.is_on_the_loopback())
        else {
            return Ok(());
        };
        let error = Error::input(format!("{}: the file may name only ports on the loopback", at.unwrap_or_default()));
        Err(error.help(format!("give {service} a port here, or pass --to {service}={program}")))
    }
}
