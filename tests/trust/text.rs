//! Users' text stays text: in a CI system's log, in a comment, and in a command to paste.

use pulldown_cmark::{Event, Options, Parser};
use serde_json::{Value, json};

use super::{Checkout, route};

/// A report of one failed step and one finding, both about `text`.
fn report(text: &str) -> String {
    let finding = json!({"code": "not-accepted", "severity": "error", "object": text, "field": null, "file": null,
                         "line": null, "message": text, "remedy": "none"});
    let probe = json!({"object": "a", "field": "", "gateway": "", "request": text, "answer": "200", "backend": null});
    let run = json!({"id": "a", "outcome": "fail", "reason": null, "requested": {}, "stack": null, "phases": [],
                     "scenarios": [], "findings": [finding], "probes": [probe], "facts": [text]});
    json!({"schema": 1, "command": "check", "outcome": "fail", "seconds": 1, "runs": [run]}).to_string()
}

#[track_caller]
fn has_no_command(output: &str) {
    let is_command =
        |line: &&str| line.trim_start().starts_with("::") || line.contains("##[") || line.contains("##vso[");
    assert_eq!(output.split(['\n', '\r']).find(is_command), None, "{output}");
}

#[test]
fn no_workflow_command_reaches_the_terminal_and_documents_keep_their_values() {
    let checkout = Checkout::new();
    let long = format!("{} ::error::boom", "wide ".repeat(17));
    for text in
        ["##[error]boom", "x\n::error::boom", "::error::boom", "x\r ::error::boom", "##vso[task.complete]boom", &long]
    {
        checkout.write("report.json", report(text));
        for format in ["", "--json -", "--junit -", "--markdown -", "--html -"] {
            has_no_command(&checkout.run(&format!("report report.json {format}")).exits(1).says("boom").all());
        }
        let json: Value = serde_json::from_str(&checkout.run("report report.json --json -").stdout).unwrap();
        assert_eq!(json["runs"][0]["facts"][0], text);

        let annotated =
            route("shop").replace("{name: shop}", &format!("{{name: shop, annotations: {{a: {}}}}}", json!(text)));
        let ran = checkout.write("k8s/shop.yaml", annotated).run("render k8s");
        has_no_command(&ran.exits(0).all());
        assert_eq!(serde_saphyr::from_str::<Value>(&ran.stdout).unwrap()["metadata"]["annotations"]["a"], text);

        checkout.write("said.txt", text);
        has_no_command(&checkout.run("render --render 'cat said.txt >&2; false'").exits(2).all());
    }
}

#[test]
fn markdown_shows_a_text_as_it_was_written_with_no_live_link_or_reference() {
    let checkout = Checkout::new();
    let live = [
        "http://shop.test/x?access_token=1",
        "www.shop.test",
        "ann@shop.test",
        "/@name",
        "@team/all",
        "#12",
        "!34",
        "GH-5",
        ":smile:",
        "~bug",
        "%1",
        "&2",
        "$3",
        "0a1b2c3d",
        "[issue:1]",
        "OPS-12",
        "`https://a.test`",
        "https://a.test/\\",
    ];
    let others = ["[a](b)", "<img src=a>", "**a**", "a|b", "a\\|b", "(https://a.test),"];
    for word in live.iter().chain(&others) {
        let text = format!("see {word} now");
        let markdown = checkout.write("report.json", report(&text)).run("report report.json --markdown -").stdout;
        let (mut shown, mut outside_code) = (String::new(), String::new());
        for event in Parser::new_ext(
            &markdown,
            Options::all() - Options::ENABLE_SMART_PUNCTUATION - Options::ENABLE_HEADING_ATTRIBUTES,
        ) {
            match event {
                Event::Text(part) => (shown, outside_code) = (shown + &part, outside_code + &part),
                Event::Code(part) => shown += &part,
                _ => {}
            }
        }
        // It is in a heading, a field, a table and a paragraph.
        assert_eq!(shown.matches(&text).count(), 4, "{markdown}");
        assert!(!live.contains(word) || !outside_code.contains(word), "{markdown}");
    }
}
