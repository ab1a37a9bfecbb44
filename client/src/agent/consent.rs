//! Asks for the user's consent to a recording.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use fed_access::RetentionLimits;

pub fn describe_agent_recording() -> String {
    let limits = RetentionLimits::default();
    format!(
        "The agent reads every key that you press while your desktop is active and unlocked, to\n\
         learn your rhythm and to lock the screen when somebody else types.\n\
         - It stores lines of four words or more, encrypted: at most {} keys, for {} days.\n  \
           That leaves out most passwords, but not a passphrase of several words.\n\
         - It shows a notification while it records.\n\
         - No key leaves this device. With --credentials it trains a shared model, and sends\n  \
           only masked updates.\n\
         - `fed-client agent pause` stops it, and `fed-client agent erase` deletes its data.",
        limits.max_key_count,
        limits.max_age.as_secs() / 86_400
    )
}

/// Fails unless the user answers `yes` in a terminal.
pub fn ask_for_consent(description: &str) -> Result<()> {
    ensure!(
        io::stdin().is_terminal() && io::stderr().is_terminal(),
        "nothing is recorded without your consent; run this command in a terminal, or read the \
         following and add --accept-recording\n{description}"
    );
    eprint!("{description}\nType yes to consent: ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(
        answer.trim().eq_ignore_ascii_case("yes"),
        "the answer was not yes, so nothing is recorded"
    );
    Ok(())
}
