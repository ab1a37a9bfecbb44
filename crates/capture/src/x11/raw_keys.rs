//! Raw key events of the XInput extension.

use std::collections::HashMap;
use std::error::Error;
use std::io;
use std::sync::Arc;

use fed_keystrokes::{Direction, KeyCodeSet, KeyEvent};
use x11rb::connection::Connection;
use x11rb::protocol::Event;
use x11rb::protocol::xinput::{ConnectionExt, Device, DeviceId, EventMask, XIEventMask};
use x11rb::rust_connection::RustConnection;

use crate::{CaptureEvent, CaptureSource};

/// The keyboards of an X server, with its timestamps. It receives nothing while another program
/// has grabbed the keyboard, as screen lockers and most password dialogs do.
pub struct X11Source {
    connection: RustConnection,
    device_names: HashMap<DeviceId, Arc<str>>,
    clock: WrappingClock,
}

impl X11Source {
    pub fn connect() -> io::Result<Self> {
        let connect = || -> Result<_, Box<dyn Error + Send + Sync>> {
            let (connection, screen_index) = RustConnection::connect(None)?;
            // A client of version 2.1 or later would receive raw events during grabs too.
            connection.xinput_xi_query_version(2, 0)?.reply()?;
            let key_mask = XIEventMask::RAW_KEY_PRESS | XIEventMask::RAW_KEY_RELEASE;
            let masks = [
                (Device::ALL_MASTER, key_mask),
                (Device::ALL, XIEventMask::HIERARCHY),
            ];
            let masks = masks.map(|(device, mask)| EventMask {
                deviceid: device.into(),
                mask: vec![mask],
            });
            let root = connection.setup().roots[screen_index].root;
            connection.xinput_xi_select_events(root, &masks)?.check()?;
            Ok(connection)
        };
        Ok(Self {
            connection: connect().map_err(io::Error::other)?,
            device_names: HashMap::new(),
            clock: WrappingClock::default(),
        })
    }

    fn get_device_name(&mut self, id: DeviceId) -> Arc<str> {
        let name = self.device_names.entry(id).or_insert_with(|| {
            let reply = self.connection.xinput_xi_query_device(id).ok();
            // The device may have been removed since its event.
            let device = reply.and_then(|cookie| cookie.reply().ok()?.infos.pop());
            device.map_or("unnamed".into(), |d| {
                String::from_utf8_lossy(&d.name).into()
            })
        });
        name.clone()
    }
}

impl CaptureSource for X11Source {
    fn read_events(&mut self) -> io::Result<Vec<CaptureEvent>> {
        let (raw, direction) = match self.connection.wait_for_event().map_err(io::Error::other)? {
            Event::XinputRawKeyPress(raw) => (raw, Direction::Down),
            Event::XinputRawKeyRelease(raw) => (raw, Direction::Up),
            Event::XinputHierarchy(_) => {
                self.device_names.clear();
                return Ok(vec![CaptureEvent::EventsLost]);
            }
            _ => return Ok(Vec::new()),
        };
        let event = KeyEvent {
            key: KeyCodeSet::X11.decode_key(raw.detail.try_into().unwrap_or(0)),
            direction,
            time_ms: self.clock.extend_timestamp(raw.time) as f64,
        };
        let keyboard = self.get_device_name(raw.sourceid);
        Ok(vec![CaptureEvent::Key { keyboard, event }])
    }
}

/// The server's milliseconds wrap after 49.7 days.
#[derive(Default)]
struct WrappingClock {
    latest_ms: i64,
}

impl WrappingClock {
    fn extend_timestamp(&mut self, timestamp: u32) -> i64 {
        self.latest_ms += i64::from(timestamp.wrapping_sub(self.latest_ms as u32) as i32);
        self.latest_ms
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_are_preserved_when_the_timestamp_wraps() {
        let mut clock = WrappingClock::default();
        let [first, second, third] = [u32::MAX - 9, 70, 68].map(|t| clock.extend_timestamp(t));
        assert_eq!((second - first, third - second), (80, -2));
    }
}
