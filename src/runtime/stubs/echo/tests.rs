//! Sends the same probes to upstream's echo-basic and to a replica, and compares what each says.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Command};
use std::time::Duration;

use tokio::net::TcpStream;

use crate::model::backend::{KeyPair, Protocol};
use crate::model::message::{Exchange, Failure, Reply, Request, Tls};
use crate::runtime::stubs::tests::{Ours, send};
use crate::runtime::traffic::grpc::ECHO_SERVICE;

impl Ours {
    fn request(&self, protocol: Protocol, exchange: Exchange) -> Request {
        let tls = protocol.uses_tls().then(|| Tls { ca: self.authority.pair().certificate.clone(), ..Tls::default() });
        let headers = [
            ("x-two", "1"),
            ("X-Two", "<2> & 'é'"),
            ("x-empty", ""),
            ("cookie", "a=1"),
            ("cookie", "b=2"),
            ("x-echo-set-header", "X-A:1, x-b: 2,X-A:3,Content-Type:text/html"),
        ];
        let headers = headers.map(|(name, value)| (name.into(), value.into())).into();
        Request { tls, headers, ..Request::new(exchange, "cart.test", 8080) }
    }
}

struct Theirs {
    folder: tempfile::TempDir,
    ports: HashMap<Protocol, u16>,
    processes: Vec<Child>,
}

impl Theirs {
    async fn start(program: &str, pair: &KeyPair) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("crt"), &pair.certificate).unwrap();
        fs::write(folder.path().join("key"), &pair.key).unwrap();
        // Below the range from which the kernel hands ports to other tests, they stay free until echo-basic binds them.
        let first = 20_000 + (std::process::id() % 1000) as u16 * 10;
        let free = (first..).filter(|&port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok());
        let ports = Protocol::OVER_TCP.into_iter().zip(free).collect();
        let mut theirs = Self { folder, ports, processes: Vec::new() };
        let modes: [(&str, &[(&str, Protocol)]); 3] = [
            ("HTTP", &[("HTTP_PORT", Protocol::Http), ("H2C_PORT", Protocol::H2c), ("HTTPS_PORT", Protocol::Https)]),
            ("GRPC", &[("HTTP_PORT", Protocol::Grpc), ("HTTPS_PORT", Protocol::Grpcs)]),
            ("TCP", &[("TCP_PORT", Protocol::Tcp), ("TLS_PORT", Protocol::Tls)]),
        ];
        for (mode, ports) in modes {
            let log = File::options().create(true).append(true).open(theirs.folder.path().join("log")).unwrap();
            let mut command = Command::new(program);
            command.current_dir(&theirs.folder).env_clear().env(format!("{mode}_ECHO_SERVER"), "1");
            command.envs([("NAMESPACE", "shop"), ("SERVICE_NAME", "cart"), ("POD_NAME", "cart-0")]);
            command.envs([("TLS_SERVER_CERT", "crt"), ("TLS_SERVER_PRIVKEY", "key"), ("TLS_SERVER_PRIV_KEY", "key")]);
            command.envs(ports.iter().map(|(name, protocol)| (name, theirs.ports[protocol].to_string())));
            theirs.processes.push(command.stderr(log.try_clone().unwrap()).stdout(log).spawn().unwrap());
        }
        let listening = async {
            for port in theirs.ports.values() {
                while TcpStream::connect(("127.0.0.1", *port)).await.is_err() {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            }
        };
        let started = tokio::time::timeout(Duration::from_secs(30), listening).await;
        assert!(started.is_ok(), "echo-basic did not start: {}", theirs.log());
        theirs
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }
}

