//! Secrets that a chart makes up anew each time that it is rendered, as with `genCA` or `randAlphaNum`.
//!
//! In a cluster the chart keeps them with `lookup`, which finds nothing under `helm template`. Left as they are, they
//! would differ between any two revisions.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::{Chart, Release};
use crate::model::k8s::{Object, Resource};
use crate::source::Renderer;

/// Whether a template calls a function whose result differs each time.
fn is_random(chart: &Chart) -> bool {
    static CALL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("gen(CA|SelfSigned|Signed|PrivateKey)|rand(Alpha|Ascii|Bytes|Int|Numeric)|uuidv4|htpasswd |bcrypt")
            .expect("it is valid")
    });
    chart
        .unpacked()
        .is_ok_and(|files| files.iter().any(|(path, text)| path.contains("templates/") && CALL.is_match(text)))
}

impl Renderer<'_> {
    /// Renders a release a second time, and empties each entry of a Secret that differs from itself.
    pub(super) async fn blank_generated_secrets(&self, release: &Release, chart: &Chart, resources: &mut [Resource]) {
        if resources.iter().all(|it| it.value.kind() != "Secret") || !is_random(chart) {
            return;
        }
        // With another digest, the result is not the cached one.
        let mut again = chart.clone();
        again.digest += " again";
        let Ok(Ok(twins)) = self.template(release, &again).await else { return };
        for (Resource { value: secret, .. }, twin) in resources.iter_mut().zip(twins) {
            if secret.kind() != "Secret" || secret.name() != twin.value.name() {
                continue;
            }
            for part in ["data", "stringData"] {
                let entries = secret.get_mut(part).and_then(|entries| entries.as_object_mut());
                for (_, value) in
                    entries.into_iter().flatten().filter(|(name, value)| twin.value[part][*name] != **value)
                {
                    *value = "".into();
                }
            }
        }
    }
}
