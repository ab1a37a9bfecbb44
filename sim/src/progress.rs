//! Reports training steps, with a smoothed loss, through [`Progress`].

use fed_cli::Progress;
use fed_training::StepProgress;

/// Returns a callback for the training loop. It reports from its first step to its last, so
/// callbacks for consecutive stages can exist together.
pub fn create_step_reporter(task: &str) -> impl FnMut(StepProgress) {
    let mut state = None;
    move |step| {
        let (progress, loss) = state.get_or_insert_with(|| (Progress::start(task), step.loss));
        *loss = 0.98 * *loss + 0.02 * step.loss;
        progress.set_position(step.completed_count, step.step_count);
        progress.set_message(format_args!("loss {loss:.3}"));
        if step.completed_count == step.step_count {
            state = None;
        }
    }
}
