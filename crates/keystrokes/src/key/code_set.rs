//! Numeric key codes. The tables of physical positions are Chromium's, from the `keycode` crate.

use keycode::{KeyMap, KeyMapping};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use super::KeyBasis;
use crate::Key;

const USB_KEYBOARD_PAGE: u16 = 7;

/// The numbering that a recorder uses for keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, EnumMessage, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum KeyCodeSet {
    /// Windows virtual-key codes, and a browser's `keyCode`
    #[strum(
        to_string = "vk",
        serialize = "virtual-key",
        serialize = "virtual-keys",
        serialize = "windows"
    )]
    VirtualKey,
    /// ASCII codes or Unicode code points
    #[strum(to_string = "ascii", serialize = "unicode")]
    Ascii,
    /// Linux input event codes
    #[strum(to_string = "evdev", serialize = "linux")]
    Evdev,
    /// PC scan codes, set 1
    #[strum(
        to_string = "scan",
        serialize = "scan-code",
        serialize = "scan-codes",
        serialize = "scancode",
        serialize = "scancodes"
    )]
    ScanCode,
    /// macOS virtual key codes
    #[strum(to_string = "macos", serialize = "mac")]
    MacOs,
    /// X11 key codes, which are evdev's plus 8
    #[strum(to_string = "x11", serialize = "xkb")]
    X11,
    /// USB HID usage IDs
    #[strum(to_string = "usb", serialize = "hid")]
    Usb,
}

impl KeyCodeSet {
    /// The key for a [`crate::KeyEvent`], or [`Key::UNKNOWN`] if this set does not define `code`.
    pub fn decode_key(self, code: u16) -> Key {
        let position = match self {
            Self::VirtualKey => return code.try_into().map_or(Key::UNKNOWN, Key),
            // Loggers of characters write Shift and Control as their virtual-key codes.
            Self::Ascii if code <= 32 => return Key(code as u8),
            Self::Ascii => {
                let key = char::from_u32(code.into()).and_then(Key::from_character);
                return key.unwrap_or(Key::UNKNOWN);
            }
            // The table marks a key that a platform lacks with 0, or with 0xffff on macOS.
            Self::MacOs if code == u16::MAX => return Key::UNKNOWN,
            Self::MacOs => KeyMap::from_key_mapping(KeyMapping::Mac(code)),
            _ if code == 0 => return Key::UNKNOWN,
            Self::Evdev => KeyMap::from_key_mapping(KeyMapping::Evdev(code)),
            Self::ScanCode => KeyMap::from_key_mapping(KeyMapping::Win(code)),
            Self::X11 => KeyMap::from_key_mapping(KeyMapping::Xkb(code)),
            Self::Usb => KeyMap::from_usb_code(USB_KEYBOARD_PAGE, code),
        };
        let w3c_code = position.ok().and_then(|position| position.code);
        let key = w3c_code.and_then(|code| Key::from_sided_name(&code.to_string()));
        key.unwrap_or(Key::UNKNOWN)
    }

    pub fn get_basis(self) -> KeyBasis {
        match self {
            Self::VirtualKey | Self::Ascii => KeyBasis::Character,
            _ => KeyBasis::Position,
        }
    }
}
