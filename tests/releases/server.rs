//! An HTTP server that answers as it is told to, faults included.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use itertools::Itertools;

#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: String,
    body: Vec<u8>,
    fault: Option<Fault>,
}

/// What happens half-way through the body.
#[derive(Clone, Copy)]
pub enum Fault {
    Close,
    Stall,
    Pause,
}

impl Reply {
    pub fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::status(200) }
    }

    pub fn status(status: u16) -> Self {
        Self { status, headers: String::new(), body: Vec::new(), fault: None }
    }

    pub fn header(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn with(self, fault: Fault) -> Self {
        Self { fault: Some(fault), ..self }
    }
}

#[derive(Default)]
struct State {
    replies: HashMap<String, Vec<Reply>>,
    /// The head of each request.
    heard: Vec<String>,
}

pub struct Server {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = server.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || answer(&stream, &state));
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The replies are given in turn, and the last one is repeated.
    pub fn serve(&self, target: &str, replies: impl IntoIterator<Item = Reply>) {
        self.state.lock().unwrap().replies.insert(target.into(), replies.into_iter().collect());
    }

    pub fn heard(&self, part: &str) -> usize {
        self.state.lock().unwrap().heard.iter().filter(|head| head.contains(part)).count()
    }

    pub fn wait_to_hear(&self, part: &str) {
        let began = Instant::now();
        while self.heard(part) == 0 {
            assert!(began.elapsed() < Duration::from_secs(60), "no request for {part}");
            thread::sleep(Duration::from_millis(10));
        }
    }
}

fn answer(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let head = BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).join("\n");
    let Reply { status, headers, body, fault } = {
        let mut state = state.lock().unwrap();
        state.heard.push(head.clone());
        match state.replies.get_mut(head.split(' ').nth(1).unwrap_or_default()) {
            Some(replies) if replies.len() > 1 => replies.remove(0),
            Some(replies) => replies[0].clone(),
            None => Reply::status(404),
        }
    };
    write!(stream, "HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n", body.len())?;
    let (first, second) = body.split_at(body.len() / 2);
    stream.write_all(first)?;
    match fault {
        Some(Fault::Close) => return Ok(()),
        Some(Fault::Stall) => return stream.read(&mut [0]).map(drop),
        Some(Fault::Pause) => thread::sleep(Duration::from_millis(500)),
        None => {}
    }
    stream.write_all(second)
}
