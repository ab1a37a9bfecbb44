//! logind, polkit and a notification service, on a private bus.

use std::collections::HashMap;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::runtime::Runtime;
use zbus::{Connection, DynamicType, OwnedObjectPath, OwnedVariant, interface};

use super::harness::{Device, Process};

const SESSION_PATH: &str = "/org/freedesktop/login1/session/_32";
const NOTIFICATIONS: &str = "org.freedesktop.Notifications";

#[derive(Default)]
pub struct DesktopState {
    pub session_owner_id: u32,
    pub is_locked: bool,
    pub lock_request_count: usize,
    pub is_password_correct: bool,
    pub checked_actions: Vec<String>,
    pub notifications: Vec<String>,
}

type Shared = Arc<Mutex<DesktopState>>;

pub struct MockDesktop {
    state: Shared,
    connection: Connection,
    runtime: Runtime,
    _bus: Process,
}

impl MockDesktop {
    /// The one bus is both the session's and the system's for `device`. It activates no service.
    pub fn start(device: &mut Device) -> Self {
        let config = format!(
            r#"<busconfig><listen>unix:path={}</listen><policy context="default"><allow own="*"/>
            <allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>"#,
            device.get_path("bus").display()
        );
        std::fs::write(device.get_path("bus.conf"), config).unwrap();
        let mut command = Command::new("dbus-daemon");
        command.args(["--nofork", "--print-address", "--config-file=bus.conf"]);
        let (bus, address) = Process::spawn_and_read_line(command.current_dir(&device.home));
        for name in ["DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"] {
            device.environment.push((name, address.clone()));
        }
        let state = Shared::default();
        let home = std::fs::metadata(&device.home).unwrap();
        state.lock().unwrap().session_owner_id = std::os::unix::fs::MetadataExt::uid(&home);
        let runtime = Runtime::new().unwrap();
        let builder = zbus::connection::Builder::address(address.as_str())
            .name("org.freedesktop.login1")
            .name("org.freedesktop.PolicyKit1")
            .name(NOTIFICATIONS)
            .serve_at("/org/freedesktop/login1", Manager(state.clone()))
            .serve_at("/org/freedesktop/login1/seat/seat0", Seat)
            .serve_at(SESSION_PATH, Session(state.clone()))
            .serve_at(
                "/org/freedesktop/PolicyKit1/Authority",
                Authority(state.clone()),
            )
            .serve_at(
                "/org/freedesktop/Notifications",
                Notifications(state.clone()),
            );
        Self {
            connection: runtime.block_on(builder.build()).unwrap(),
            state,
            runtime,
            _bus: bus,
        }
    }

    pub fn get_state(&self) -> MutexGuard<'_, DesktopState> {
        self.state.lock().unwrap()
    }

    pub fn change_session(&self, change: impl FnOnce(&mut DesktopState)) {
        change(&mut self.get_state());
        let no_values = HashMap::<String, OwnedVariant>::new();
        let body = (
            "org.freedesktop.login1.Session",
            no_values,
            vec!["LockedHint"],
        );
        self.emit_signal(
            "org.freedesktop.DBus.Properties",
            "PropertiesChanged",
            &body,
        );
    }

    pub fn set_suspending(&self, is_suspending: bool) {
        self.emit_signal(
            "org.freedesktop.login1.Manager",
            "PrepareForSleep",
            &is_suspending,
        );
    }

    pub fn dismiss_notification(&self) {
        self.emit_signal(NOTIFICATIONS, "NotificationClosed", &(1u32, 2u32));
    }

    pub fn stop_notification_service(&self) {
        (self
            .runtime
            .block_on(self.connection.release_name(NOTIFICATIONS)))
        .unwrap();
    }

    pub fn has_owner(&self, name: &str) -> bool {
        let (bus, path) = (Some("org.freedesktop.DBus"), "/org/freedesktop/DBus");
        let call = self
            .connection
            .call_method(bus, path, bus, "GetNameOwner", &name);
        self.runtime.block_on(call).is_ok()
    }

    fn emit_signal(
        &self,
        interface: &str,
        name: &str,
        body: &(impl serde::Serialize + DynamicType),
    ) {
        let signal =
            (self.connection).emit_signal(None::<&str>, SESSION_PATH, interface, name, body);
        self.runtime.block_on(signal).unwrap();
    }
}

struct Manager(Shared);

#[interface(name = "org.freedesktop.login1.Manager")]
impl Manager {
    fn lock_session(&self, _id: &str) {
        self.0.lock().unwrap().lock_request_count += 1;
    }
}

struct Seat;

#[interface(name = "org.freedesktop.login1.Seat")]
impl Seat {
    #[zbus(property)]
    fn active_session(&self) -> (String, OwnedObjectPath) {
        ("2".into(), SESSION_PATH.try_into().unwrap())
    }
}

struct Session(Shared);

#[interface(name = "org.freedesktop.login1.Session")]
impl Session {
    #[zbus(property)]
    fn id(&self) -> &str {
        "2"
    }

    #[zbus(property)]
    fn user(&self) -> (u32, OwnedObjectPath) {
        (
            self.0.lock().unwrap().session_owner_id,
            "/".try_into().unwrap(),
        )
    }

    #[zbus(property)]
    fn class(&self) -> &str {
        "user"
    }

    #[zbus(property, name = "Type")]
    fn get_type(&self) -> &str {
        "wayland"
    }

    #[zbus(property, name = "TTY")]
    fn get_terminal(&self) -> &str {
        ""
    }

    #[zbus(property)]
    fn active(&self) -> bool {
        true
    }

    #[zbus(property)]
    fn locked_hint(&self) -> bool {
        self.0.lock().unwrap().is_locked
    }
}

struct Authority(Shared);

#[interface(name = "org.freedesktop.PolicyKit1.Authority")]
impl Authority {
    /// polkit's reply is one structure.
    fn check_authorization(
        &self,
        _subject: (String, HashMap<String, OwnedVariant>),
        action: String,
        _details: HashMap<String, String>,
        _flags: u32,
        _cancellation_id: &str,
    ) -> ((bool, bool, HashMap<String, String>),) {
        let mut state = self.0.lock().unwrap();
        state.checked_actions.push(action);
        ((state.is_password_correct, false, HashMap::new()),)
    }
}

struct Notifications(Shared);

#[interface(name = "org.freedesktop.Notifications")]
impl Notifications {
    #[allow(clippy::too_many_arguments)]
    fn notify(
        &self,
        _application: &str,
        _replaced_id: u32,
        _icon: &str,
        _summary: &str,
        body: String,
        _actions: Vec<String>,
        _hints: HashMap<String, OwnedVariant>,
        _timeout_ms: i32,
    ) -> u32 {
        self.0.lock().unwrap().notifications.push(body);
        1
    }
}
