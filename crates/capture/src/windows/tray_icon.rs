//! An icon in the notification area.

use std::{io, ptr};

use windows_sys::Win32::UI::Shell::{
    NIF_ICON, NIF_INFO, NIF_TIP, NIM_ADD, NIM_DELETE, NIM_MODIFY, NOTIFYICONDATAW,
    Shell_NotifyIconW,
};
use windows_sys::Win32::UI::WindowsAndMessaging::{IDI_SHIELD, LoadIconW};

use super::window::MessageWindow;

/// Dropping it removes the icon.
pub struct TrayIcon {
    data: NOTIFYICONDATAW,
    _window: MessageWindow,
}

impl TrayIcon {
    pub fn create() -> io::Result<Self> {
        let window = MessageWindow::create()?;
        let data = NOTIFYICONDATAW {
            cbSize: size_of::<NOTIFYICONDATAW>() as u32,
            hWnd: window.0,
            // SAFETY: a null module selects the system's icons, of which `IDI_SHIELD` is one.
            hIcon: unsafe { LoadIconW(ptr::null_mut(), IDI_SHIELD) },
            ..Default::default()
        };
        Ok(Self {
            data,
            _window: window,
        })
    }

    /// Sets the tooltip. An icon that is new, as after a restart of the shell, also shows a
    /// notification, since Windows hides new icons in an overflow menu.
    pub fn show_text(&mut self, text: &str) -> io::Result<()> {
        self.data.szTip = encode_text(text);
        self.data.szInfo = encode_text(text);
        let mut send_message = |message, flags| {
            self.data.uFlags = NIF_ICON | NIF_TIP | flags;
            // SAFETY: `data` is initialised, and its strings are terminated.
            unsafe { Shell_NotifyIconW(message, &self.data) != 0 }
        };
        if send_message(NIM_MODIFY, 0) || send_message(NIM_ADD, NIF_INFO) {
            return Ok(());
        }
        Err(io::Error::other("the notification area is unavailable"))
    }
}

impl Drop for TrayIcon {
    fn drop(&mut self) {
        // SAFETY: `data` is initialised, and its window still exists.
        unsafe { Shell_NotifyIconW(NIM_DELETE, &self.data) };
    }
}

fn encode_text<const LENGTH: usize>(text: &str) -> [u16; LENGTH] {
    let mut units = text.encode_utf16().take(LENGTH - 1);
    std::array::from_fn(|_| units.next().unwrap_or(0))
}
