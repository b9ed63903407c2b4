//! Each expectation of a probe holds for a right answer and fails for a wrong one.

use std::collections::BTreeMap;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::{keys, probe, script};
use crate::model::message::{Certificate, Echo, Failure, Reply};
use crate::model::pki::Authority;
use crate::scenario::Materials;

fn from(namespace: &str, pod: &str) -> Reply {
    let echo = Echo {
        namespace: namespace.into(),
        service: pod.split('-').next().unwrap().into(),
        pod: pod.into(),
        method: "GET".into(),
        path: "/a?b".into(),
        host: "web.test".into(),
        protocol: "HTTP/1.1".into(),
        headers: [("X-In", "1")].into_iter().collect(),
        sni: None,
    };
    let headers = [("X-Two", "a"), ("X-Two", "b"), ("Set-Cookie", "other=1"), ("Set-Cookie", "id=\"x\"; HttpOnly")];
    let (body, took) = ("hello".into(), Duration::from_millis(100));
    Reply {
        status: Some(200),
        headers: headers.into_iter().collect(),
        body,
        echo: Some(echo),
        took,
        ..Reply::default()
    }
}

fn judge(expect: &str, answer: Result<Reply, Failure>) -> Vec<String> {
    keys(probe(&format!("{{http: GET http://a/, expect: {{{expect}}}}}")).judge(&answer, &Materials::default()))
}

#[test]
fn each_key_can_hold_and_can_fail() {
    for (key, right, wrong) in [
        ("status", "200", "404"),
        ("status", "{oneOf: [204, '200']}", "{oneOf: [204]}"),
        ("body", "{contains: ell, matches: ^h}", "{contains: ell, matches: ^e}"),
        ("backend", "web", "cart"),
        ("backend", "{absent: false}", "{absent: true}"),
        ("headers", "{x-two: 'a,b'}", "{x-two: a}"),
        ("headers", "{X-TWO: 'a, b'}", "{X-Two: {absent: true}}"),
        ("headers", "{X-None: {absent: true}}", "{X-None: ''}"),
        ("received", "{method: GET}", "{method: PUT}"),
        ("received", "{path: '/a?b'}", "{path: /a}"),
        ("received", "{host: web.test}", "{host: web}"),
        ("received", "{protocol: HTTP/1.1}", "{protocol: HTTP/2.0}"),
        ("received", "{headers: {x-in: 1}}", "{headers: {x-in: 1.0}}"),
        ("received", "{sni: {absent: true}}", "{sni: web.test}"),
        ("took", "{min: 50ms}", "{min: 101ms}"),
        ("took", "{max: 1s}", "{max: 99ms}"),
        ("refused", "false", "true"),
        ("mirroredTo", "[cart]", "[web]"),
    ] {
        assert_eq!(judge(&format!("{key}: {right}"), Ok(from("lab", "web-0"))), [""; 0], "{key}: {right}");
        let found = judge(&format!("{key}: {wrong}"), Ok(from("lab", "web-0")));
        assert!(found.len() == 1 && found[0].starts_with(key), "{key}: {wrong} gave {found:?}");
    }
}

#[test]
fn only_a_refusal_is_a_refusal_and_no_answer_shows_an_absence() {
    assert!(judge("refused: true", Err(Failure::Refused("reset".into()))).is_empty());
    for failure in [Failure::TimedOut, Failure::Broken("tunnel".into())] {
        assert_eq!(judge("refused: true", Err(failure.clone())), ["refused"]);
        assert_eq!(judge("refused: false", Err(failure.clone())), ["answer"]);
        assert_eq!(judge("headers: {a: {absent: true}}", Err(failure)), ["answer"]);
    }
    assert_eq!(judge("received: {headers: {a: {absent: true}}}", Ok(Reply::default())), ["received"]);
}

#[test]
fn a_namesake_in_another_namespace_is_another_backend() {
    assert!(judge("backend: cart", Ok(from("lab-shop", "cart-0"))).is_empty());
    assert_eq!(judge("backend: cart", Ok(from("lab", "cart-0"))), ["backend"]);
}

