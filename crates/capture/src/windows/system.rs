//! The session's state, the power source and the event log.

use std::{io, ptr};

use windows_sys::Win32::System::Console::{
    FlushConsoleInputBuffer, GetStdHandle, STD_INPUT_HANDLE,
};
use windows_sys::Win32::System::EventLog::{
    DeregisterEventSource, EVENTLOG_INFORMATION_TYPE, RegisterEventSourceW, ReportEventW,
};
use windows_sys::Win32::System::Power::{GetSystemPowerStatus, SYSTEM_POWER_STATUS};
use windows_sys::Win32::System::RemoteDesktop::{
    WTS_CURRENT_SERVER_HANDLE, WTS_CURRENT_SESSION, WTS_SESSIONSTATE_LOCK, WTSActive,
    WTSFreeMemory, WTSINFOEXW, WTSQuerySessionInformationW, WTSSessionInfoEx,
};
use windows_sys::w;

#[derive(Clone, Copy, Debug)]
pub struct SessionFlags {
    /// Whether a user is connected to the session.
    pub is_active: bool,
    pub is_locked: bool,
}

/// The state of this process's session.
pub fn query_session() -> io::Result<SessionFlags> {
    let (server, session) = (WTS_CURRENT_SERVER_HANDLE, WTS_CURRENT_SESSION);
    let (mut buffer, mut length) = (ptr::null_mut(), 0);
    // SAFETY: both pointers are writable. On success `buffer` holds a `WTSINFOEXW`, whose only
    // level is 1, and which is freed after it is copied.
    let information = unsafe {
        if WTSQuerySessionInformationW(server, session, WTSSessionInfoEx, &mut buffer, &mut length)
            == 0
        {
            return Err(io::Error::last_os_error());
        }
        let information = buffer.cast::<WTSINFOEXW>().read_unaligned();
        WTSFreeMemory(buffer.cast());
        information.Data.WTSInfoExLevel1
    };
    Ok(SessionFlags {
        is_active: information.SessionState == WTSActive,
        is_locked: information.SessionFlags == WTS_SESSIONSTATE_LOCK as i32,
    })
}

pub fn is_on_mains_power() -> bool {
    let mut status = SYSTEM_POWER_STATUS::default();
    // SAFETY: `status` is writable.
    unsafe { GetSystemPowerStatus(&mut status) != 0 && status.ACLineStatus != 0 }
}

pub fn discard_console_input() {
    // SAFETY: a handle that is not a console's is an error.
    unsafe { FlushConsoleInputBuffer(GetStdHandle(STD_INPUT_HANDLE)) };
}

/// Appends `text` to the Application log, with the source `fed-client`.
pub fn report_event(text: &str) -> io::Result<()> {
    let text = Vec::from_iter(text.encode_utf16().chain([0]));
    let (strings, kind, null) = ([text.as_ptr()], EVENTLOG_INFORMATION_TYPE, ptr::null_mut());
    // SAFETY: the strings are terminated, `strings` has the one element that the count states, and
    // a null handle is an error.
    unsafe {
        let log = RegisterEventSourceW(ptr::null(), w!("fed-client"));
        let result = match ReportEventW(log, kind, 0, 1, null, 1, 0, strings.as_ptr(), null) {
            0 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        };
        DeregisterEventSource(log);
        result
    }
}
