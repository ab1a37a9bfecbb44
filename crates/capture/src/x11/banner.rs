//! A line of text on the screen, for a desktop without a notification service.

use std::error::Error;
use std::io;

use x11rb::connection::Connection;
use x11rb::protocol::xproto::{
    ChangeGCAux, ChangeWindowAttributesAux, ConfigureWindowAux, ConnectionExt, CreateGCAux,
    CreateWindowAux, Rectangle, StackMode, Window, WindowClass,
};
use x11rb::rust_connection::RustConnection;
use x11rb::wrapper::ConnectionExt as _;
use x11rb::{COPY_DEPTH_FROM_PARENT, COPY_FROM_PARENT, protocol::xproto};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// The font `fixed`, which every X server has, is 6 by 13 pixels.
const CHARACTER_WIDTH: u16 = 6;
const HEIGHT: u16 = 19;
const MARGIN: u16 = 6;
const MAX_TEXT_LENGTH: usize = 200;

/// A window in the top right corner. Dropping it removes it.
pub struct Banner {
    connection: RustConnection,
    screen_index: usize,
    window: Window,
}

impl Banner {
    /// `title` is the window's name, which only tools show.
    pub fn create(title: &str) -> io::Result<Self> {
        let create = || -> Result<Self> {
            let (connection, screen_index) = RustConnection::connect(None)?;
            let window = connection.generate_id()?;
            let root = connection.setup().roots[screen_index].root;
            let attributes = CreateWindowAux::new().override_redirect(1);
            #[rustfmt::skip]
            connection.create_window(
                COPY_DEPTH_FROM_PARENT, window, root, 0, 0, 1, HEIGHT, 0,
                WindowClass::INPUT_OUTPUT, COPY_FROM_PARENT, &attributes,
            )?.check()?;
            let (name, text) = (xproto::AtomEnum::WM_NAME, xproto::AtomEnum::STRING);
            let mode = xproto::PropMode::REPLACE;
            connection.change_property8(mode, window, name, text, title.as_bytes())?;
            Ok(Self {
                connection,
                screen_index,
                window,
            })
        };
        create().map_err(io::Error::other)
    }

    /// Draws `text`, which is ASCII, and raises the window.
    pub fn show_text(&self, text: &str) -> io::Result<()> {
        let text = &text.as_bytes()[..text.len().min(MAX_TEXT_LENGTH)];
        self.draw_text(text).map_err(io::Error::other)
    }

    /// The text is the window's background, so the server repaints it without an event loop here.
    fn draw_text(&self, text: &[u8]) -> Result<()> {
        let (connection, window) = (&self.connection, self.window);
        let screen = &connection.setup().roots[self.screen_index];
        let (black, white) = (screen.black_pixel, screen.white_pixel);
        let width = text.len() as u16 * CHARACTER_WIDTH + 2 * MARGIN;
        let pixmap = connection.generate_id()?;
        let (font, context) = (connection.generate_id()?, connection.generate_id()?);
        connection.open_font(font, b"fixed")?.check()?;
        connection.create_pixmap(screen.root_depth, pixmap, window, width, HEIGHT)?;
        let values = CreateGCAux::new().foreground(white).background(white);
        connection.create_gc(context, pixmap, &values.font(font))?;
        let area = Rectangle {
            x: 0,
            y: 0,
            width,
            height: HEIGHT,
        };
        connection.poly_fill_rectangle(pixmap, context, &[area])?;
        connection.change_gc(context, &ChangeGCAux::new().foreground(black))?;
        connection.image_text8(pixmap, context, MARGIN as i16, 14, text)?;
        let attributes = ChangeWindowAttributesAux::new().background_pixmap(pixmap);
        connection.change_window_attributes(window, &attributes)?;
        let geometry = ConfigureWindowAux::new()
            .x(i32::from(screen.width_in_pixels.saturating_sub(width)))
            .width(u32::from(width))
            .stack_mode(StackMode::ABOVE);
        connection.configure_window(window, &geometry)?;
        connection.free_gc(context)?;
        connection.free_pixmap(pixmap)?;
        connection.close_font(font)?;
        connection.map_window(window)?;
        Ok(connection.clear_area(false, window, 0, 0, 0, 0)?.check()?)
    }
}
