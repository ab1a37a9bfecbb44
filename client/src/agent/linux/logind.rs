//! Whether a user's session is active and unlocked, according to logind.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio_stream::StreamExt;
use zbus::{Connection, MatchRule, MessageStream, OwnedObjectPath, OwnedVariant};

use crate::agent::logic::{Activity, SessionState};

const SERVICE: &str = "org.freedesktop.login1";
const SESSION_INTERFACE: &str = "org.freedesktop.login1.Session";
const METHOD_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum SessionSelector {
    /// The session that receives the keys of `seat0`, whoever owns it.
    Foreground,
    /// This process's session, or else its user's graphical one.
    Own,
}

/// The receiver is closed if the bus goes away.
pub async fn watch_session(
    selector: SessionSelector,
    user_id: u32,
) -> Result<watch::Receiver<SessionState>> {
    let builder = zbus::connection::Builder::system().method_timeout(METHOD_TIMEOUT);
    let connection = builder.build().await?;
    let rule = MatchRule::builder().msg_type(zbus::message::Type::Signal);
    let rule = rule.sender(SERVICE).build()?;
    let mut signals =
        MessageStream::for_match_rule(rule, &connection, NonZeroUsize::new(1024)).await?;
    let (sender, receiver) = watch::channel(query_state(&connection, selector, user_id).await?);
    tokio::spawn(async move {
        let mut is_suspending = false;
        loop {
            let signal = tokio::select! {
                signal = signals.next() => signal?.ok()?,
                () = sender.closed() => return None::<()>,
            };
            if (signal.header().member()).is_some_and(|name| name == "PrepareForSleep") {
                is_suspending = signal.body().deserialize().unwrap_or(false);
            }
            // An unknown state records nothing.
            let state = match query_state(&connection, selector, user_id).await {
                Ok(state) if !is_suspending || state.activity == Activity::Locked => state,
                _ => SessionState::from_activity(Activity::Inactive),
            };
            if *sender.borrow() != state {
                sender.send_replace(state);
            }
        }
    });
    Ok(receiver)
}

/// Asks the desktop to lock the session. Any process of the user can set `LockedHint`, which would
/// otherwise stop the capture without a lock.
pub async fn enforce_lock(session_id: String) -> Result<()> {
    let (path, interface) = ("/org/freedesktop/login1", "org.freedesktop.login1.Manager");
    let connection = Connection::system().await?;
    let call = connection.call_method(
        Some(SERVICE),
        path,
        Some(interface),
        "LockSession",
        &session_id,
    );
    Ok(call.await.map(drop)?)
}

async fn query_state(
    connection: &Connection,
    selector: SessionSelector,
    user_id: u32,
) -> Result<SessionState> {
    let inactive = SessionState::from_activity(Activity::Inactive);
    let path = match selector {
        SessionSelector::Own => "/org/freedesktop/login1/session/auto".to_owned(),
        SessionSelector::Foreground => {
            let (path, interface) = (
                "/org/freedesktop/login1/seat/seat0",
                "org.freedesktop.login1.Seat",
            );
            let mut seat = Properties::fetch(connection, path, interface).await?;
            let (id, path): (String, OwnedObjectPath) = seat.take_value("ActiveSession")?;
            if id.is_empty() {
                return Ok(inactive);
            }
            path.to_string()
        }
    };
    let mut session = Properties::fetch(connection, &path, SESSION_INTERFACE).await?;
    let (owner_id, _): (u32, OwnedObjectPath) = session.take_value("User")?;
    // A greeter or a lock screen can be a session of its own.
    let class: String = session.take_value("Class")?;
    if owner_id != user_id || !class.starts_with("user") {
        return Ok(inactive);
    }
    let activity = match (
        session.take_value("LockedHint")?,
        session.take_value("Active")?,
    ) {
        (true, _) => Activity::Locked,
        (false, true) => Activity::Active,
        (false, false) => Activity::Inactive,
    };
    let is_console = session.take_value::<String>("Type")? == "tty";
    let terminal: String = session.take_value("TTY")?;
    Ok(SessionState {
        id: session.take_value("Id")?,
        activity,
        console: is_console.then(|| Path::new("/dev").join(terminal)),
    })
}

struct Properties(HashMap<String, OwnedVariant>);

impl Properties {
    async fn fetch(connection: &Connection, path: &str, interface: &str) -> Result<Self> {
        let properties = Some("org.freedesktop.DBus.Properties");
        let reply = connection.call_method(Some(SERVICE), path, properties, "GetAll", &interface);
        Ok(Self(reply.await?.body().deserialize()?))
    }

    fn take_value<T: TryFrom<OwnedVariant>>(&mut self, name: &str) -> Result<T> {
        let value = self.0.remove(name).and_then(|value| value.try_into().ok());
        value.with_context(|| format!("logind's property {name} is missing or has another type"))
    }
}
