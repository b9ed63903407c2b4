//! Splits a log into its entries, whether it has one on each line or is one JSON document, and is compressed or not.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::LazyLock;

use flate2::bufread::MultiGzDecoder;
use regex::bytes::Regex;
use serde::Deserializer;
use serde::de::{SeqAccess, Visitor};
use serde_json::Value;

use super::line::Line;

/// In bytes. A longer line cannot be read.
const LONGEST_LINE: u64 = 1 << 20;

/// A file that starts with this many entries that cannot be read is in another format.
const MOST_UNREADABLE_AT_START: usize = 10_000;

const GZIP: &[u8] = &[0x1f, 0x8b];
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Hears each entry with the number of its line or item. It is `None` if it is no request.
pub type Listener<'a> = &'a mut dyn FnMut(usize, Option<Line>);

pub fn read(log: &mut dyn BufRead, hear: Listener<'_>) -> io::Result<()> {
    if log.fill_buf()?.starts_with(GZIP) {
        return read_text(&mut BufReader::new(MultiGzDecoder::new(log)), hear);
    }
    read_text(log, hear)
}

fn read_text(log: &mut dyn BufRead, hear: Listener<'_>) -> io::Result<()> {
    static LIST: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"^\s*\[\s*[{"]"#).expect("a valid pattern"));
    static INDENTED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\s*\{\r?\n").expect("a valid pattern"));
    if log.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
        log.consume(BYTE_ORDER_MARK.len());
    }
    if LIST.is_match(log.fill_buf()?) {
        let mut json = serde_json::Deserializer::from_reader(log);
        json.deserialize_seq(Items(hear))?;
        Ok(json.end()?)
    } else if INDENTED.is_match(log.fill_buf()?) {
        for (number, value) in (1..).zip(serde_json::Deserializer::from_reader(log).into_iter::<Value>()) {
            hear(number, Line::from_value(&value?));
        }
        Ok(())
    } else {
        read_lines(log, hear)
    }
}

/// Passes on the items of a list one at a time, so that a long list takes no more memory than a short one.
struct Items<'a>(Listener<'a>);

impl<'de> Visitor<'de> for Items<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of log entries")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut number = 0;
        while let Some(item) = items.next_element::<Value>()? {
            number += 1;
            (self.0)(number, Line::from_value(&item));
        }
        Ok(())
    }
}

fn read_lines(log: &mut dyn BufRead, hear: Listener<'_>) -> io::Result<()> {
    let mut bytes = Vec::new();
    let mut has_requests = false;
    let mut number = 0;
    while (has_requests || number < MOST_UNREADABLE_AT_START) && read_line(log, &mut bytes)? {
        number += 1;
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim();
        let line = Line::parse(text);
        has_requests |= line.is_some();
        if line.is_some() || !is_remark(text) {
            hear(number, line);
        }
    }
    Ok(())
}

/// Whether a line is empty, a comment, or one of Envoy's own messages, which go to the same stream as its access log.
fn is_remark(text: &str) -> bool {
    text.is_empty()
        || text.starts_with('#')
        || ["][info][", "][warning][", "][debug][", "][error]["].iter().any(|it| text.contains(it))
}

/// Reads the next line into `bytes`, and returns false at the end. A line that is too long reads as `?`.
fn read_line(log: &mut dyn BufRead, bytes: &mut Vec<u8>) -> io::Result<bool> {
    bytes.clear();
    if log.take(LONGEST_LINE).read_until(b'\n', bytes)? == 0 {
        return Ok(false);
    }
    if bytes.len() as u64 == LONGEST_LINE && bytes.last() != Some(&b'\n') {
        log.skip_until(b'\n')?;
        *bytes = b"?".into();
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    #[test]
    fn a_log_may_be_a_list_indented_or_compressed() {
        let entry = r#"{"host": "shop.test", "method": "GET", "path": "/a"}"#;
        let lines = format!("{entry}\r\n\r\n[2026-01-02][1][info][main] ready\r\n{entry}\r\n");
        let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
        packed.write_all(lines.as_bytes()).unwrap();
        let indented = entry.replace('{', "{\n  ").repeat(2);
        let texts = [format!("\u{feff}{lines}"), format!("[{entry},\n{entry}]"), indented].map(String::into_bytes);
        for log in texts.into_iter().chain([packed.finish().unwrap()]) {
            let mut targets = Vec::new();
            read(&mut &log[..], &mut |_, line| targets.push(line.unwrap().target)).unwrap();
            assert_eq!(targets, ["/a", "/a"]);
        }
    }
}
