//! A node image that already holds a stack's images, which spares each cluster the copy. Only `cache fetch --preload`
//! makes one, since it takes room in the user's engine.

use std::process::Stdio;

use futures::future::try_join_all;
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::engine::Engine;
use crate::model::error::{Context, Result};

/// The layers are stored and not unpacked, since an image's layer cannot hold overlayfs's own files.
const STORE: &str = r#"
containerd > /dev/null 2>&1 < /dev/null &
timeout 60 sh -c 'until ctr version > /dev/null 2>&1; do sleep 0.2; done'
ctr --namespace k8s.io images import --local --no-unpack -
kill $!
wait
"#;

/// The name depends on the images' IDs, so that it changes when one of them is pulled or built again.
async fn name(engine: &Engine, node: &str, images: &[String]) -> Result<String> {
    let ids = try_join_all(images.iter().map(String::as_str).chain([node]).map(|image| engine.image_id(image))).await?;
    let digest = Sha256::digest([images, &ids].concat().join(" "));
    Ok(format!("gatelab.invalid/node:{:.16}", hex::encode(digest)))
}

pub async fn find(engine: &Engine, node: &str, images: &[String]) -> Result<Option<String>> {
    let name = name(engine, node, images).await?;
    Ok(engine.has(&name).await?.then_some(name))
}

/// The engine must have the images. Returns the new one's name.
pub async fn build(engine: &Engine, node: &str, images: &[String]) -> Result<String> {
    let name = name(engine, node, images).await?;
    if engine.has(&name).await? {
        return Ok(name);
    }
    let container = format!("gatelab-preload-{}", uuid::Uuid::new_v4().simple());
    let doing = "cannot start the node image";
    // The container ends when its standard input closes, so it ends however gatelab does.
    let mut run = Command::new("docker");
    run.args(["--host", &engine.endpoint, "run", "--rm", "--interactive", "--name", &container, "--network=none"]);
    run.args(["--security-opt=seccomp=unconfined", "--entrypoint=sh", node, "-c", "echo; cat"]);
    let mut child = run.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn().or_environment(doing)?;
    let fill = async {
        child.stdout.as_mut().expect("it is piped").read_u8().await.or_environment(doing)?;
        let images: Vec<&str> = images.iter().map(String::as_str).collect();
        engine.shell(&container, STORE, engine.export(&images)).await?;
        engine.commit(&container, node, &name).await
    };
    let filled = fill.await;
    child.wait().await.or_environment(doing)?;
    filled.map(|()| name)
}
