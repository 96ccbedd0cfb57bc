//! Displays progress and new check violations, and stops the test runs on Ctrl-C.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use stormlab::driver::Progress;
use stormlab_sim::Redactor;
use stormlab_sim::report::escape_control_characters;

use crate::loaded_scenario::LoadedScenario;

const REFRESH_INTERVAL: Duration = Duration::from_millis(200);
/// The interval between progress lines when stderr is not a terminal.
const LOG_INTERVAL: Duration = Duration::from_secs(10);
/// A scenario that ends sooner than this prints its violations only in its report.
const ANNOUNCEMENT_DELAY: Duration = Duration::from_secs(2);
const INTERRUPTED_EXIT_CODE: i32 = 130;

pub struct ProgressMonitor {
    pub progress: Arc<Progress>,
    bar: ProgressBar,
    current_scenario: Arc<Mutex<Option<ScenarioDisplay>>>,
    refresh_thread: Option<(Sender<()>, JoinHandle<()>)>,
}

/// What the display needs of the scenario that is running.
struct ScenarioDisplay {
    start_time: Instant,
    last_log_time: Instant,
    redactor: Redactor,
}

impl ScenarioDisplay {
    fn refresh(&mut self, progress: &Progress, bar: &ProgressBar) {
        let (completed_count, total_count) = progress.get_counts();
        // With `--duration`, the runs continue past the total.
        let total_count = total_count.max(completed_count);
        if !bar.is_hidden() {
            bar.set_length(total_count);
            bar.set_position(completed_count);
        } else if total_count > 0 && self.last_log_time.elapsed() >= LOG_INTERVAL {
            eprintln!("{}: {completed_count} of {total_count} done", bar.message());
            self.last_log_time = Instant::now();
        }
        if self.start_time.elapsed() < ANNOUNCEMENT_DELAY {
            return;
        }
        for (seed, violation) in progress.take_new_violations() {
            let message = self.redactor.redact(&violation.message);
            let headline = escape_control_characters(message.lines().next().unwrap_or_default());
            let line = format!("{}: seed {seed} found {}: {headline}", bar.message(), violation.cause.check);
            bar.suspend(|| eprintln!("{line}"));
        }
    }
}

impl ProgressMonitor {
    pub fn start() -> anyhow::Result<Self> {
        let progress = Arc::new(Progress::default());
        let handler_progress = progress.clone();
        ctrlc::set_handler(move || {
            if handler_progress.is_stopped() {
                std::process::exit(INTERRUPTED_EXIT_CODE);
            }
            eprintln!("\nStopping, to report what was found. Interrupt again to quit at once.");
            handler_progress.stop();
        })?;
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}")?;
        let bar = ProgressBar::no_length().with_style(style);
        let (stop_sender, stop_receiver) = channel();
        let mut monitor = Self { progress, bar, current_scenario: Arc::default(), refresh_thread: None };
        let (progress, bar, current_scenario) =
            (monitor.progress.clone(), monitor.bar.clone(), monitor.current_scenario.clone());
        let refresh_thread = std::thread::spawn(move || {
            while stop_receiver.recv_timeout(REFRESH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if let Some(scenario) = &mut *current_scenario.lock().expect("no thread panics with the lock")
                {
                    scenario.refresh(&progress, &bar);
                }
            }
        });
        monitor.refresh_thread = Some((stop_sender, refresh_thread));
        Ok(monitor)
    }

    pub fn start_scenario(&self, loaded_scenario: &LoadedScenario) {
        let mut current_scenario = self.current_scenario.lock().expect("no thread panics with the lock");
        let now = Instant::now();
        *current_scenario = Some(ScenarioDisplay {
            start_time: now,
            last_log_time: now,
            redactor: loaded_scenario.build_redactor(),
        });
        // Discard the previous scenario's violations, which its report already contains.
        self.progress.take_new_violations();
        self.bar.set_message(escape_control_characters(&loaded_scenario.scenario.name).into_owned());
    }

    /// Hides the progress bar while `print` runs.
    pub fn suspend_progress_bar<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }
}

impl Drop for ProgressMonitor {
    fn drop(&mut self) {
        if let Some((stop_sender, refresh_thread)) = self.refresh_thread.take() {
            drop(stop_sender);
            let _ = refresh_thread.join();
        }
        self.bar.finish_and_clear();
    }
}
