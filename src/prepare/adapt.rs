//! Changes what cannot work in a sandbox, what would call the outside, and what would make answers vary by chance.

use serde_json::{Value, json};

use super::{NOT_COVERED, Prepared, Surroundings};
use crate::finding::{Code, Finding};
use crate::k8s::reference::is_route;
use crate::k8s::{Object, field};
use crate::pki::CA_CONFIG_MAP;

/// A weighted backend is left with at least one in this many requests, so that sampling is sure to reach it.
const LEAST_SHARE: u64 = 20;

/// The proxy's own loopback, where nothing listens on the usual ports.
const NOWHERE: &str = "localhost";

struct Edit<'e, 'a> {
    object: &'e mut Prepared<'a>,
    notes: Vec<Finding>,
}

pub(super) fn adapt(object: &mut Prepared<'_>, surroundings: &Surroundings) -> Vec<Finding> {
    let source = object.source;
    let mut edit = Edit { object, notes: Vec::new() };
    match source.value.kind() {
        "GatewayClass" => {
            let name = surroundings.controller_name.as_str();
            edit.replace("spec.controllerName", "changed to the name of the sandbox's controller", |_| {
                Some(name.into())
            });
        }
        "Gateway" => edit.remove("spec.addresses", "removed: a sandbox cannot have these addresses"),
        "EnvoyProxy" => edit.proxy(&surroundings.proxy),
        "SecurityPolicy" => edit.security(),
        "ClientTrafficPolicy" => edit.client_traffic(),
        "BackendTrafficPolicy" => edit.backend_traffic(),
        "EnvoyExtensionPolicy" => edit.extension(),
        "EnvoyPatchPolicy" => edit.patches(),
        "BackendTLSPolicy" => {
            edit.trust("spec.validation");
            edit.replace("spec.targetRefs[]", "the port is left out, as the stand-in has another", |target| {
                (target.kind() == "Backend").then(|| without(target, "sectionName"))
            });
        }
        "Backend" => edit.trust("spec.tls"),
        "XBackend" => edit.outside("spec.externalHostname.hostname", "stand-in.invalid"),
        kind if is_route(kind) => edit.weights(),
        _ => {}
    }
    edit.notes
}

fn without(value: &Value, key: &str) -> Value {
    let mut value = value.clone();
    field::remove(&mut value, key);
    value
}

fn merged(value: &Value, patch: Value) -> Option<Value> {
    let mut value = Some(value).filter(|value| value.is_object())?.clone();
    json_patch::merge(&mut value, &patch);
    Some(value)
}

impl Edit<'_, '_> {
    fn note(&mut self, field: &str, message: &str, remedy: &str) {
        self.notes.push(self.object.blame(Finding::new(Code::Adapted, message, remedy), field));
    }

    /// `change` gives a field's new value, null to remove it, or `None` to leave it.
    fn replace(&mut self, pattern: &str, why: &str, change: impl Fn(&Value) -> Option<Value>) {
        let fields = field::each(&self.object.value, pattern).into_iter();
        let changed = fields.filter_map(|(path, old)| Some((path, change(old).filter(|new| new != old)?)));
        let changed: Vec<(String, Value)> = changed.collect();
        for (path, _) in &changed {
            self.note(path, why, NOT_COVERED);
        }
        // Backwards, so that removing an item does not move those still to come.
        for (path, new) in changed.into_iter().rev() {
            match field::get_mut(self.object.value.to_mut(), &path) {
                Some(old) if !new.is_null() => *old = new,
                _ => field::remove(self.object.value.to_mut(), &path),
            }
        }
    }

    fn remove_if(&mut self, pattern: &str, why: &str, test: impl Fn(&Value) -> bool) {
        self.replace(pattern, why, |value| test(value).then_some(Value::Null));
    }

    fn remove(&mut self, pattern: &str, why: &str) {
        self.remove_if(pattern, why, |_| true);
    }

    fn outside(&mut self, pattern: &str, inside: &str) {
        self.replace(pattern, &format!("changed to {inside}, so that nothing outside is called"), |_| {
            Some(inside.into())
        });
    }

    fn routing(&mut self) {
        let why = "removed: stand-in backends are reached by their endpoints";
        self.remove_if("spec.routingType", why, |kind| kind == "Service");
    }

