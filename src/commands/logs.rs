//! Finds a sandbox's logs, and follows them as they are written.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{BoxStream, SelectAll};
use futures::{StreamExt, stream};

use crate::model::error::Result;
use crate::runtime::provider::{Lines, Log, PROXY_SELECTOR, PodRef, Provider};

/// How often gatelab looks for a proxy that is new, and for a log that it has lost.
const PERIOD: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Source {
    Controller,
    Proxies,
    ApiServer,
    Etcd,
}

/// Each log with its title.
pub async fn find(sources: &[Source], provider: &dyn Provider) -> Result<Vec<(String, Log)>> {
    let cluster = provider.attach().await?;
    let mut logs = Vec::new();
    for source in sources {
        match source {
            Source::Controller => logs.push(("controller".into(), Log::Controller)),
            Source::ApiServer => logs.push(("api-server".into(), Log::ApiServer)),
            Source::Etcd => logs.push(("etcd".into(), Log::Etcd)),
            Source::Proxies => {
                let pods = cluster.list("v1", "Pod", "", PROXY_SELECTOR).await?;
                logs.extend(pods.iter().map(PodRef::of).map(|pod| (pod.name.clone(), Log::Proxy(pod))));
            }
        }
    }
    Ok(logs)
}

/// Shows each line with its log's title until the sandbox ends. `tail` limits what is shown of the logs that exist now.
pub async fn follow(
    sources: &[Source],
    provider: Arc<dyn Provider>,
    mut tail: Option<usize>,
    mut show: impl FnMut(&str, &str) -> Result<()>,
) -> Result<()> {
    let mut followed = HashSet::<String>::new();
    let mut lines = SelectAll::<BoxStream<'static, (String, Option<String>)>>::new();
    let mut ticks = tokio::time::interval(PERIOD);
    loop {
        tokio::select! {
            Some((title, line)) = lines.next() => match line {
                Some(line) => show(&title, &line)?,
                None => drop(followed.remove(&title)),
            },
            _ = ticks.tick() => {
                if !provider.is_running().await? {
                    return Ok(());
                }
                for (title, log) in find(sources, provider.as_ref()).await? {
                    if !followed.contains(&title)
                        && let Ok(own) = open(provider.as_ref(), &log, tail).await
                    {
                        followed.insert(title.clone());
                        lines.push(own.map(Some).chain(stream::iter([None])).map(move |line| (title.clone(), line)).boxed());
                    }
                }
                tail = None;
            }
        }
    }
}

async fn open(provider: &dyn Provider, log: &Log, tail: Option<usize>) -> Result<Lines> {
    let skipped = match tail {
        Some(count) => provider.log(log).await?.lines().count().saturating_sub(count),
        None => 0,
    };
    Ok(provider.follow_log(log).await?.skip(skipped).boxed())
}
