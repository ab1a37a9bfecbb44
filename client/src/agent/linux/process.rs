//! System calls, the power source, and systemd's watchdog.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use anyhow::Result;
use tokio::process::Command;

pub(super) fn get_user_id() -> u32 {
    // SAFETY: it has no preconditions.
    unsafe { libc::getuid() }
}

/// Forbids core dumps, and debuggers of the same user, which could read the typing in memory.
pub fn protect_process() {
    // SAFETY: this option takes one integer.
    unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong) };
}

/// This program, even after an upgrade has replaced its file, on otherwise idle processors only.
pub fn create_idle_command() -> Result<Command> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("fed-client");
    let set_priority = || {
        // SAFETY: the pointer is to a `sched_param`, for which all zeros are valid.
        match unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(set_priority) };
    Ok(command)
}

/// Returns the free heap to the system, and unmaps the program's read-only pages, most of which
/// serve only the start or an enrolment. A page that is used again comes from the page cache.
pub fn release_memory() {
    unsafe extern "C" fn unmap_segments(
        program: *mut libc::dl_phdr_info,
        _: usize,
        _: *mut libc::c_void,
    ) -> libc::c_int {
        // SAFETY: the loader passes a valid description with `dlpi_phnum` headers. A loaded segment
        // that is not writable equals its file, so discarding its whole pages changes no byte.
        unsafe {
            let (program, page_size) = (&*program, libc::sysconf(libc::_SC_PAGESIZE) as usize);
            for header in std::slice::from_raw_parts(program.dlpi_phdr, program.dlpi_phnum.into()) {
                if header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_W == 0 {
                    let address = (program.dlpi_addr + header.p_vaddr) as usize;
                    let start = address.next_multiple_of(page_size);
                    let end = (address + header.p_filesz as usize) / page_size * page_size;
                    libc::madvise(start as _, end.saturating_sub(start), libc::MADV_DONTNEED);
                }
            }
        }
        // The first object is the program. Its libraries are shared with other processes.
        1
    }
    fed_model::enable_malloc_trimming();
    // SAFETY: the callback does not use the null pointer.
    unsafe { libc::dl_iterate_phdr(Some(unmap_segments), std::ptr::null_mut()) };
}

pub fn discard_terminal_input() {
    // SAFETY: it takes no pointer, and fails on a descriptor that is not a terminal.
    unsafe { libc::tcflush(libc::STDIN_FILENO, libc::TCIFLUSH) };
}

/// False for a virtual console on which a display server draws.
pub(super) fn is_text_console(console: &File) -> bool {
    // From linux/kd.h.
    const KDGETMODE: libc::Ioctl = 0x4b3b;
    const KD_TEXT: libc::c_int = 0;
    let mut mode: libc::c_int = -1;
    // SAFETY: the descriptor is open, and this request writes one `c_int` to the pointer.
    unsafe { libc::ioctl(console.as_raw_fd(), KDGETMODE, &raw mut mode) };
    mode == KD_TEXT
}

/// Tells systemd that the event loop runs. It kills an agent that is frozen, which locks the screen.
pub fn notify_service_manager() {
    if let Some(path) = std::env::var_os("NOTIFY_SOCKET")
        && let Ok(socket) = UnixDatagram::unbound()
        && socket.set_nonblocking(true).is_ok()
    {
        socket.send_to(b"READY=1\nWATCHDOG=1", path).ok();
    }
}

pub fn is_on_mains_power() -> bool {
    !is_discharging(Path::new("/sys/class/power_supply"))
}

fn is_discharging(supply_directory: &Path) -> bool {
    let mut supplies = fs::read_dir(supply_directory)
        .into_iter()
        .flatten()
        .flatten();
    supplies.any(|supply| {
        let has_value = |name, expected| {
            fs::read_to_string(supply.path().join(name)).is_ok_and(|text| text.trim() == expected)
        };
        // The battery of a mouse has the scope `Device`.
        has_value("status", "Discharging") && !has_value("scope", "Device")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_discharging_system_battery_means_battery_power() {
        let directory = tempfile::tempdir().unwrap();
        let write_supply = |name, status, scope| {
            let path = directory.path().join(name);
            fs::create_dir_all(&path).unwrap();
            fs::write(path.join("status"), status).unwrap();
            fs::write(path.join("scope"), scope).unwrap();
        };
        write_supply("mouse", "Discharging\n", "Device\n");
        write_supply("BAT0", "Not charging\n", "System\n");
        assert!(!is_discharging(directory.path()));
        write_supply("BAT0", "Discharging\n", "System\n");
        assert!(is_discharging(directory.path()));
    }
}
