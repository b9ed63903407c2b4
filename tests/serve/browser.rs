//! Headless Chromium as the browser of `--open`, driven over its DevTools protocol.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, WebSocket};

use crate::common::{self, Lab, eventually, items};

/// Writes the program to name in `--browser`. No name resolves in it, so it reaches only the loopback.
pub fn headless(lab: &Lab) -> Option<PathBuf> {
    let chromium = common::program(&["chromium", "google-chrome"])?;
    let as_root = if nix::unistd::geteuid().is_root() { "--no-sandbox" } else { "" };
    let script = format!(
        "#!/bin/sh\nexec '{}' --headless {as_root} --disable-gpu --disable-quic --disable-background-networking \
         --disable-component-update --disable-sync --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' \
         --remote-debugging-port=0 \"$1\" \"$2\" \"$3\" \"$4\" \"$5\" \"$6\"\n",
        chromium.display()
    );
    let path = lab.write("browser", script);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    Some(path)
}

/// The tab that `--open` opened first. A headless browser takes only one.
pub struct Tab {
    socket: WebSocket<TcpStream>,
    session: Value,
    calls: u64,
}

impl Tab {
    pub fn of(profile: &Path) -> Self {
        let address = || fs::read_to_string(profile.join("DevToolsActivePort")).unwrap_or_default();
        eventually("the browser has started", || address().lines().count() == 2);
        let address = address();
        let (port, path) = address.split_once('\n').unwrap();
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port.parse().unwrap())).unwrap();
        let (socket, _) = tungstenite::client(format!("ws://127.0.0.1:{port}{path}"), stream).unwrap();
        let mut tab = Self { socket, session: Value::Null, calls: 0 };
        let mut page = None;
        eventually("the browser has a tab", || {
            let targets = tab.call("Target.getTargets", json!({}));
            page = items(&targets["targetInfos"]).iter().find(|target| target["type"] == "page").cloned();
            page.is_some()
        });
        let attached =
            tab.call("Target.attachToTarget", json!({"targetId": page.unwrap()["targetId"], "flatten": true}));
        tab.session = attached["sessionId"].clone();
        tab
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        if !self.session.is_null() {
            call["sessionId"] = self.session.clone();
        }
        self.socket.send(call.to_string().into()).unwrap();
        loop {
            let message: Value = serde_json::from_slice(&self.socket.read().unwrap().into_data()).unwrap();
            if message["id"] == self.calls {
                return message["result"].clone();
            }
        }
    }

    /// The value of some JavaScript, or of the promise that it makes.
    pub fn run(&mut self, script: &str) -> Value {
        let expression =
            format!("Promise.race([{script}, new Promise((done) => setTimeout(done, 60000, 'no answer'))])");
        let call = json!({"expression": expression, "awaitPromise": true, "returnByValue": true});
        self.call("Runtime.evaluate", call)["result"]["value"].clone()
    }

    #[track_caller]
    pub fn wait_for(&mut self, condition: &str) {
        eventually(condition, || self.run(&format!("document.readyState == 'complete' && !!({condition})")) == true);
    }
}