    fn proxy(&mut self, sandbox: &Value) {
        const KUBERNETES: &str = "spec.provider.kubernetes";
        for workload in ["envoyDeployment", "envoyDaemonSet"] {
            let pattern = format!("{KUBERNETES}.{workload}.container.image");
            for (path, image) in field::each(&self.object.source.value, &pattern) {
                let message = format!(
                    "the sandbox runs the Envoy that each controller asks for; in your cluster the pinned Envoy {} \
                     would stay put through an upgrade",
                    image.text("")
                );
                self.note(&path, &message, "change the pinned image together with the controller, or remove it");
            }
            let why = "removed: node placement and volumes cannot work in a sandbox";
            self.remove(&format!("{KUBERNETES}.{workload}.pod"), why);
        }
        for (key, why) in [
            ("envoyService", "replaced by a Service inside the sandbox, which has no LoadBalancer"),
            ("envoyDaemonSet", "the DaemonSet is replaced by a Deployment of one small replica"),
            ("envoyDeployment", "replaced by a Deployment of one small replica"),
            ("envoyHpa", "removed: the sandbox runs one replica"),
            ("envoyPDB", "removed: the sandbox runs one replica"),
            ("envoyServiceAccount", "removed: the controller makes the service account"),
            ("useListenerPortAsContainerPort", "removed: the sandbox's proxy cannot bind low ports"),
        ] {
            self.remove(&format!("{KUBERNETES}.{key}"), why);
        }
        self.routing();
        self.remove("spec.shutdown", "replaced by the sandbox's drain times");
        self.remove("spec.ipFamily", "removed: a sandbox speaks IPv4");
        for key in ["extraArgs", "dynamicModules", "geoIP"] {
            self.remove(&format!("spec.{key}"), "removed: it may need files or servers that a sandbox lacks");
        }
        for key in ["logging", "telemetry.metrics.matches"] {
            self.remove(&format!("spec.{key}"), "removed: gatelab reads Envoy's log and counters");
        }
        self.remove_if(
            "spec.bootstrap",
            "removed: it may name other servers, or move Envoy's admin port",
            |bootstrap| {
                let text = bootstrap.to_string().to_lowercase();
                let risky = ["address", "uri", "admin", "filename", "stats", "resources"];
                !["Merge", "JSONPatch"].contains(&bootstrap.text("/type"))
                    || risky.iter().any(|word| text.contains(word))
            },
        );
        for sink in ["accessLog.settings[].sinks[].openTelemetry", "metrics.sinks[].openTelemetry", "tracing.provider"]
        {
            self.outside(&format!("spec.telemetry.{sink}.host"), NOWHERE);
        }
        for log in ["accessLog.settings[]", "healthCheckLog"] {
            let why = "changed to /dev/stdout, as the sandbox's proxy has no such volume";
            self.replace(&format!("spec.telemetry.{log}.sinks[].file.path"), why, |_| Some("/dev/stdout".into()));
        }
        let value = self.object.value.to_mut();
        field::remove(value, "spec.provider");
        json_patch::merge(value, &json!({"spec": sandbox}));
    }

    fn security(&mut self) {
        let why = "OIDC discovery is left out and the endpoints are made up, so that the issuer is not called";
        self.replace("spec.oidc.provider", why, |provider| {
            let invented = format!("{}/authorize", provider.text("/issuer").trim_end_matches('/'));
            // Envoy only redirects the client to this one.
            let authorization = provider["authorizationEndpoint"].as_str().unwrap_or(&invented);
            let token = format!("https://{NOWHERE}/token");
            merged(provider, json!({"authorizationEndpoint": authorization, "tokenEndpoint": token}))
        });
        self.outside("spec.jwt.providers[].remoteJWKS.uri", &format!("https://{NOWHERE}/jwks"));
        self.replace("spec.extAuth", "set to fail open, as the stand-in cannot answer a gRPC check", |auth| {
            merged(auth, json!({"failOpen": true})).filter(|_| auth.get("grpc").is_some())
        });
        self.remove_if("spec.authorization.rules[]", "removed: a sandbox has no GeoIP database", |rule| {
            field::has(rule, "principal.clientIPGeoLocations")
        });
    }

    fn client_traffic(&mut self) {
        for key in ["enableProxyProtocol", "proxyProtocol"] {
            self.remove_if(&format!("spec.{key}"), "removed: no load balancer sends the PROXY header", |on| {
                on != false
            });
        }
        let why = "removed: no load balancer sets the header";
        self.remove_if("spec.clientIPDetection.customHeader.failClosed", why, |closed| closed == true);
        for key in ["crl", "spkiHashes", "certificateHashes", "subjectAltNames"] {
            self.remove(
                &format!("spec.tls.clientValidation.{key}"),
                "removed: the probes' client certificate is a stand-in",
            );
        }
        self.replace("spec.tls", "the ciphers are left out, as stand-in certificates have ECDSA keys", |tls| {
            let usable = field::texts(tls, "ciphers[]").any(|cipher| cipher.contains("ECDSA"));
            (!usable && tls["maxVersion"] == "1.2").then(|| without(tls, "ciphers"))
        });
    }

