//! Settings of glibc's allocator. Other systems keep their own.

/// Each step frees the buffers that the next one needs. By default glibc returns them to the
/// system, which must then zero them again.
pub(crate) fn raise_malloc_thresholds() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these are documented options with values in their ranges.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 12 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 128 << 20);
    }
}

/// Lets threads reuse each other's buffers, which saves a client 10 MB or more and costs a few
/// percent in locks. Call it before any thread starts.
pub fn limit_malloc_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // SAFETY: as above.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, cores.div_ceil(4) as i32) };
    }
}

/// Returns freed buffers to the system from this call on, which lowers memory use and slows steps.
pub fn enable_malloc_trimming() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: as above, and glibc does all three under its locks.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 128 << 10);
        libc::malloc_trim(0);
    }
}
