//! Findings that say why a proxy lacks its configuration, from the logs and from Envoy's admin port.

use super::admin::{Admin, WarmingListener};
use super::{Proxy, ProxySync};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::ObjectRef;
use crate::model::secrets;
use crate::runtime::provider::Log;

/// How much of a log's line a finding quotes.
const LONGEST_QUOTE: usize = 600;

impl ProxySync {
    /// A `config-stalled` finding, with the controller's last error if it has logged one lately.
    pub(super) async fn stalled(&self, message: String) -> Finding {
        let log = self.provider.log(&Log::Controller).await.unwrap_or_default();
        let message = match log.lines().rev().take(200).find(|line| line.to_lowercase().contains("\terror\t")) {
            Some(line) => format!("{message}. The controller's last error: {}", secrets::cut(line, LONGEST_QUOTE)),
            None => message,
        };
        let remedy = "run again with --keep and read `gatelab logs`; on a slow machine, raise --timeout";
        Finding::new(Code::ConfigStalled, message, remedy)
    }

    /// A `config-rejected` finding, with the reason for the last rejection in the proxy's log.
    pub(super) async fn rejected(&self, gateway: &ObjectRef, proxy: &Proxy) -> Finding {
        let log = self.provider.log(&Log::Proxy(proxy.pod.clone())).await.unwrap_or_default();
        let reason = match log.rsplit_once(" rejected: ") {
            Some((_, rest)) => rejection_reason(rest),
            None => "its log gives no reason".into(),
        };
        let reason = secrets::cut(&reason, LONGEST_QUOTE);
        let message = format!("Envoy refused its configuration, whatever the status says: {reason}");
        let remedy =
            "change what Envoy names; a running proxy keeps its last good configuration, and a new one has none";
        Finding::new(Code::ConfigRejected, message, remedy).object(gateway)
    }
}

/// A finding for the first listener that waits for a certificate which the controller does not send.
pub(super) async fn missing_secret(proxies: &[Admin]) -> Option<Finding> {
    for admin in proxies {
        for WarmingListener { name, waits_for } in admin.warming_listeners().await {
            if let Some((_, secret)) = waits_for.split_once("SdsApi ") {
                let message =
                    format!("Envoy's listener {name} stays warming: it waits for the certificate {secret} over SDS");
                let remedy = "replace the proxies, and see whether new ones get it";
                return Some(Finding::new(Code::ConfigStalled, message, remedy));
            }
        }
    }
    None
}

/// Reads Envoy's reason from the log that follows "rejected: ". Envoy may quote the whole resource on many lines, and
/// then give the cause on a line that starts with a colon.
fn rejection_reason(rest_of_log: &str) -> String {
    let next_entry = rest_of_log.find("\n[").unwrap_or(rest_of_log.len());
    let mut lines = rest_of_log[..next_entry]
        .lines()
        .filter(|line| is_part_of_reason(line))
        .map(|line| line.split("goo.gle/debug").next().unwrap_or(line).trim());
    let summary = lines.next().unwrap_or_default().trim_end_matches(':');
    let cause = lines.find(|line| line.starts_with(':')).unwrap_or_default();
    format!("{summary}{cause}")
}

fn is_part_of_reason(line: &str) -> bool {
    let is_access_log = line.starts_with('{') || line.starts_with("gatelab-case ");
    let is_quoted_resource = line.starts_with([' ', '\t']) || line.ends_with('{') || line.trim_end() == "}";
    !line.is_empty() && !is_access_log && !is_quoted_resource
}
