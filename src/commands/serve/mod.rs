//! `serve`: puts the user's own programs behind the manifests' gateway, until Ctrl-C.
//!
//! A client's request passes this process twice. `proxy` takes it on the loopback and `site` sends it on to Envoy. Envoy
//! connects to a stand-in, which hands the connection back, and `programs` relays it to the user's program.

mod journal;
mod live;
mod login;
mod page;
mod programs;
mod proxy;
mod shared;
mod site;

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use itertools::Itertools;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::watch::{self as watching, ConfigFile, Files, Fingerprint, Save, Saves};
use crate::analysis::prepare::Desired;
use crate::analysis::serving::Destinations;
use crate::model::error::{Context as _, Error, Result};
use crate::model::k8s::Object;
use crate::model::mapping::Mapping;
use crate::model::outcome::{Event, Listener, Run, Site, Trace};
use crate::project::{self, Input, Project};
use crate::runtime::browser::{self, Browser};
use crate::sandbox::{self, Context, Plan, Sandbox, SandboxTarget, with_sandbox};
use live::{Live, Revision};
pub use page::KEY_SET;
use page::PROXY_SCRIPT;
use shared::Shared;

/// How many of the user's sites `--open` opens.
const MOST_TABS: usize = 3;

pub struct Options {
    pub sandbox: String,
    /// Those of the flags, which hold over those of `gatelab.yaml`.
    pub mappings: Vec<Mapping>,
    pub config_file: ConfigFile,
    /// Of the proxy and the page. Zero takes a free one.
    pub port: u16,
    pub gateway: Option<String>,
    /// The address that requests should seem to come from.
    pub client: Option<IpAddr>,
    pub browser: Option<PathBuf>,
}

