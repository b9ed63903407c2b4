//! Where progress, the closing summary and the reports go.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use console::Term;

use crate::model::error::{Context, Error, Result};
use crate::model::outcome::{Listener, Report};
use crate::model::terminal::{self, tell};
use crate::model::{inert, paths};
use crate::report::{self, Format, Masked, Progress, Screen, WIDEST};

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Reports")]
pub struct ReportArgs {
    /// Write the result tree as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Write JUnit XML, for a CI system's test view
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Write Markdown, for a pull request or a CI summary
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,
    /// Write one self-contained page with a timeline and each failure's evidence
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

pub struct Output {
    targets: Vec<Target>,
    progress: Arc<Progress>,
    /// Progress lines show the phases, so the summary need not.
    pub shows_progress: bool,
}

struct Target {
    flag: &'static str,
    format: Format,
    path: PathBuf,
    /// Keeps a named pipe open between the check and the report, so that its reader does not see an early end.
    _held: Option<File>,
}

impl Output {
    /// Checks that every report can be written, and changes no file.
    pub fn open(args: &ReportArgs) -> Result<Self> {
        let asked = [
            ("--json", Format::Json, &args.json),
            ("--junit", Format::Junit, &args.junit),
            ("--markdown", Format::Markdown, &args.markdown),
            ("--html", Format::Html, &args.html),
        ];
        let mut targets: Vec<Target> = Vec::new();
        for (flag, format, path) in asked {
            let Some(path) = path.clone() else { continue };
            let is_same = |other: &&Target| std::path::absolute(&other.path).ok() == std::path::absolute(&path).ok();
            if let Some(other) = targets.iter().find(is_same) {
                return Err(Error::input(format!("{} and {flag} both name {}", other.flag, path.display())));
            }
            paths::refuse_outward_links(&path)?;
            let held = try_writing(&path).or_input(format!("cannot write the {flag} report to {}", path.display()))?;
            targets.push(Target { flag, format, path, _held: held });
        }
        // Redrawing would overwrite the lines of -v.
        let is_live = !terminal::bars().is_hidden() && !stderr_screen().verbose;
        let progress = Progress::new(is_live.then(|| terminal::bars().clone()), stderr_screen());
        Ok(Self { targets, progress: Arc::new(progress), shows_progress: true })
    }

    pub fn listener(&self) -> Listener {
        let progress = self.progress.clone();
        Arc::new(move |id, event| progress.hear(id, event))
    }

    /// Writes every report and the closing summary. One that fails does not keep the others from being written.
    pub fn finish(&self, report: &Report) -> Result<()> {
        self.finish_with(report, report)
    }

    /// As `finish`, with the summary drawn from `shown`.
    pub fn finish_with(&self, report: &Report, shown: &Report) -> Result<()> {
        let report = Masked::new(report)?;
        let mut results: Vec<Result<()>> = self.targets.iter().map(|target| target.write(&report)).collect();
        results.push(self.summarise(shown));
        let errors: Vec<String> = results.into_iter().filter_map(Result::err).map(|error| error.message).collect();
        if errors.is_empty() { Ok(()) } else { Err(Error::environment(errors.join("; "))) }
    }

    /// Writes the reports that go to files, and shows nothing.
    pub fn write_files(&self, report: &Report) -> Result<()> {
        let report = Masked::new(report)?;
        self.targets.iter().filter(|target| !is_stdout(&target.path)).try_for_each(|target| target.write(&report))
    }

    fn summarise(&self, report: &Report) -> Result<()> {
        let masked = Masked::new(report)?;
        let summary = |screen| report::summary(&masked, screen, !self.shows_progress);
        // `record` prints its scenario on standard output.
        if report.command == "record" || self.targets.iter().any(|target| is_stdout(&target.path)) {
            terminal::tell_drawn(&summary(stderr_screen()));
            return Ok(());
        }
        match terminal::print_drawn(&summary(stdout_screen())) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                tell(format!(
                    "note: the summary is cut short, because standard output was closed; the outcome is {}",
                    report.outcome
                ));
                Ok(())
            }
            result => result.or_environment("cannot write the summary to standard output"),
        }
    }
}

impl Target {
    fn write(&self, report: &Masked) -> Result<()> {
        let text = self.format.render(report)?;
        let doing = |place: &str| format!("cannot write the {} report to {place}", self.flag);
        if is_stdout(&self.path) {
            terminal::write_document(&inert::without_commands(&text)).or_environment(doing("standard output"))
        } else {
            fs::write(&self.path, text).or_environment(doing(&self.path.to_string_lossy()))
        }
    }
}

fn is_stdout(path: &Path) -> bool {
    path == "-"
}

fn try_writing(path: &Path) -> io::Result<Option<File>> {
    if is_stdout(path) {
        return Ok(None);
    }
    match File::options().write(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            File::create(path).and_then(|_| fs::remove_file(fs::canonicalize(path)?)).map(|()| None)
        }
        file => file.map(Some),
    }
}

pub fn stdout_screen() -> Screen {
    screen(&Term::stdout(), console::colors_enabled())
}

fn stderr_screen() -> Screen {
    screen(&Term::stderr(), console::colors_enabled_stderr())
}

fn screen(term: &Term, color: bool) -> Screen {
    let width = term.size_checked().map_or(WIDEST, |(_, columns)| usize::from(columns).clamp(40, WIDEST));
    Screen { color, width: Some(width), verbose: tracing::enabled!(tracing::Level::DEBUG) }
}
