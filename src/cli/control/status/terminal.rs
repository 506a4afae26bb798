//! Takes over the terminal for `--watch`, and restores it.

use std::io::{self, Write};

use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use super::fit::Size;

/// Switches to the alternate screen and hides the cursor.
const ENTER: &str = "\x1b[?1049h\x1b[?25l";
const LEAVE: &str = "\x1b[?25h\x1b[?1049l";
const CLEAR_ROW: &str = "\x1b[2K";
/// For a terminal that does not know its size, such as a serial console.
const DEFAULT_SIZE: Size = Size { columns: 80, rows: 24 };

/// Dropping it restores the terminal.
pub struct Terminal {
    /// The earlier modes of standard input, if that is a terminal.
    modes: Option<Termios>,
}

impl Terminal {
    pub fn enter() -> io::Result<Self> {
        let terminal = Self { modes: tcgetattr(io::stdin()).ok() };
        if let Some(mut modes) = terminal.modes.clone() {
            // Without `ISIG`, Ctrl-C is a key, and Ctrl-Z cannot leave the shell with these modes.
            modes.local_modes.remove(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG);
            modes.special_codes[SpecialCodeIndex::VMIN] = 1;
            modes.special_codes[SpecialCodeIndex::VTIME] = 0;
            tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
        }
        write(ENTER)?;
        Ok(terminal)
    }

    pub fn has_keyboard(&self) -> bool {
        self.modes.is_some()
    }

    pub fn size(&self) -> Size {
        let size = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
        size.map_or(DEFAULT_SIZE, |size| Size { columns: size.ws_col.into(), rows: size.ws_row.into() })
    }

    /// Overwrites the screen row by row, since clearing all of it first would flicker.
    pub fn draw(&self, rows: &[String], size: Size) -> io::Result<()> {
        let row = |index: usize| format!("{CLEAR_ROW}{}", rows.get(index).map_or("", String::as_str));
        write(&format!("\x1b[H{}", Vec::from_iter((0..size.rows).map(row)).join("\n")))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = write(LEAVE);
        if let Some(modes) = &self.modes {
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, modes);
        }
    }
}

fn write(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}
