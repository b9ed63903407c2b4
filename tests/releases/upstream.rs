//! Small files in the shapes and at the paths of upstream's releases.

use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256, Sha512};

use super::server::{Reply, Server};

/// A stack whose files the catalog does not pin, so that these small ones can stand for them.
pub const FETCH: &str = "cache fetch --envoy-gateway 1.7.1 --kubernetes 1.34.3";

const OS: &str = if cfg!(target_os = "macos") { "darwin" } else { "linux" };
const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
const ENVOY_ARCH: &str = if cfg!(target_arch = "aarch64") { "aarch_64" } else { "x86_64" };

pub fn path(repository: &str, tag: &str, file: &str) -> String {
    format!("/github.com/{repository}/releases/download/{tag}/{file}")
}

pub fn install_path(tag: &str) -> String {
    path("envoyproxy/gateway", tag, "install.yaml")
}

pub fn bundle_path(tag: &str, channel: &str) -> String {
    path("kubernetes-sigs/gateway-api", tag, &format!("{channel}-install.yaml"))
}

pub fn kind_path() -> String {
    path("kubernetes-sigs/kind", "v0.31.0", &format!("kind-{OS}-{ARCH}"))
}

pub fn envtest_path() -> String {
    path("kubernetes-sigs/controller-tools", "envtest-v1.34.1", &format!("envtest-v1.34.1-{OS}-{ARCH}.tar.gz"))
}

pub fn controller_path() -> String {
    path("envoyproxy/gateway", "v1.7.1", &format!("envoy-gateway_v1.7.1_{OS}_{ARCH}.tar.gz"))
}

pub fn envoy_path() -> String {
    path("envoyproxy/envoy", "v1.37.1", &format!("envoy-1.37.1-linux-{ENVOY_ARCH}"))
}

fn crd(group: &str, kind: &str, annotations: &str) -> String {
    format!(
        "---\napiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\n\
         metadata: {{name: {kind}.{group}, annotations: {{{annotations}}}}}\n\
         spec: {{group: {group}, names: {{kind: {kind}}}, versions: [{{name: v1, storage: true}}]}}\n"
    )
}

pub fn bundle(tag: &str, channel: &str) -> String {
    let group = "gateway.networking.k8s.io";
    let annotations = format!("{group}/bundle-version: {tag}, {group}/channel: {channel}");
    ["GatewayClass", "Gateway", "HTTPRoute", "ReferenceGrant"].map(|kind| crd(group, kind, &annotations)).concat()
}

pub fn install(tag: &str, gateway_api: &str) -> String {
    let pod = format!("{{template: {{spec: {{containers: [{{image: 'envoyproxy/gateway:{tag}'}}]}}}}}}");
    let workloads = ["Deployment", "Job"].map(|kind| format!("---\nkind: {kind}\nspec: {pod}\n")).concat();
    bundle(gateway_api, "experimental") + &crd("gateway.envoyproxy.io", "EnvoyProxy", "") + &workloads
}

/// A program that says its name, padded to a size that a small disk cannot hold.
pub fn program(name: &str) -> Vec<u8> {
    format!("#!/bin/sh\necho {name}\n#{}\n", "x".repeat(200_000)).into()
}

/// It is not compressed, so a changed byte leaves it readable and only gzip's CRC tells.
fn archive(folder: &str, programs: &[&str]) -> Vec<u8> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::none()));
    for name in programs {
        let bytes = program(name);
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, format!("{folder}/{name}"), bytes.as_slice()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

pub fn envtest() -> Vec<u8> {
    archive("controller-tools/envtest", &["etcd", "kube-apiserver", "kubectl"])
}

pub fn controller() -> Vec<u8> {
    archive(&format!("bin/{OS}/{ARCH}"), &["envoy-gateway"])
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Serves all that `FETCH` needs.
pub fn server() -> Server {
    let name = |path: String| path.rsplit('/').next().unwrap().to_string();
    let index = format!(
        "releases:\n  v1.34.1:\n    {}:\n      hash: {}\n",
        name(envtest_path()),
        hex::encode(Sha512::digest(envtest()))
    );
    let envoy_sums = format!(
        "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA512\n\n{}  /build/bin/contrib-{file}\n{}  /build/bin/{file}\n",
        sha256("another program"),
        sha256(program("envoy")),
        file = name(envoy_path())
    );
    let server = Server::start();
    for (path, body) in [
        (install_path("v1.7.1"), install("v1.7.1", "v1.4.1").into()),
        (bundle_path("v1.4.1", "experimental"), bundle("v1.4.1", "experimental").into()),
        (kind_path(), program("kind")),
        (format!("{}.sha256sum", kind_path()), format!("{}  {}\n", sha256(program("kind")), name(kind_path())).into()),
        (envtest_path(), envtest()),
        ("/raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml".into(), index.into()),
        (controller_path(), controller()),
        (envoy_path(), program("envoy")),
        (path("envoyproxy/envoy", "v1.37.1", "checksums.txt.asc"), envoy_sums.into()),
    ] {
        server.serve(&path, [Reply::ok(body)]);
    }
    server
}
