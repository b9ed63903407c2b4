//! Downloads, the cache, the catalog and installers, against a server on the loopback that stands where GitHub would.

mod cache;
mod downloads;
mod engines;
mod install;
mod server;
mod upstream;
mod versions;

use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use server::Server;

/// A user with an empty home folder, whose mirror is `server`.
struct User {
    home: tempfile::TempDir,
    server: Server,
}

struct Said {
    code: Option<i32>,
    text: String,
}

impl User {
    fn new() -> Self {
        Self { home: tempfile::tempdir().unwrap(), server: upstream::server() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// With nothing on the PATH, gatelab finds neither the machine's kind nor its Docker.
    fn environment(&self, mut command: Command) -> Command {
        command.env_clear().env("HOME", self.home.path()).env("PATH", self.path("bin")).current_dir(self.home.path());
        command.env("GATELAB_CACHE", self.path("cache")).env("GATELAB_MIRROR", self.server.url());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.environment(Command::new(env!("CARGO_BIN_EXE_gatelab")));
        command.args(line.split_whitespace());
        command
    }

    fn run(&self, line: &str) -> Said {
        self.command(line).output().unwrap().into()
    }

    /// The files under a folder of the cache.
    fn cached(&self, folder: &str) -> Vec<PathBuf> {
        let all = walkdir::WalkDir::new(self.path("cache").join(folder)).into_iter().flatten();
        all.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
    }
}

impl From<Output> for Said {
    fn from(output: Output) -> Self {
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        Self { code: output.status.code(), text }
    }
}

impl Said {
    #[track_caller]
    fn expect(self, code: i32, parts: &[&str]) -> String {
        assert_eq!(self.code, Some(code), "{}", self.text);
        for part in parts {
            assert!(self.text.contains(part), "no `{part}` in:\n{}", self.text);
        }
        self.text
    }
}