impl Drop for Theirs {
    fn drop(&mut self) {
        for process in &mut self.processes {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}

fn http(method: &str, path: &str, body: &str) -> Exchange {
    Exchange::Http { method: method.into(), path: path.into(), body: body.into() }
}

fn call(method: &str) -> Exchange {
    Exchange::Grpc { method: method.replace("ECHO", ECHO_SERVICE) }
}

fn exchanges(protocol: Protocol) -> Vec<Exchange> {
    let retry = format!("/retry/a?uuid={protocol:?}&succeedAfter=2&responseCode=503&delayRetry=1ms");
    let reset = format!("/retry/?uuid=reset-{protocol:?}&succeedAfter=1");
    let paths = "/ /a//b%2f?c=1&d /a/../b?c /a///b /health /health/ /status/418 /status/418?a /status/ /status /retry \
                 /?delay=1.5ms /?delay=soon /retry/ /retry/?uuid=a";
    let gets = paths.split(' ').chain([retry.as_str(); 4]).chain([reset.as_str(); 2]).map(|path| http("GET", path, ""));
    let calls = ["ECHO/Echo", "ECHO/EchoTwo", "ECHO/EchoThree", "ECHO/Other", "none"].map(call);
    match protocol {
        Protocol::Http => gets.chain([http("PUT", "/", ""), http("GET", "/ws", "")]).collect(),
        Protocol::Https => gets.collect(),
        Protocol::H2c => vec![http("GET", "/", "")],
        Protocol::Grpc => calls.into(),
        Protocol::Grpcs => calls.into_iter().chain([http("POST", "/", "")]).collect(),
        Protocol::Tcp => vec![Exchange::Tcp],
        Protocol::Tls => vec![Exchange::Tls],
        Protocol::Udp => Vec::new(),
    }
}

/// Leaves out the clock, the ports, the choice of cipher and the words of Go's own redirect and WebSocket pages.
fn comparable(mut reply: Reply) -> Reply {
    let varying = regex::Regex::new(r#""(\w+[pP]ort|cipherSuite)": ?"[^"]*"|"curves":"[^"]*","#).unwrap();
    reply.body = varying.replace_all(&reply.body, "").into();
    reply.headers.0.retain(|name, _| name != "date" && name != "content-length");
    if reply.status == Some(307) || reply.body.contains("websocket") {
        reply.body.clear();
        reply.headers.0.remove("content-type");
    }
    Reply { took: Duration::ZERO, ..reply }
}

fn requests_in(log: &str) -> Vec<&str> {
    let lines = log.lines().filter(|line| line.starts_with("Echoing") || line.starts_with("Received"));
    lines.map(|line| line.split("127.0.0.1").next().unwrap()).collect()
}

#[tokio::test]
async fn a_replica_answers_and_logs_as_echo_basic_does() {
    let Ok(program) = std::env::var("GATELAB_TEST_ECHO_BASIC") else {
        assert!(
            std::env::var_os("CI").is_none_or(|ci| ci.is_empty()),
            "GATELAB_TEST_ECHO_BASIC must name echo-basic under CI"
        );
        // The test harness would swallow what `eprintln!` prints.
        let skipped = "SKIPPED a_replica_answers_and_logs_as_echo_basic_does: GATELAB_TEST_ECHO_BASIC is not set";
        return writeln!(std::io::stderr(), "{skipped}").unwrap();
    };
    let ours = Ours::start(false).await;
    let theirs = Theirs::start(&program, &ours.pair).await;
    for protocol in Protocol::OVER_TCP {
        let mut echoes = 0;
        for exchange in exchanges(protocol) {
            let request = ours.request(protocol, exchange);
            let expected = send(theirs.ports[&protocol], &request).await.map(comparable);
            assert_eq!(
                send(ours.ports[&protocol], &request).await.map(comparable),
                expected,
                "{protocol:?}: {request}"
            );
            assert!(!matches!(expected, Err(Failure::Broken(_) | Failure::TimedOut)), "{request}: {expected:?}");
            echoes += usize::from(expected.is_ok_and(|reply| reply.echo.is_some_and(|echo| echo.pod == "cart-0")));
        }
        assert!(echoes > 0 || protocol == Protocol::H2c, "no echo over {protocol:?}");
    }
    assert_eq!(requests_in(&ours.replica.log()), requests_in(&theirs.log()));
}

#[tokio::test]
async fn a_delay_is_waited_for() {
    let ours = Ours::start(false).await;
    let reply = send(ours.ports[&Protocol::Http], &Request::get("cart.test", 80, "/?delay=80ms")).await.unwrap();
    assert!(reply.took >= Duration::from_millis(80) && reply.echo.is_some(), "{reply:?}");
}

#[tokio::test]
async fn a_printed_command_repeats_its_request_and_keeps_hostile_text_as_text() {
    let ours = Ours::start(false).await;
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("my ca.crt"), &ours.authority.pair().certificate).unwrap();
    let hostile = "$(echo no) `echo no`; '!";
    let cases = [
        (Protocol::Http, http("PUT", "/a/[1]?b=$HOME", "@file"), "/a/[1]?b=$HOME"),
        (Protocol::Https, http("GET", "/", ""), hostile),
        (Protocol::Grpc, call("ECHO/Echo"), hostile),
        (Protocol::Grpcs, call("ECHO/EchoTwo"), "GrpcEcho/EchoTwo"),
        (Protocol::Tls, Exchange::Tls, r#""serverName":"cart.test""#),
    ];
    for (protocol, exchange, expected) in cases {
        let mut request = ours.request(protocol, exchange);
        request.headers.push(("x-text".into(), hostile.into()));
        let command = request.command(ours.ports[&protocol], "my ca.crt");
        let output = tokio::process::Command::new("sh").args(["-c", &command]).current_dir(&folder).output().await;
        let output = output.unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains(expected), "{command}: {output:?}");
    }
}
