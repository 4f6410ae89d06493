//! The terminal, taken over to show lines that scroll. It is given back as it was, also after a signal.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::style::{Print, PrintStyledContent, Stylize};
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue};

#[derive(Clone, Copy, Default)]
pub enum Tone {
    #[default]
    Plain,
    Title,
    Headings,
    Warning,
    Alarm,
}

#[derive(Clone, Default)]
pub struct Line {
    tone: Tone,
    pub text: String,
}

impl Line {
    pub fn new(tone: Tone, text: String) -> Self {
        Self { tone, text }
    }
}

pub struct Screen {
    /// `None` for a signal, or the end of the keyboard.
    events: Receiver<Option<Event>>,
    /// The first line and column in view.
    top: usize,
    left: usize,
}

impl Screen {
    pub fn enter() -> Result<Self> {
        let (keys, events) = mpsc::channel();
        let signals = keys.clone();
        ctrlc::set_handler(move || _ = signals.send(None))?;
        terminal::enable_raw_mode().context("cannot use the terminal; --once needs none")?;
        let screen = Self {
            events,
            top: 0,
            left: 0,
        };
        // Once the terminal has hung up, a read never returns.
        thread::spawn(move || {
            while let Ok(event) = event::read() {
                let _ = keys.send(Some(event));
            }
            keys.send(None)
        });
        execute!(
            io::stdout(),
            terminal::EnterAlternateScreen,
            terminal::DisableLineWrap,
            cursor::Hide
        )?;
        Ok(screen)
    }

    /// Shows the lines for that long, and follows the keys. It breaks when the user has had enough.
    pub fn show(&mut self, title: &str, lines: &[Line], time: Duration) -> Result<ControlFlow<()>> {
        let end = Instant::now() + time;
        loop {
            let height = self.draw(title, lines)?;
            let rest = end.saturating_duration_since(Instant::now());
            match self.events.recv_timeout(rest) {
                Ok(Some(Event::Key(key))) => match key.code {
                    KeyCode::Char('q' | 'Q') | KeyCode::Esc => break,
                    KeyCode::Char('c' | 'd') if key.modifiers == KeyModifiers::CONTROL => break,
                    code => self.scroll(code, height),
                },
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(_) => return Ok(ControlFlow::Continue(())),
            }
        }
        Ok(ControlFlow::Break(()))
    }

    fn scroll(&mut self, key: KeyCode, height: usize) {
        const COLUMNS: usize = 16;
        match key {
            KeyCode::Down | KeyCode::Char('j') => self.top += 1,
            KeyCode::Up | KeyCode::Char('k') => self.top = self.top.saturating_sub(1),
            KeyCode::PageDown | KeyCode::Char(' ') => self.top += height,
            KeyCode::PageUp => self.top = self.top.saturating_sub(height),
            KeyCode::Right => self.left += COLUMNS,
            KeyCode::Left => self.left = self.left.saturating_sub(COLUMNS),
            KeyCode::Home => self.top = 0,
            KeyCode::End => self.top = usize::MAX,
            _ => {}
        }
    }

    /// In one write, so that nothing flickers. Returns how many lines are in view.
    fn draw(&mut self, title: &str, lines: &[Line]) -> Result<usize> {
        let (columns, rows) = terminal::size()?;
        let (width, last_row) = (usize::from(columns), rows.saturating_sub(1));
        let height = usize::from(last_row);
        let widest = lines.iter().map(|line| line.text.chars().count()).max();
        let hidden = (
            lines.len().saturating_sub(height),
            widest.unwrap_or(0).saturating_sub(width),
        );
        self.top = self.top.min(hidden.0);
        self.left = self.left.min(hidden.1);
        let mut frame = Vec::new();
        for row in 0..last_row {
            queue!(frame, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            let Some(line) = lines.get(self.top + usize::from(row)) else {
                continue;
            };
            let text = String::from_iter(line.text.chars().skip(self.left).take(width));
            match line.tone {
                Tone::Plain => queue!(frame, Print(text)),
                Tone::Title => queue!(frame, PrintStyledContent(text.bold())),
                Tone::Headings => queue!(frame, PrintStyledContent(text.underlined())),
                Tone::Warning => queue!(frame, PrintStyledContent(text.dark_yellow())),
                Tone::Alarm => queue!(frame, PrintStyledContent(text.red())),
            }?;
        }
        let keys = match hidden {
            (0, 0) => "q quits",
            _ => "q quits, arrows show more",
        };
        let footer = format!("{:width$.width$}", format!("{keys}  {title}"));
        queue!(
            frame,
            cursor::MoveTo(0, last_row),
            PrintStyledContent(footer.reverse())
        )?;
        io::stdout().write_all(&frame)?;
        io::stdout().flush()?;
        Ok(height)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(
            io::stdout(),
            cursor::Show,
            terminal::EnableLineWrap,
            terminal::LeaveAlternateScreen
        );
        let _ = terminal::disable_raw_mode();
    }
}