#[test]
fn grpc_codes_are_taken_in_any_spelling() {
    let reply = Ok(Reply { grpc_code: Some("DEADLINE_EXCEEDED".into()), ..Reply::default() });
    for (code, wrong) in [("DEADLINE_EXCEEDED", 0), ("DeadlineExceeded", 0), ("4", 0), ("OK", 1)] {
        let probe = probe(&format!("{{grpc: 'a:80/a.B/C', expect: {{code: {code}}}}}"));
        assert_eq!(probe.judge(&reply, &Materials::default()).len(), wrong, "{code}");
    }
}

#[test]
fn a_certificate_is_known_by_its_bytes() {
    let issue = || script("get: Gateway/edge").materials(&Authority::new("sandbox").unwrap()).unwrap();
    let (materials, lookalike) = (issue(), issue());
    let judge = |holder: &str, source: &Materials| {
        let pem = &source.backends[2].certificate.as_ref().unwrap().certificate;
        let der = CertificateDer::from_pem_slice(pem.as_bytes()).unwrap().to_vec();
        let reply = Reply { certificate: Some(Certificate { der, ..Certificate::default() }), ..Reply::default() };
        probe(&format!("{{tls: 'a:443', expect: {{certificateFrom: {holder}}}}}")).judge(&Ok(reply), &materials)
    };
    assert!(judge("vault", &materials).is_empty());
    assert_eq!(judge("edge-cert", &materials)[0].actual, "vault");
    assert!(judge("vault", &lookalike)[0].actual.starts_with("another certificate"));
}

#[test]
fn what_respond_adds_is_no_part_of_the_received_path() {
    let probe =
        probe("{http: 'GET http://a/retry/a?b', respond: {failFirst: 1}, expect: {received: {path: '/retry/a?b'}}}");
    let judge = |path: &str| {
        let mut reply = from("lab-shop", "cart-0");
        reply.echo.as_mut().unwrap().path = format!("{path}&uuid=7&succeedAfter=1&responseCode=503");
        keys(probe.judge(&Ok(reply), &Materials::default()))
    };
    assert!(judge("/retry/a?b").is_empty());
    assert_eq!(judge("/a?b"), ["received.path", "respond"]);
}

#[test]
fn a_split_has_a_band_and_nothing_goes_elsewhere() {
    let probe = probe("{http: GET http://a/, expect: {split: {web: 7, cart: 3, vault: 0}}}");
    let split = probe.expect.split.as_ref().unwrap();
    let judge =
        |counts: &[(&str, usize)]| keys(split.judge(&counts.iter().map(|(name, n)| (name.to_string(), *n)).collect()));
    assert_eq!(split.sample_size(), 1000);
    for (web, holds) in [(642, false), (643, true), (755, true), (756, false)] {
        assert_eq!(judge(&[("web", web), ("cart", 1000 - web)]).is_empty(), holds, "{web}");
    }
    assert_eq!(judge(&[("web", 700), ("cart", 299), ("vault", 1)]), ["split.vault"]);
    assert_eq!(judge(&[("web", 700), ("cart", 299), ("other", 1)]), ["split"]);
    assert_eq!(judge(&[("web", 7), ("cart", 3)]), ["split.web", "split.cart"]);
    let replies = [from("lab", "web-0"), from("lab", "web-1"), Reply { status: Some(500), ..Reply::default() }];
    assert_eq!(probe.expect.tally(&replies), BTreeMap::from([("web".into(), 2), ("500 from no backend".into(), 1)]));
}

#[test]
fn stickiness_is_judged_by_server() {
    let probe = probe("{http: GET http://a/, session: {cookie: id}, expect: {sticky: true}}");
    let (first, second, none) = (from("lab", "web-0"), from("lab", "web-1"), Reply::default());
    assert_eq!(probe.session.as_ref().unwrap().header(&first), Some(("cookie".into(), "id=\"x\"".into())));
    assert_eq!(probe.session.as_ref().unwrap().header(&none), None);
    let holds = |other: &Reply| {
        [true, false].map(|sticky| probe.expect.judge_sticky(sticky, &[first.clone(), other.clone()]).is_none())
    };
    assert_eq!([&first, &second, &none].map(holds), [[true, false], [false, true], [false, false]]);
}
