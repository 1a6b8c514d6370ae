//! The progress bar on a terminal's standard error.

use std::sync::Mutex;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Shared with the thread that hears signals.
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);
const STEPS: u64 = 1000;

/// Whether a bar would be seen. In a pipe or on a dumb terminal it would not.
pub fn is_visible() -> bool {
    !ProgressDrawTarget::stderr().is_hidden()
}

/// As in `7s`, `1m07s` or `26h01m07s`.
pub fn duration(seconds: f64) -> String {
    let whole = seconds as u64;
    match (whole / 3600, whole / 60 % 60, whole % 60) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds:02}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes:02}m{seconds:02}s"),
    }
}

/// `share` is how much of the pass is done, if that is known. A narrow terminal cuts the end off the message.
pub fn show(label: String, share: Option<f64>, message: String) {
    let template =
        if share.is_some() { "{prefix:.bold} {bar:16} {wide_msg}" } else { "{prefix:.bold} {spinner} {wide_msg}" };
    let Ok(mut bar) = BAR.lock() else { return };
    let bar = bar.get_or_insert_with(|| ProgressBar::new(STEPS));
    bar.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
    bar.set_prefix(label);
    bar.set_message(message);
    bar.set_position((share.unwrap_or(0.0) * STEPS as f64) as u64);
    bar.tick();
}

/// Makes room for other output. The next [`show`] draws the bar below it.
pub fn clear() {
    if let Some(bar) = BAR.lock().ok().and_then(|mut bar| bar.take()) {
        bar.finish_and_clear();
    }
}
