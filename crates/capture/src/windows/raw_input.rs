//! Raw Input, which does not deliver what is typed on the lock screen or another secure desktop.

use std::sync::Arc;
use std::time::Instant;
use std::{io, ptr};

use fed_keystrokes::{Direction, KeyCodeSet, KeyEvent};
use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::System::Threading::{
    GetCurrentThread, SetThreadPriority, THREAD_PRIORITY_TIME_CRITICAL,
};
use windows_sys::Win32::UI::Input::{
    GetRawInputData, GetRawInputDeviceInfoW, RAWINPUT, RAWINPUTDEVICE, RAWINPUTHEADER, RID_INPUT,
    RIDEV_INPUTSINK, RIDI_DEVICENAME, RIM_TYPEKEYBOARD, RegisterRawInputDevices,
};
use windows_sys::Win32::UI::WindowsAndMessaging::{
    DispatchMessageW, GetMessageW, MSG, RI_KEY_BREAK, RI_KEY_E0, WM_INPUT,
};

use super::window::MessageWindow;
use crate::{CaptureEvent, CaptureSource};

/// The virtual key of the extra events that some keys send as a prefix.
const PREFIX_VIRTUAL_KEY: u16 = 0xff;

/// All keyboards. Raw Input has no timestamp finer than the 15.6 ms tick, so events are timed on
/// receipt, and the thread that creates this source is given the highest priority.
pub struct RawInputSource {
    window: MessageWindow,
    started_at: Instant,
}

impl RawInputSource {
    pub fn register() -> io::Result<Self> {
        let window = MessageWindow::create()?;
        let keyboards = RAWINPUTDEVICE {
            usUsagePage: 1,
            usUsage: 6,
            dwFlags: RIDEV_INPUTSINK,
            hwndTarget: window.0,
        };
        // SAFETY: the pointer is to one `RAWINPUTDEVICE`.
        if unsafe { RegisterRawInputDevices(&keyboards, 1, size_of_val(&keyboards) as u32) } == 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the pseudo handle of the current thread is always valid.
        unsafe { SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_TIME_CRITICAL) };
        let started_at = Instant::now();
        Ok(Self { window, started_at })
    }
}

impl CaptureSource for RawInputSource {
    fn read_events(&mut self) -> io::Result<Vec<CaptureEvent>> {
        let mut message = MSG::default();
        // SAFETY: `message` is writable, and the window belongs to this thread.
        if unsafe { GetMessageW(&mut message, self.window.0, 0, 0) } <= 0 {
            return Err(io::Error::other("the Raw Input window was closed"));
        }
        let time_ms = self.started_at.elapsed().as_secs_f64() * 1e3;
        let event = (message.message == WM_INPUT).then(|| decode_input(&message, time_ms));
        // SAFETY: `GetMessageW` filled `message`. The default procedure frees the input.
        unsafe { DispatchMessageW(&message) };
        Ok(Vec::from_iter(event.flatten()))
    }
}

fn decode_input(message: &MSG, time_ms: f64) -> Option<CaptureEvent> {
    let mut input = RAWINPUT::default();
    let (mut size, header_size) = (size_of_val(&input) as u32, size_of::<RAWINPUTHEADER>());
    let (handle, buffer) = (message.lParam as _, (&raw mut input).cast());
    // SAFETY: `handle` is that of a `WM_INPUT` message, and `buffer` has `size` bytes.
    let length = unsafe { GetRawInputData(handle, RID_INPUT, buffer, &mut size, header_size as _) };
    if length == u32::MAX || input.header.dwType != RIM_TYPEKEYBOARD {
        return None;
    }
    // SAFETY: `dwType` says that this is the union's active field.
    let key = unsafe { input.data.keyboard };
    let has_flag = |flag: u32| u32::from(key.Flags) & flag != 0;
    let prefix = if has_flag(RI_KEY_E0) { 0xe000 } else { 0 };
    let event = KeyEvent {
        key: KeyCodeSet::ScanCode.decode_key(prefix | key.MakeCode),
        direction: match has_flag(RI_KEY_BREAK) {
            true => Direction::Up,
            false => Direction::Down,
        },
        time_ms,
    };
    let keyboard = get_device_name(input.header.hDevice);
    (key.VKey != PREFIX_VIRTUAL_KEY).then_some(CaptureEvent::Key { keyboard, event })
}

/// The hardware ID in `\\?\HID#VID_046D&PID_C31C#INSTANCE#{CLASS}`, which is the same on each port.
fn get_device_name(device: HANDLE) -> Arc<str> {
    let mut path = [0u16; 512];
    let (buffer, mut capacity) = (path.as_mut_ptr().cast(), path.len() as u32);
    // SAFETY: `buffer` has `capacity` characters. An invalid handle is an error.
    unsafe {
        GetRawInputDeviceInfoW(
            device,
            RIDI_DEVICENAME,
            buffer,
            ptr::from_mut(&mut capacity),
        )
    };
    let path = String::from_utf16_lossy(&path);
    // Injected input has no device.
    path.split('#').nth(1).unwrap_or("virtual").into()
}
