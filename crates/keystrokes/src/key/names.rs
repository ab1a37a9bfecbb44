//! Key names, in one table per naming scheme.
//!
//! Names are in lower case, without separators or a prefix such as `VK_`. A table lists only the
//! names that the tables before it lack.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::Key;

/// Space-separated `name=code` entries, where the code is a virtual-key code.
type NameTable = &'static str;

/// W3C UI Events `code` and `key` values.
const W3C: NameTable = "unidentified=0 dead=0 backspace=8 tab=9 clear=12 enter=13 numpadenter=13 \
    pause=19 capslock=20 escape=27 space=32 spacebar=32 pageup=33 pagedown=34 end=35 home=36 \
    arrowleft=37 arrowup=38 arrowright=39 arrowdown=40 printscreen=44 insert=45 delete=46 \
    contextmenu=93 numpadmultiply=106 numpadadd=107 numpadsubtract=109 numpaddecimal=110 \
    numpadcomma=110 numpaddivide=111 numlock=144 scrolllock=145 altgraph=165 \
    audiovolumemute=173 audiovolumedown=174 audiovolumeup=175 mediatracknext=176 \
    mediatrackprevious=177 mediaplaypause=179 semicolon=186 equal=187 numpadequal=187 comma=188 \
    minus=189 period=190 slash=191 backquote=192 intlro=193 bracketleft=219 backslash=220 \
    intlyen=220 bracketright=221 quote=222 intlbackslash=226 process=229";

/// Windows `VK_*` constants and .NET's `Keys` enumeration.
const WINDOWS: NameTable = "back=8 return=13 capital=20 prior=33 next=34 left=37 up=38 right=39 \
    down=40 print=44 snapshot=44 apps=93 multiply=106 add=107 subtract=109 decimal=110 divide=111 \
    scroll=145 volumemute=173 volumedown=174 volumeup=175 oem1=186 plus=187 oem2=191 question=191 \
    oem3=192 tilde=192 oem4=219 openbrackets=219 oem5=220 pipe=220 oem6=221 closebrackets=221 \
    oem7=222 quotes=222 oem8=223 oem102=226 oembackslash=226";

/// Linux `KEY_*` constants.
const EVDEV: NameTable = "kpenter=13 esc=27 sysrq=44 kpasterisk=106 kpplus=107 kpminus=109 \
    kpdot=110 kpslash=111 dot=190 grave=192 leftbrace=219 rightbrace=221 apostrophe=222 102nd=226";

/// X11 keysyms. 65027 is `ISO_Level3_Shift`, which python-xlib prints as a number.
const X11: NameTable = "isolefttab=9 penter=13 break=19 parenright=48 exclam=49 at=50 \
    numbersign=51 dollar=52 percent=53 asciicircum=54 ampersand=55 asterisk=56 parenleft=57 \
    kpmultiply=106 kpadd=107 kpsubtract=109 kpdecimal=110 kpdivide=111 isolevel3shift=165 \
    65027=165 colon=186 less=188 underscore=189 greater=190 more=190 asciitilde=192 ntilde=192 \
    braceleft=219 bar=220 braceright=221 quotedbl=222";

/// Members of pynput's `Key`.
const PYNPUT: NameTable = "altgr=165 mediavolumemute=173 mediavolumedown=174 mediavolumeup=175 \
    medianext=176 mediaprevious=177";

/// Abbreviations and spelled-out names, as in the Aalto and CMU corpora.
const INFORMAL: NameTable = "unknown=0 bksp=8 bs=8 pausebreak=19 caps=20 pgup=33 pgdn=34 \
    pgdown=34 leftarrow=37 arwleft=37 uparrow=38 arwup=38 rightarrow=39 arwright=39 downarrow=40 \
    arwdown=40 prtsc=44 ins=45 del=46 zero=48 one=49 two=50 three=51 four=52 five=53 six=54 \
    seven=55 eight=56 nine=57 numlk=144 equals=187 hyphen=189 dash=189 fullstop=190 \
    forwardslash=191 backtick=192 leftbracket=219 openbracket=219 rightbracket=221 \
    closebracket=221";

const PREFIXES: [&str; 8] = ["", "key", "keys", "keycode", "vk", "vkoem", "digit", "oem"];

static CODES_BY_NAME: LazyLock<HashMap<&str, u8>> = LazyLock::new(|| {
    let tables = [W3C, WINDOWS, EVDEV, X11, PYNPUT, INFORMAL];
    let entries = tables.into_iter().flat_map(str::split_whitespace);
    let parse_entry = |entry: &'static str| {
        let (name, code) = entry.split_once('=')?;
        Some((name, code.parse().ok()?))
    };
    entries
        .map(|entry| parse_entry(entry).expect("each entry is name=code"))
        .collect()
});

