//! Authenticates the user through polkit. The actions are in `packaging/`.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use zbus::{Connection, Variant};

use super::process::get_user_id;
use crate::agent::logic::Request;

const ACTION_PREFIX: &str = "org.keystroke-federation.agent";
const ALLOW_USER_INTERACTION: u32 = 1;
const AUTHENTICATION_TIMEOUT: Duration = Duration::from_mins(5);

/// Asks for the password of this process's user, on behalf of `process_id`. `None` if polkit cannot
/// ask: it or the policy is not installed, or the session has no authentication agent.
pub async fn authenticate_user(request: Request, process_id: u32) -> Option<bool> {
    check_authorization(&request.to_string(), process_id, get_user_id()).await
}

pub(super) async fn check_authorization(
    action: &str,
    process_id: u32,
    user_id: u32,
) -> Option<bool> {
    let call = call_authority(action, process_id, user_id);
    match tokio::time::timeout(AUTHENTICATION_TIMEOUT, call).await {
        Ok(Ok((true, _, _))) => Some(true),
        Ok(Ok((false, true, details))) if !details.contains_key("polkit.dismissed") => None,
        Ok(Ok(_)) | Err(_) => Some(false),
        Ok(Err(error)) => {
            tracing::debug!("polkit is unavailable: {error:#}");
            None
        }
    }
}

/// Returns `is_authorized`, `is_challenge` and `details`.
async fn call_authority(
    action: &str,
    process_id: u32,
    user_id: u32,
) -> Result<(bool, bool, HashMap<String, String>)> {
    // With a start time of 0, polkit looks it up. It trusts `uid` over the process's current one.
    let process = HashMap::from([
        ("pid", Variant::from(process_id)),
        ("start-time", Variant::from(0u64)),
        ("uid", Variant::from(user_id.cast_signed())),
    ]);
    let arguments = (
        ("unix-process", process),
        format!("{ACTION_PREFIX}.{action}"),
        HashMap::<&str, &str>::new(),
        ALLOW_USER_INTERACTION,
        "",
    );
    let connection = Connection::system().await?;
    let reply = connection.call_method(
        Some("org.freedesktop.PolicyKit1"),
        "/org/freedesktop/PolicyKit1/Authority",
        Some("org.freedesktop.PolicyKit1.Authority"),
        "CheckAuthorization",
        &arguments,
    );
    Ok(reply.await?.body().deserialize()?)
}

/// Lets polkit ask in this terminal if the desktop has no dialog, until the result is dropped.
pub async fn start_password_prompt() -> Option<Child> {
    std::io::stdin().is_terminal().then_some(())?;
    let mut command = Command::new("pkttyagent");
    command.args(["--fallback", "--notify-fd", "1", "--process"]);
    command.arg(std::process::id().to_string());
    let command = command.stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.kill_on_drop(true).spawn().ok()?;
    // It closes that descriptor once it has registered.
    child.stdout.take()?.read_u8().await.ok();
    Some(child)
}
