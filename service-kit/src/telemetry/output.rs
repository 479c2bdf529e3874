//! The buffer between the log and standard error, so that a reader who stops reading stops nothing.
//!
//! tracing-appender's buffer cannot say how full it is, keep room for some lines, or retry a write.

use std::{
    collections::VecDeque,
    io::{self, Write},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use prometheus_client::metrics::counter::Counter;

/// With this many bytes waiting, ordinary lines are dropped.
const HIGH_WATER: usize = 1 << 20;
/// A line that has waited this long shows that nobody is reading.
const STALLED_AFTER: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// The longest that a silent reader can hold up an exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// What becomes of a line past the high-water mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WhenFull {
    Drop,
    Keep,
}

pub(super) struct Output {
    waiting: Mutex<Waiting>,
    changed: Condvar,
    sink: Mutex<Box<dyn Write + Send>>,
    /// A file has no reader to wait for, so its lines are written at once and survive a kill.
    is_file: bool,
    dropped: Counter,
}

#[derive(Default)]
struct Waiting {
    /// Each with the time at which it was logged. A line stays here until it has been written.
    lines: VecDeque<(Instant, Arc<[u8]>)>,
    bytes: usize,
}

impl Output {
    pub fn start(
        sink: impl Write + Send + 'static,
        is_file: bool,
        dropped: Counter,
    ) -> io::Result<Arc<Self>> {
        let output = Arc::new(Self {
            waiting: Mutex::default(),
            changed: Condvar::new(),
            sink: Mutex::new(Box::new(sink)),
            is_file,
            dropped,
        });
        let writer = output.clone();
        (thread::Builder::new().name("log".into())).spawn(move || writer.write_for_ever())?;
        Ok(output)
    }

    pub fn push(&self, mut line: &[u8], when_full: WhenFull) {
        let mut waiting = self.waiting.lock();
        if self.is_file && waiting.lines.is_empty() {
            line = self.write_some(line);
        }
        if line.is_empty() {
            return;
        }
        if waiting.bytes >= HIGH_WATER && when_full == WhenFull::Drop {
            self.dropped.inc();
            return;
        }
        waiting.bytes += line.len();
        waiting.lines.push_back((Instant::now(), line.into()));
        self.changed.notify_all();
    }

    pub fn keeps_up(&self) -> bool {
        let waiting = self.waiting.lock();
        let oldest = waiting.lines.front();
        waiting.bytes < HIGH_WATER && oldest.is_none_or(|(at, _)| at.elapsed() < STALLED_AFTER)
    }

    pub fn flush(&self) {
        let unwritten = |waiting: &mut Waiting| !waiting.lines.is_empty();
        (self.changed).wait_while_for(&mut self.waiting.lock(), unwritten, FLUSH_TIMEOUT);
    }

    fn write_for_ever(&self) {
        loop {
            let line = {
                let mut waiting = self.waiting.lock();
                (self.changed).wait_while(&mut waiting, |waiting| waiting.lines.is_empty());
                waiting.lines[0].1.clone()
            };
            // A full disk or a closed pipe counts as a reader who does not read.
            let mut rest = self.write_some(&line);
            while !rest.is_empty() {
                thread::sleep(RETRY_AFTER);
                rest = self.write_some(rest);
            }
            let mut waiting = self.waiting.lock();
            waiting.lines.pop_front();
            waiting.bytes -= line.len();
            self.changed.notify_all();
        }
    }

    /// Returns what is left to write.
    fn write_some<'a>(&self, mut bytes: &'a [u8]) -> &'a [u8] {
        let mut sink = self.sink.lock();
        while !bytes.is_empty()
            && let Ok(written @ 1..) = sink.write(bytes)
        {
            bytes = &bytes[written..];
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn with_no_reader_ordinary_lines_are_counted_and_audit_lines_wait() {
        let (reader, writer) = io::pipe().unwrap();
        let dropped = Counter::default();
        let output = Output::start(writer, false, dropped.clone()).unwrap();
        assert!(output.keeps_up());
        let ordinary = format!("{:1023}\n", "ordinary");
        for _ in 0..3000 {
            output.push(ordinary.as_bytes(), WhenFull::Drop);
        }
        for _ in 0..3000 {
            output.push(format!("{:1023}\n", "audit").as_bytes(), WhenFull::Keep);
        }
        output.push(b"end\n", WhenFull::Keep);
        assert!(!output.keeps_up());
        output.flush();

        let lines = BufReader::new(reader).lines().map(Result::unwrap);
        let read = Vec::from_iter(lines.take_while(|line| line != "end"));
        let count = |word| read.iter().filter(|line| line.trim() == word).count() as u64;
        assert_eq!(count("audit"), 3000);
        assert!(dropped.get() > 0);
        assert_eq!(count("ordinary") + dropped.get(), 3000);
        output.flush();
        assert!(output.keeps_up());
    }

    #[test]
    fn one_line_that_cannot_be_written_is_soon_noticed() {
        for is_file in [false, true] {
            let (_, closed) = io::pipe().unwrap();
            let output = Output::start(closed, is_file, Counter::default()).unwrap();
            output.push(b"line\n", WhenFull::Drop);
            output.waiting.lock().lines[0].0 -= STALLED_AFTER;
            assert!(!output.keeps_up());
        }
    }
}