impl Key {
    /// The key with a name, in any letter case: a character, a W3C `code` or `key`, or a name
    /// from Windows, .NET, X11, evdev or pynput. `"1"` is the digit, not a code.
    pub fn from_name(name: &str) -> Option<Key> {
        Key::from_sided_name(name).map(|key| Key::from_code(key.0))
    }

    /// The key of a live event, for a [`crate::KeyEvent`]: a virtual-key number, or any name that
    /// [`Key::from_name`] knows. Anything else is [`Key::UNKNOWN`].
    pub fn from_event_code(code: &str) -> Key {
        let numbered = code.parse().ok().map(Key);
        let key = numbered.or_else(|| Key::from_sided_name(code));
        key.unwrap_or(Key::UNKNOWN)
    }

    /// As [`Key::from_name`], but left and right modifiers keep their own codes, so that both
    /// can be down at once.
    pub fn from_sided_name(name: &str) -> Option<Key> {
        parse_key_name(name)
    }
}

fn parse_key_name(name: &str) -> Option<Key> {
    if let Some(character) = get_only_character(name) {
        return Key::from_character(character);
    }
    let name = name.trim();
    if let Some(character) = get_only_character(name).or_else(|| parse_python_literal(name)) {
        return Key::from_character(character);
    }
    if let Some(escape) = name.strip_prefix('\\') {
        return parse_json_escape(escape);
    }
    let bare = name.trim_matches(['<', '>', '[', ']', '{', '}', '\'']);
    if bare.len() < name.len()
        && let Ok(code) = bare.parse()
    {
        return Some(Key(code));
    }
    if let Some(hex) = bare.strip_prefix("0x") {
        return u8::from_str_radix(hex, 16).ok().map(Key);
    }
    let word = bare.replace(['_', '-', ' ', '.'], "").to_ascii_lowercase();
    (PREFIXES.iter())
        .find_map(|prefix| find_code(word.strip_prefix(prefix)?))
        .or_else(|| find_code(word.strip_suffix("key")?))
        .map(Key)
}

pub fn get_only_character(text: &str) -> Option<char> {
    let mut characters = text.chars();
    characters.next().filter(|_| characters.next().is_none())
}

/// A character as Python prints it, which is how pynput logs it: `'a'`, `"'"`, `'\x03'`.
fn parse_python_literal(name: &str) -> Option<char> {
    let name = name.strip_prefix('u').unwrap_or(name);
    let inner = ['\'', '"']
        .iter()
        .find_map(|&quote| name.strip_prefix(quote)?.strip_suffix(quote))?;
    match inner {
        "\\\\" => Some('\\'),
        "\\t" => Some('\t'),
        "\\n" | "\\r" => Some('\n'),
        _ => match inner.strip_prefix("\\x") {
            Some(hex) => u8::from_str_radix(hex, 16).ok().map(char::from),
            None => get_only_character(inner).or(get_only_character(inner.trim())),
        },
    }
}

/// A browser's key code logged as a JSON character: `\b`, or `\u0010` for Shift.
fn parse_json_escape(escape: &str) -> Option<Key> {
    match serde_json::from_str(&format!("\"\\{escape}\"")).ok()? {
        '\n' => Some(Key::ENTER),
        control @ ..' ' => Some(Key(control as u8)),
        character => Key::from_character(character),
    }
}

fn find_code(word: &str) -> Option<u8> {
    match get_only_character(word) {
        Some(character) => Key::from_character(character).map(|key| key.0),
        None => (CODES_BY_NAME.get(word).copied())
            .or_else(|| find_numbered_code(word))
            .or_else(|| find_modifier_code(word)),
    }
}

/// .NET's digits (`D5`), the keypad's digits, and function keys.
fn find_numbered_code(word: &str) -> Option<u8> {
    let (family, number) = word.split_at(word.find(|c: char| c.is_ascii_digit())?);
    match (family, number.parse::<u8>().ok()?) {
        ("d", digit @ 0..=9) => Some(b'0' + digit),
        ("numpad" | "num" | "kp" | "keypad", digit @ 0..=9) => Some(96 + digit),
        ("f", number @ 1..=24) => Some(111 + number),
        _ => None,
    }
}

/// A modifier, with its side before or after it: `LSHIFT`, `Shift_R`, `LControlKey`.
fn find_modifier_code(word: &str) -> Option<u8> {
    const FAMILIES: [(&[&str], [u8; 3]); 4] = [
        (&["shift"], [16, 160, 161]),
        (&["control", "ctrl"], [17, 162, 163]),
        (&["alt", "menu", "option"], [18, 164, 165]),
        (
            &["meta", "windows", "win", "command", "cmd", "super", "os"],
            [91, 91, 92],
        ),
    ];
    FAMILIES.iter().find_map(|(names, [either, left, right])| {
        names.iter().find_map(|name| match word.split_once(name)? {
            ("", "") => Some(*either),
            ("l" | "left", "") | ("", "l" | "left") => Some(*left),
            ("r" | "right", "") | ("", "r" | "right") => Some(*right),
            _ => None,
        })
    })
}
