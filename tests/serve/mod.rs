//! `serve` and `token`: a developer's programs behind the gateway, with a real browser and a real curl.

mod browser;
mod programs;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use regex::Regex;

use crate::common::{self, Lab, Ran, eventually};
use browser::Tab;
use programs::Programs;

const SHOP: &str = include_str!("shop.yaml");

/// A running `gatelab serve`.
struct Serving<'a> {
    lab: &'a Lab,
    child: Child,
    /// How much of its output has been looked at.
    seen: usize,
    _programs: Programs,
}

impl<'a> Serving<'a> {
    fn start(lab: &'a Lab, flags: &[&str]) -> Self {
        let programs = Programs::start();
        let Programs { web, tcp, .. } = programs;
        let closed = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
        lab.write("k8s/shop.yaml", SHOP);
        let users = "users: {ann: {email: ann@books.test}}";
        lab.write("gatelab.yaml", format!("serve:\n  to: {{site: {web}, api: {web}, down: {closed}}}\n  {users}\n"));
        let log = File::create(lab.path("serve.log")).unwrap();
        let mut command =
            lab.command(&["serve", "k8s", "--to", &format!("rpc={web}"), "--to", &format!("database:5432={tcp}")]);
        let child = command.args(flags).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let mut serving = Self { lab, child, seen: 0, _programs: programs };
        serving.says("waiting for requests");
        serving
    }

    fn output(&self) -> String {
        fs::read_to_string(self.lab.path("serve.log")).unwrap()
    }

    /// Waits for a line that comes after those that were waited for before.
    #[track_caller]
    fn says(&mut self, pattern: &str) {
        let pattern = Regex::new(pattern).unwrap();
        eventually(&format!("serve says {pattern}"), || {
            assert_eq!(self.child.try_wait().unwrap(), None);
            pattern.find_at(&self.output(), self.seen).map(|found| self.seen = found.end()).is_some()
        });
    }

    /// The port on the loopback that the output gives after a word.
    fn port(&self, word: &str) -> u16 {
        Regex::new(&format!(r"{word}.*?127\.0\.0\.1:(\d+)")).unwrap().captures(&self.output()).unwrap()[1]
            .parse()
            .unwrap()
    }

    fn curl(&self, args: &[&str]) -> Ran {
        self.lab.run(&[&["exec", "--sandbox", "default", "--", "curl", "-sS", "-m", "60", "-D", "-"], args].concat())
    }

    fn bearer(&self, args: &[&str]) -> String {
        format!("authorization: Bearer {}", self.lab.run(&[&["token"], args].concat()).exits(0).stdout.trim())
    }

    fn interrupt(&mut self) -> Option<i32> {
        if self.child.try_wait().unwrap().is_none() {
            kill(Pid::from_raw(self.child.id() as i32), Signal::SIGINT).unwrap();
        }
        self.child.wait().unwrap().code()
    }
}

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        self.interrupt();
        println!("{}", self.output());
    }
}

#[test]
fn a_mapping_that_names_nothing_is_refused_before_a_cluster_starts() {
    let lab = Lab::new();
    lab.write("k8s/shop.yaml", SHOP);
    lab.run(&["serve", "k8s", "--to", "stie=3000"]).exits(2).says("the nearest names: books/site");
    lab.run(&["serve", "k8s", "--to", "site:81=3000"]).exits(2).says("write one of site:80");
    lab.run(&["token", "ann"]).exits(2).says("`gatelab serve` is not running");
    lab.write("gatelab.yaml", "serve:\n  to:\n    site: 192.0.2.1:3000\n");
    lab.run(&["serve", "k8s"]).exits(2).says("gatelab.yaml:3").says("loopback");
    assert!(!lab.path(".state/sandboxes/default").exists());
}

/// The same on both providers.
fn a_browser_and_other_clients_reach_the_programs(provider: &str) {
    let lab = Lab::new();
    let Some(browser) = browser::headless(&lab) else { return };
    let mut serving = Serving::start(&lab, &["--provider", provider, "--open", "--browser", browser.to_str().unwrap()]);

    let mut tab = Tab::of(&lab.path(".state/sandboxes/default/browser"));
    tab.wait_for("location.host == 'id.test'");
    tab.run("document.querySelector('button[value=ann]').click()");
    tab.wait_for("location.href == 'https://www.books.test/' && document.title == 'Books'");
    let call =
        "fetch('https://api.books.test/v1/loans', {headers: {authorization: credential}}).then((it) => it.text())";
    assert_eq!(tab.run(call), "own api.books.test/inside/loans ann@books.test");
    serving.says(r"200 GET api.books.test/v1/loans -> api /inside/loans  ann  k8s/shop.yaml:27  \d+ ms");
    let not_allowed = "fetch('https://api.books.test/v1', {method: 'DELETE'}).then(() => 'sent', () => 'blocked')";
    assert_eq!(tab.run(not_allowed), "blocked");
    let events = "new Promise((done) => new EventSource('/events').onmessage = (event) => done(event.data))";
    assert_eq!(tab.run(events), "first");
    serving.says("200 GET www.books.test/events -> site");
    let socket = "new Promise((done) => { const it = new WebSocket('/socket');
        it.onopen = () => it.send('hello'); it.onmessage = (event) => done(event.data); it.onerror = () => done('error') })";
    assert_eq!(tab.run(socket), "hello");
    serving.says("101 GET www.books.test/socket -> site");

    let rpc = [
        "--http2",
        "-H",
        "content-type: application/grpc",
        "-H",
        "te: trailers",
        "-d",
        "",
        "https://rpc.books.test/books.Shelf/List",
    ];
    serving.curl(&rpc).says("grpc-status: 0").says("grpc-message: HTTP/2.0");
    serving.curl(&rpc).says("grpc-status: 14");
    serving.says("POST rpc.books.test/books.Shelf/List  BackendTrafficPolicy/books/limit.*: UNAVAILABLE");

    let mut database = TcpStream::connect((Ipv4Addr::LOCALHOST, serving.port("tcp:"))).unwrap();
    database.write_all(b"select").unwrap();
    let mut answer = [0; 6];
    database.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"select");
    serving.says("TCP port 5432 .*database");

    tab.run(&format!("location = 'http://127.0.0.1:{}/'", serving.port("page and proxy")));
    tab.wait_for("document.body.textContent.includes('x-email: ann@books.test')");
    assert_eq!(tab.run(r"/eyJ[\w-]+\.eyJ/.test(document.body.textContent)"), false, "the page shows a token");

    assert_eq!(serving.interrupt(), Some(130));
    assert!(!lab.path(".state/sandboxes/default").exists());
    assert_eq!(lab.processes(), []);
}

