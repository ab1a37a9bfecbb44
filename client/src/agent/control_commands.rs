//! `fed-client agent consent`, `status`, `enroll`, `pause`, `resume` and `erase`.

use anyhow::{Context, Result, bail};
use fed_cli::print_result;
use fed_shell::{escape_controls, quote_word};

use super::consent::{ask_for_consent, describe_agent_recording};
use super::control::{ControlRequest, send_request};
use super::logic::{AuditEvent, AuthenticationMethod, Request, Status};
use super::platform;
use super::store::{Store, StoredState, get_agent_directory};
use super::system_log::log_event;

const NOT_RUNNING: &str = "the agent is not running; start it with `systemctl --user start \
                           keystroke-agent` or `fed-client agent`";

pub fn give_consent(is_accepted: bool) -> Result<()> {
    if !is_accepted {
        ask_for_consent(&describe_agent_recording())?;
    }
    fed_cli::run_until_signal(platform::request_keyboard_access())?;
    if StoredState::load(&get_agent_directory()?)?.is_none() {
        Store::open()?.save_state(&StoredState::from_consent())?;
    }
    print_result("your consent is stored; `fed-client agent erase` withdraws it");
    Ok(())
}

pub async fn print_status(is_json: bool) -> Result<()> {
    let directory = get_agent_directory()?;
    let status = match send_request(&directory, ControlRequest::Status).await? {
        Some(status) => status,
        None => Status {
            profile: StoredState::load(&directory)?.and_then(|state| state.profile),
            ..Status::default()
        },
    };
    if is_json {
        print_result(serde_json::to_string(&status)?);
        return Ok(());
    }
    print_result(&status);
    let stored_key_count = status.running.then_some(status.stored_key_count);
    let rows = [
        (
            "mode",
            (status.observe).then(|| "observe: it only logs".into()),
        ),
        ("trust", status.trust.map(|trust| trust.to_string())),
        (
            "unknown keyboard",
            status.unknown_keyboard.map(escape_controls),
        ),
        (
            "stored keys",
            stored_key_count.map(|count| count.to_string()),
        ),
        ("model", status.model.map(|digest| format!("{digest:.12}"))),
        ("profile", status.profile.map(quote_word)),
    ];
    for (name, value) in rows {
        value.inspect(|value| print_result(format_args!("  {name}: {value}")));
    }
    Ok(())
}

pub async fn resume_agent() -> Result<()> {
    let status = send_request(&get_agent_directory()?, ControlRequest::Resume).await?;
    print_result(status.context(NOT_RUNNING)?);
    Ok(())
}

pub async fn submit_request(request: Request) -> Result<()> {
    let _password_prompt = platform::start_password_prompt().await;
    let directory = get_agent_directory()?;
    let status = send_request(&directory, ControlRequest::Privileged(request)).await?;
    match (request, status) {
        (Request::Erase, None) if !directory.exists() => print_result("there is nothing to erase"),
        (Request::Erase, status) => {
            if status.is_none() {
                erase_stopped_agent().await?;
            }
            print_result("the profile, the stored typing and your consent are erased");
        }
        (_, None) => bail!(NOT_RUNNING),
        (Request::Enroll, Some(_)) => print_result(
            "authenticated: within five minutes, start typing on the keyboard to enrol",
        ),
        (Request::Pause, Some(status)) => print_result(status),
    }
    Ok(())
}

async fn erase_stopped_agent() -> Result<()> {
    let (request, store) = (Request::Erase, Store::open()?);
    match platform::authenticate_user(request, std::process::id()).await {
        Some(true) => {}
        Some(false) => {
            log_event(&AuditEvent::Denied { request });
            bail!("you were not authenticated, so nothing was erased");
        }
        None => bail!(
            "nothing was erased, since polkit cannot authenticate you; start the agent and run \
             this command again, to authenticate by unlocking the screen"
        ),
    }
    let method = AuthenticationMethod::Polkit;
    log_event(&AuditEvent::Authorized { request, method });
    let state = StoredState::load(&store.directory).unwrap_or_default();
    let profile = state.and_then(|state| state.profile);
    store.erase_data(profile.as_deref()).await
}
