//! Counts the copies that a mirror's backend has received, for scenarios and for probes.

use super::Sandbox;
use crate::model::error::Result;
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::provider::Log;

/// The requests that one backend has logged with a mark.
pub struct Copies<'a> {
    sandbox: &'a Sandbox,
    log: Log,
    mark: &'a str,
}

impl<'a> Copies<'a> {
    pub fn new(sandbox: &'a Sandbox, namespace: &str, service: &str, mark: &'a str) -> Self {
        Self { sandbox, log: Log::Backend { namespace: namespace.into(), name: service.into() }, mark }
    }

    pub async fn count(&self) -> Result<usize> {
        Ok(self.sandbox.provider.log(&self.log).await?.lines().filter(|line| line.contains(self.mark)).count())
    }

    /// Envoy answers without waiting for the mirror, so this waits for `wanted` copies. It returns how many came.
    pub async fn wait_for(&self, wanted: usize, deadline: &Deadline) -> Result<usize> {
        loop {
            let count = self.count().await?;
            if count >= wanted || !deadline.again().await {
                return Ok(count);
            }
        }
    }
}
