//! Bad input, and checks that could not fail.

use super::{read, with_step};

#[rustfmt::skip]
const STEPS: &[(&str, &str)] = &[
    ("{htp: GET http://a/}", "unknown key `htp`; did you mean `http`?"),
    ("{expect: {status: 200}}", "a step needs a verb"),
    ("{http: GET http://a/, status: 200}", "one verb, but this has `http` and `status`"),
    ("{tcp: 'a:1', headers: {a: b}, expect: {backend: web}}", "`headers` does not go with `tcp`"),
    ("{apply: gone.yaml}", "cannot read suite/gone.yaml"),
    ("{apply: []}", "`apply` has no object"),
    ("{apply: {kind: Secret, metadata: {name: a}}}", "an object needs `apiVersion`"),
    ("{apply: {apiVersion: v1, kind: Secret, metadata: {name: a, namespace: shop}}}", "as ${ns.shop}"),
    ("{apply: {apiVersion: v1, kind: Secret, metadata: {name: '${ns.Shop}'}}}", "NAME takes lower-case"),
    ("{apply: {apiVersion: v1, kind: secret, metadata: {name: a}}}", "did you mean `Secret`?"),
    ("{delete: Gateway/egde}", "no manifest of Gateway/${ns}/egde; did you mean `edge`?"),
    ("{get: Gateway/egde, expect: {absent: true}}", "no manifest of Gateway/${ns}/egde"),
    ("{get: Gatewy/edge}", "unknown kind `Gatewy`; did you mean `Gateway`?"),
    ("{get: Gateway/edge, namespace: shpo}", "nothing in this scenario is in a namespace `shpo`"),
    ("{get: Gateway/edge, expect: {}}", "`expect` is empty"),
    ("{get: Gateway/edge, expect: {spec: {oneOf: []}}}", "`oneOf` needs a list"),
    ("{status: Gateway/edge}", "`status` needs `expect`"),
    ("{status: edge, expect: {Accepted: true}}", "expected Kind/name"),
    ("{status: Gateway/edge, expect: {Accepted: {}}}", "`expect.Accepted` is empty"),
    ("{status: Gateway/edge, expect: {Accepted: Invalid}}", "write {reason: Invalid}"),
    ("{status: Gateway/edge, expect: {accepted: true}}", "a condition's type"),
    ("{http: GET http://a/}", "`http` needs `expect`"),
    ("{http: GET http://a/, expect: }", "`expect` is empty"),
    ("{http: GET http://a/, expect: {}}", "`expect` is empty"),
    ("{http: GET http://a/, expect: {status: 200, backend: }}", "`expect.backend` is empty"),
    ("{http: GET http://a/, expect: {received: {headers: {}}}}", "`expect.received.headers` is empty"),
    ("{http: GET http://a/, expect: {stauts: 200}}", "did you mean `status`?"),
    ("{http: GET http://a/, expect: {status: 200, status: 404}}", "duplicate key `status`"),
    ("{http: GET http://a/, expect: {status: [200, 204]}}", "write {oneOf: [...]}"),
    ("{http: GET http://a/, expect: {status: {oneOf: []}}}", "`oneOf` needs at least one"),
    ("{http: GET http://a/, expect: {status: 2xx}}", "`2xx` is not an HTTP status"),
    ("{http: GET http://a/, expect: {status: {absent: false}}}", "`absent` checks nothing"),
    ("{http: GET http://a/, expect: {body: {contains: ''}}}", "`contains` needs some text"),
    ("{http: GET http://a/, expect: {body: {matches: '.*'}}}", "fits any text"),
    ("{http: GET http://a/, expect: {body: {matches: '('}}}", "not a valid regular expression"),
    ("{http: GET http://a/, expect: {headers: {'a b': {absent: true}}}}", "not a header's name"),
    ("{http: GET http://a/, expect: {code: OK}}", "`code` does not go with `http`"),
    ("{http: GET http://a/, expect: {backend: wbe}}", "unknown backend `wbe`"),
    ("{http: GET http://a/, expect: {refused: true, status: 200}}", "a refused connection has no `status`"),
    ("{http: GET http://a/, expect: {certificateFrom: vault}}", "needs a request over TLS"),
    ("{http: GET https://a/, expect: {certificateFrom: web}}", "not a certificate or a backend with TLS"),
    ("{http: GET http://a/, expect: {split: {web: 1, gone: 1}}}", "unknown backend `gone`"),
    ("{http: GET http://a/, expect: {split: {web: 0}}}", "needs a weight above zero"),
    ("{http: GET http://a/, expect: {split: {web: 1, cart: 9999}}}", "too small to measure"),
    ("{http: GET http://a/, expect: {split: {web: 1}, sticky: true}}", "a step of their own"),
    ("{http: GET http://a/, expect: {backend: web, mirroredTo: web}}", "cannot be told from a mirror"),
    ("{http: GET http://a/, expect: {mirroredTo: []}}", "with `notMirroredTo`"),
    ("{http: GET http://a/, expect: {attempts: 2}}", "`attempts` needs `respond"),
    ("{http: GET http://a/, expect: {took: {min: 0s}}}", "`took` needs a `min` above zero"),
    ("{http: GET http://a/, expect: {took: {max: 3}}}", "not a duration"),
    ("{http: HEAD http://a/, expect: {body: a}}", "the reply to HEAD"),
    ("{configure: wbe, behavior: {}}", "unknown backend `wbe`"),
    ("{configure: web}", "`configure` needs `behavior`"),
    ("{configure: web, behavior: {jwksPaths: keys}}", "`keys` is not a path"),
    ("{configure: web, behavior: {authorizer: denny}}", "did you mean `deny`?"),
    ("{http: GET http://a/, token: {sub: ann}, expect: {status: 200}}", "unknown key `sub`"),
    ("{http: GET http://a/, token: {claims: {}}, headers: {authorization: a}, expect: {status: 200}}", "`headers` has too"),
    ("{http: GET http://a/, login: {claims: {}}, expect: {status: 200}}", "`login` needs a backend"),
    ("{http: GET http://a/, proxyProtocol: 10.0.0.0/8, expect: {status: 200}}", "not an IP address"),
    ("{http: GET http://a/, tlsVersion: 1.2, expect: {status: 200}}", "`tlsVersion` needs a request over TLS"),
    ("{http: GET https://a/, tlsVersion: 1.1, expect: {refused: true}}", "`1.1` is not a TLS version"),
    ("{http: GET http://a/, expect: {alpn: {absent: true}}}", "`alpn` needs a request over TLS"),
    ("{http: GET http://a/, respond: {bodyBytes: 9, status: 500}, expect: {status: 500}}", "no other key"),
    ("{websocket: 'http://a/', expect: {status: 101}}", "such as `ws://"),
    ("{udp: a, expect: {refused: true}}", "HOST:PORT"),
    ("{http: GET http://a/, respond: {failFirst: 1}, expect: {backend: web}}", "needs a backend with one"),
    ("{http: GET http://a/, respond: {}, expect: {status: 200}}", "`respond` needs"),
    ("{http: GET http://a/, session: {cookie: a}, expect: {status: 200}}", "`session` needs `expect.sticky`"),
    ("{http: GET https://a/, clientCertificate: edge-cert, expect: {refused: true}}", "give it `client: true`"),
    ("{http: GET http://a/, via: other, expect: {status: 404}}", "no Gateway `other`"),
    ("{http: GET /cart, expect: {status: 404}}", "a method and a URL"),
    ("{http: 'GET http://a:99999/', expect: {refused: true}}", "a method and a URL"),
    ("{http: 'GET http://${host}/', expect: {status: 404}}", "a method and a URL"),
    ("{grpc: 'a:80/Echo', expect: {code: OK}}", "package.Service/Method"),
    ("{grpc: 'a:80/a.B/C', expect: {code: UNIMPLEMENTD}}", "did you mean `UNIMPLEMENTED`?"),
    ("{tls: 'a:443', expect: {received: {path: /}}}", "receives only `sni`"),
    ("{tcp: a, expect: {refused: true}}", "HOST:PORT"),
];

