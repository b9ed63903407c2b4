//! Takes the connections that Envoy makes to the user's Services, and relays them to the user's programs.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Request, StatusCode};
use hyper::body::Incoming;
use serde_json::json;
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::journal::Event;
use super::login;
use super::shared::Shared;
use crate::analysis::serving::Destination;
use crate::model::backend::CASE_HEADER;
use crate::model::error::{Error, Result};
use crate::model::k8s::{ObjectKey, reference};
use crate::model::mapping::Program;
use crate::model::message::Headers;
use crate::runtime::relay::{self, Response, Upstream};
use crate::runtime::stream::{Stream, splice};
use crate::runtime::stubs;
use crate::runtime::stubs::control::{self, Control};
use crate::runtime::stubs::handover::Arrival;

/// In an answer of gatelab's own, for the request's line: what went wrong. The client does not get it.
pub const PROBLEM_HEADER: &str = "x-gatelab-problem";

/// How many streams wait for a connection. A browser opens six at once.
const WAITING: usize = 8;

const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Takes connections until the result is dropped.
pub async fn start(shared: &Arc<Shared>) -> Result<JoinSet<()>> {
    // The servers of a sandbox that an older gatelab started do not know this request.
    shared.provider.instruct_stubs(Control::TakeConnection).await.map_err(|error| {
        Error::environment(error).help("if an older gatelab started this sandbox, remove it with `gatelab down`")
    })?;
    Ok((0..WAITING).map(|_| take_connections(shared.clone())).collect())
}

async fn take_connections(shared: Arc<Shared>) {
    loop {
        let next = async {
            let mut channel = BufReader::new(shared.provider.instruct_stubs(Control::TakeConnection).await?.1);
            io::Result::Ok((control::receive::<Arrival>(&mut channel).await?, channel))
        };
        match next.await {
            Ok((arrival, channel)) => drop(tokio::spawn(deliver(shared.clone(), arrival, Box::new(channel)))),
            Err(error) => {
                tracing::debug!("a stream to the stand-in servers ended: {error}");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }
}

async fn deliver(shared: Arc<Shared>, arrival: Arrival, mut stream: Stream) {
    let Arrival { backend: (namespace, name), port, is_http } = arrival;
    let service = reference::key("", "Service", &namespace, &name);
    let Some(destination) = shared.routes().destinations.get(&service, port).cloned() else { return };
    match destination {
        Destination::Provider(paths) => {
            relay::serve(stream, move |request| login::answer_gateway(shared.clone(), paths.clone(), request)).await;
        }
        Destination::Program(program) if is_http => {
            let to = program.clone();
            let upstream = Upstream::new(move |_| connect(to.clone()));
            let relay = Arc::new(Relay { service, program, upstream });
            relay::serve(stream, move |request| relay.clone().answer(request)).await;
        }
        Destination::Program(program) => match connect(program).await {
            Ok(mut own) => drop(splice(&mut stream, &mut own).await),
            Err(error) => shared.tell(Event::Problem(format!("a connection to {name} was closed: {error}"))),
        },
    }
}

/// Without a host it tries both loopback addresses, since Node listens only on the one that `localhost` resolves to.
async fn connect(program: Program) -> io::Result<Stream> {
    let loopback: [SocketAddr; 2] =
        [(Ipv4Addr::LOCALHOST, program.port).into(), (Ipv6Addr::LOCALHOST, program.port).into()];
    let stream = match &program.host {
        Some(host) => TcpStream::connect((host.as_str(), program.port)).await,
        None => TcpStream::connect(&loopback[..]).await.map_err(|_| io::ErrorKind::ConnectionRefused.into()),
    };
    let stream = stream.map_err(|error| match error.kind() {
        io::ErrorKind::ConnectionRefused => io::Error::new(error.kind(), format!("nothing listens on {program}")),
        kind => io::Error::new(kind, format!("cannot connect to {program}: {error}")),
    })?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

pub fn bad_gateway(problem: &str) -> Response {
    let mut response = relay::text(StatusCode::BAD_GATEWAY, problem);
    if let Ok(value) = HeaderValue::from_str(problem) {
        response.headers_mut().insert(PROBLEM_HEADER, value);
    }
    response
}

/// One of Envoy's connections, on its way to a program.
struct Relay {
    service: ObjectKey,
    program: Program,
    upstream: Upstream,
}

impl Relay {
    /// Answers as a stand-in would where a request is marked: the answer says what the backend received.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response {
        let (mut head, body) = request.into_parts();
        let echo = head.headers.remove(CASE_HEADER).map(|_| {
            json!({
                "namespace": self.service.namespace, "service": self.service.name, "pod": self.program.to_string(),
                "method": head.method.as_str(), "host": stubs::host(&head), "path": stubs::target(&head),
                "proto": format!("{:?}", head.version), "headers": Headers::from(&head.headers),
            })
        });
        let version = head.version;
        let mut response =
            self.upstream.forward(Request::from_parts(head, body)).await.unwrap_or_else(|error| match error.kind() {
                io::ErrorKind::Other => {
                    bad_gateway(&format!("{} gave no answer in {version:?}: {error}", self.program))
                }
                _ => bad_gateway(&error.to_string()),
            });
        if let Some(echo) = echo {
            stubs::name_backend(&mut response, echo);
        }
        response
    }
}
