//! What came back from a probe, as plain data.

use std::collections::BTreeMap;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize, Serializer};

use super::TlsVersion;
use crate::model::backend::KeyPair;

/// The names of gRPC's status codes, each at its number.
pub const GRPC_CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// One of `GRPC_CODES`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grpc_code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grpc_message: Option<String>,
    #[serde(skip_serializing_if = "Headers::is_empty")]
    pub headers: Headers,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub body: String,
    /// `None` unless one of gatelab's backends answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub echo: Option<Echo>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<Certificate>,
    /// The protocol that the server chose in the TLS handshake.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alpn: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_version: Option<TlsVersion>,
    /// From sending the request to the end of the answer, without the handshakes.
    #[serde(serialize_with = "seconds")]
    pub took: Duration,
}

fn seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_secs_f64())
}

/// Who answered, and the request as it arrived there. What the protocol does not have is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Echo {
    pub namespace: String,
    pub service: String,
    pub pod: String,
    pub method: String,
    /// With the query. For gRPC, `/package.Service/Method`.
    pub path: String,
    pub host: String,
    /// `HTTP/1.1` or `HTTP/2.0`.
    pub protocol: String,
    pub headers: Headers,
    /// `None` if the backend was reached without TLS.
    pub sni: Option<String>,
}

impl Echo {
    /// Reads the JSON of echo-basic's HTTP and TCP modes.
    pub fn from_json(text: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Json {
            namespace: String,
            service: String,
            pod: String,
            #[serde(default)]
            method: String,
            #[serde(default)]
            path: String,
            #[serde(default)]
            host: String,
            #[serde(default)]
            proto: String,
            #[serde(default)]
            headers: BTreeMap<String, Vec<String>>,
            tls: Option<JsonTls>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct JsonTls {
            server_name: String,
        }

        let Json { namespace, service, pod, method, path, host, proto, headers, tls } =
            serde_json::from_str(text).ok()?;
        let headers = headers.iter().flat_map(|(name, values)| values.iter().map(move |value| (name, value))).collect();
        let sni = tls.map(|tls| tls.server_name);
        Some(Self { namespace, service, pod, method, path, host, protocol: proto, headers, sni })
    }
}

/// The certificate that the server showed.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Certificate {
    #[serde(skip)]
    pub der: Vec<u8>,
    /// Its host names, IP addresses and URIs.
    pub names: Vec<String>,
    /// It chains to the request's CA, and is valid for the request's host.
    pub trusted: bool,
}

impl Certificate {
    pub fn is(&self, pair: &KeyPair) -> bool {
        CertificateDer::from_pem_slice(pair.certificate.as_bytes()).is_ok_and(|der| *der == *self.der)
    }
}

/// Values by lower-case name, each name's in the order in which they came.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Headers(pub BTreeMap<String, Vec<String>>);

impl Headers {
    pub fn all(&self, name: &str) -> &[String] {
        self.0.get(&name.to_ascii_lowercase()).map_or(&[], Vec::as_slice)
    }

    /// The values joined by commas, which to HTTP means the same as several lines.
    pub fn get(&self, name: &str) -> Option<String> {
        match self.all(name) {
            [] => None,
            values => Some(values.join(",")),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|(name, values)| values.iter().map(move |value| (name.as_str(), value.as_str())))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<K: AsRef<str>, V: Into<String>> FromIterator<(K, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut headers = Self::default();
        for (name, value) in pairs {
            headers.0.entry(name.as_ref().to_ascii_lowercase()).or_default().push(value.into());
        }
        headers
    }
}

impl From<&http::HeaderMap> for Headers {
    fn from(map: &http::HeaderMap) -> Self {
        map.iter().map(|(name, value)| (name, String::from_utf8_lossy(value.as_bytes()))).collect()
    }
}
