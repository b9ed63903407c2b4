"""The manifests that the benchmark applies."""

import json
from pathlib import Path
from typing import Any

Object = dict[str, Any]
HTTP = {"name": "http", "protocol": "HTTP", "port": 80}


def manifest(kind: str, name: str, spec: Object) -> Object:
    version = "v1" if kind == "Service" else "gateway.networking.k8s.io/v1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": {"app": name}}, "spec": spec}


def gateway(name: str, listener: Object = HTTP) -> Object:
    return manifest("Gateway", name, {"gatewayClassName": "eg", "listeners": [listener]})


def route(name: str, parent: str, services: list[str]) -> Object:
    rule = {"matches": [{"path": {"value": f"/{name}"}}], "backendRefs": [{"name": it, "port": 80} for it in services]}
    return manifest("HTTPRoute", name, {"parentRefs": [{"name": parent}], "hostnames": [f"{name}.test"], "rules": [rule]})


def service(name: str) -> Object:
    return manifest("Service", name, {"selector": {"app": name}, "ports": [{"port": 80}]})


def stream(objects: list[Object]) -> str:
    return "".join(f"---\n{json.dumps(each, indent=2)}\n" for each in objects)


def policy(number: int, name: str) -> Object:
    """The kinds of policy take turns."""
    keys = {"name": "id", "issuer": "https://id.test", "remoteJWKS": {"uri": "https://id.test/keys"}}
    kind, spec = [
        ("SecurityPolicy", {"jwt": {"providers": [keys]}}),
        ("SecurityPolicy", {"cors": {"allowOrigins": ["https://ui.test"], "allowMethods": ["GET"]}}),
        ("SecurityPolicy", {"basicAuth": {"users": {"name": "users"}}}),
        ("BackendTrafficPolicy", {"rateLimit": {"local": {"rules": [{"limit": {"requests": 10, "unit": "Minute"}}]}}}),
        ("BackendTrafficPolicy", {"retry": {"numRetries": 2, "retryOn": {"httpStatusCodes": [503]}}}),
    ][number % 5]
    target = {"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": name}
    return {**manifest(kind, name, {"targetRefs": [target], **spec}), "apiVersion": "gateway.envoyproxy.io/v1alpha1"}


def many_routes(count: int, with_policies: bool = False, first_backend: str = "app-0", listener: Object = HTTP) -> str:
    """One Gateway, and routes that each have a host name and a Service of their own."""
    objects = [gateway("edge", listener)]
    for number in range(count):
        name = f"app-{number}"
        objects += [route(name, "edge", [name if number else first_backend]), service(name)]
        objects += [policy(number, name)] if with_policies else []
    return stream(objects)


def flux_repository(top: Path, count: int) -> Path:
    """A Kustomization and a HelmRelease for each route, with one chart. Returns the file of the first release."""
    source = {"kind": "GitRepository", "name": "flux-system"}

    def flux(group: str, kind: str, name: str, spec: Object) -> str:
        return stream([{**manifest(kind, name, spec), "apiVersion": f"{group}.toolkit.fluxcd.io/v1"}])

    def kustomization(name: str, path: str) -> str:
        return flux("kustomize", "Kustomization", name, {"path": path, "sourceRef": source, "targetNamespace": "default"})

    templated = route("{{ .Values.name }}", "edge", ["{{ .Values.name }}"])
    files = {
        "cluster/root.yaml": kustomization("apps", "apps"),
        "apps/gateway.yaml": stream([gateway("edge")]),
        "chart/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
        "chart/templates/all.yaml": stream([templated, service("{{ .Values.name }}")]),
    }
    for name in (f"app-{number}" for number in range(count)):
        files[f"apps/{name}.yaml"] = kustomization(name, f"releases/{name}")
        spec = {"chart": {"spec": {"chart": "chart", "sourceRef": source}}, "values": {"name": name}}
        files[f"releases/{name}/release.yaml"] = flux("helm", "HelmRelease", name, spec)
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    return top / "releases/app-0/release.yaml"


def many_ingresses(count: int) -> str:
    """An Ingress for each route of `many_routes`."""

    def ingress(name: str) -> Object:
        path = {"path": f"/{name}", "pathType": "Prefix", "backend": {"service": {"name": name, "port": {"number": 80}}}}
        spec = {"ingressClassName": "nginx", "rules": [{"host": f"{name}.test", "http": {"paths": [path]}}]}
        return {**manifest("Ingress", name, spec), "apiVersion": "networking.k8s.io/v1"}

    return stream([ingress(f"app-{number}") for number in range(count)])