#[test]
fn on_local_a_browser_logs_in_and_every_protocol_passes() {
    let Some(_turn) = common::cluster() else { return };
    a_browser_and_other_clients_reach_the_programs("local");
}

mod kind {
    #[test]
    fn a_browser_logs_in_and_every_protocol_passes() {
        let Some(_turn) = crate::common::kind() else { return };
        super::a_browser_and_other_clients_reach_the_programs("kind");
    }
}

#[test]
fn tokens_saves_and_refusals() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let mut serving = Serving::start(&lab, &[]);
    let api = "https://api.books.test/v1/loans";

    serving.curl(&["--http1.1", "-H", &serving.bearer(&["ann"]), api]).says("/inside/loans ann@books.test");
    serving.curl(&["-H", &serving.bearer(&["bob", "--claim", "email=b@x.test"]), api]).says("/inside/loans b@x.test");
    serving.curl(&["-H", &serving.bearer(&["ann", "--expired"]), api]).says("Jwt is expired");
    serving.curl(&["-H", &serving.bearer(&["ann", "--claim", "aud=films"]), api]).says("HTTP/2 403");
    serving.says("403 GET api.books.test/v1/loans  SecurityPolicy/books/api");
    serving.curl(&["https://id.test/books/keys"]).says(r#""alg":"ES256""#);

    serving.curl(&["http://plain.books.test/down"]).says("502").says("nothing listens on 127.0.0.1:");
    serving.curl(&["http://plain.books.test/other"]).says(r#""service": "other""#);
    lab.run(&["explain", api, "k8s", "--sandbox", "default"]).exits(0).says("200 from books/api");

    lab.write("k8s/shop.yaml", SHOP.replace("/old", "/new"));
    serving.says("saved k8s/shop.yaml: live in");
    let settings = fs::read_to_string(lab.path("gatelab.yaml")).unwrap();
    lab.write("gatelab.yaml", format!("{settings}namespace: shop\n"));
    serving.says("`namespace` has changed");
    lab.write("gatelab.yaml", settings);
    serving.curl(&["http://plain.books.test/old"]).says("404");
    for (bad, cause) in [
        ("{value: /bad", "k8s/shop.yaml:38"),
        ("{type: Prefix, value: /bad}", "Unsupported value"),
        ("{type: RegularExpression, value: '/bad('}", "k8s/shop.yaml:3"),
    ] {
        lab.write("k8s/shop.yaml", SHOP.replace("{value: /old}", bad));
        serving.says("the last good configuration stays");
        serving.says(cause);
        serving.curl(&["http://plain.books.test/new"]).says("own plain.books.test/new");
    }

    // Neither the proxy nor the page is of use to a web page that is not the manifests'.
    let port = serving.port("page and proxy");
    serving.curl(&["http://films.test/"]).says("403").says("no route in the manifests is for films.test");
    let from_page = |origin: &str| {
        serving.curl(&["-A", "Mozilla/5.0", "-H", &format!("origin: {origin}"), "http://plain.books.test/new"])
    };
    from_page("https://films.test").says("a page of https://films.test may not use the sandbox");
    from_page("https://www.books.test").says("own plain.books.test/new");
    let page = format!("http://127.0.0.1:{port}/requests");
    serving.curl(&[&page]).says("plain.books.test/new");
    serving.curl(&["-H", &format!("host: films.test:{port}"), &page]).says("421");

    // Only root can be another user.
    if nix::unistd::geteuid().is_root() {
        use std::os::unix::process::CommandExt;
        let proxy = format!("127.0.0.1:{port}");
        for args in [&["--noproxy", "*", &page][..], &["--noproxy", "", "-x", &proxy, "http://plain.books.test/new"]] {
            let other: Ran =
                Command::new("curl").arg("-q").args(args).uid(65534).current_dir("/").output().unwrap().into();
            other.says("serves only the user who runs");
        }
    }
}