    fn backend_traffic(&mut self) {
        self.routing();
        self.remove("spec.proxyProtocol", "removed: stand-in backends do not read the PROXY header");
        self.remove("spec.healthCheck.panicThreshold", "removed: stand-in backends may fail the health check");
        self.remove("spec.healthCheck.active.healthCheckLog", "removed: the sandbox's proxy has no such volume");
        self.remove_if("spec.loadBalancer", "removed: a sandbox lacks the module", |balancer| {
            balancer["type"] == "DynamicModule"
        });
        self.replace(
            "spec.faultInjection",
            "delays and partial aborts are removed, so that answers do not vary",
            |faults| {
                let certain =
                    |abort: &&Value| abort["percentage"].as_f64().is_none_or(|percentage| percentage >= 100.0);
                Some(faults.get("abort").filter(certain).map_or(Value::Null, |abort| json!({"abort": abort})))
            },
        );
        let why = "raised, so that answers do not depend on how many probes came before";
        self.replace("spec.rateLimit.local.rules[].limit.requests", why, |limit| {
            (limit != 0).then(|| 1_000_000.into())
        });
    }

    fn extension(&mut self) {
        self.remove("spec.wasm", "removed: the Wasm module would have to be downloaded");
        self.remove("spec.dynamicModule", "removed: a sandbox lacks the module");
        let why = "set to fail open and to skip bodies, as the stand-in cannot process requests";
        self.replace("spec.extProc[]", why, |processor| {
            let processor = merged(processor, json!({"failOpen": true}))?;
            Some(without(&without(&processor, "processingMode.request.body"), "processingMode.response.body"))
        });
    }

    fn patches(&mut self) {
        self.remove_if("spec.jsonPatches[]", "removed: it would let Envoy call servers outside the sandbox", |patch| {
            let text = patch["operation"].to_string().to_lowercase().replace('_', "");
            ["dynamicforwardproxy", "originaldst", "googlegrpc"].iter().any(|word| text.contains(word))
        });
        let why = "its addresses are changed to the proxy's loopback, so that nothing outside is called";
        self.replace("spec.jsonPatches[].operation", why, |operation| {
            let confine = |address: &mut Value| {
                if address.as_str().is_some_and(|address| !["0.0.0.0", "::"].contains(&address)) {
                    *address = "127.0.0.1".into();
                }
            };
            let mut operation = operation.clone();
            let aimed = ["/path", "/jsonPath"].iter().any(|key| operation.text(key).ends_with("address"));
            let value = operation.get_mut("value")?;
            if aimed {
                confine(value);
            }
            field::visit(value, &mut |part| part.get_mut("address").into_iter().for_each(confine));
            Some(operation)
        });
    }

    /// No public authority vouches for a stand-in.
    fn trust(&mut self, pattern: &str) {
        self.replace(
            pattern,
            "the system's authorities are replaced by the sandbox's, which signs the stand-in",
            |tls| {
                let authority = json!([{"group": "", "kind": "ConfigMap", "name": CA_CONFIG_MAP}]);
                let patch = json!({"wellKnownCACertificates": null, "caCertificateRefs": authority});
                merged(tls, patch).filter(|_| tls["wellKnownCACertificates"] == "System")
            },
        );
    }

    fn weights(&mut self) {
        let why = format!("weights below 1 in {LEAST_SHARE} are raised to that, so that every backend is reached");
        self.replace("spec.rules[].backendRefs", &why, |backends| {
            let weight = |backend: &Value| backend["weight"].as_u64().unwrap_or(1).min(1_000_000);
            let least = backends.as_array()?.iter().map(weight).sum::<u64>() / LEAST_SHARE;
            let raised = backends.as_array()?.iter().map(|backend| match weight(backend) {
                weight if weight > 0 && weight < least => merged(backend, json!({"weight": least})),
                _ => Some(backend.clone()),
            });
            raised.collect()
        });
    }
}

/// Points a Backend at one endpoint, whose address is filled in once its stand-in runs.
pub(super) fn redirect_backend(object: &mut Prepared<'_>, port: u16) -> Vec<Finding> {
    let mut endpoint = json!({"ip": {"address": "", "port": port}});
    if let Some(hostname) = field::values(&object.value, "spec.endpoints[].hostname").next() {
        endpoint["hostname"] = hostname.clone();
    }
    let mut edit = Edit { object, notes: Vec::new() };
    let why = "replaced by the address of a stand-in, so that nothing outside is called";
    edit.remove_if("spec.type", why, |kind| kind == "DynamicResolver");
    edit.remove("spec.endpoints", why);
    json_patch::merge(edit.object.value.to_mut(), &json!({"spec": {"endpoints": [endpoint]}}));
    edit.notes
}