#[test]
fn a_bad_step_is_refused_at_its_line() {
    for (step, cause) in STEPS {
        let error = with_step(step).err().unwrap_or_else(|| panic!("taken: {step}"));
        assert!(error.starts_with("suite/s.yaml:9:") && error.contains(cause), "{step}\n{error}");
    }
}

#[test]
fn a_bad_scenario_is_refused_with_its_place() {
    let gateway = "{apiVersion: gateway.networking.k8s.io, kind: Gateway, metadata: {name: edge}}";
    let probe = "{http: GET http://a/, expect: {status: 404}}";
    let scenario = |rest: &str| format!("name: a\n{rest}\nsteps: [{{get: Service/a}}]");
    for (text, cause) in [
        ("# nothing".into(), " the file is empty"),
        (gateway.into(), "1:1: this is a manifest"),
        ("name: a".into(), "1:1: missing key `steps`"),
        ("name: a\nsteps: []".into(), "2:1: no step checks anything"),
        (format!("name: a\nsteps:\n- apply: {gateway}"), "2:1: no step checks anything"),
        (format!("name: a\nsteps:\n- apply: {gateway}\n- delete: Gateway/edge\n- {probe}"), "5:4: there is no Gateway"),
        (
            format!("name: a\nsteps:\n- apply: [{gateway}, {}]\n- {probe}", gateway.replace("edge", "inner")),
            "4:4: there are several Gateways (edge, inner)",
        ),
        (
            format!(
                "name: a\nbackends: {{a: {{}}}}\nsteps:\n- apply: {gateway}\n- {{tcp: 'a:1', expect: {{sticky: true}}}}"
            ),
            "5:25: with one server, every request sticks",
        ),
        (
            scenario("needs: [HTTPRoute, HTTPRouteCors]"),
            "2:20: unknown feature `HTTPRouteCors`; did you mean `HTTPRouteCORS`?",
        ),
        (scenario("backends: {a: {protocol: htttp}}"), "2:26: unknown value `htttp`; did you mean `http`?"),
        (scenario("backends: {My_app: {}}"), "2:12: backend My_app: a Service's name"),
        (scenario("backends: {a: {replicas: 0}}"), "2:12: backend a: `replicas` goes from 1"),
        (scenario("backends: {a: {}, b: {service: a}}"), "2:19: backend b: there is already a Service a in ${ns}"),
        (scenario("certificates: {a: {}}"), "2:16: certificate a: it needs `hosts`"),
        (scenario("controller: {kind: EnvoyProxy}"), "2:1: `controller` takes an EnvoyGateway"),
    ] {
        let error = read(&text).err().unwrap_or_else(|| panic!("taken: {text}"));
        assert!(error.starts_with(&format!("suite/s.yaml:{cause}")), "{text}\n{error}");
    }
}
