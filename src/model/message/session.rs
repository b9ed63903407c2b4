//! Session persistence as a client sees it, for scenarios and for probes.

use super::Reply;

/// How many requests show whether they stick. With weights of 80 and 20, chance alone keeps this many on one backend
/// once in 70,000 tries.
pub const STICKY_SAMPLE: usize = 50;

/// Where a gateway puts a session.
#[derive(Clone, Copy)]
pub enum SessionCarrier<'a> {
    Header(&'a str),
    /// Without a name, it is the first cookie.
    Cookie(Option<&'a str>),
}

impl SessionCarrier<'_> {
    /// The header with which a client keeps to the session that `reply` began.
    pub fn header(self, reply: &Reply) -> Option<(String, String)> {
        match self {
            Self::Header(name) => Some((name.into(), reply.headers.get(name)?)),
            Self::Cookie(name) => {
                let is_wanted = |(key, _): (&str, &str)| name.is_none_or(|name| key.trim() == name);
                let mut pairs = reply.headers.all("set-cookie").iter().filter_map(|line| line.split(';').next());
                let pair = pairs.find(|pair| pair.split_once('=').is_some_and(is_wanted))?;
                Some(("cookie".into(), pair.into()))
            }
        }
    }
}
