//! The action's comment, against a server that stands for GitHub's API.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::common::{Lab, Ran, project};

/// Serves the comments of pull request 7, and returns its address.
fn serve(comments: Arc<Mutex<Vec<Value>>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let head: Vec<String> =
                stream.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
            let length =
                head.iter().find_map(|line| line.strip_prefix("Content-Length: ")).map_or(0, |it| it.parse().unwrap());
            let sent: Value = serde_json::from_reader(stream.by_ref().take(length)).unwrap_or_default();
            let mut comments = comments.lock().unwrap();
            match head[0].split(' ').collect::<Vec<_>>()[..2] {
                _ if !head.contains(&"Authorization: Bearer t".into()) => continue,
                ["POST", "/repos/o/r/issues/7/comments"] => {
                    comments.push(json!({"id": 2, "user": {"type": "Bot"}, "body": sent["body"]}))
                }
                ["PATCH", "/repos/o/r/issues/comments/2"] => comments[1]["body"] = sent["body"].clone(),
                _ => {}
            }
            write!(stream.get_mut(), "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{}", json!(*comments)).unwrap();
        }
    });
    address
}

#[test]
fn one_comment_is_kept_up_to_date_and_a_strangers_is_not_taken_for_it() {
    let (lab, comments) = (Lab::new(), Arc::new(Mutex::new(Vec::new())));
    let address = serve(comments.clone());
    let post = |report: &str, token: &str| {
        let mut script = Command::new(project("scripts/action/comment"));
        script.arg(lab.write("report.md", report)).env_clear().env("PATH", std::env::var("PATH").unwrap());
        script.envs([
            ("GITHUB_API_URL", &*address),
            ("GITHUB_REPOSITORY", "o/r"),
            ("PULL_REQUEST", "7"),
            ("TOKEN", token),
        ]);
        Ran::from(script.env("RUNNER_TEMP", lab.path("")).output().unwrap()).exits(0).all()
    };
    let bodies = || Vec::from_iter(comments.lock().unwrap().iter().map(|it| it["body"].as_str().unwrap().to_owned()));
    post("first", "t");
    let forged = json!({"id": 1, "user": {"type": "User"}, "author_association": "NONE", "body": bodies()[0]});
    comments.lock().unwrap().insert(0, forged);

    post("$(second) \"`", "t");
    assert!(
        matches!(&bodies()[..], [old, new] if old.ends_with("first") && new.ends_with("\n$(second) \"`")),
        "{:?}",
        bodies()
    );
    post("", "t");
    assert!(bodies()[1].contains("no verdict"));
    assert!(post("third", "other").contains("::warning::"));
}
