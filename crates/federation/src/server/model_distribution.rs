//! Offers the finished model to every client, and ends the run when all have saved it.

use super::events::Time;
use super::state::{RunState, Transition};
use crate::messages::ServerMessage;
use crate::names::ClientId;

/// A disconnected client is awaited for this multiple of the rejoin timeout: it delays no sum any
/// more, and it has no other source of the model.
const REJOIN_TIMEOUT_FACTOR: u32 = 3;

/// Returns the phase's deadline.
pub fn start_phase(run: &mut RunState) -> Time {
    for client in run.registry.get_connected().clone().into_keys() {
        offer_model(run, &client);
    }
    let timeouts = run.get_settings().timeouts;
    (run.registry).await_disconnected(run.now + REJOIN_TIMEOUT_FACTOR * timeouts.rejoin);
    run.now + timeouts.round
}

pub fn offer_model(run: &mut RunState, client: &ClientId) {
    run.send_message(client, ServerMessage::Finished(run.checkpoint.model));
}

/// A client stops being a member when it has saved the model, or when its membership expires.
pub fn advance_phase(run: &mut RunState, deadline: Time) -> Option<Transition> {
    let awaited = run.registry.count_members();
    if awaited > 0 {
        if run.now < deadline {
            return None;
        }
        tracing::warn!(
            event = "timeout",
            awaited,
            "timed out waiting for {}",
            describe_wait(run)
        );
    }
    let clients = awaited + run.registry.get_departed().len();
    if clients > 0 {
        tracing::warn!(
            event = "model_not_saved",
            clients,
            "{clients} clients have not saved the finished model; resume this run with the same \
             --out to serve it again"
        );
    }
    run.checkpoint.is_finished = clients == 0;
    run.request_commit();
    run.actions.exit = Some(Ok(()));
    Some(Transition::Exit)
}

pub fn describe_wait(run: &RunState) -> String {
    format!(
        "{} clients to save the finished model",
        run.registry.count_members()
    )
}
