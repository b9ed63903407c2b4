//! Progress of downloads and image pulls: live lines on a terminal, and one plain line each elsewhere.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use crate::model::terminal::{self, bars};

/// A bar for the download of `url`, which must hold no credential.
pub fn download(url: &str, length: Option<u64>) -> ProgressBar {
    say_off_terminal(&format!("downloading {url}"));
    let name = url.rsplit('/').next().unwrap_or_default().to_string();
    let style = ProgressStyle::with_template("downloading {msg} [{bar:24}] {bytes} of {total_bytes}, {bytes_per_sec}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
    let bar = ProgressBar::with_draw_target(length, ProgressDrawTarget::hidden());
    bars().add(bar.with_style(style).with_message(name).with_finish(ProgressFinish::AndClear))
}

/// A spinner that shows until it is dropped.
pub fn spinner(message: String) -> ProgressBar {
    say_off_terminal(&message);
    let spinner = bars().add(ProgressBar::new_spinner().with_message(message));
    spinner.enable_steady_tick(Duration::from_millis(120));
    spinner
}

fn say_off_terminal(line: &str) {
    if bars().is_hidden() {
        terminal::tell(line);
    }
}
