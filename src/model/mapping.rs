//! Which of the user's own programs takes a Service's traffic in `serve`.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::str::FromStr;

use serde::Deserialize;

use crate::model::finding::Location;

/// `SERVICE[:PORT]=[HOST:]PORT`.
#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub service: ServicePort,
    pub program: Program,
    /// `None` for a flag.
    pub at: Option<Location>,
}

/// `[NAMESPACE/]NAME[:PORT]`, where the port is a number or a name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct ServicePort {
    pub namespace: Option<String>,
    pub name: String,
    pub port: Option<String>,
}

/// Where a program listens.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Program {
    /// `None` is the loopback, in either address family.
    pub host: Option<String>,
    pub port: u16,
}

impl Program {
    pub fn is_on_the_loopback(&self) -> bool {
        let is_loopback = |host: &str| host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        self.host.as_deref().is_none_or(is_loopback)
    }
}

impl FromStr for Mapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (service, program) = text.split_once('=').ok_or("expected a Service, `=` and a port, as in web=3000")?;
        Ok(Self { service: service.to_owned().try_into()?, program: program.to_owned().try_into()?, at: None })
    }
}

impl TryFrom<String> for ServicePort {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (name, port) = text.split_once(':').map_or((&*text, None), |(name, port)| (name, Some(port)));
        let (namespace, name) = name.split_once('/').map_or((None, name), |(namespace, name)| (Some(namespace), name));
        if [namespace, Some(name), port].contains(&Some("")) {
            return Err(format!("`{text}` does not name a Service: write web, shop/web or web:80"));
        }
        Ok(Self { namespace: namespace.map(Into::into), name: name.into(), port: port.map(Into::into) })
    }
}

impl TryFrom<String> for Program {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (host, port) = text.rsplit_once(':').unwrap_or(("", &text));
        let host = host.trim_matches(['[', ']']);
        match port.parse::<NonZeroU16>() {
            Ok(port) if !host.contains('/') => {
                let is_named = !["", "localhost"].contains(&host);
                Ok(Self { host: is_named.then(|| host.into()), port: port.get() })
            }
            _ => Err(format!("`{text}` is not where a program listens: write a port, such as 3000, or HOST:PORT")),
        }
    }
}

impl Display for ServicePort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(namespace) = &self.namespace {
            write!(f, "{namespace}/")?;
        }
        f.write_str(&self.name)?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.as_deref() {
            Some(host) if host.contains(':') => write!(f, "[{host}]:{}", self.port),
            host => write!(f, "{}:{}", host.unwrap_or("127.0.0.1"), self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read_and_a_url_is_not() {
        for (text, service, program, is_local) in [
            ("web=3000", "web", "127.0.0.1:3000", true),
            ("shop/web:http=localhost:3000", "shop/web:http", "127.0.0.1:3000", true),
            ("web:80=[::1]:3000", "web:80", "[::1]:3000", true),
            ("web=box.test:3000", "web", "box.test:3000", false),
        ] {
            let mapping: Mapping = text.parse().unwrap();
            assert_eq!([mapping.service.to_string(), mapping.program.to_string()], [service, program]);
            assert_eq!(mapping.program.is_on_the_loopback(), is_local);
        }
        for text in ["web", "=3000", "web:=3000", "web=0", "web=70000", "web=http://localhost:3000"] {
            assert!(text.parse::<Mapping>().is_err(), "{text}");
        }
    }
}
