//! Linux event devices, which serve Wayland, X11 and consoles alike.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use evdev::raw_stream::RawDevice;
use evdev::{EventSummary, InputEvent, KeyCode, SynchronizationCode};
use fed_keystrokes::{Direction, KeyCodeSet, KeyEvent};

use crate::{CaptureEvent, CaptureSource};

const DEVICE_DIRECTORY: &str = "/dev/input";
const SCAN_INTERVAL: Duration = Duration::from_secs(1);
/// From linux/input.h. The `evdev` crate does not export it.
const EVIOCSCLOCKID: libc::Ioctl = libc::_IOW::<libc::c_int>(b'E' as u32, 0xa0);

/// The keyboards of `seat0`, with the kernel's timestamps. Needs read access to `/dev/input`.
#[derive(Default)]
pub struct EvdevSource {
    /// By inode, since a replugged device reuses the path. `None` is another kind of device.
    devices: BTreeMap<u64, Option<Keyboard>>,
    scanned_at: Option<Instant>,
}

struct Keyboard {
    device: RawDevice,
    decoder: Decoder,
}

impl EvdevSource {
    fn scan_devices(&mut self) -> io::Result<()> {
        let mut devices = BTreeMap::new();
        // The directory does not exist while there is no input device.
        for entry in fs::read_dir(DEVICE_DIRECTORY).into_iter().flatten() {
            let entry = entry?;
            let is_event_device = entry.file_name().as_encoded_bytes().starts_with(b"event");
            let Some(metadata) = entry.metadata().ok().filter(|_| is_event_device) else {
                continue;
            };
            let known = self.devices.remove(&metadata.ino());
            match known.map_or_else(|| open_keyboard(&entry.path(), metadata.rdev()), Ok) {
                Ok(keyboard) => drop(devices.insert(metadata.ino(), keyboard)),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
                // The device is being added or removed. The next scan tries again.
                Err(_) => {}
            }
        }
        self.devices = devices;
        self.scanned_at = Some(Instant::now());
        Ok(())
    }
}

impl CaptureSource for EvdevSource {
    fn read_events(&mut self) -> io::Result<Vec<CaptureEvent>> {
        if (self.scanned_at).is_none_or(|instant| instant.elapsed() >= SCAN_INTERVAL) {
            self.scan_devices()?;
        }
        let keyboards = self.devices.values().flatten();
        let mut descriptors = Vec::from_iter(keyboards.map(|keyboard| libc::pollfd {
            fd: keyboard.device.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        }));
        poll_descriptors(&mut descriptors, SCAN_INTERVAL)?;

        let mut events = Vec::new();
        let slots = self.devices.values_mut().filter(|slot| slot.is_some());
        for (slot, descriptor) in slots.zip(descriptors) {
            if let Some(Keyboard { device, decoder }) = slot
                && descriptor.revents != 0
                && (device.fetch_events())
                    .map(|batch| events.extend(batch.filter_map(|e| decoder.decode_event(e))))
                    .is_err()
            {
                *slot = None;
                events.push(CaptureEvent::EventsLost);
            }
        }
        Ok(events)
    }
}

/// `None` unless the device has letter keys and belongs to `seat0`.
fn open_keyboard(path: &Path, device_id: u64) -> io::Result<Option<Keyboard>> {
    // udev writes this file once it has assigned the device to a seat.
    let (major, minor) = (libc::major(device_id), libc::minor(device_id));
    let properties = fs::read_to_string(format!("/run/udev/data/c{major}:{minor}"))?;
    let mut seats = (properties.lines()).filter_map(|line| line.strip_prefix("E:ID_SEAT="));
    if seats.any(|seat| seat != "seat0") {
        return Ok(None);
    }
    let device = RawDevice::from_fd(File::open(path)?.into())?;
    // Either half of a split keyboard counts.
    let letter_codes = (16..=25).chain(30..=38).chain(44..=50).map(KeyCode);
    let supported_keys = device.supported_keys();
    if !supported_keys.is_some_and(|keys| letter_codes.clone().any(|code| keys.contains(code))) {
        return Ok(None);
    }
    select_boot_clock(&device)?;
    let decoder = Decoder {
        keyboard: device.name().unwrap_or("unnamed").into(),
        is_resynchronizing: false,
    };
    Ok(Some(Keyboard { device, decoder }))
}

/// The default clock is wall time, which can step. This one is monotonic and counts a suspend.
#[allow(unsafe_code)]
fn select_boot_clock(device: &RawDevice) -> io::Result<()> {
    // SAFETY: the descriptor is open, and this request reads one `c_int` from the pointer.
    match unsafe { libc::ioctl(device.as_raw_fd(), EVIOCSCLOCKID, &libc::CLOCK_BOOTTIME) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[allow(unsafe_code)]
fn poll_descriptors(descriptors: &mut [libc::pollfd], timeout: Duration) -> io::Result<()> {
    let (count, timeout_ms) = (descriptors.len() as _, timeout.as_millis() as _);
    // SAFETY: the pointer and the count are those of one mutable slice.
    let result = unsafe { libc::poll(descriptors.as_mut_ptr(), count, timeout_ms) };
    match io::Error::last_os_error() {
        error if result < 0 && error.kind() != io::ErrorKind::Interrupted => Err(error),
        _ => Ok(()),
    }
}

struct Decoder {
    keyboard: Arc<str>,
    /// After `SYN_DROPPED`, the events up to the next `SYN_REPORT` are incomplete.
    is_resynchronizing: bool,
}

impl Decoder {
    fn decode_event(&mut self, input: InputEvent) -> Option<CaptureEvent> {
        let (code, direction) = match input.destructure() {
            EventSummary::Synchronization(_, code, _) => {
                self.is_resynchronizing = code == SynchronizationCode::SYN_DROPPED;
                return self.is_resynchronizing.then_some(CaptureEvent::EventsLost);
            }
            // Higher codes are mouse buttons and the like.
            EventSummary::Key(_, code, _) if self.is_resynchronizing || code >= KeyCode::BTN_0 => {
                return None;
            }
            EventSummary::Key(_, code, 0) => (code, Direction::Up),
            EventSummary::Key(_, code, 1) => (code, Direction::Down),
            _ => return None,
        };
        let uptime = input.timestamp().duration_since(UNIX_EPOCH).ok()?;
        Some(CaptureEvent::Key {
            keyboard: self.keyboard.clone(),
            event: KeyEvent {
                key: KeyCodeSet::Evdev.decode_key(code.0),
                direction,
                time_ms: uptime.as_secs_f64() * 1e3,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_buttons_and_the_packet_after_an_overflow_are_skipped() {
        let mut decoder = Decoder {
            keyboard: "desk".into(),
            is_resynchronizing: false,
        };
        let (a_down, a_repeat, a_up, button) = ((1, 30, 1), (1, 30, 2), (1, 30, 0), (1, 0x110, 1));
        let (report, dropped) = ((0, 0, 0), (0, 3, 0));
        let inputs = [a_down, a_repeat, button, dropped, a_down, report, a_up];
        let events = inputs.map(|(kind, code, value)| InputEvent::new(kind, code, value));
        let events = events.into_iter().filter_map(|e| decoder.decode_event(e));
        let decoded = events.map(|event| match event {
            CaptureEvent::Key { event, .. } => Some((event.key.0, event.direction)),
            CaptureEvent::EventsLost => None,
        });
        let (down, up) = (Some((b'A', Direction::Down)), Some((b'A', Direction::Up)));
        assert_eq!(Vec::from_iter(decoded), [down, None, up]);
    }
}
