//! Progress on standard error: a line for each phase and scenario that ends, and a spinner while it runs.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use console::{Style, measure_text_width};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use super::document::Cell;
use super::text::{self, Text};
use super::{Screen, cards, grid};
use crate::model::outcome::{Event, Outcome};
use crate::model::{secrets, terminal};

pub struct Progress {
    /// `None` where lines cannot be redrawn.
    live: Option<MultiProgress>,
    screen: Screen,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The spinners of each run that is going on, with what they stand for.
    active: HashMap<String, Vec<(String, ProgressBar)>>,
    runs: usize,
    side_by_side: bool,
}

impl Progress {
    pub fn new(live: Option<MultiProgress>, screen: Screen) -> Self {
        Self { live, screen, state: Mutex::default() }
    }

    pub fn hear(&self, id: &str, event: Event<'_>) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let prefix = if state.side_by_side { format!("[{id}] ") } else { String::new() };
        match event {
            Event::RunStarted => {
                state.active.insert(id.into(), Vec::new());
                state.runs += 1;
                state.side_by_side |= state.active.len() > 1;
                self.say("run", id);
            }
            Event::Note(note) => {
                for line in note.lines() {
                    self.say("note", &format!("{prefix}{line}"));
                }
            }
            Event::PhaseStarted(name) if self.screen.verbose => self.say("start", &format!("{prefix}{name}")),
            Event::PhaseStarted(name) => self.spin(&mut state, id, &prefix, name),
            Event::ScenarioStarted { suite, name } => {
                self.spin(&mut state, id, &prefix, &cards::qualified(suite, name))
            }
            Event::PhaseEnded(phase) => {
                state.stop(id, &phase.name);
                self.ended(cards::phase_label(phase), phase.seconds, &format!("{prefix}{}", phase.name), "");
            }
            Event::ScenarioEnded(scenario) => {
                state.stop(id, &cards::qualified(&scenario.suite, &scenario.name));
                let title = format!("{prefix}{}", cards::scenario_title(scenario));
                self.ended(Cell::label(scenario.outcome), scenario.seconds, &title, &cards::scenario_reason(scenario));
            }
            Event::RunEnded(run) => {
                state.active.remove(id);
                // A single run needs no line, since the summary follows at once. A failure gets one anyway, for
                // readers who only see standard error.
                if state.runs > 1 || (run.outcome >= Outcome::Fail && run.reason.is_some()) {
                    self.ended(Cell::label(run.outcome), run.seconds, id, &grid::reason(run));
                }
            }
        }
    }

    fn spin(&self, state: &mut State, id: &str, prefix: &str, name: &str) {
        let (Some(bars), Some(spinners)) = (&self.live, state.active.get_mut(id)) else { return };
        let style = ProgressStyle::with_template("{spinner:<5.cyan} {elapsed:>6.dim}  {wide_msg}");
        let spinner = bars.add(ProgressBar::new_spinner()).with_finish(ProgressFinish::AndClear);
        spinner.set_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        spinner.set_message(Text::line(format!("{prefix}{name}")).to_string());
        spinner.enable_steady_tick(Duration::from_millis(120));
        spinners.push((name.into(), spinner));
    }

    fn say(&self, word: &str, what: &str) {
        let word = self.screen.styled(&format!("{word:<12}"), Style::new().dim());
        self.write(&format!("{word}  {}", Text::line(secrets::mask_long(what))));
    }

    fn ended(&self, label: Cell, seconds: f64, what: &str, reason: &str) {
        let word = self.screen.toned(&format!("{:<5}", label.label), label.tone);
        let line = format!("{word} {:>6}  {}", text::seconds(seconds), Text::line(what));
        let reason = Text::gist(&secrets::mask(reason), 200);
        let dim = |text: &str| self.screen.styled(text, Style::new().dim());
        if reason.is_empty() {
            self.write(&line);
        } else if measure_text_width(&line) + reason.len() + 3 <= self.screen.room() {
            self.write(&format!("{line} {}", dim(&format!("({reason})"))));
        } else {
            self.write(&format!("{line}\n{}", dim(&reason)));
        }
    }

    fn write(&self, line: &str) {
        terminal::tell_drawn(&format!("{}\n", self.screen.wrap(line, 14)));
    }
}

impl State {
    fn stop(&mut self, id: &str, name: &str) {
        if let Some(spinners) = self.active.get_mut(id)
            && let Some(index) = spinners.iter().position(|(it, _)| it == name)
        {
            spinners.remove(index);
        }
    }
}
