//! Shows the indicator on a text console, as a desktop notification, or as a window on X11.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fed_capture::x11::Banner;
use tokio_stream::StreamExt;
use zbus::{Connection, MatchRule, Message, MessageStream, Variant};

use super::process::is_text_console;
use crate::agent::logic::SessionState;
use crate::agent::source_kind::SourceKind;

const TITLE: &str = "Keystroke agent";
const SERVICE: &str = "org.freedesktop.Notifications";
const METHOD_TIMEOUT: Duration = Duration::from_secs(3);
const NO_EXPIRY: i32 = 0;

pub struct IndicatorDisplay {
    kind: SourceKind,
    notification: Option<Notification>,
    banner: Option<Banner>,
    console: Option<PathBuf>,
}

impl IndicatorDisplay {
    pub fn new(kind: SourceKind) -> Self {
        Self {
            kind,
            notification: None,
            banner: None,
            console: None,
        }
    }

    pub async fn show_text(&mut self, text: &str, session: &SessionState) -> Result<()> {
        let line = format!("{TITLE}: {text}");
        // A notification service that answers there belongs to a desktop in the background.
        if let Some(console) = &session.console
            && write_console_line(console, &format!("\x1b[7m {line} \x1b[0m")).is_ok()
        {
            self.console = Some(console.clone());
            return Ok(());
        }
        let Err(error) = self.show_notification(text).await else {
            self.banner = None;
            return Ok(());
        };
        if self.kind == SourceKind::Stdin {
            return Err(error);
        }
        let banner = self.banner.take().map_or_else(|| Banner::create(TITLE), Ok);
        let banner = banner.and_then(|banner| banner.show_text(&line).map(|()| banner));
        self.banner = Some(banner.with_context(|| {
            format!("there is no notification service ({error:#}) and no X11 display")
        })?);
        Ok(())
    }

    pub async fn hide_text(&mut self) {
        self.banner = None;
        (self.console.take()).map(|console| write_console_line(&console, ""));
        if let Some(notification) = self.notification.take() {
            let id = notification.id.load(Ordering::Relaxed);
            (notification.call_method("CloseNotification", &id).await).ok();
        }
    }

    async fn show_notification(&mut self, text: &str) -> Result<()> {
        let notification = self.notification.take();
        let notification = match notification.filter(|n| !n.connection.is_closed()) {
            Some(notification) => notification,
            None => Notification::connect().await?,
        };
        self.notification.insert(notification).show_text(text).await
    }
}

/// Replaces the console's first line, and restores the cursor.
fn write_console_line(path: &Path, line: &str) -> Result<()> {
    let mut options = File::options();
    options
        .write(true)
        .custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK);
    let mut console = options.open(path)?;
    ensure!(is_text_console(&console), "the console shows graphics");
    Ok(console.write_all(format!("\x1b7\x1b[1;1H{line}\x1b[K\x1b8").as_bytes())?)
}

struct Notification {
    connection: Connection,
    /// 0 unless it is shown.
    id: Arc<AtomicU32>,
    text: String,
}

impl Notification {
    async fn connect() -> Result<Self> {
        let builder = zbus::connection::Builder::session().method_timeout(METHOD_TIMEOUT);
        let connection = builder.build().await?;
        let create_rule = || MatchRule::builder().msg_type(zbus::message::Type::Signal);
        let closed = create_rule()
            .interface(SERVICE)
            .member("NotificationClosed");
        let owner_changed = create_rule().member("NameOwnerChanged").add_arg(SERVICE);
        let closed = MessageStream::for_match_rule(closed.build()?, &connection, None).await?;
        let owner_changed =
            MessageStream::for_match_rule(owner_changed.build()?, &connection, None);
        let mut signals = closed.merge(owner_changed.await?);
        let id = Arc::new(AtomicU32::new(0));
        let shared_id = id.clone();
        tokio::spawn(async move {
            while let Some(Ok(signal)) = signals.next().await {
                let closed_id = signal.body().deserialize::<(u32, u32)>().map(|(id, _)| id);
                if closed_id
                    .ok()
                    .is_none_or(|id| id == shared_id.load(Ordering::Relaxed))
                {
                    shared_id.store(0, Ordering::Relaxed);
                }
            }
        });
        Ok(Self {
            connection,
            id,
            text: String::new(),
        })
    }

    async fn show_text(&mut self, text: &str) -> Result<()> {
        let id = self.id.load(Ordering::Relaxed);
        if id != 0 && self.text == text {
            return Ok(());
        }
        let hints = HashMap::from([("resident", Variant::from(true))]);
        let (icon, actions) = ("input-keyboard", Vec::<&str>::new());
        let arguments = (TITLE, id, icon, TITLE, text, actions, hints, NO_EXPIRY);
        let reply = self.call_method("Notify", &arguments).await?;
        (self.id).store(reply.body().deserialize()?, Ordering::Relaxed);
        self.text = text.into();
        Ok(())
    }

    async fn call_method(
        &self,
        method: &str,
        arguments: &(impl serde::Serialize + zbus::DynamicType),
    ) -> zbus::Result<Message> {
        let path = "/org/freedesktop/Notifications";
        (self
            .connection
            .call_method(Some(SERVICE), path, Some(SERVICE), method, arguments))
        .await
    }
}
