//! What follows a failed attempt: another, up to `max_attempts`.

use fed_secagg::Step;

use super::events::{RetriesExhausted, describe_step};
use super::grouped_steps;
use super::state::{RunState, Transition};

pub fn handle_failed_attempt(run: &mut RunState, step: Step, reason: String) -> Transition {
    run.step_state.failure_count += 1;
    run.failed_attempts += 1;
    let (attempt, attempt_count) = (
        run.step_state.failure_count,
        run.get_settings().timeouts.max_attempts,
    );
    if attempt < attempt_count {
        let name = describe_step(step);
        tracing::warn!(
            event = "attempt_failed",
            step = name,
            "attempt {attempt} of {attempt_count} at {name} failed, because {reason}"
        );
        return Transition::NextAttempt;
    }
    match step {
        // These clients would decline after a restart too, so the run continues with the next round.
        Step::Round(_) if run.step_state.has_policy_violation => run.fail_step(
            step,
            &"its clients decline a second sum, which would allow a differencing attack",
        ),
        Step::Round(_) if run.setup.app.skips_failed_rounds() => run.fail_step(step, &reason),
        Step::STATISTICS | Step::VALIDATION if !grouped_steps::is_worth_resuming(run) => {
            grouped_steps::skip_group(run, step, &reason)
        }
        _ => {
            run.actions.exit = Some(Err(RetriesExhausted {
                step,
                attempt_count,
                reason,
            }));
            Transition::Exit
        }
    }
}
