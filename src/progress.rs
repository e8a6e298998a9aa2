//! The progress bar. It is drawn only at a terminal.

use std::convert::Infallible;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sqlfleet_engine::output::printable;
use sqlfleet_engine::{Counts, Execution, Run, StepExecution};

const REDRAW: Duration = Duration::from_millis(100);

/// Each draws until it is dropped, and then clears the bar.
pub async fn of_run(run: &Run) -> Infallible {
    let bar = bar().await;
    loop {
        let Counts { total, running, done, failed, .. } = run.counts();
        let is_waiting = running == 0 && done < total && run.output().is_none();
        let why = if is_waiting { " (in back-off, or other work fills the servers)" } else { "" };
        draw(&bar, done, total, &format!("{running} running{why}, {failed} failed"));
        tokio::time::sleep(REDRAW).await;
    }
}

pub async fn of_execution<Look: Future<Output = Option<Execution>>>(look: impl Fn() -> Look) -> Infallible {
    let bar = bar().await;
    while !bar.is_hidden() {
        if let Some(execution) = look().await {
            let StepExecution { name, tally, .. } = execution.last_step();
            let about = format!("{} failed, in step {}", tally.failed + tally.timed_out, printable(name));
            draw(&bar, tally.total() - tally.active, tally.total(), &about);
        }
        tokio::time::sleep(REDRAW * 3).await;
    }
    std::future::pending().await
}

async fn bar() -> ProgressBar {
    // A quick run needs no bar.
    tokio::time::sleep(REDRAW).await;
    let style = ProgressStyle::with_template("{wide_bar:.cyan/blue} {human_pos}/{human_len} done, {msg}");
    ProgressBar::new(0).with_style(style.expect("the template is valid")).with_finish(ProgressFinish::AndClear)
}

fn draw(bar: &ProgressBar, done: usize, total: usize, about: &str) {
    bar.update(|state| {
        state.set_len(total as u64);
        state.set_pos(done as u64);
    });
    let left = if done == 0 { String::new() } else { format!(", {:#} left", indicatif::HumanDuration(bar.eta())) };
    bar.set_message(format!("{about}{left}"));
}