/// What there is to show.
pub enum Update<'a> {
    /// The addresses that are served: all of them at the start, and later those that a save adds or changes.
    Sites(&'a [Site]),
    Ready {
        page: &'a str,
    },
    /// Something that happened, such as a save.
    News(&'a str),
    /// A finding or an error, in words.
    Problem(&'a str),
    Request(&'a Trace),
}

pub type Screen<'a> = &'a dyn Fn(Update<'_>) -> Result<()>;

pub struct Serve<'a> {
    pub context: &'a Context,
    pub project: &'a Project<'a>,
    pub input: &'a Input,
    pub options: &'a Options,
    pub screen: Screen<'a>,
}

impl Serve<'_> {
    /// Returns the sandbox's run, which says why serving ended, unless Ctrl-C came before there was one.
    pub async fn run(&self, files: Files) -> Result<Vec<Run>> {
        let mut saves = Saves::new(files, async |fingerprint: &mut Fingerprint| self.load(fingerprint).await);
        let give_up = |update: watching::Update<'_>| match update {
            watching::Update::BadInput(error) => Err(error.clone()),
            watching::Update::Verdict(_) => Ok(()),
        };
        let Some(first) = self.context.interrupt.run_until_cancelled(saves.next(&give_up)).await.transpose()? else {
            return Ok(Vec::new());
        };
        let plan = self.plan(&first)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.options.port)).await;
        let listener = listener.or_input(format!("cannot listen on port {} of the loopback", self.options.port))?;

        let is_live = Arc::new(AtomicBool::new(false));
        let context = Context { listener: quiet_once(&is_live, self.context.listener.clone()), ..self.context.clone() };
        let work = async |sandbox: &Sandbox| self.serve(sandbox, listener, first, saves, &is_live).await;
        Ok(with_sandbox(&context, &plan, work).await)
    }

    /// The key `serve` of `gatelab.yaml` is read again too.
    async fn load(&self, fingerprint: &mut Fingerprint) -> Result<Save<Revision>> {
        let config = self.options.config_file.read_again(fingerprint)?;
        let Save { content, pinned, plan, settings } =
            watching::load_manifests(self.project, self.input, fingerprint).await?;
        let mappings = config.mappings().into_iter().chain(self.options.mappings.iter().cloned()).collect();
        Ok(Save {
            content: Revision { manifests: content, mappings, users: config.serve.users },
            pinned,
            plan,
            settings,
        })
    }

    /// Refuses what no sandbox could serve, before one starts.
    fn plan(&self, first: &Save<Revision>) -> Result<Plan> {
        let Revision { manifests, mappings, .. } = &first.content;
        let mut plan = first.plan.clone();
        if !plan.stack.controller {
            return Err(Error::input("serve needs a sandbox with a controller").help("leave out --no-controller"));
        }
        let desired = Desired::new(manifests.clone(), Some(&project::assumed_settings(&plan.stack)));
        if let Some(error) = Destinations::new(&desired, mappings).1.into_iter().next() {
            return Err(error);
        }
        let gateways = desired.values().filter(|object| object.kind() == "Gateway");
        let names: Vec<String> = gateways.map(|it| format!("{}/{}", it.namespace(), it.name())).collect();
        if let Some(wanted) = &self.options.gateway
            && !names.iter().any(|name| name == wanted || name.ends_with(&format!("/{wanted}")))
        {
            return Err(Error::input(format!("there is no Gateway {wanted}"))
                .help(format!("the manifests have {}", names.join(", "))));
        }
        if let SandboxTarget::New { name, .. } = &mut plan.place {
            *name = Some(self.options.sandbox.clone());
            manifests.configure(&mut plan.stack);
        }
        Ok(plan)
    }

    async fn serve(
        &self,
        sandbox: &Sandbox,
        listener: TcpListener,
        first: Save<Revision>,
        mut saves: Saves<impl AsyncFn(&mut Fingerprint) -> Result<Save<Revision>>>,
        is_live: &AtomicBool,
    ) -> Result<()> {
        let Some(dir) = sandbox.dir.as_ref().filter(|_| sandbox.provider.abilities().stubs) else {
            let error = Error::environment("serve needs gatelab's stand-in servers, which this sandbox lacks");
            return Err(error.help("name a Linux build of gatelab in GATELAB_STUBS_BINARY"));
        };
        let _serving = dir.begin_serving()?;
        sandbox.defer(sandbox::remove_manifests(sandbox));
        let (events, heard) = mpsc::unbounded_channel();
        let port = listener.local_addr().or_environment("the proxy has no port")?.port();
        let shared = Arc::new(Shared::new(sandbox, dir, port, events)?);
        let _taking = programs::start(&shared).await?;
        let _proxying = AbortOnDropHandle::new(tokio::spawn(proxy::listen(listener, shared.clone())));

        let (announce, revisions) = watch::channel(None);
        let mut live = Live::new(sandbox, dir, &shared, self, first.plan.stack.clone(), announce);
        live.start(first.content).await?;
        is_live.store(true, Ordering::Relaxed);
        (self.screen)(Update::Ready { page: &shared.url() })?;

        let following = async {
            loop {
                let bad_input = |update: watching::Update<'_>| match update {
                    watching::Update::BadInput(error) => live.refuse("the last save", vec![format!("error: {error}")]),
                    watching::Update::Verdict(_) => Ok(()),
                };
                let save = saves.next(&bad_input).await?;
                live.update(save).await?;
            }
        };
        tokio::select! {
            result = following => result,
            result = journal::keep(&shared, heard, revisions, self.screen) => result,
            result = self.browse(&shared, &dir.folder) => result,
        }
    }

    /// Keeps the browser of `--open` for as long as it is polled.
    async fn browse(&self, shared: &Shared, folder: &Path) -> Result<()> {
        if let Some(program) = &self.options.browser {
            let sites = shared.page().overview.sites.clone();
            let web = sites.into_iter().filter(|site| site.url.starts_with("http") && !site.url.contains('*'));
            // A site that wants a token is an API, which a tab would only get a 401 from.
            let web = web.filter(|site| site.policies.contains("login") || !site.policies.contains("token"));
            let web = web.sorted_by_key(|site| (!site.is_own, !site.policies.contains("login"))).collect_vec();
            let count = web.iter().filter(|site| site.is_own).count().clamp(1, MOST_TABS);
            let urls = web.into_iter().take(count).map(|site| site.url).chain([shared.url()]).unique().collect_vec();
            let mut browser = Browser::open(&browser::Settings {
                program,
                folder,
                proxy_script: &format!("{}{}", shared.url(), PROXY_SCRIPT),
                authority_fingerprint: &shared.certificates.authority_fingerprint()?,
                urls: &urls,
            })?;
            let status = browser.ended().await;
            if !status.success() {
                (self.screen)(Update::News(&format!(
                    "the browser ended ({status}); its log is {}",
                    browser.log.display()
                )))?;
            }
        }
        std::future::pending().await
    }
}

/// A listener that hears only notes once the flag is set. Each save has phases too, which would bury the requests.
fn quiet_once(flag: &Arc<AtomicBool>, listener: Listener) -> Listener {
    let flag = flag.clone();
    Arc::new(move |id, event| {
        if !flag.load(Ordering::Relaxed) || matches!(event, Event::Note(_)) {
            listener(id, event);
        }
    })
}
