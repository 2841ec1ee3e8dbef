//! The progress bar and logs on stderr.

use std::{
    io::{self, Write},
    sync::LazyLock,
    time::{Duration, Instant},
};

use cil_learner::Progress;
use indicatif::{HumanCount, HumanDuration, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

static BARS: LazyLock<MultiProgress> = LazyLock::new(|| match cil_deploy::logs_are_json() {
    true => MultiProgress::with_draw_target(ProgressDrawTarget::hidden()),
    false => MultiProgress::new(),
});
/// Without a terminal, progress is a log line this often.
const LOG_EVERY: Duration = Duration::from_secs(5);

/// Ends the process without running C++ destructors, which would pull libtorch from under threads that still use it.
pub fn exit(code: u8) -> ! {
    // SAFETY: `_exit` is always safe to call, and `print` leaves nothing buffered.
    unsafe { libc::_exit(code.into()) }
}

/// Writes above the progress bar.
pub struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct TrainingBar {
    bar: ProgressBar,
    total: u64,
    logged: Instant,
}

impl TrainingBar {
    pub fn new(start: &Progress, total: u64) -> Self {
        let style =
            ProgressStyle::with_template("{wide_bar} {percent:>3}% [{elapsed}] {msg}").expect("a valid template");
        let bar = BARS.add(ProgressBar::new(total).with_style(style).with_position(start.steps));
        bar.set_message("working on the first rollout");
        // A Procgen rollout takes minutes on a CPU.
        bar.enable_steady_tick(Duration::from_secs(1));
        Self { bar, total, logged: Instant::now() }
    }

    pub fn update(&mut self, progress: &Progress) {
        let rate = progress.steps_per_second();
        let left = HumanDuration(Duration::from_secs_f64((self.total - progress.steps) as f64 / rate));
        let mean_return = progress.mean_return().map_or("-".into(), |mean| format!("{mean:.3}"));
        let message = format!(
            "step {}, update {}, return {mean_return}, {} steps/s, {left} left",
            HumanCount(progress.steps),
            HumanCount(progress.updates),
            HumanCount(rate as u64)
        );
        if BARS.is_hidden() && self.logged.elapsed() >= LOG_EVERY {
            let (step, updates, mean_return) = (progress.steps, progress.updates, progress.mean_return());
            match cil_deploy::logs_are_json() {
                true => tracing::info!(step, updates, mean_return, steps_per_second = rate, "{message}"),
                false => tracing::info!("{message}"),
            }
            self.logged = Instant::now();
        }
        self.bar.set_position(progress.steps);
        self.bar.set_message(message);
    }
}

impl Drop for TrainingBar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
