//! Plugs in a virtual keyboard, types on it, and unplugs it. `tests/agent-vm.sh` runs it in a guest.
//!
//!     replay_keys KEYBOARD_NAME USER_INDEX FIRST_SAMPLE SAMPLE_COUNT
//!
//! The typing is a synthetic user's, in samples of 100 keys. It needs write access to `/dev/uinput`.

#[cfg(target_os = "linux")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    use std::thread::sleep;
    use std::time::{Duration, Instant};

    use evdev::uinput::VirtualDevice;
    use evdev::{AttributeSet, KeyCode, KeyEvent};
    use fed_keystrokes::{Corpus, Key, KeyCodeSet};

    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [name, user_index, first_sample, sample_count] = &arguments[..] else {
        return Err("usage: replay_keys KEYBOARD_NAME USER_INDEX FIRST_SAMPLE SAMPLE_COUNT".into());
    };
    let user_index: usize = user_index.parse()?;
    let corpus = Corpus::generate_synthetic(user_index + 1, 0);
    let samples = corpus.users[user_index].samples.iter();
    let samples = samples
        .skip(first_sample.parse()?)
        .take(sample_count.parse()?);
    let (mut events, mut down_ms) = (Vec::new(), 0);
    for press in samples.flat_map(|sample| &sample.presses) {
        down_ms += press.flight.map_or(2000, |ms| u64::from(ms.get()));
        let up_ms = down_ms + press.hold.map_or(80, |ms| u64::from(ms.get()));
        events.extend([(down_ms, press.key, 1), (up_ms, press.key, 0)]);
    }
    events.sort_unstable();

    let codes = (1..=57).map(KeyCode);
    let builder = VirtualDevice::builder()?.name(name);
    let mut device = (builder.with_keys(&AttributeSet::from_iter(codes.clone()))?).build()?;
    // udev and the reader need a moment to find the device.
    sleep(Duration::from_secs(3));
    let started_at = Instant::now();
    for (time_ms, key, value) in events {
        let decode_key = |code: &KeyCode| Key::from_code(KeyCodeSet::Evdev.decode_key(code.0).0);
        let code = codes.clone().find(|code| decode_key(code) == key);
        sleep(Duration::from_millis(time_ms).saturating_sub(started_at.elapsed()));
        device.emit(&[*KeyEvent::new(code.ok_or("a key has no code")?, value)])?;
    }
    sleep(Duration::from_millis(200));
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("this example needs Linux");
}
