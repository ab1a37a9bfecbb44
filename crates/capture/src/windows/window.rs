//! A window that only receives messages.

use std::{io, ptr};

use windows_sys::Win32::Foundation::HWND;
use windows_sys::Win32::UI::WindowsAndMessaging::{CreateWindowExW, DestroyWindow, HWND_MESSAGE};
use windows_sys::w;

/// It belongs to the thread that created it.
pub(super) struct MessageWindow(pub HWND);

impl MessageWindow {
    pub fn create() -> io::Result<Self> {
        let (class, null) = (w!("STATIC"), ptr::null_mut());
        // SAFETY: `class` is a terminated string that names a system class; the rest is optional.
        let handle = unsafe {
            CreateWindowExW(
                0,
                class,
                class,
                0,
                0,
                0,
                0,
                0,
                HWND_MESSAGE,
                null,
                null,
                null,
            )
        };
        if handle.is_null() {
            return Err(io::Error::last_os_error());
        }
        Ok(Self(handle))
    }
}

impl Drop for MessageWindow {
    fn drop(&mut self) {
        // SAFETY: this value owns the window, and is not `Send`.
        unsafe { DestroyWindow(self.0) };
    }
}
