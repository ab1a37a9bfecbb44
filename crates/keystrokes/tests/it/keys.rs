//! The key table, and times.

use fed_keystrokes::{Key, KeyCodeSet, Millis};

#[test]
fn every_loggers_name_for_a_key_gives_one_code() {
    let spellings: [(u8, &[&str]); 10] = [
        (
            65,
            &[
                "a", "A", "KeyA", "'a'", "KEY_A", "VK_A", "<65>", "0x41", "'\\x01'",
            ],
        ),
        (49, &["1", "!", "Digit1", "D1", "exclam"]),
        (32, &[" ", "Space", "Key.space", "SPACEBAR", "[space]"]),
        (13, &["\n", "Enter", "Return", "Key.enter", "NumpadEnter"]),
        (8, &["Backspace", "BKSP", "Back", "Key.backspace"]),
        (
            16,
            &[
                "Shift",
                "LSHIFT",
                "ShiftRight",
                "Key.shift_r",
                "LShiftKey",
                "Shift_L",
            ],
        ),
        (18, &["Alt", "LMenu", "AltGraph", "Key.alt_gr"]),
        (37, &["ArrowLeft", "ARW_LEFT", "Key.left"]),
        (188, &[",", "<", "Comma", "Oemcomma"]),
        (192, &["`", "ñ", "Ñ", "Backquote", "Oemtilde"]),
    ];
    for (code, names) in spellings {
        for name in names {
            assert_eq!(Key::from_name(name), Some(Key(code)), "{name:?}");
        }
    }
    for name in ["", "Leftclick", "F25", "é", "hello"] {
        assert_eq!(Key::from_name(name), None, "{name:?}");
    }
}

#[test]
fn every_code_set_gives_the_same_keys() {
    let expected = ["a", "t", "Space", "Backspace", "Shift", "ArrowUp", ","];
    let sets = [
        (KeyCodeSet::VirtualKey, [65, 84, 32, 8, 160, 38, 188]),
        (KeyCodeSet::Evdev, [30, 20, 57, 14, 42, 103, 51]),
        (KeyCodeSet::ScanCode, [30, 20, 57, 14, 42, 0xe048, 51]),
        (KeyCodeSet::MacOs, [0, 17, 49, 51, 56, 126, 43]),
        (KeyCodeSet::X11, [38, 28, 65, 22, 50, 111, 59]),
        (KeyCodeSet::Usb, [4, 23, 44, 42, 225, 82, 54]),
    ];
    for (set, codes) in sets {
        let keys = codes.map(|code| Some(Key::from_code(set.decode_key(code).0)));
        assert_eq!(keys, expected.map(Key::from_name), "{set:?}");
        assert_eq!(set.decode_key(u16::MAX), Key::UNKNOWN, "{set:?}");
    }
}

#[test]
fn non_latin_letters_are_text_keys() {
    for (word, keys) in [
        ("Привет", "ghbdtn"),
        ("καλη", "kalh"),
        ("שלום", "akuo"),
        ("سلام", "sghl"),
    ] {
        let typed = word
            .chars()
            .filter_map(|c| Key::from_character(c)?.to_character());
        assert_eq!(typed.collect::<String>(), keys);
    }
    for letter in "աქकกあㅎ".chars() {
        assert!(Key::from_character(letter).unwrap().is_letter(), "{letter}");
    }
    assert_eq!(Key::from_character('漢'), None);
}

#[test]
fn key_round_trips_through_its_character() {
    let typed = (0..=255).filter_map(|code| Some((Key(code), Key(code).to_character()?)));
    assert_eq!(typed.clone().count(), 26 + 10 + 11);
    for (key, character) in typed {
        assert_eq!(Key::from_character(character), Some(key));
    }
}

#[test]
fn a_live_events_number_is_a_code() {
    assert_eq!(Key::from_event_code("8"), Key::BACKSPACE);
    assert_eq!(Key::from_event_code("Digit8"), Key(56));
    assert_eq!(Key::from_event_code("LaunchMail"), Key::UNKNOWN);
}

#[test]
fn times_round_and_pauses_are_unknown() {
    let times = [-1.0, 0.0, 89.5, 1500.4, 1500.5, f64::NAN, f64::INFINITY];
    let expected = [None, Some(0), Some(90), Some(1500), None, None, None];
    assert_eq!(times.map(|ms| Millis::new(ms).map(Millis::get)), expected);
}
