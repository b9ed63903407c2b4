//! The proxies' DNS server on kind. It forwards queries for the cluster's own names. Every other name gets NXDOMAIN,
//! because the cluster's DNS would look it up outside.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio::time::timeout;

use super::OWN_ADDRESS;
use super::udp::LONGEST_DATAGRAM;

const PORT: u16 = 53;
const HEADER: usize = 12;

/// `cluster.local` in DNS wire format, where each label follows its length.
const CLUSTER_DOMAIN: &[u8] = b"\x07cluster\x05local\0";

pub async fn start() -> io::Result<()> {
    let settings = std::fs::read_to_string("/etc/resolv.conf")?;
    let cluster_dns = settings.lines().find_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok());
    let cluster_dns = cluster_dns.ok_or_else(|| io::Error::other("/etc/resolv.conf has no name server"))?;
    let socket = Arc::new(UdpSocket::bind((OWN_ADDRESS, PORT)).await?);
    tokio::spawn(async move {
        let mut datagram = vec![0; LONGEST_DATAGRAM];
        loop {
            let Ok((length, client)) = socket.recv_from(&mut datagram).await else { continue };
            let query = datagram[..length].to_vec();
            let socket = socket.clone();
            tokio::spawn(async move {
                let answer = match denial(&query) {
                    Some(denial) => denial,
                    None => timeout(Duration::from_secs(5), forward(&query, cluster_dns)).await??,
                };
                socket.send_to(&answer, client).await
            });
        }
    });
    Ok(())
}

/// An NXDOMAIN answer, unless the query is for a name in the cluster.
fn denial(query: &[u8]) -> Option<Vec<u8>> {
    let question = query.get(HEADER..).unwrap_or_default();
    let name = question.split_inclusive(|byte| *byte == 0).next().unwrap_or_default();
    if name.to_ascii_lowercase().ends_with(CLUSTER_DOMAIN) {
        return None;
    }
    // The query's id, the flags of a recursive answer with the code 3, and its one question with type and class.
    let header = [0x81, 0x83, 0, 1, 0, 0, 0, 0, 0, 0];
    Some(query.iter().take(2).chain(&header).chain(question.iter().take(name.len() + 4)).copied().collect())
}

async fn forward(query: &[u8], server: IpAddr) -> io::Result<Vec<u8>> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
    socket.connect((server, PORT)).await?;
    socket.send(query).await?;
    let mut answer = Vec::with_capacity(LONGEST_DATAGRAM);
    socket.recv_buf(&mut answer).await?;
    Ok(answer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_clusters_own_names_are_passed_on() {
        let query = |name: &[u8]| [b"id\x01\0\0\x01\0\0\0\0\0\x01", name, b"\0\0\x01\0\x01", b"options"].concat();
        assert_eq!(denial(&query(b"\x03web\x03svc\x07Cluster\x05local")), None);
        assert_eq!(denial(&query(b"\x04test")).unwrap(), b"id\x81\x83\0\x01\0\0\0\0\0\0\x04test\0\0\x01\0\x01");
        assert!(denial(&query(b"\x07cluster\x05local\x04test")).is_some());
    }
}
